"""`reliax up` as a user runs it, and one monitor's life under its real scheduler."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import date, datetime, timedelta
from itertools import chain
from pathlib import Path

import httpx
import psutil
import pytest

from reliax.orchestration.home import PYTHON
from tests.fake_slack import CHANNEL, TOKEN
from tests.lender import Lender, query, run_cli, write_csv
from tests.orchestration.cohorts import alike_days
from tests.production.servers import free_port


class Up:
    def __init__(self, folder, environment):
        self.folder, self.home, self.output = folder, folder / ".reliax" / "airflow", folder / "up.txt"
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        with self.output.open("w") as output:
            command = [sys.executable, "-m", "reliax", "up", "--port", str(self.port)]
            self.process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)

    def wait_for(self, found, seconds=600):
        deadline = time.monotonic() + seconds
        while not (result := found()):
            assert self.process.poll() is None, self.output.read_text()
            assert time.monotonic() < deadline, f"nothing after {seconds} s; see {self.home}"
            time.sleep(0.5)
        return result

    def log_in(self, user):
        client = httpx.Client(base_url=f"{self.address}/api/v2/", trust_env=False, timeout=120)
        password = json.loads((self.home / "passwords.json").read_text())[user]
        login = client.post(f"{self.address}/auth/token", json={"username": user, "password": password})
        client.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"
        return client

    def runs(self, client, dag_id, run_type):
        runs = client.get(f"dags/{dag_id}/dagRuns").json().get("dag_runs", [])
        return [run for run in runs if run["run_type"] == run_type]

    def finished(self, client, dag_id, run_type, count=1):
        def states():
            retrying = client.get("dags/~/dagRuns/~/taskInstances", params={"state": "up_for_retry"})
            assert not retrying.json()["task_instances"], f"see the logs in {self.home}"
            found = [run["state"] for run in self.runs(client, dag_id, run_type)]
            return len(found) >= count and set(found) <= {"success", "failed"} and found

        return self.wait_for(states)


@pytest.fixture
def lender(tmp_path, monkeypatch, zone_at_noon):
    """Its applicants changed four months ago, so enough outcomes have matured for a new bundle."""
    monkeypatch.delenv("RELIAX_WAREHOUSE_URL")
    monkeypatch.chdir(tmp_path)
    # At hour 0, yesterday's run is due whenever the test runs.
    lender = Lender(
        tmp_path / "monitors", timezone=zone_at_noon, schedule={"hour": 0, "approvers": ["risk-lead"]}
    )
    lender.calibrate()
    lender.today = lender.monitor.today()
    days = [lender.today - timedelta(back) for back in range(124, 120, -1)]
    cohorts = alike_days(lender, days, shift=1.5, odds=2)
    for rows in cohorts:
        lender.send(rows)
    lender.score(days[0], days[-1])
    lender.outcomes = [
        {"id": row["id"], "days": horizon, "bad": row["bad"] if horizon == 90 else 0}
        for row in chain(*cohorts)
        for horizon in (30, 60, 90)
    ]
    return lender


@pytest.fixture
def up(lender, tmp_path, fake_slack):
    # Slack is reached only through a connection that the test stores in Airflow.
    environment = {name: value for name, value in os.environ.items() if name != "SLACK_BOT_TOKEN"}
    environment |= {
        "AIRFLOW_HOME": str(tmp_path / "own-airflow"),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{tmp_path / 'own-airflow.db'}",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "True",
    }
    for back in (2, 1, 0):
        lender.send(lender.applicants(40, lender.today - timedelta(back), shift=1.5))
    (lender.folder / "loans.yaml").write_text("name: loans")
    running = Up(tmp_path, environment)
    yield running
    with suppress(psutil.NoSuchProcess):
        running.process.terminate()
    running.process.wait(120)


def batch_days(lender):
    """As days before today, in the order of scoring, after the four that the fixture scored."""
    days = query("SELECT run_date FROM batches WHERE batch > 4 ORDER BY batch")
    return [(lender.today - date.fromisoformat(day)).days for (day,) in days]


def test_a_monitor_runs_under_the_real_scheduler_from_scoring_to_approval(up, lender, fake_slack):
    up.wait_for(lambda: f"Airflow is ready at {up.address}" in up.output.read_text())
    admin = up.log_in("admin")

    # The scheduled day, with the day before it, which no run was for; then the week that waited for it.
    assert up.finished(admin, "cards_score", "scheduled") == ["success"]
    assert batch_days(lender) == [2, 1]
    assert up.finished(admin, "cards_outcomes", "scheduled") == ["success"]
    # The bundle is suspended, so a candidate is tried, and there is too little data for one.
    assert up.finished(admin, "cards_recalibrate", "asset_triggered") == ["success"]
    admin.patch("dags/cards_recalibrate", json={"is_paused": True}).raise_for_status()
    assert_private(up, admin)
    # On a busy machine a heartbeat can be late.
    up.wait_for(
        lambda: {part["status"] for part in admin.get("monitor/health").json().values()} == {"healthy"}
    )
    (log,) = up.home.glob("logs/dag_id=cards_score/run_id=scheduled*/task_id=score/*.log")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert any("40 rows: 40 stored, 0 quarantined" in line["event"] for line in lines)
    assert {line["logger"].split(".")[0] for line in lines} <= {"reliax", "airflow", "task"}

    # The form refuses what could never run.
    for request, refusal in (
        ({"logical_date": None, "conf": {"first_day": "2025-02-01", "last_day": "2025-01-01"}}, "is before"),
        ({"logical_date": f"{lender.today + timedelta(3)}T00:00:00Z"}, "in the future"),
    ):
        refused = admin.post("dags/cards_score/dagRuns", json=request)
        assert (refused.status_code, refusal in refused.json()["detail"]) == (400, True)
        stranger = httpx.post(str(refused.url), json=request, trust_env=False, timeout=120)
        assert stranger.status_code == 401

    # Airflow's command line goes past the form. The run must not sit there until its date.
    command = [*PYTHON, "airflow", "dags", "trigger", "cards_drift", "-l", str(lender.today + timedelta(3))]
    subprocess.run(command, env=os.environ | {"AIRFLOW_HOME": str(up.home)}, check=True, capture_output=True)
    assert up.finished(admin, "cards_drift", "manual") == ["failed"]
    assert "in the future" in up.runs(admin, "cards_drift", "manual")[0]["note"]

    # A backfill of two days before the first that was scored.
    earlier = [lender.today - timedelta(back) for back in (127, 126)]
    for on in earlier:
        lender.send(lender.applicants(40, on))
    offset = f"{datetime.now(lender.monitor.timezone):%z}"
    period = {"from_date": f"{earlier[0]}T00:00:00{offset}", "to_date": f"{earlier[1]}T23:59:00{offset}"}
    admin.post("backfills", json={"dag_id": "cards_score", **period}).raise_for_status()
    assert up.finished(admin, "cards_score", "backfill", 2) == ["success"] * 2
    assert batch_days(lender) == [2, 1, 127, 126]

    # A manual run with no date takes yesterday's late rows, and leaves today's.
    lender.send(lender.applicants(10, lender.today - timedelta(1), prefix="late"), "late")
    admin.post("dags/cards_score/dagRuns", json={"logical_date": None}).raise_for_status()
    assert up.finished(admin, "cards_score", "manual") == ["success"]
    assert batch_days(lender) == [2, 1, 127, 126, 1]

    # Outcomes land, and their asset starts a recalibration that waits for the approver.
    admin.patch("dags/cards_recalibrate", json={"is_paused": False}).raise_for_status()
    connection = {"connection_id": "risk_slack", "conn_type": "slack", "password": TOKEN}
    admin.post("connections", json=connection).raise_for_status()
    lender.configure(alerts={"connection": "risk_slack"})
    write_csv(lender.folder / "outcomes" / "matured.csv", lender.outcomes)
    admin.post("dags/cards_outcomes/dagRuns", json={"logical_date": None}).raise_for_status()
    (run,) = up.wait_for(lambda: up.runs(admin, "cards_recalibrate", "asset_triggered")[1:])
    task = f"dags/cards_recalibrate/dagRuns/{run['dag_run_id']}/taskInstances/approval"
    first = request_made(up, admin, task)
    candidate = lender.status().pending_bundle
    assert candidate in first["subject"]
    assert "| Active bundle | Candidate |" in first["body"]

    # Silence approves nothing, and the request follows the monitor file.
    answer = {"chosen_options": ["Approve"], "params_input": {"reason": "coverage is back"}}
    assert admin.patch(f"{task}/-1/hitlDetails", json=answer).status_code == 403
    lender.configure(schedule={"approvers": ["risk-lead", "admin"]})
    wake(up)
    up.wait_for(lambda: "Only risk-lead or admin may answer" in request_made(up, admin, task)["body"])
    assert lender.status().pending_bundle == candidate
    assert (
        admin.patch(f"{task}/-1/hitlDetails", json=answer | {"params_input": {"reason": ""}}).status_code
        == 400
    )

    # The week's sensor may look again a minute later, and must not find its DAG gone with the file.
    assert up.finished(admin, "cards_drift", "scheduled") == ["success"]

    # An answer given while the file is broken waits for it.
    sound = lender.file.read_text()
    lender.file.write_text(f"{sound}\npolicy: [unclosed")
    up.wait_for(lambda: any("is not valid YAML" in text for text in fake_slack.texts))
    up.log_in("risk-lead").patch(f"{task}/-1/hitlDetails", json=answer).raise_for_status()
    up.wait_for(lambda: "no need to answer again" in request_made(up, admin, task)["body"])
    lender.file.write_text(sound)
    wake(up)
    assert up.finished(admin, "cards_recalibrate", "asset_triggered") == ["success"] * 2
    promotions = query(
        "SELECT subject, actor, reason FROM audit_log WHERE action = 'promote' ORDER BY sequence"
    )
    assert promotions[1:] == [(candidate, "risk-lead", "coverage is back")]
    assert lender.status().guarantee == "active"
    approved = [message for message in fake_slack.messages if "risk-lead approved" in message["text"]]
    assert [message.get("reply_broadcast", True) for message in approved].count(True) == 1
    assert any("monitor file loads again" in text for text in fake_slack.texts)
    assert {message["channel"] for message in fake_slack.messages} == {CHANNEL}

    assert "already running" in run_cli("up", "--port", up.port).stderr

    family = up.process.children(recursive=True)
    up.process.send_signal(signal.SIGTERM)
    assert up.process.wait(120) == 0
    _, alive = psutil.wait_procs(family, timeout=30)
    assert not [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]


def wake(up):
    """As when the approval task's minutes of waiting are over."""
    with closing(sqlite3.connect(up.home / "airflow.db", timeout=60)) as airflow, airflow:
        airflow.execute("UPDATE task_instance SET trigger_timeout = '2020-01-01' WHERE task_id = 'approval'")


def request_made(up, client, task):
    def waiting():
        state = client.get(task).json().get("state")
        assert state not in ("failed", "up_for_retry", "skipped", "upstream_failed"), (
            f"see the logs in {up.home}"
        )
        return state == "awaiting_input"

    up.wait_for(waiting)
    return client.get(f"{task}/-1/hitlDetails").json()


def assert_private(up, admin):
    listeners = set()
    for member in up.process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            listeners |= {tuple(link.laddr) for link in member.net_connections() if link.status == "LISTEN"}
    assert listeners == {("127.0.0.1", up.port)}
    assert httpx.get(f"{up.address}/api/v2/dags", trust_env=False, timeout=120).status_code == 401
    for file in (up.home, *(up.home / name for name in ("passwords.json", "airflow.cfg", "airflow.db"))):
        assert file.stat().st_mode & 0o077 == 0
    printed = up.output.read_text() + "".join(log.read_text() for log in up.home.glob("*.log"))
    assert not any(word in printed for word in json.loads((up.home / "passwords.json").read_text()).values())
    assert not list(up.folder.glob("own-airflow*"))
    loaded = sorted(dag["dag_id"] for dag in admin.get("dags").json()["dags"])
    assert loaded[0].startswith("broken_monitor.loans.")
    # Its days are UTC's, so midnight may bring a second run.
    assert up.finished(admin, loaded[0], "scheduled") in (["failed"], ["failed"] * 2)
    assert loaded[1:] == [
        "cards_drift",
        "cards_outcomes",
        "cards_recalibrate",
        "cards_score",
        "loans_recalibrate",
    ]


def test_with_no_monitor_it_says_what_to_do(tmp_path):
    result = run_cli("up", cwd=tmp_path)
    assert result.returncode == 1
    assert "reliax init FILE" in result.stderr
    assert not list(tmp_path.iterdir())


def up_to_the_start(folder):
    """What it says before a port that is taken stops it."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_cli("up", "--port", port, cwd=folder)
    assert result.returncode == 1
    assert f"cannot listen on port {port}" in result.stderr
    return result.stderr


def test_in_a_clone_the_example_points_to_the_demo_and_gives_way_to_the_users_own_monitor(tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "include" / "monitors", tmp_path / "include" / "monitors")
    shutil.copy(root / "docker-compose.yaml", tmp_path)
    said = up_to_the_start(tmp_path)
    assert "cards cannot run until it has a bundle" in said
    assert "reliax demo" in said

    Lender(tmp_path, name="loans")
    said = up_to_the_start(tmp_path)
    assert "loans cannot run" in said
    assert "cards cannot run" not in said and "docker-compose" not in said


def test_a_passwords_file_that_was_edited_badly_is_refused_by_name(tmp_path):
    Lender(tmp_path)
    (tmp_path / ".reliax" / "airflow").mkdir(parents=True)
    (tmp_path / ".reliax" / "airflow" / "passwords.json").write_text("admin: open-sesame")
    result = run_cli("up", "--port", free_port(), cwd=tmp_path)
    assert result.returncode == 1
    assert "passwords.json must be a JSON object" in result.stderr
    assert "open-sesame" not in result.stderr


def test_a_transaction_that_opens_with_a_savepoint_waits_for_other_writers(tmp_path):
    script = """
import sqlite3, sys, sqlalchemy as sa
import reliax.orchestration.sqlite_locks
other = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE runs (id)")
with sa.create_engine(f"sqlite:///{sys.argv[1]}").begin() as airflow, airflow.begin_nested():
    airflow.exec_driver_sql("SELECT * FROM runs").all()
    try:
        other.execute("INSERT INTO runs VALUES (1)")
    except sqlite3.OperationalError:
        print("the other must wait")
    airflow.exec_driver_sql("INSERT INTO runs VALUES (2)")
"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path / "airflow.db"], text=True)
    assert said == "the other must wait\n"
