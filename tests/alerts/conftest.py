import os

import pytest

from reliax.alerts import outbox
from reliax.alerts.content import Alert, recovery
from reliax.orchestration.connections import use_airflow_connections
from reliax.warehouse.database import writing
from tests.lender import day, query


class Outbox:
    """Writes alerts as a job would."""

    def __init__(self, lender):
        self.lender = lender

    def problem(self, topic, state="bad", on=0, severity="critical", **content):
        alert = Alert(severity, f"{topic} is {state}", "It happened.", **content)
        with writing(self.lender.monitor.name) as connection:
            outbox.raise_alert(connection, self.lender.monitor, topic, state, day(on), alert)

    def recovery(self, topic, on=0, title=None):
        with writing(self.lender.monitor.name) as connection:
            alert = recovery(title or f"{topic} is well", "It ended.")
            outbox.resolve(connection, self.lender.monitor, topic, day(on), alert)

    def column(self, name):
        return [row[0] for row in query(f"SELECT {name} FROM alerts ORDER BY alert_id")]


@pytest.fixture
def box(lender, monkeypatch, tmp_path):
    if "AIRFLOW_HOME" not in os.environ:
        monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    use_airflow_connections()
    return Outbox(lender)


@pytest.fixture
def webhook(fake_slack, monkeypatch):
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", fake_slack.webhook_url)
    return fake_slack


@pytest.fixture(params=["fake_slack", "webhook"])
def either_way(request):
    return request.getfixturevalue(request.param)
