"""Connections through Airflow's hooks, the wait for a file, lineage and metrics."""

import json
import os
import socket
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from reliax.errors import ConfigError
from reliax.orchestration.connections import database_engine
from tests.lender import day, run_cli


@pytest.mark.parametrize("form", ["uri", "json"])
def test_a_postgresql_connection_with_extras_is_read_by_its_hook(postgres_url, monkeypatch, form):
    url = sa.make_url(postgres_url)
    parts = {"host": url.host, "port": url.port, "login": url.username, "password": url.password}
    extra = {"cursor": "realdictcursor", "connect_timeout": 5}
    connection = {
        "uri": url.set(drivername="postgres", query={"cursor": "dictcursor"}).render_as_string(False),
        "json": json.dumps({"conn_type": "postgres", "schema": url.database, "extra": extra, **parts}),
    }
    monkeypatch.setenv("AIRFLOW_CONN_LENDER", connection[form])
    engine = database_engine("lender")
    with engine.connect() as link:
        assert link.scalar(sa.text("SELECT current_database()")) == url.database
    engine.dispose()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("nosuchdb://me:open-sesame@db/loans", "provider for its type"),
        ('{"password": "open-sesame"', "JSON form"),
    ],
)
def test_a_connection_that_cannot_be_used_is_named_and_not_quoted(monkeypatch, value, message):
    monkeypatch.setenv("AIRFLOW_CONN_LENDER", value)
    with pytest.raises(ConfigError, match=message) as caught:
        database_engine("lender")
    assert "open-sesame" not in str(caught.value)


def test_a_command_that_reads_a_connection_prints_only_its_own_words(lender, fake_slack, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_RISK", f"slack://:{os.environ['SLACK_BOT_TOKEN']}@")
    lender.configure(alerts={"connection": "risk"})
    done = run_cli("alerts", lender.file, "--test")
    assert (done.stdout, done.stderr) == ("Sent a test message to #risk.\n", "")


def test_a_scheduled_run_scores_nothing_until_the_days_file_is_there(lender, monkeypatch):
    from reliax.orchestration import running, tasks

    lender.configure(schedule={"wait_for_file": "done/%Y-%m-%d"})
    lender.calibrate()
    lender.send(lender.applicants(30, day(0)))
    end = datetime(*day(1).timetuple()[:3], 6, tzinfo=UTC)
    context = {
        "ti": SimpleNamespace(dag_id="cards_score", task_id="score"),
        "dag_run": SimpleNamespace(run_type="scheduled", run_after=end, data_interval_end=end),
        "params": {},
        "outlets": ["evidence"],
        "outlet_events": {"evidence": SimpleNamespace()},
    }
    for module in (running, tasks):
        monkeypatch.setattr(module, "get_current_context", lambda: context)
    assert not tasks.file_has_arrived(lender.monitor)
    with pytest.raises(running.QuietFailure, match="has not arrived"):
        tasks.score(lender.monitor)

    (lender.folder / "done").mkdir()
    (lender.folder / "done" / str(day(0))).touch()
    assert tasks.file_has_arrived(lender.monitor)
    assert tasks.score(lender.monitor)["stored"] == 30
    assert context["outlet_events"]["evidence"].extra["day"] == str(day(0))


@pytest.mark.parametrize(
    ("feed", "expected"),
    [
        ({"path": "s3://key:open-sesame@risk/cards/*.parquet"}, ("s3://risk", "cards/*.parquet")),
        ({"url": "postgresql://me:open-sesame@db/loans"}, ("postgres://db:5432", "loans.public.decisions")),
        ({"url": "mysql+pymysql://me:open-sesame@db/loans"}, ("mysql://db:3306", "loans.decisions")),
        (
            {"url": "snowflake://me:open-sesame@org-bank/RISK/CARDS"},
            ("snowflake://org-bank", "RISK.CARDS.decisions"),
        ),
    ],
)
def test_a_feed_has_its_openlineage_name_and_no_secret(lender, monkeypatch, feed, expected):
    from reliax.orchestration.operators import datasets

    if "url" in feed:
        monkeypatch.setenv("LENDER_URL", feed["url"])
        feed = {"path": None, "table": "decisions", "url_env": "LENDER_URL"}
    lender.configure(decisions=feed)
    assert datasets(lender.monitor, ["decisions feed"]) == [expected]


def test_the_monitors_state_goes_out_through_airflows_statsd(lender, tmp_path, zone_at_noon):
    lender.configure(timezone=zone_at_noon)
    lender.calibrate()
    lender.send(lender.applicants(30, day(0)))
    script = f"""
from pathlib import Path
import os
from reliax.orchestration import home
from reliax.orchestration.runner import dag_runner
home._SETTINGS |= {{name: value for name, value in os.environ.items() if "__METRICS__" in name}}
with dag_runner(Path("home"), [Path({str(lender.file)!r})], Path("log")) as runner:
    assert runner.run("cards_score", last_day="{day(0)}").state == "success"
"""
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        statsd.bind(("127.0.0.1", 0))
        settings = {"ON": "True", "HOST": "127.0.0.1", "PORT": str(statsd.getsockname()[1])}
        environment = os.environ | {
            f"AIRFLOW__METRICS__STATSD_{name}": value for name, value in settings.items()
        }
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
        statsd.setblocking(False)
        heard = set()
        with pytest.raises(BlockingIOError):
            while True:
                heard.add(statsd.recv(1_024).decode().removeprefix("airflow.reliax.cards."))
    lag = (lender.monitor.today() - day(0)).days
    assert heard >= {"rows.stored:30|c", f"lag_days:{lag}|g", "pending_alerts:0|g", "drift_alarm:0|g"}
