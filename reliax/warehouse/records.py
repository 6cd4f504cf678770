"""Reading stored records."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.bulk import fetch_table, one_of
from reliax.warehouse.schema.evidence import batches, quarantine, records, verdicts

JOINED = records.join(batches, batches.c.batch_id == records.c.batch_id).join(
    verdicts, (verdicts.c.batch_id == records.c.batch_id) & (verdicts.c.verdict == records.c.verdict)
)

# Named as in a table of parsed decisions, with where each is stored.
_STORED: dict[str, tuple[sa.Column[Any], pa.DataType]] = {
    "decision_id": (records.c.decision_id, pa.string()),
    "revision": (records.c.revision, pa.int64()),
    "batch": (batches.c.batch, pa.int64()),
    "batch_id": (records.c.batch_id, pa.int64()),
    "position": (records.c.position, pa.int64()),
    "decided_at": (records.c.decided_us, pa.timestamp("us", "UTC")),
    "score": (records.c.score, pa.float64()),
    "reason_codes": (records.c.reason_codes, pa.string()),
    "model_version": (verdicts.c.model_version, pa.string()),
    "segment": (verdicts.c.segment, pa.string()),
    "decision": (verdicts.c.lender_decision, pa.string()),
    "booked": (verdicts.c.booked, pa.bool_()),
}
_STORED_SCHEMA = pa.schema([(name, kind) for name, (_, kind) in _STORED.items()])


def latest_revisions(connection: sa.Connection, monitor: str, ids: pa.ChunkedArray) -> pa.Table:
    """What is stored for those of `ids` that have a record, voided or not."""
    if not len(ids):
        return _STORED_SCHEMA.empty_table()
    stored_id, span = records.c.decision_id, pc.min_max(ids).as_py()
    # Ids mostly rise, and then one probe of the index shows that all of these are new.
    nearby = sa.select(records.c.position).where(stored_id >= span["min"], stored_id <= span["max"])
    if connection.execute(nearby.limit(1)).first() is None:
        return _STORED_SCHEMA.empty_table()
    query = sa.select(*(column for column, _ in _STORED.values())).select_from(JOINED)
    query = query.where(of_monitor(monitor), one_of(connection, stored_id, ids.to_pylist()))
    stored = fetch_table(connection, query, _STORED_SCHEMA).sort_by([("revision", "descending")])
    return stored.take(pc.index_in(stored["decision_id"].unique(), stored["decision_id"]))


def of_monitor(monitor: str) -> sa.ColumnElement[bool]:
    """For look-ups by id. The empty text keeps a planner from starting at the monitor's every batch."""
    return batches.c.monitor + "" == monitor


def revisions(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    """Every record of one decision, oldest first."""
    shared = list(verdicts.c)[3:]
    query = sa.select(records, *shared, batches.c.batch, batches.c.policy_id).select_from(JOINED)
    query = query.where(of_monitor(monitor), records.c.decision_id == decision_id)
    return connection.execute(query.order_by(records.c.revision)).all()


def last_batch(connection: sa.Connection, monitor: str) -> int:
    return connection.scalar(sa.select(sa.func.max(batches.c.batch)).filter_by(monitor=monitor)) or 0


def batches_run_on(connection: sa.Connection, monitor: str, day: date) -> list[int]:
    return sorted(connection.scalars(sa.select(batches.c.batch).filter_by(monitor=monitor, run_date=day)))


def batch_columns(connection: sa.Connection, batch_id: int) -> list[str]:
    return connection.execute(sa.select(batches.c.column_names).filter_by(batch_id=batch_id)).scalar_one()


def decisions_by_day(
    connection: sa.Connection, monitor: str, numbers: Collection[int]
) -> dict[tuple[int, date], int]:
    """How many records each of these batches has for each business day."""
    keys = batches.c.batch, verdicts.c.decision_date
    query = sa.select(*keys, sa.func.sum(verdicts.c.decisions)).join(
        verdicts, verdicts.c.batch_id == batches.c.batch_id
    )
    query = query.where(batches.c.monitor == monitor, batches.c.batch.in_(numbers)).group_by(*keys)
    return {(batch, day): int(rows) for batch, day, rows in connection.execute(query)}


def quarantined(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    query = quarantine.select().filter_by(monitor=monitor, decision_id=decision_id)
    return connection.execute(query.order_by(quarantine.c.batch, quarantine.c.position)).all()
