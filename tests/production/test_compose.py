"""docker-compose.yaml as Compose reads it, and a large day on its services."""

import json
import re
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
import yaml

from benchmarks import book
from reliax.audit.verify import verify
from reliax.config import load_monitor
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from reliax.warehouse.database import URL_VARIABLE
from tests.lender import scalar
from tests.production.servers import wait_for
from tests.production.stack import ROOT, WORKERS, compose_config, make_env, running_stack
from tests.scoring.snapshot import snapshot

# With so many fields, these rows are three chunks.
FIELDS, ROWS = 100, 42_000


@pytest.fixture
def env_file(tmp_path):
    make_env(tmp_path / ".env", "risk-lead").check_returncode()
    return tmp_path / ".env"


def test_images_are_pinned_ports_are_on_loopback_and_every_server_has_a_health_check(env_file):
    config = compose_config(env_file)
    assert (config.returncode, config.stderr) == (0, "")
    services = json.loads(config.stdout)["services"]
    images = [service["image"] for service in services.values() if "build" not in service]
    images += re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert len(images) == 5
    assert all(re.fullmatch(r"[a-z]+:\d+\.\d+[\w.-]+", image) for image in images)
    ports = [port["host_ip"] for service in services.values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1"] * 2
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_it_does_not_start_without_any_one_of_the_secrets(env_file):
    lines = env_file.read_text().splitlines(keepends=True)
    assert len(lines) == 8
    for line in lines:
        env_file.write_text("".join(other for other in lines if other != line))
        config = compose_config(env_file)
        assert config.returncode != 0
        assert f"{line.partition('=')[0]} is missing a value: run docker/make_env.py" in config.stderr


def test_the_secrets_are_new_private_and_never_overwritten(env_file, tmp_path):
    first = env_file.read_text()
    assert env_file.stat().st_mode & 0o777 == 0o600
    assert "File exists" in make_env(env_file).stderr
    assert env_file.read_text() == first
    make_env(tmp_path / "other", "risk-lead").check_returncode()
    shared = set(first.splitlines()) & set((tmp_path / "other").read_text().splitlines())
    assert shared == {"AIRFLOW_USERS='risk-lead:user,admin:admin'"}
    assert "may hold only" in make_env(tmp_path / "third", "a:admin").stderr


def test_credentials_reach_only_the_services_that_read_feeds_or_send_alerts(env_file, tmp_path):
    given = {"AWS_ACCESS_KEY_ID": "dummy", "LENDER_URL": "mysql://db/loans", "SLACK_BOT_TOKEN": "xoxb-0"}
    (tmp_path / "credentials.env").write_text("".join(f"{name}={value}\n" for name, value in given.items()))
    env_file.write_text(f"{env_file.read_text()}SLACK_CHANNEL=risk\n")
    given["SLACK_CHANNEL"] = "risk"
    config = compose_config(env_file, CREDENTIALS_FILE=str(tmp_path / "credentials.env"))
    for name, service in json.loads(config.stdout)["services"].items():
        found = {key: value for key, value in service["environment"].items() if key in given and value}
        assert found == (given if name in ("worker", "dag-processor") else {}), name


@pytest.fixture
def monitor(tmp_path):
    file = book.write_monitor(tmp_path / "monitors", FIELDS)
    # The scheduled run is to leave the day to the manual one, and the next is half a day away.
    hour = (datetime.now(UTC).hour + 12) % 24
    schedule = {"shards": 3, "rows_per_shard": 10_000, "start": "2999-01-01", "hour": hour}
    settings = yaml.safe_load(file.read_text()) | {"schedule": schedule}
    del settings["outcomes"]
    file.write_text(yaml.safe_dump(settings))
    pq.write_table(book.decisions(500, book.CALIBRATION_DAY, FIELDS), tmp_path / "calibration.parquet")
    rows = book.decisions(ROWS, book.FIRST_DAY, FIELDS)
    for half in (0, 1):
        pq.write_table(rows.take(list(range(half, ROWS, 2))), file.parent / "decisions" / f"{half}.parquet")
    return load_monitor(file)


def task_logs(stack, task, saying):
    """Each worker's logs of the manual run's task, by their path from there on."""
    return {
        (worker, str(file.relative_to(folder)))
        for worker in WORKERS
        for folder in (stack.folder / worker).glob(f"logs/dag_id=book_score/run_id=large/task_id={task}")
        for file in folder.rglob("*.log")
        if saying in file.read_text()
    }


def test_two_workers_one_of_which_is_killed_give_the_evidence_of_one_process(
    monitor, tmp_path, postgres_url, monkeypatch
):
    variables = {"TASKS_PER_WORKER": "1", "LOST_WORKER_SECONDS": "20"}
    with running_stack(tmp_path / "stack", monitor.file.parent, **variables) as stack:
        monkeypatch.setenv(URL_VARIABLE, postgres_url)
        calibrate(monitor, tmp_path / "calibration.parquet")
        list(score_days(monitor, book.FIRST_DAY, book.FIRST_DAY))
        alone = snapshot()
        monkeypatch.setenv(URL_VARIABLE, stack.environment(WORKERS[0])[URL_VARIABLE])
        calibrate(monitor, tmp_path / "calibration.parquet")

        stack.await_health("redis", "api-server", "scheduler", "dag-processor", "triggerer", *WORKERS)
        assert stack.listening() == {"127.0.0.1"}
        airflow, runs = stack.log_in("admin"), "/api/v2/dags/book_score/dagRuns"
        request = {"dag_run_id": "large", "logical_date": None, "conf": {"last_day": str(book.FIRST_DAY)}}
        # The scheduled run goes first, so that none of its tasks dies with the worker.
        wait_for(lambda: any(run["end_date"] for run in airflow.get(runs).json().get("dag_runs", ())))
        airflow.post(runs, json=request).raise_for_status()

        # Whichever worker finishes its first shard first takes the third, and dies in it.
        def third_shard():
            staged, begun = task_logs(stack, "measure", "Staged 1"), task_logs(stack, "measure", "Measuring")
            return [(worker, log) for worker, log in begun - staged if worker in dict(staged)]

        [(victim, cut_off)] = wait_for(third_shard)
        stack.kill(victim)
        wait_for(lambda: airflow.get(f"{runs}/large").json()["state"] in ("success", "failed"))

        # The other run is the scheduled one, which had nothing to split.
        assert [run["state"] for run in airflow.get(runs).json()["dag_runs"]] == ["success"] * 2
        (survivor,) = set(WORKERS) - {victim}
        staged = task_logs(stack, "measure", "Staged 1")
        assert {worker for worker, _ in staged} == set(WORKERS)
        assert (victim, cut_off) not in staged
        assert (survivor, cut_off.replace("attempt=1", "attempt=2")) in staged
        assert task_logs(stack, "score", "Sealed the 3 parts that workers measured")
        assert len(alone["evidence"]) == ROWS
        assert snapshot() == alone
        assert verify(monitor, replay=True).findings == []
        assert scalar("SELECT count(*) FROM staged_parts") == 0
        assert "book" in airflow.get("/reliax/", follow_redirects=True).raise_for_status().text
