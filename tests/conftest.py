import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.databases import new_postgres_database
from tests.fake_slack import fake_slack  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever of our modules are imported. Its examples would then
# depend on which tests a worker happened to run first, and a failure could not be repeated.
assert callable(providers.is_local_module_file)
providers.is_local_module_file = lambda path: False


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("A skipped test is a failure in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """No test reaches the developer's own pager or warehouse."""
    prefixes = ("SLACK_", "PAGERDUTY_", "TEAMS_", "RELIAX_SMTP_", "RELIAX_WEBHOOK_", "AIRFLOW_CONN_")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path / 'warehouse.db'}")


@pytest.fixture
def zone_at_noon():
    """For a test that uses the real date: a time zone in which midnight is half a day away."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("RELIAX_DATA_DIR", "unset"))
    if not all((folder / name).exists() for name in ("taiwan.csv", "german.data")):
        pytest.skip("set RELIAX_DATA_DIR to a folder with taiwan.csv and german.data")
    return folder.resolve()


@pytest.fixture
def postgres_url():
    """The URL of a new, empty PostgreSQL database."""
    with new_postgres_database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request, monkeypatch, isolated_environment):
    """Runs the test on each kind of warehouse."""
    if request.param == "postgresql":
        monkeypatch.setenv("RELIAX_WAREHOUSE_URL", request.getfixturevalue("postgres_url"))
    return request.param


@pytest.fixture
def lender(tmp_path):
    from tests.lender import Lender

    return Lender(tmp_path)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path, monkeypatch):
    """Runs statements on the lender's database, whose address is in LENDER_URL."""
    sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path / 'lender.db'}" if sqlite else request.getfixturevalue("postgres_url")
    monkeypatch.setenv("LENDER_URL", url)
    engine = sa.create_engine(url, poolclass=sa.NullPool)

    def run(*statements):
        with engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    run.url = engine.url
    return run


@pytest.fixture(scope="session")
def taiwan(data_dir):
    from benchmarks.drift_books import Taiwan

    return Taiwan(data_dir / "taiwan.csv", seed=0)
