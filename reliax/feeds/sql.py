"""A table or view in the lender's own database. It is only ever read."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import sqlalchemy as sa

from reliax.config import Feed, SqlTable
from reliax.errors import ConfigError, FeedError
from reliax.feeds.chunks import Chunk, Request, rows_per_read, typed_chunk
from reliax.feeds.sources import Source, Window
from reliax.secrets import connection_uri, database_url

_FETCH_ROWS = 50_000


def column_names(table: SqlTable) -> list[str]:
    with _connected(table) as connection:
        return list(_column_types(connection, table))


def read_chunks(source: Source, feed: Feed, request: Request) -> Iterator[Chunk]:
    table = source.table
    assert table is not None
    schema, _, name = table.name.rpartition(".")
    with _connected(table) as connection:
        types, dialect = _column_types(connection, table), connection.dialect.name
        header = list(types)
        positions = request.locate(header, _origin(table))
        # Untyped columns, so that values arrive as the database holds them and a bad one is only a bad row.
        query: Any = sa.select(*(sa.column(header[at]) for at in positions.values()))
        query = query.select_from(sa.table(name, schema=schema or None))
        if source.window:
            [at] = Request({source.window.column: ""}).locate(header, _origin(table)).values()
            query = query.where(_near(source.window, header[at], types[header[at]], dialect, feed))
        if hashed := request.checksums and _can_hash(connection.dialect):
            covered = Request({}, optional=request.landmarks).locate(header, _origin(table)).values()
            row = sa.func.row(*(sa.column(header[at]) for at in covered))
            query = query.add_columns(sa.func.hashtextextended(sa.cast(row, sa.Text), 0))
        rows = min(_FETCH_ROWS, rows_per_read(5 * len(positions)))
        first_row = 1
        for part in connection.execution_options(yield_per=rows).execute(query).partitions(rows):
            columns = list(zip(*part, strict=True))
            checksums = np.array(columns.pop()) if hashed else None
            chunk = typed_chunk(_origin(table), dict(zip(positions, columns, strict=True)), first_row)
            yield replace(chunk, checksums=checksums)
            first_row += len(part)


def _can_hash(dialect: sa.Dialect) -> bool:
    """Before version 12, PostgreSQL rounds a double when it writes one as text."""
    return dialect.name == "postgresql" and (dialect.server_version_info or ()) >= (12,)


def _origin(table: SqlTable) -> str:
    return f"the table {table.name}"


def _column_types(connection: sa.Connection, table: SqlTable) -> dict[str, Any]:
    schema, _, name = table.name.rpartition(".")
    return {
        column["name"]: column["type"] for column in sa.inspect(connection).get_columns(name, schema or None)
    }


def _near(window: Window, title: str, kind: Any, dialect: str, feed: Feed) -> sa.ColumnElement[bool]:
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


@contextmanager
def _connected(table: SqlTable) -> Iterator[sa.Connection]:
    url, origin = _address(table), _origin(table)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise FeedError(f"{origin} cannot be read: there is no SQLite file at {url.database}")
    try:
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            yield connection
    except sa.exc.NoSuchTableError:
        raise FeedError(f"{origin} does not exist; check `table`") from None
    except (ImportError, sa.exc.NoSuchModuleError):
        raise ConfigError(f"{origin} needs a driver for {url.drivername} that is not installed") from None
    except sa.exc.SQLAlchemyError as error:
        # The driver's own words may quote the address or a cell.
        kind = type(getattr(error, "orig", error)).__name__
        where = table.url_env or f"the connection {table.connection!r}"
        raise FeedError(
            f"{origin} cannot be read ({kind}); check that the database in {where} is up and lets its user in"
        ) from None


def _address(table: SqlTable) -> sa.URL:
    if table.url_env and not table.url_env.isidentifier():
        raise ConfigError("`url_env` must be the name of an environment variable, not the URL itself")
    text = connection_uri(table.connection) if table.connection else os.environ.get(str(table.url_env))
    if not text:
        raise ConfigError(f"{table.url_env}, which `url_env` names, is not set")
    try:
        url = _from_airflow(text) if table.connection else database_url(text, str(table.url_env))
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(f"{table.connection or table.url_env} does not hold a database URL") from None
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _from_airflow(uri: str) -> sa.URL:
    """Airflow quotes the host, keeps a SQLite file's path there, and may pack the options as JSON."""
    url = sa.make_url(uri)
    host = unquote(url.host or "")
    if url.drivername == "sqlite":
        return sa.URL.create("sqlite", database=host or url.database)
    options = json.loads(str(url.query["__extra__"])) if "__extra__" in url.query else url.query
    return url.set(host=host or None, query={name: str(value) for name, value in options.items()})
