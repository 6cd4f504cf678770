"""A table or view in the lender's own database. It is only ever read."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.config import Feed, SqlTable
from reliax.errors import ConfigError, FeedError, FeedUnavailable
from reliax.feeds.chunks import Chunk, Request, rows_per_read, typed_chunk
from reliax.feeds.sources import DayRange
from reliax.feeds.times import INSTANT
from reliax.secrets import database_engine, database_url

T = TypeVar("T")
_FETCH_ROWS = 50_000
_MYSQL = ("mysql", "mariadb")


def column_names(table: SqlTable, feed: Feed) -> list[str]:
    return list(_query(table, feed, lambda connection: iter(_column_types(connection, table))))


def read_chunks(table: SqlTable, window: DayRange | None, feed: Feed, request: Request) -> Iterator[Chunk]:
    def chunks(connection: sa.Connection) -> Iterator[Chunk]:
        types, origin = _column_types(connection, table), f"the table {table.name}"

        def titles(wanted: Request) -> dict[str, str]:
            header = list(types)
            return {name: header[at] for name, at in wanted.locate(header, origin).items()}

        dialect = connection.dialect.name
        columns = {name: _exactly(title, types[title], dialect) for name, title in titles(request).items()}
        schema, _, name = table.name.rpartition(".")
        query: Any = sa.select(*(column for column, _ in columns.values()))
        query = query.select_from(sa.table(name, schema=schema or None))
        if window:
            [title] = titles(Request({window.column: ""})).values()
            query = query.where(_near(window, title, types[title], dialect, feed))
        if hashed := request.checksums and _can_hash(connection.dialect):
            row = sa.func.row(*map(sa.column, titles(Request({}, optional=request.landmarks)).values()))
            query = query.add_columns(sa.func.hashtextextended(sa.cast(row, sa.Text), 0))
        rows, first_row = min(_FETCH_ROWS, rows_per_read(5 * len(columns))), 1
        for part in connection.execution_options(yield_per=rows).execute(query).partitions(rows):
            values = list(zip(*part, strict=True))
            checksums = np.array(values.pop()) if hashed else None
            cells = dict(zip(columns, values, strict=True))
            cells |= {name: pa.array(cells[name], kind) for name, (_, kind) in columns.items() if kind}
            yield replace(typed_chunk(origin, cells, first_row), checksums=checksums)
            first_row += len(part)

    return _query(table, feed, chunks)


def _can_hash(dialect: sa.Dialect) -> bool:
    """Before version 12, PostgreSQL rounds a double when it writes one as text."""
    return dialect.name == "postgresql" and (dialect.server_version_info or ()) >= (12,)


def _column_types(connection: sa.Connection, table: SqlTable) -> dict[str, Any]:
    schema, _, name = table.name.rpartition(".")
    inspector = sa.inspect(connection)
    if connection.dialect.name in _MYSQL and inspector.has_table(name, schema or None):
        # SQLAlchemy would ask for a view's definition, which a user who may only select cannot see.
        quoted = ".".join(map(connection.dialect.identifier_preparer.quote, filter(None, (schema, name))))
        times = {"timestamp": sa.TIMESTAMP(), "datetime": sa.DateTime(), "date": sa.Date()}
        described = connection.exec_driver_sql(f"SHOW COLUMNS FROM {quoted}")
        return {title: times.get(kind.partition("(")[0]) for title, kind, *_ in described}
    return {column["name"]: column["type"] for column in inspector.get_columns(name, schema or None)}


def _exactly(title: str, kind: Any, dialect: str) -> tuple[sa.ColumnElement[Any], pa.DataType | None]:
    """What to select for a column, and its type where the driver's values would mislead."""
    # Untyped, so that values arrive as the database holds them and a bad one is only a bad row.
    column: sa.ColumnClause[Any] = sa.column(title)
    if dialect in _MYSQL and isinstance(kind, sa.TIMESTAMP):
        # MySQL writes it in the session's zone, and does not say which that is.
        return sa.cast(sa.func.nullif(sa.func.unix_timestamp(column), 0) * 10**6, sa.BigInteger), INSTANT
    single = dialect == "duckdb" and isinstance(kind, sa.Float) and not isinstance(kind, sa.Double)
    return column, pa.float32() if single else None


def _near(window: DayRange, title: str, kind: Any, dialect: str, feed: Feed) -> sa.ColumnElement[bool]:
    """Rows that may be in the window. The exact cut is made once times are parsed."""
    time: sa.ColumnClause[Any] = sa.column(title)
    # Wide enough for any time zone.
    start, end = window.first - timedelta(2), window.last + timedelta(3)
    if isinstance(kind, sa.Date | sa.DateTime) and dialect != "sqlite":
        if dialect == "postgresql":
            # Its types say whether a time has a zone. The spare hours are for the clocks' changes.
            zone, spare = window.zone if getattr(kind, "timezone", False) else None, timedelta(hours=2)
            start = datetime.combine(window.first, datetime.min.time(), zone) - spare
            end = datetime.combine(window.last, datetime.max.time(), zone) + spare
        return sa.or_(sa.and_(time >= start, time < end), time.is_(None))
    if feed.date_format and not feed.date_format.startswith("%Y-%m-%d"):
        return sa.true()
    # Text sorts by date only where it is written year first.
    text = sa.cast(time, sa.String)
    within = sa.and_(text >= start.isoformat(), text < end.isoformat())
    return sa.or_(within, text.not_like("____-__-__%"), time.is_(None))


def _query(table: SqlTable, feed: Feed, read: Callable[[sa.Connection], Iterator[T]]) -> Iterator[T]:
    origin, where = f"the table {table.name}", table.url_env or f"the connection {table.connection!r}"

    def answers(engine: sa.Engine) -> Generator[T, None, None]:
        try:
            with engine.connect() as connection:
                if engine.name == "postgresql":
                    # So that the server gives up too, soon after us.
                    limit = f"{feed.timeout_seconds + 1}s"
                    connection.execute(sa.select(sa.func.set_config("statement_timeout", limit, True)))
                yield from read(connection)
        finally:
            engine.dispose()

    try:
        yield from _in_time(answers(_engine(table)), feed.timeout_seconds)
    except Empty:
        raise FeedUnavailable(
            f"{origin} gave no answer in {feed.timeout_seconds:,} seconds. "
            "It may be locked; if it is only slow, raise the feed's `timeout_seconds`"
        ) from None
    except sa.exc.NoSuchTableError:
        raise FeedError(f"{origin} does not exist; check `table`") from None
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise ConfigError(f"{origin} needs a database driver that is not installed: {error}") from None
    except sa.exc.SQLAlchemyError as error:
        # The driver's own words may quote the address or a cell.
        failure = f"{origin} cannot be read ({type(getattr(error, 'orig', error)).__name__})"
        if isinstance(error, sa.exc.DataError):
            raise FeedError(f"{failure}: the database could not work out one of its values") from None
        raise FeedUnavailable(
            f"{failure}; check that the database in {where} is up and lets its user in"
        ) from None


def _in_time(steps: Generator[T, None, None], seconds: float) -> Iterator[T]:
    """Takes each step on a thread, and raises `Empty` if one is late. No two drivers limit time alike."""
    wanted: SimpleQueue[bool] = SimpleQueue()
    done: SimpleQueue[T | Exception] = SimpleQueue()

    def work() -> None:
        with closing(steps):
            while wanted.get():
                try:
                    done.put(next(steps))
                except Exception as error:
                    done.put(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    try:
        wanted.put(True)
        while not isinstance(step := done.get(timeout=seconds), Exception):
            yield step
            wanted.put(True)
        if not isinstance(step, StopIteration):
            raise step
    finally:
        wanted.put(False)
        worker.join(1)


def _engine(table: SqlTable) -> sa.Engine:
    if table.connection:
        engine = database_engine(table.connection)
    elif not (variable := str(table.url_env)).isidentifier():
        raise ConfigError("`url_env` must be the name of an environment variable, not the URL itself")
    elif not os.environ.get(variable):
        raise ConfigError(f"{variable}, which `url_env` names, is not set")
    else:
        url = database_url(os.environ[variable], variable)
        # Or DuckDB would lock out the file's other readers.
        options = {"read_only": True} if url.get_backend_name() == "duckdb" else {}
        engine = sa.create_engine(url, connect_args=options)
    if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
        raise FeedUnavailable(
            f"the table {table.name} cannot be read: there is no SQLite file at {engine.url.database}"
        )
    return engine
