"""SQLite in WAL mode: one file, with one writer at a time."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import sqlalchemy as sa

from reliax.errors import WarehouseError
from reliax.warehouse.schema import GUARD, compact_json

if TYPE_CHECKING:
    import pyarrow as pa

# One long INSERT runs about twice as fast as many short ones.
_VALUES_PER_INSERT = 900
_GUARDED_ROWS = 10_000
_READER_WAIT_MILLISECONDS = 10_000
_STEPS_BETWEEN_CLOCKS = 1_000_000


def _date(text: str) -> date:
    if (day := date.fromisoformat(text)).isoformat() != text:
        raise ValueError("SQL would not take this spelling for the same day")
    return day


class SQLite:
    name = "sqlite"
    has_schemas = False
    # Only when the last connection closes is the write-ahead log emptied, and the file whole by itself.
    stays_connected = False
    decoders: Mapping[type, Callable[[Any], object]] = {
        bool: {0: False, 1: True}.__getitem__,
        date: _date,
        datetime: lambda text: datetime.strptime(text, "%Y-%m-%d %H:%M:%S.%f").replace(tzinfo=UTC),
        object: json.loads,
    }

    def address(self, url: sa.URL) -> sa.URL | None:
        if url.get_backend_name() != self.name or url.database in (None, "", ":memory:"):
            return None
        return url.set(database=str(_file(url).absolute()))

    def describe(self, url: sa.URL) -> str:
        return str(url.database)

    def exists(self, url: sa.URL) -> bool:
        return os.access(_file(url), os.F_OK)

    def may_write(self, url: sa.URL) -> bool:
        file = _file(url)
        # In this order, since another first run may make the file between the two looks.
        return os.access(file.parent, os.W_OK) and (not self.exists(url) or os.access(file, os.W_OK))

    def may_create(self, connection: sa.Connection, schema: str | None) -> bool:
        return True

    def engine(self, url: sa.URL, schema: str | None, time_limit: int, writes: bool) -> sa.Engine:
        file = _file(url)

        def connect() -> sqlite3.Connection:
            if writes and not file.exists():
                # It holds applicants' data, so it starts private to its owner.
                file.touch(mode=0o600)
            if not (writes or self.may_write(url) or Path(f"{file}-shm").exists()):
                return _connect_without_locks(file)
            connection = _connect(f"{file.as_uri()}?mode=rw", time_limit)
            if writes:
                _turn_to_wal(connection)
            return connection

        engine = sa.create_engine(
            url,
            creator=connect,
            hide_parameters=True,
            json_serializer=compact_json,
            poolclass=sa.QueuePool,
            max_overflow=-1,
        )

        @sa.event.listens_for(engine, "before_cursor_execute")
        def start_clock(_: Any, cursor: sqlite3.Cursor, *__: Any) -> None:
            if (
                isinstance(cursor.connection, _Unlocked)
                and cursor.connection.stamp != file.stat().st_mtime_ns
            ):
                raise WarehouseError(f"the warehouse {file} changed while it was read; read a copy of it")
            deadline = time.monotonic() + time_limit
            cursor.connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCKS)

        return engine

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def lock(self, connection: sa.Connection, name: str) -> None:
        # A plain BEGIN fails at once, rather than waiting, when it has to become a writer.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def private_copy(self, connection: sa.Connection) -> sa.Engine:
        # With no name, it is a temporary file that no other process can open, and that a kill cannot leave.
        source: Any = connection.connection.driver_connection
        source.backup(copy := _connect("", 0))
        return sa.create_engine(
            "sqlite://", creator=lambda: copy, hide_parameters=True, poolclass=sa.NullPool
        )

    def keep_open(self, driver: Any) -> None:
        driver.set_progress_handler(None, 0)

    def tolerate_damage(self, connection: sa.Connection) -> None:
        driver: Any = connection.connection.driver_connection
        driver.text_factory = _text_or_bytes

    def explain_error(self, error: BaseException) -> Literal["full", "slow"] | None:
        code = getattr(error, "sqlite_errorname", None)
        if code in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
            return "full"
        return "slow" if code in ("SQLITE_BUSY", "SQLITE_INTERRUPT") else None

    def insert(
        self, connection: sa.Connection, table: sa.Table, rows: "pa.Table", shared: Mapping[str, int]
    ) -> None:
        names = ", ".join(f'"{name}"' for name in (*rows.column_names, *shared))
        values = ", ".join(["?"] * rows.num_columns + [str(int(value)) for value in shared.values()])
        head = f"INSERT INTO {table.name} ({names}) VALUES "
        try:
            with _plain_inserts(connection, table) if len(rows) > _GUARDED_ROWS else nullcontext():
                _insert_many(connection.connection.driver_connection, head, f"({values})", rows)
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError(head, None, error) from None

    def one_of(self, column: Any, values: Sequence[str] | Sequence[int]) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(sa.func.json_each(json.dumps(values)).table_valued("value").c.value))

    def next_serial(self, connection: sa.Connection, column: sa.Column[Any]) -> int:
        return (connection.scalar(sa.select(sa.func.max(column))) or 0) + 1

    def planning(self, connection: sa.Connection, goal: str) -> AbstractContextManager[None]:
        return nullcontext()

    def purge(self, connection: sa.Connection) -> bool:
        # The write-ahead log keeps a page's old bytes until a checkpoint.
        connection.rollback()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_READER_WAIT_MILLISECONDS}")
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    def start_partition(self, connection: sa.Connection, table: str, key: str, start: int) -> None:
        return None

    def guards(self, table: sa.Table) -> dict[str, str]:
        rowid = ["rowid"] if table.dialect_options["sqlite"]["with_rowid"] else []
        not_erasure = "1"
        if erasure := table.info["erasure"]:
            fixed = [name for name in table.c.keys() + rowid if name not in erasure.columns]
            not_erasure = erasure.refused + "".join(f' OR NEW."{name}" IS NOT OLD."{name}"' for name in fixed)

        # REPLACE deletes without firing the DELETE trigger, through any of the table's unique keys.
        unique = [key.columns.keys() for key in table.constraints if isinstance(key, sa.UniqueConstraint)]
        unique += [index.columns.keys() for index in table.indexes if index.unique]
        keys = [table.primary_key.columns.keys(), *sorted(unique)]
        matches = (" AND ".join(f'"{name}" = NEW."{name}"' for name in key) for key in (*keys, rowid) if key)
        taken = " OR ".join(f"EXISTS (SELECT 1 FROM {table.name} WHERE {match})" for match in matches)

        events = {"update": ("UPDATE", not_erasure), "delete": ("DELETE", "1"), "replace": ("INSERT", taken)}
        return {
            f"{GUARD}_{table.name}_{kind}": (
                f"CREATE TRIGGER {GUARD}_{table.name}_{kind} BEFORE {event} ON {table.name} WHEN {condition} "
                f"BEGIN SELECT RAISE(ABORT, '{table.name} is append-only: {kind.upper()} is refused'); END"
            )
            for kind, (event, condition) in events.items()
        }

    def create_guards(self, connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
        for table in tables:
            for statement in self.guards(table).values():
                connection.exec_driver_sql(statement)

    def drop_guards(self, connection: sa.Connection) -> None:
        for name in self.installed_guards(connection):
            connection.exec_driver_sql(f"DROP TRIGGER {name}")

    def installed_guards(self, connection: sa.Connection) -> dict[str, str]:
        triggers = connection.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
        return {name: statement for name, statement in triggers if name.startswith(GUARD)}

    @contextmanager
    def migrating(self, connection: sa.Connection, views: Collection[str]) -> Iterator[None]:
        # It alters no table while any view is broken, as users' views are once ours are gone.
        stored = connection.exec_driver_sql(
            """SELECT type, tbl_name, sql FROM sqlite_master
            WHERE tbl_name IN (SELECT name FROM sqlite_master WHERE type = 'view') ORDER BY type DESC"""
        ).all()
        for name in (name for kind, name, _ in stored if kind == "view"):
            connection.exec_driver_sql(f"DROP VIEW {connection.dialect.identifier_preparer.quote(name)}")
        yield
        for _, name, statement in stored:
            if name not in views:
                connection.exec_driver_sql(statement)

    def create_view(self, connection: sa.Connection, name: str, query: str) -> None:
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")

    def is_view_of(self, connection: sa.Connection, name: str, query: str) -> bool:
        return (_statement_of(connection, name) or "").split() == f"CREATE VIEW {name} AS {query}".split()

    def time_of(self, microseconds: str) -> str:
        fraction = f"{microseconds} % 1000000"
        return f"""datetime({microseconds} / 1000000, 'unixepoch') ||
            CASE {fraction} WHEN 0 THEN '' ELSE printf('.%06d', {fraction}) END"""

    def day_of(self, time: str) -> str:
        return f"date({time})"

    def json_number(self, text: str, key: str) -> str:
        return f"json_extract({text}, '$.{key}')"

    def look_up(self, table: str, alias: str, condition: str) -> str:
        return f"CROSS JOIN {table} {alias} ON {condition}"


def _file(url: sa.URL) -> Path:
    return Path(str(url.database))


def _connect(address: str, time_limit: int) -> sqlite3.Connection:
    connection = sqlite3.connect(address, time_limit, isolation_level=None, check_same_thread=False, uri=True)
    connection.executescript(
        "PRAGMA page_size = 16384; PRAGMA cache_size = -65536;"
        # Or erased inputs would linger in free pages.
        "PRAGMA secure_delete = ON"
    )
    return connection


class _Unlocked(sqlite3.Connection):
    stamp: int  # the file's time when it was opened


def _connect_without_locks(file: Path) -> sqlite3.Connection:
    """Readers and writers meet in a `-shm` file beside it, which this reader has no right to make."""
    stamp, how = (
        file.stat().st_mtime_ns,
        "mode=ro&vfs=unix-none" if Path(f"{file}-wal").exists() else "immutable=1",
    )
    connection = sqlite3.connect(
        f"{file.as_uri()}?{how}", isolation_level=None, check_same_thread=False, factory=_Unlocked, uri=True
    )
    connection.stamp = stamp
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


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


def _text_or_bytes(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _statement_of(connection: sa.Connection, name: str) -> str | None:
    return connection.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = :name"), {"name": name})


@contextmanager
def _plain_inserts(connection: sa.Connection, table: sa.Table) -> Iterator[None]:
    """Spares a bulk INSERT the guard against REPLACE, which adds over half to its cost.

    The guard is back before the caller's transaction ends, so no other connection sees it gone.
    """
    name = f"{GUARD}_{table.name}_replace"
    statement = _statement_of(connection, name)
    connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")
    # An error here rolls the transaction back, and the drop with it.
    yield
    if statement:
        connection.exec_driver_sql(statement)


def _insert_many(driver: Any, head: str, one_row: str, rows: "pa.Table") -> None:
    width = rows.num_columns
    per_insert = max(1, _VALUES_PER_INSERT // width)
    step = per_insert * width
    for piece in rows.to_batches(max_chunksize=per_insert * 128):
        values: list[Any] = [None] * (len(piece) * width)
        for index, column in enumerate(piece.columns):
            values[index::width] = (column.cast("string") if column.type == "date32" else column).to_pylist()
        whole = len(values) - len(values) % step
        driver.executemany(
            head + ", ".join([one_row] * per_insert), (values[at : at + step] for at in range(0, whole, step))
        )
        driver.executemany(
            head + one_row, (values[at : at + width] for at in range(whole, len(values), width))
        )
