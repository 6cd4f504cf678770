"""The published tables, and which of their rows have changed since a table's last version."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.audit.chain import Removals
from reliax.errors import ReliaxError
from reliax.evidence import tables as evidence_tables
from reliax.evidence.inputs import unpack_inputs
from reliax.governance import audit_log
from reliax.governance.events import Erase, Retention, Score, Void
from reliax.governance.tables import audit_log as log_table
from reliax.outcomes.tables import outcome_loads
from reliax.review.tables import reviews
from reliax.scoring.commit import BookedLater
from reliax.warehouse.bulk import arrow_type, fetch_pieces, fetch_table
from reliax.warehouse.database import warehouse_name
from reliax.warehouse.schema import full_schema

_TIME = pa.timestamp("us", "UTC")
_HASH_DIGITS = 7
_INPUTS = pa.schema(
    [
        ("monitor", pa.string()),
        ("batch", pa.int64()),
        ("decision_id", pa.string()),
        ("numbers", pa.map_(pa.string(), pa.float64())),
        ("texts", pa.map_(pa.string(), pa.string())),
    ]
)


@dataclass(frozen=True)
class Replacement:
    """The monitor's rows that meet `condition` are replaced, which brings the table to `version`."""

    version: int
    condition: str | None  # SQL that reads the same in the warehouse and in Delta; None if nothing changed


# Each is given a connection and the monitor's name. A version of 0 is that of a new table.
FindReplacement = Callable[[sa.Connection, str, int], Replacement]
ReadRows = Callable[[sa.Connection, str, str], pa.RecordBatchReader]


@dataclass(frozen=True)
class PublishedTable:
    name: str
    change: FindReplacement
    rows: ReadRows


def _rows_of(view: str, *tables: str, **computed: pa.DataType) -> ReadRows:
    """A view's columns have the types that they have in those tables."""

    def rows(connection: sa.Connection, monitor: str, condition: str) -> pa.RecordBatchReader:
        names = connection.exec_driver_sql(f"SELECT * FROM {view} LIMIT 0").keys()
        stored = {c.name: c for name in tables or [view] for c in full_schema().tables[name].c}
        schema = pa.schema((name, computed.get(name) or arrow_type(stored[name])) for name in names)
        query = sa.text(f"SELECT * FROM {view} WHERE monitor = :monitor AND {condition}")
        pieces = fetch_pieces(connection, query.bindparams(monitor=monitor), schema)
        return pa.RecordBatchReader.from_batches(schema, pieces)

    return rows


def _new_entries(connection: sa.Connection, monitor: str, version: int) -> Replacement:
    """Its version holds the start of the head's hash, so that no other chain is ever written over it."""
    sequence, start = divmod(version, 16**_HASH_DIGITS)
    known = connection.scalar(sa.select(log_table.c.hash).filter_by(monitor=monitor, sequence=sequence))
    if version and int((known or "-1")[:_HASH_DIGITS], 16) != start:
        raise ReliaxError(
            f"audit entry {sequence} of {monitor} was published there, and the warehouse {warehouse_name()} "
            "does not hold it. If that is the right warehouse, and was restored, publish to a new address"
        )
    if (head := audit_log.head(connection, monitor)) is None:
        raise ReliaxError(f"the warehouse {warehouse_name()} holds nothing for {monitor}")
    now = head.sequence * 16**_HASH_DIGITS + int(head.hash[:_HASH_DIGITS], 16)
    return Replacement(now, f"sequence > {sequence}" if head.sequence > sequence else None)


def _by_batch(touched: Callable[[sa.Connection, str, int], Iterable[int]]) -> FindReplacement:
    """For a table whose version is an audit entry's number. `touched` gives the batches changed since."""

    def change(connection: sa.Connection, monitor: str, version: int) -> Replacement:
        now = connection.scalar(sa.select(sa.func.max(log_table.c.sequence)).filter_by(monitor=monitor))
        if not version:
            return Replacement(now, "batch > 0")
        voided = (int(entry.subject) for entry in audit_log.entries(connection, monitor, Void, after=version))
        batches = sorted({*voided, *touched(connection, monitor, version)})
        return Replacement(now, f"batch IN ({', '.join(map(str, batches))})" if batches else None)

    return change


def _scored(connection: sa.Connection, monitor: str, since: int) -> Iterator[int]:
    return (int(entry.subject) for entry in audit_log.entries(connection, monitor, Score, after=since))


def _reviewed(connection: sa.Connection, monitor: str, since: int) -> Iterable[int]:
    """A correction also takes back the review before it, which may be of another batch."""
    lately = sa.select(reviews.c.reference).filter_by(monitor=monitor).where(reviews.c.sequence > since)
    query = sa.select(reviews.c.batch).filter_by(monitor=monitor).where(reviews.c.reference.in_(lately))
    return connection.scalars(query.distinct())


def _scored_or_removed(connection: sa.Connection, monitor: str, since: int) -> Iterator[int]:
    before, after = Removals(), Removals()
    for entry in audit_log.entries(connection, monitor, Erase, Retention):
        after.apply(entry)
        if entry.sequence <= since:
            before.apply(entry)
    for score in audit_log.entries(connection, monitor, Score):
        batch, done, due = int(score.subject), *(r.expired_through(score.sequence) for r in (before, after))
        expired = any(done < day <= due for day in score.event.decision_dates)
        if score.sequence > since or expired or before.records[batch] != after.records[batch]:
            yield batch


def _new_bookings(connection: sa.Connection, monitor: str, version: int) -> Replacement:
    entries = audit_log.entries(connection, monitor, BookedLater, after=version)
    if not (days := sorted({f"'{day}'" for entry in entries for day in entry.event.days})):
        return Replacement(version, None)
    return Replacement(entries[-1].sequence, f"decision_date IN ({', '.join(days)})")


def _new_loads(connection: sa.Connection, monitor: str, version: int) -> Replacement:
    loads = sa.select(outcome_loads.c.load_id).filter_by(monitor=monitor).where(outcome_loads.c.stored > 0)
    new = connection.scalars(loads.where(outcome_loads.c.load_id > version)).all()
    return Replacement(max(new), f"load_id > {version}") if new else Replacement(version, None)


def _if_different(rows: ReadRows, connection: sa.Connection, monitor: str, version: int) -> Replacement:
    """For a small table, which is replaced whole. Its version is a digest of its rows."""
    lines = sorted(map(repr, rows(connection, monitor, "1 = 1").read_all().to_pylist()))
    now = int.from_bytes(sha256("".join(lines).encode()).digest()[:7])
    return Replacement(now, "1 = 1" if now != version else None)


def _small(name: str, rows: ReadRows) -> PublishedTable:
    return PublishedTable(name, partial(_if_different, rows), rows)


def _input_rows(connection: sa.Connection, monitor: str, condition: str) -> pa.RecordBatchReader:
    inputs, records = evidence_tables.inputs, evidence_tables.records
    current = sa.text(f"SELECT batch, batch_id FROM current_batches WHERE monitor = :monitor AND {condition}")

    def runs() -> Iterator[pa.RecordBatch]:
        for batch, batch_id in connection.execute(current, {"monitor": monitor}).all():
            stored = sa.select(inputs.c.first_position, inputs.c.content).filter_by(batch_id=batch_id)
            for first, content in connection.execute(stored, execution_options={"yield_per": 1}):
                run = unpack_inputs(content)
                query = sa.select(records.c.decision_id).filter_by(batch_id=batch_id).order_by("position")
                query = query.where(records.c.position.between(first, first + len(run) - 1))
                ids = fetch_table(connection, query, pa.schema([_INPUTS.field("decision_id")]))["decision_id"]
                maps = [_as_map(run, kind) for kind in (pa.float64(), pa.string())]
                columns = [pa.repeat(monitor, len(run)), pa.repeat(batch, len(run)), ids, *maps]
                yield from pa.table(columns, schema=_INPUTS).filter(run["salt"].is_valid()).to_batches()

    return pa.RecordBatchReader.from_batches(_INPUTS, runs())


def _as_map(run: pa.Table, kind: pa.DataType) -> pa.MapArray:
    """Not columns, since a lender's names need not be legal in Delta, and a field may change its type."""
    names = [field.name for field in run.schema if field.type == kind]
    values = pa.chunked_array([chunk for name in names for chunk in run[name].chunks], kind).combine_chunks()
    row, column = np.divmod(np.arange(len(values)), max(1, len(names)))
    offsets = np.arange(len(run) + 1, dtype=np.int32) * len(names)
    keys = pa.array(names, pa.string()).take(column)
    return pa.MapArray.from_arrays(offsets, keys, values.take(column * len(run) + row))


# The audit log comes first, since it is what shows that the address is this warehouse's.
TABLES = [
    PublishedTable("audit_log", _new_entries, _rows_of("audit_log")),
    PublishedTable(
        "evidence",
        _by_batch(_scored),
        _rows_of("evidence", "batches", "verdicts", "records", decided_at=_TIME),
    ),
    PublishedTable(
        "reviews", _by_batch(_reviewed), _rows_of("current_reviews", "reviews", reviewed_at=_TIME)
    ),
    PublishedTable("outcomes", _new_loads, _rows_of("outcomes")),
    PublishedTable("bookings", _new_bookings, _rows_of("bookings")),
    _small("metrics", _rows_of("metrics", "latest_metrics")),
    _small("policies", _rows_of("policies")),
]


def inputs_table(monitor: str, wanted: bool) -> PublishedTable:
    """A table for each monitor, since removing old files would harm another monitor's write in progress."""
    name = f"inputs_{monitor}"
    if wanted:
        return PublishedTable(name, _by_batch(_scored_or_removed), _input_rows)
    return PublishedTable(
        name,
        lambda connection, monitor, version: Replacement(0, "batch > 0" if version else None),
        lambda *_: pa.RecordBatchReader.from_batches(_INPUTS, []),
    )
