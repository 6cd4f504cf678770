"""Connections and transactions. The schema is made on first use."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from reliax.errors import ConfigError, WarehouseError
from reliax.warehouse import migrations

URL_VARIABLE = "RELIAX_WAREHOUSE_URL"
DEFAULT_FILE = "reliax.db"
_LOCK_WAIT_SECONDS = 1_800


def warehouse_url() -> sa.URL:
    try:
        url = sa.make_url(os.environ.get(URL_VARIABLE) or f"sqlite:///{DEFAULT_FILE}")
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(f"{URL_VARIABLE} is not a SQLAlchemy URL, such as sqlite:///reliax.db") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(str(url.database)).absolute()))
    raise ConfigError(f"{URL_VARIABLE} must name a SQLite file or a PostgreSQL database")


def warehouse_name() -> str:
    """The warehouse's address with no secret in it."""
    url = warehouse_url()
    return (
        f"{url.host or 'localhost'}/{url.database}"
        if url.get_backend_name() == "postgresql"
        else str(url.database)
    )


@contextmanager
def reading() -> Iterator[sa.Connection]:
    """A connection that sees one snapshot throughout."""
    with plain_errors(), _migrated(warehouse_url(), os.getpid()).connect() as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(isolation_level="REPEATABLE READ")
        else:
            connection.exec_driver_sql("BEGIN")
        yield connection


@contextmanager
def writing(monitor: str = "") -> Iterator[sa.Connection]:
    """A transaction that waits for the monitor's other writers, and commits whole or not at all."""
    with plain_errors(), _migrated(warehouse_url(), os.getpid()).begin() as connection:
        _lock(connection, monitor)
        yield connection


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, sqlite3.Error) as error:
        # Only the first line: PostgreSQL's later ones quote rows.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise WarehouseError(f"the warehouse {warehouse_name()} ({URL_VARIABLE}) failed: {cause}") from None


def _lock(connection: sa.Connection, name: str) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(
            sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtextextended(f"reliax:{name}", 0)))
        )
    else:
        # A plain BEGIN fails at once, rather than waiting, when it has to become a writer.
        connection.exec_driver_sql("BEGIN IMMEDIATE")


@cache
def _migrated(url: sa.URL, process: int) -> sa.Engine:
    """One engine for each process, since a forked worker must not share its parent's connections."""
    if url.get_backend_name() == "postgresql":
        timeout = {"connect_timeout": url.query.get("connect_timeout", 10)}
        engine = sa.create_engine(
            url, hide_parameters=True, pool_pre_ping=True, pool_size=1, connect_args=timeout
        )
    else:
        engine = _sqlite_engine(url)
    with engine.connect() as connection:
        current = migrations.revision(connection) == migrations.HEAD
    if not current:
        with engine.begin() as connection:
            _lock(connection, ":schema")
            migrations.migrate(connection)
    return engine


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    file = Path(str(url.database))
    try:
        if not file.exists():
            # It holds applicants' data, so it starts private to its owner.
            file.touch(mode=0o600)
    except OSError as error:
        raise WarehouseError(
            f"cannot create the warehouse {file} ({URL_VARIABLE}): {error.strerror}"
        ) from None
    engine = sa.create_engine(
        url,
        hide_parameters=True,
        poolclass=sa.NullPool,
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA cache_size = -65536;"
            # Or erased inputs would linger in free pages.
            "PRAGMA secure_delete = ON"
        )

    return engine
