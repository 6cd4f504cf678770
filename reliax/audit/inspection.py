"""Reads the record without trusting it: SQLite lets any column hold a value of any type."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.evidence.tables import batches, inputs, records, route_totals, seals, verdicts
from reliax.warehouse.bulk import arrow_type, fetch_tuples
from reliax.warehouse.database import reading
from reliax.warehouse.dialects import Dialect, dialect_of
from reliax.warehouse.schema import python_type

Row = dict[str, Any]

# Stands for a value that Reliax could not have written. It equals none that it could, and hashes as none.
DAMAGED = ("damaged",)
# Rows that fit the processor's cache become columns in half the time.
_FETCHED = 4_096


@contextmanager
def inspecting() -> Iterator[sa.Connection]:
    with reading() as connection:
        dialect_of(connection).tolerate_damage(connection)
        yield connection


def rows(connection: sa.Connection, table: sa.Table, *names: str, **equal: Any) -> Iterator[Row]:
    """These columns, or all, of the rows that match (a tuple is any of its values), in order of key."""
    columns = [table.c[name] for name in names] or list(table.c)
    readers = {column.name: _reader(python_type(column), dialect_of(connection)) for column in columns}
    query = _untyped(columns).order_by(*table.primary_key)
    for name, value in equal.items():
        query = query.where(table.c[name].in_(value) if isinstance(value, tuple) else table.c[name] == value)
    page = 1 if any(python_type(column) is bytes for column in columns) else 1_000
    with connection.execute(query, execution_options={"yield_per": page}) as result:
        for row in result:
            yield {
                name: None if value is None else read(value)
                for (name, read), value in zip(readers.items(), row, strict=True)
            }


def records_between(connection: sa.Connection, batch_id: int, start: int, stop: int) -> pa.Table:
    """In order of position. Values of the wrong type are null, and `damaged` marks their rows."""
    position, stored = records.c.position, list(records.c)[1:]
    schema = pa.schema([*((column.name, arrow_type(column)) for column in stored), ("damaged", pa.bool_())])
    ours = records.c.batch_id == batch_id, position >= start, position < stop
    # Most monitors leave several columns null throughout, and counting one costs less than fetching it.
    nullable = [column for column in records.c if column.nullable]
    filled = connection.execute(sa.select(*map(sa.func.count, nullable)).where(*ours)).one()
    blank = {column.name for column, count in zip(nullable, filled, strict=True) if not count}
    columns = [column for column in stored if column.name not in blank]
    query = _untyped(columns).where(ours[0]).order_by(position).limit(2 * _FETCHED)
    pieces = [schema.empty_table()]
    for first in range(start, stop, _FETCHED):
        within = position >= first, position < min(first + _FETCHED, stop)
        if found := fetch_tuples(connection, query.where(*within)):
            damaged, values = np.zeros(len(found), bool), zip(columns, zip(*found, strict=True), strict=True)
            arrays = {column.name: _sound_values(column, each, damaged) for column, each in values}
            pieces.append(pa.table(arrays | {"damaged": damaged}))
    return pa.concat_tables(pieces, promote_options="default").combine_chunks()


def _sound_values(column: sa.Column[Any], values: Sequence[object], damaged: np.ndarray) -> pa.Array:
    """Arrow alone would take 1.5 for the integer 1, and bytes for text."""
    allowed = {python_type(column), NoneType} if column.nullable else {python_type(column)}
    if not allowed.issuperset(map(type, values)):
        damaged |= [type(value) not in allowed for value in values]
        values = [value if type(value) in allowed else None for value in values]
    return pa.array(values, arrow_type(column))


def records_outside(
    connection: sa.Connection, batch_id: int, stored: int, limit: int
) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    """The position and id of records that lie outside a batch of this size."""
    position = records.c.position
    for beyond in (position < 0, position >= stored, position.is_(None)):
        query = _untyped([position, records.c.decision_id]).where(records.c.batch_id == batch_id, beyond)
        yield from connection.execute(query.limit(limit))


def orphans(connection: sa.Connection) -> Iterator[tuple[str, object, int]]:
    """Each table and batch_id that has rows but no batch, with their number."""
    for table in (records, verdicts, route_totals, seals, inputs):
        counts = (
            sa.select(table.c.batch_id, sa.func.count().label("held")).group_by(table.c.batch_id).subquery()
        )
        query = sa.select(counts).where(~sa.exists().where(batches.c.batch_id == counts.c.batch_id))
        for batch_id, held in connection.execute(query):
            yield table.name, batch_id, held


def _untyped(columns: list[sa.Column[Any]]) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*(sa.type_coerce(column, sa.types.NullType()) for column in columns))


def _reader(kind: type, dialect: Dialect) -> Callable[[Any], object]:
    decode = dialect.decoders.get(kind)

    def read(value: Any) -> object:
        try:
            value = decode(value) if decode else value
        except (KeyError, TypeError, ValueError):
            return DAMAGED
        sound = isinstance(value, kind) and (kind is not float or math.isfinite(value))  # type: ignore[arg-type]
        return value if sound else DAMAGED

    return read
