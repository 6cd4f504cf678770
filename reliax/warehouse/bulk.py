"""Each database's quick way to take many rows, and to match many keys."""

import io
import json
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.guards import plain_inserts
from reliax.warehouse.planner import index_lookups

IDS_PER_QUERY = 100_000
# SQLite runs one long INSERT about twice as fast as many short ones.
_VALUES_PER_INSERT = 900
_GUARDED_ROWS = 10_000
_IN_SQLITE = {pa.bool_(): pa.int8(), pa.date32(): pa.string()}
# SQLite gives up the interpreter at every row, so two threads that fetch at once spend their time on that.
_one_fetch_at_a_time = threading.Lock()


def insert_table(connection: sa.Connection, table: sa.Table, rows: pa.Table, **shared: int) -> None:
    """Insert `rows`, whose columns are numbers, booleans, dates or text, with `shared` on each."""
    rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
    if not len(rows):
        return
    driver: Any = connection.connection.driver_connection
    names = ", ".join(f'"{name}"' for name in (*rows.column_names, *shared))
    if connection.dialect.name == "postgresql":
        for name, value in shared.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        _copy(driver, f"COPY {table.name} ({names}) FROM STDIN (FORMAT csv)", rows)
    else:
        values = ", ".join(["?"] * rows.num_columns + [str(int(value)) for value in shared.values()])
        with plain_inserts(connection, table) if len(rows) > _GUARDED_ROWS else nullcontext():
            _insert_many(driver, f"INSERT INTO {table.name} ({names}) VALUES ", f"({values})", rows)


def one_of(
    connection: sa.Connection, column: Any, values: Sequence[str] | Sequence[int]
) -> sa.ColumnElement[bool]:
    """`column IN values`, for more values than a statement may have parameters."""
    if connection.dialect.name == "postgresql":
        kind = sa.Integer if isinstance(column.type, sa.Integer) else sa.Text
        # Given the array itself, PostgreSQL knows its size and can hash it.
        return column == sa.any_(sa.literal(list(values), sa.ARRAY(kind)))
    return column.in_(sa.select(sa.func.json_each(json.dumps(values)).table_valued("value").c.value))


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
    stored = schema
    if connection.dialect.name == "sqlite":
        stored = pa.schema([field.with_type(_IN_SQLITE.get(field.type, field.type)) for field in schema])
    return pa.Table.from_struct_array(pa.array(fetch_tuples(connection, query), pa.struct(stored))).cast(
        schema
    )


def fetch_tuples(connection: sa.Connection, query: sa.Select[Any]) -> list[tuple[Any, ...]]:
    """The driver's own rows, which come twice as fast as SQLAlchemy's."""
    with connection.execute(query) as result, _one_fetch_at_a_time:
        return list(result.cursor.fetchall())


def _copy(driver: Any, statement: str, rows: pa.Table) -> None:
    import psycopg
    import pyarrow.csv

    # Arrow writes the shortest digits that read back as the same double, and quotes text but not null.
    # It garbles a table whose first chunk is empty, hence the combining.
    text = io.BytesIO()
    pyarrow.csv.write_csv(rows.combine_chunks(), text, pyarrow.csv.WriteOptions(include_header=False))
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(text.getbuffer())
    except psycopg.Error as error:
        raise sa.exc.DBAPIError(statement, None, error) from None


def _insert_many(driver: Any, head: str, one_row: str, rows: pa.Table) -> None:
    width = rows.num_columns
    per_insert = max(1, _VALUES_PER_INSERT // width)
    step = per_insert * width
    for piece in rows.to_batches(max_chunksize=per_insert * 128):
        values: list[Any] = [None] * (len(piece) * width)
        for index, column in enumerate(piece.columns):
            values[index::width] = _python_values(column)
        whole = len(values) - len(values) % step
        driver.executemany(
            head + ", ".join([one_row] * per_insert), (values[at : at + step] for at in range(0, whole, step))
        )
        driver.executemany(
            head + one_row, (values[at : at + width] for at in range(whole, len(values), width))
        )


def _python_values(column: pa.Array) -> list[Any]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.string())
    return column.to_pylist()
