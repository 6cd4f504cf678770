import os
import shutil
import tempfile
import uuid
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from reliax.orchestration.runner import dag_runner
from tests.fake_slack import FakeSlack
from tests.lender import Lender, query

# Importing Airflow writes to its home, which must not be the developer's own.
_home = tempfile.TemporaryDirectory(prefix="airflow-")
os.environ |= {"AIRFLOW_HOME": _home.name, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
# FAB is in the oldest set of libraries alone, and `make oldest` runs its test.
collect_ignore = [] if find_spec("flask_appbuilder") else ["test_fab.py"]


@pytest.fixture(scope="session")
def shared_airflow(tmp_path_factory):
    """Airflow is slow to start, so the tests share one, with its warehouse and its Slack."""
    root = tmp_path_factory.mktemp("airflow")
    with FakeSlack() as slack, pytest.MonkeyPatch.context() as patch:
        environment = slack.environment | {"RELIAX_WAREHOUSE_URL": f"sqlite:///{root / 'warehouse.db'}"}
        patch.delenv("SLACK_WEBHOOK_URL", raising=False)
        for name, value in environment.items():
            patch.setenv(name, value)
        with dag_runner(root / "home", [root / "monitors"], root / "airflow.log") as runner:
            patch.undo()
            yield SimpleNamespace(
                runner=runner, slack=slack, folder=root / "monitors", environment=environment
            )


class Deployed(Lender):
    """A lender whose monitor the shared Airflow has loaded, under a name of its own."""

    def __init__(self, airflow):
        self.airflow, self.slack, self.name = airflow, airflow.slack, f"cards-{uuid.uuid4().hex[:8]}"
        self._log_start = airflow.runner.log.stat().st_size
        super().__init__(airflow.folder, name=self.name)

    def run(self, kind, **params):
        return self.airflow.runner.run(f"{self.name}_{kind}", **params)

    def query(self, sql):
        return query(sql, monitor=self.name)

    def log(self):
        return self.airflow.runner.log.read_bytes()[self._log_start :].decode()


@pytest.fixture
def deployed(shared_airflow, monkeypatch):
    shutil.rmtree(shared_airflow.folder, ignore_errors=True)
    shared_airflow.slack.messages.clear()
    shared_airflow.slack.fault = None
    for name, value in shared_airflow.environment.items():
        monkeypatch.setenv(name, value)
    return Deployed(shared_airflow)
