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
# Most of their own messages do not say so.
_OUT_OF_ROOM = ("53100", "SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
# Or a machine that vanished in the middle of a write would keep its monitor's lock for two hours.
_KEEPALIVES = {"tcp_keepalives_idle": "60", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "6"}
# PostgreSQL can spend seconds compiling a query of the views that runs in milliseconds.
_NO_JIT = sa.func.set_config("jit", "off", True)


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
            connection.execute(sa.select(_NO_JIT))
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
        original = getattr(error, "orig", error)
        # Only the first line: PostgreSQL's later ones quote rows.
        cause = str(original).partition("\n")[0]
        if getattr(original, "sqlstate", getattr(original, "sqlite_errorname", None)) in _OUT_OF_ROOM:
            cause += ". Its disk seems to be full: make room, and run this again"
        raise WarehouseError(f"the warehouse {warehouse_name()} ({URL_VARIABLE}) failed: {cause}") from None


def _lock(connection: sa.Connection, name: str) -> None:
    if connection.dialect.name == "postgresql":
        probing = (sa.func.set_config(setting, value, True) for setting, value in _KEEPALIVES.items())
        lock = sa.func.pg_advisory_xact_lock(sa.func.hashtextextended(f"reliax:{name}", 0))
        connection.execute(sa.select(*probing, _NO_JIT, lock))
    else:
        # A plain BEGIN fails at once, rather than waiting, when it has to become a writer.
        connection.exec_driver_sql("BEGIN IMMEDIATE")


@cache
def _migrated(url: sa.URL, process: int) -> sa.Engine:
    """One engine for each process, since a forked worker must not share its parent's connections."""
    engine = _postgresql_engine(url) if url.get_backend_name() == "postgresql" else _sqlite_engine(url)
    with engine.connect() as connection:
        current = migrations.revision(connection) == migrations.HEAD
    if not current:
        with engine.begin() as connection:
            _lock(connection, ":schema")
            migrations.migrate(connection)
    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    from psycopg.types.array import ListBinaryDumper

    # A prepared statement's general plan would search each array of ids from end to end.
    settings = {"connect_timeout": url.query.get("connect_timeout", 10), "prepare_threshold": None}
    engine = sa.create_engine(
        url,
        # Whatever the server's default: a writer must see the work of the one that it waited for.
        isolation_level="READ COMMITTED",
        hide_parameters=True,
        pool_pre_ping=True,
        pool_size=1,
        connect_args=settings,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # Quoting an array of ids as text takes as long as looking them up.
        connection.adapters.register_dumper(list, ListBinaryDumper)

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
            "PRAGMA page_size = 16384; PRAGMA cache_size = -65536;"
            # Or erased inputs would linger in free pages.
            "PRAGMA secure_delete = ON"
        )
        _turn_to_wal(connection)

    return engine


def _turn_to_wal(connection: sqlite3.Connection) -> None:
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
        # Two first runs met. That statement does not wait for the other, but this one does.
        connection.executescript("BEGIN IMMEDIATE; ROLLBACK")
