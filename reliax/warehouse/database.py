"""Connections and transactions. A writer creates or upgrades the warehouse; a reader never does."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

from reliax.errors import ConfigError, WarehouseError
from reliax.secrets import database_url
from reliax.warehouse import migrations
from reliax.warehouse.dialects import DIALECTS, Dialect

URL_VARIABLE = "RELIAX_WAREHOUSE_URL"
SCHEMA_VARIABLE = "RELIAX_WAREHOUSE_SCHEMA"
TIME_LIMIT_VARIABLE = "RELIAX_WAREHOUSE_TIMEOUT"
DEFAULT_FILE = "reliax.db"
_DEFAULT_TIME_LIMIT = 1_800
# The databases' own messages do not say what to do.
_ADVICE = {
    "full": ". Its disk seems to be full: make room, and run this again",
    "slow": f". Look for another session that holds a lock; {TIME_LIMIT_VARIABLE} sets a query's time limit",
    None: "",
}


class NoWarehouse(WarehouseError):
    """Nothing has been written at the warehouse's address."""


@dataclass(frozen=True)
class _Address:
    dialect: Dialect
    url: sa.URL
    schema: str | None
    time_limit: int


# Those that this process has found to have this release's schema.
_current: set[_Address] = set()
# For each `kept_connections` that is open, the engines whose connections it must close.
_keeping: list[set[sa.Engine]] = []


def _address() -> _Address:
    given = database_url(os.environ.get(URL_VARIABLE) or f"sqlite:///{DEFAULT_FILE}", URL_VARIABLE)
    schema = os.environ.get(SCHEMA_VARIABLE) or None
    if schema and not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise ConfigError(f"{SCHEMA_VARIABLE} must be a name of lower-case letters, digits and underscores")
    seconds = os.environ.get(TIME_LIMIT_VARIABLE) or str(_DEFAULT_TIME_LIMIT)
    if not re.fullmatch(r"[1-9][0-9]{0,5}", seconds):
        raise ConfigError(f"{TIME_LIMIT_VARIABLE} must be a whole number of seconds, from 1 to 999999")
    for dialect in DIALECTS:
        if url := dialect.address(given):
            return _Address(dialect, url, schema if dialect.has_schemas else None, int(seconds))
    kinds = " or ".join(type(dialect).__name__ for dialect in DIALECTS)
    raise ConfigError(f"{URL_VARIABLE} must name a {kinds} database")


def warehouse_url() -> sa.URL:
    return _address().url


def warehouse_name() -> str:
    """The warehouse's address with no secret in it."""
    address = _address()
    return address.dialect.describe(address.url) + (f".{address.schema}" if address.schema else "")


@contextmanager
def reading() -> Iterator[sa.Connection]:
    """A connection that sees one snapshot throughout. Raises `NoWarehouse` if there is none."""
    address = _address()
    with _snapshot(address) as connection:
        if address in _current or (found := migrations.revision(connection)) == migrations.HEAD:
            _current.add(address)
            yield connection
            return
        if found is None:
            raise _missing()
        migrations.refuse_later(found)
        if not (copy := address.dialect.private_copy(connection)):
            raise WarehouseError(
                f"the warehouse {warehouse_name()} has schema {found}, from an earlier Reliax. "
                "To read it, its owner must first run: reliax upgrade"
            )
    with plain_errors(), copy.connect() as connection:
        address.dialect.lock(connection, ":schema")
        migrations.migrate(connection)
        yield connection


@contextmanager
def writing(monitor: str = "", create: bool = True) -> Iterator[sa.Connection]:
    """A transaction that waits for the monitor's other writers, and commits whole or not at all."""
    address = _address()
    if upgrade(create) is None and not create:
        raise _missing()
    with _transaction(address, monitor) as connection:
        yield connection


@contextmanager
def kept_connections() -> Iterator[None]:
    """Within it, transactions reuse connections. On SQLite, opening them is a third of a small day's work."""
    _keeping.append(engines := set[sa.Engine]())
    try:
        yield
    finally:
        _keeping[:] = [other for other in _keeping if other is not engines]
        for engine in engines:
            engine.dispose()


def upgrade(create: bool = False) -> str | None:
    """Brings the warehouse to this release's schema, and returns the one that it had.

    A job that reads before it writes calls this first.
    """
    address = _address()
    if address in _current and address.dialect.exists(address.url):
        return migrations.HEAD
    if (found := stored_schema()) is None and not create:
        return None
    if found != migrations.HEAD:
        with _transaction(address, ":schema") as connection:
            if address.schema and not sa.inspect(connection).has_schema(address.schema):
                connection.execute(sa.schema.CreateSchema(address.schema))
            migrations.migrate(connection)
    _current.add(address)
    return found


def stored_schema() -> str | None:
    """None if the warehouse has yet to be created."""
    try:
        with _snapshot(_address()) as connection:
            return migrations.revision(connection)
    except NoWarehouse:
        return None


def probe_warehouse() -> str:
    """Says what the first run will find, and changes nothing. Raises if that run could not work."""
    address, name = _address(), warehouse_name()
    if not address.dialect.may_write(address.url):
        raise _read_only()
    if not address.dialect.exists(address.url):
        return f"{name} will be created on first use"
    with _snapshot(address) as connection:
        if (found := migrations.revision(connection)) == migrations.HEAD:
            return f"{name} is ready"
        migrations.refuse_later(found)
        if not address.dialect.may_create(connection, address.schema):
            raise WarehouseError(f"the user in {URL_VARIABLE} may not create tables in {name}")
    return f"{name} answers; its tables will be {'upgraded' if found else 'created'} on first use"


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        original = error.orig or error
        # Only the first line: PostgreSQL's later ones quote rows.
        cause = str(original).partition("\n")[0] + _ADVICE[_address().dialect.explain_error(original)]
        raise WarehouseError(f"the warehouse {warehouse_name()} ({URL_VARIABLE}) failed: {cause}") from None


class KeptQuery:
    """A query for one value, on a connection that stays open: opening one costs ten assessments."""

    def __init__(self, query: sa.Select[Any]) -> None:
        self._query, self._lock, self._sql = query, threading.Lock(), ""
        self._driver: Any = None
        _kept_queries.add(self)

    def scalar(self) -> Any:
        with self._lock:
            if self._driver is not None:
                try:
                    rows = self._driver.execute(self._sql).fetchall()
                    return rows[0][0] if rows else None
                except self._driver.Error:
                    self._driver.close()
                    self._driver = None
            return self._connect()

    def close(self) -> None:
        with self._lock:
            if self._driver is not None:
                self._driver.close()
            self._driver = None

    __del__ = close

    def _connect(self) -> Any:
        address = _address()
        with _snapshot(address) as connection:
            value = connection.scalar(self._query)
            if not address.dialect.may_write(address.url):
                # Such a connection may never see what is written later.
                return value
            # Held, since SQLAlchemy closes a connection once its wrapper is dropped.
            self._pooled = connection.engine.raw_connection()
            self._driver = self._pooled.driver_connection
            self._pooled.detach()
        address.dialect.keep_open(self._driver)
        compiled = self._query.compile(
            dialect=connection.dialect,
            schema_translate_map={None: address.schema} if address.schema else None,
            render_schema_translate=bool(address.schema),
            compile_kwargs={"literal_binds": True},
        )
        self._sql = str(compiled)
        return value


def _close_kept() -> None:
    for engine in set[sa.Engine]().union(*_keeping):
        engine.dispose()
    for query in list(_kept_queries):
        query.close()


_kept_queries: WeakSet[KeptQuery] = WeakSet()
# Neither database lets a connection cross a fork, as a web server's workers would carry it.
os.register_at_fork(before=_close_kept)


@contextmanager
def _snapshot(address: _Address) -> Iterator[sa.Connection]:
    if not address.dialect.exists(address.url):
        raise _missing()
    with _connection(address, writes=False) as connection:
        address.dialect.begin_snapshot(connection)
        yield connection


@contextmanager
def _transaction(address: _Address, lock: str) -> Iterator[sa.Connection]:
    if not address.dialect.may_write(address.url):
        raise _read_only()
    with _connection(address, writes=True) as connection, connection.begin():
        address.dialect.lock(connection, lock)
        yield connection


@contextmanager
def _connection(address: _Address, writes: bool) -> Iterator[sa.Connection]:
    engine = _engine(address, os.getpid(), writes)
    with plain_errors(), engine.connect() as connection:
        try:
            yield connection
        finally:
            if not (address.dialect.stays_connected or connection.invalidated):
                if _keeping:
                    _keeping[0].add(engine)
                else:
                    connection.detach()


def _read_only() -> WarehouseError:
    return WarehouseError(
        f"cannot write the warehouse {warehouse_name()} ({URL_VARIABLE}): "
        "it is read-only, or its folder is read-only or absent"
    )


def _missing() -> NoWarehouse:
    return NoWarehouse(
        f"there is no warehouse at {warehouse_name()}. Set {URL_VARIABLE} to the one that you mean, "
        "or start one with `reliax calibrate`"
    )


@cache
def _engine(address: _Address, process: int, writes: bool) -> sa.Engine:
    """One for each process, since a forked worker must not share its parent's connections."""
    return address.dialect.engine(address.url, address.schema, address.time_limit, writes)
