"""Approval under the real scheduler with FAB, whose ids are numbers and whose names need not be unique."""

import subprocess
from itertools import chain

import httpx
import pytest

from reliax.orchestration.home import PYTHON, prepare_home
from reliax.orchestration.local import LocalAirflow, server_settings
from tests.lender import day, query, write_csv
from tests.orchestration.cohorts import alike_days
from tests.production.servers import free_port, wait_for

TASK = "dags/cards_recalibrate/dagRuns/new_model/taskInstances/approval"
ANSWER = {"chosen_options": ["Approve"], "params_input": {"reason": "validated"}}


@pytest.fixture
def airflow(lender, tmp_path):
    lender.configure(schedule={"approvers": ["2"]})
    lender.calibrate()
    home = tmp_path / "airflow"
    airflow = LocalAirflow(home, free_port(), prepare_home(home, [lender.file]))
    airflow.environment |= server_settings(airflow, {}) | {
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "True",
    }
    try:
        airflow.start()
        yield airflow
    finally:
        airflow.stop()


def new_user(airflow, login):
    """Every user has the same display name."""
    person = f"-u {login} -p {login}-password -e {login}@bank.example -f Risk -l Lead -r Admin"
    command = [*PYTHON, "airflow", "users", "create", *person.split()]
    subprocess.run(command, env=airflow.environment, check=True, capture_output=True)
    client = httpx.Client(base_url=f"{airflow.address}/api/v2/", trust_env=False, timeout=120)
    token = client.post(
        f"{airflow.address}/auth/token", json={"username": login, "password": f"{login}-password"}
    )
    client.headers["Authorization"] = f"Bearer {token.raise_for_status().json()['access_token']}"
    return client


def test_only_the_user_with_the_listed_id_approves(airflow, lender):
    def is_open():
        state = first.get(TASK).json().get("state")
        assert state not in ("failed", "up_for_retry", "skipped", "upstream_failed"), f"see {airflow.home}"
        return state in ("deferred", "awaiting_input") and not request()["response_received"]

    def request():
        return first.get(f"{TASK}/-1/hitlDetails").json()

    first, second = new_user(airflow, "first"), new_user(airflow, "second")
    write_csv(lender.folder / "fresh.csv", list(chain(*alike_days(lender, map(day, range(3))))))
    wait_for(lambda: first.patch("dags/cards_recalibrate", json={"is_paused": False}).is_success, 120)
    run = {
        "dag_run_id": "new_model",
        "logical_date": None,
        "conf": {"data": "fresh.csv", "last_day": str(day(100))},
    }
    first.post("dags/cards_recalibrate/dagRuns", json=run).raise_for_status()
    wait_for(is_open, 240)
    assert "fresh.csv" in request()["body"]
    candidate = lender.status().pending_bundle

    # Airflow refuses it where it holds the list, and otherwise the task asks again.
    assert first.patch(f"{TASK}/-1/hitlDetails", json=ANSWER).status_code in (200, 403)
    wait_for(is_open, 240)
    assert lender.status().pending_bundle == candidate

    second.patch(f"{TASK}/-1/hitlDetails", json=ANSWER).raise_for_status()
    wait_for(lambda: first.get(TASK).json()["state"] == "success", 240)
    promotions = query(
        "SELECT subject, actor, reason FROM audit_log WHERE action = 'promote' ORDER BY sequence"
    )
    ((bundle, actor, reason),) = promotions[1:]
    assert (bundle, reason) == (candidate, "validated")
    # Airflow 3.1 gives the login as the name.
    assert actor in ("Risk Lead (Airflow user 2)", "second (Airflow user 2)")
    assert "cards" in second.get(f"{airflow.address}/reliax/").raise_for_status().text
