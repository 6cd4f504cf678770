"""Writing, reading and matching many rows at once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.dialects import dialect_of
from reliax.warehouse.schema import python_type

IDS_PER_QUERY = 100_000
_ROWS_PER_PIECE = 20_000
_ARROW = {
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
}
# How a database holds the types that it lacks.
_STAND_INS = {bool: (pa.bool_(), pa.int8()), date: (pa.date32(), pa.string())}
# SQLite gives up the interpreter at every row, so two threads that fetch at once spend their time on that.
_one_fetch_at_a_time = threading.Lock()


def arrow_type(column: sa.Column[Any]) -> pa.DataType:
    return _ARROW[python_type(column)]


def insert_table(connection: sa.Connection, table: sa.Table, rows: pa.Table, **shared: int) -> None:
    """Insert `rows`, whose columns are numbers, booleans, dates or text, with `shared` on each."""
    rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
    if len(rows):
        dialect_of(connection).insert(connection, table, rows, shared)


def next_serial(connection: sa.Connection, column: sa.Column[Any]) -> int:
    """The key for a row that this transaction will insert later."""
    return dialect_of(connection).next_serial(connection, column)


def one_of(
    connection: sa.Connection, column: Any, values: Sequence[str] | Sequence[int]
) -> sa.ColumnElement[bool]:
    """`column IN values`, for more values than a statement may have parameters."""
    return dialect_of(connection).one_of(column, values)


def hash_joins(connection: sa.Connection) -> AbstractContextManager[None]:
    """Steers the planner, for joining whole batches of records to their verdicts."""
    return dialect_of(connection).planning(connection, "hash_joins")


def index_lookups(connection: sa.Connection) -> AbstractContextManager[None]:
    """Steers the planner, for finding many ids."""
    return dialect_of(connection).planning(connection, "index_lookups")


def fetch_by_id(
    connection: sa.Connection,
    query: sa.Select[Any],
    column: sa.Column[Any],
    ids: pa.Array | pa.ChunkedArray,
    schema: pa.Schema,
) -> pa.Table:
    """The query's rows whose indexed `column` is one of `ids`. An id that is repeated may come twice."""
    pieces = [schema.empty_table()]
    with index_lookups(connection):
        for start in range(0, len(ids), IDS_PER_QUERY):
            some = ids[start : start + IDS_PER_QUERY]
            span = pc.min_max(some).as_py()
            # Ids mostly rise, and then one probe of the index shows that all of these are new.
            nearest = sa.select(sa.func.min(column)).where(column >= span["min"], column <= span["max"])
            if connection.scalar(nearest) is not None:
                wanted = one_of(connection, column, some.to_pylist())
                pieces.append(fetch_table(connection, query.where(wanted), schema))
    return pa.concat_tables(pieces)


def fetch_table(connection: sa.Connection, query: sa.Select[Any], schema: pa.Schema) -> pa.Table:
    """The query's columns, in order, as an Arrow table."""
    held_as = dict(pair for kind, pair in _STAND_INS.items() if kind in dialect_of(connection).decoders)
    stored = pa.struct([field.with_type(held_as.get(field.type, field.type)) for field in schema])
    return pa.Table.from_struct_array(pa.array(fetch_tuples(connection, query), stored)).cast(schema)


def fetch_pieces(
    connection: sa.Connection, query: sa.TextClause, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """The same for any number of rows, a piece at a time."""
    with connection.execute(query, execution_options={"stream_results": True}) as result:
        for rows in result.partitions(_ROWS_PER_PIECE):
            columns = [pa.array(values) for values in zip(*rows, strict=True)]
            for index, kind in enumerate(schema.types):
                if pa.types.is_timestamp(kind):
                    # A time that is held as text has no zone, and is in UTC.
                    columns[index] = columns[index].cast(pa.timestamp(kind.unit))
            yield pa.record_batch(columns, names=schema.names).cast(schema)


def fetch_tuples(connection: sa.Connection, query: sa.Select[Any]) -> list[tuple[Any, ...]]:
    """The driver's own rows, which come twice as fast as SQLAlchemy's."""
    with connection.execute(query) as result, _one_fetch_at_a_time:
        try:
            return list(result.cursor.fetchall())
        except connection.dialect.loaded_dbapi.Error as error:
            raise sa.exc.DBAPIError(None, None, error) from None
