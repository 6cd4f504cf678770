"""One monitor with an eventful history, built once on each database. Tests leave it as they found it."""

from contextlib import ExitStack, nullcontext

import pytest
import sqlalchemy as sa

from reliax.audit import inspection
from reliax.warehouse import guards
from reliax.warehouse.database import warehouse_url
from tests.audit.history import History
from tests.databases import new_postgres_database


def new_database(kind, folder):
    if kind == "sqlite":
        return nullcontext(f"sqlite:///{folder / 'history.db'}")
    return new_postgres_database()


@pytest.fixture(scope="session")
def histories(tmp_path_factory):
    """Builds each kind on first use."""
    built = {}
    with ExitStack() as databases:

        def of(kind):
            if kind not in built:
                folder = tmp_path_factory.mktemp(kind)
                url = databases.enter_context(new_database(kind, folder))
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv("RELIAX_WAREHOUSE_URL", url)
                    built[kind] = History(folder, kind, url)
            return built[kind]

        yield of


@pytest.fixture(params=["sqlite", "postgresql"])
def history(request, histories, monkeypatch, isolated_environment):
    built = histories(request.param)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", built.url)
    return built


@pytest.fixture
def owner(history):
    """A plain connection, with none of our settings, whose changes are rolled back."""
    engine = sa.create_engine(
        warehouse_url(),
        poolclass=sa.NullPool,
        isolation_level="AUTOCOMMIT" if history.kind == "sqlite" else None,
    )
    with engine.connect() as connection:
        if history.kind == "sqlite":
            connection.exec_driver_sql("BEGIN")
        yield connection
        connection.exec_driver_sql("ROLLBACK")


@pytest.fixture
def unguarded(owner, monkeypatch):
    """The same with the guards dropped. Verification looks through this connection too."""
    guards.drop_guards(owner)
    monkeypatch.setattr(inspection, "reading", lambda: nullcontext(owner))
    return owner
