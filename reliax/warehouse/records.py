"""Reading stored records."""

from collections.abc import Collection, Iterable, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.bulk import fetch_table, one_of
from reliax.warehouse.schema.evidence import batches, quarantine, records, route_totals, verdicts

# Where each is stored, and what it was sent as, by the names of a table of parsed decisions.
_STORED = pa.schema(
    [(name, pa.int64()) for name in ("revision", "batch", "batch_id", "position")]
    + [
        (name, pa.string())
        for name in ("decision_id", "reason_codes", "model_version", "segment", "decision")
    ]
    + [("decided_at", pa.timestamp("us", "UTC")), ("score", pa.float64()), ("booked", pa.bool_())]
)
_STORED_AS = {"decided_at": "decided_us", "decision": "lender_decision"}


def with_ids(
    connection: sa.Connection, monitor: str, ids: Sequence[str], names: Iterable[str]
) -> sa.Select[Any]:
    """Selects these columns of `records`, `verdicts` or `batches`, for every revision of those decisions."""
    # Fetched first and by itself, or a planner may start at the verdicts and read a batch for each.
    wanted = records.select().where(one_of(connection, records.c.decision_id, ids))
    found = wanted.cte("found").prefix_with("MATERIALIZED")
    columns = {column.name: column for table in (batches, verdicts, found) for column in table.c}
    query = sa.select(*(columns[_STORED_AS.get(name, name)] for name in names)).select_from(found)
    query = query.join(batches, batches.c.batch_id == found.c.batch_id)
    query = query.join(
        verdicts, (verdicts.c.batch_id == found.c.batch_id) & (verdicts.c.verdict == found.c.verdict)
    )
    # The empty text keeps it from starting at the monitor's every batch, too.
    return query.where(batches.c.monitor + "" == monitor)


def latest_revisions(connection: sa.Connection, monitor: str, ids: pa.ChunkedArray) -> pa.Table:
    """What is stored for those of `ids` that have a record, voided or not."""
    if not len(ids):
        return _STORED.empty_table()
    stored_id, span = records.c.decision_id, pc.min_max(ids).as_py()
    # Ids mostly rise, and then one probe of the index shows that all of these are new.
    nearest = sa.select(sa.func.min(stored_id)).where(stored_id >= span["min"], stored_id <= span["max"])
    if connection.scalar(nearest) is None:
        return _STORED.empty_table()
    query = with_ids(connection, monitor, ids.to_pylist(), _STORED.names)
    stored = fetch_table(connection, query, _STORED).sort_by([("revision", "descending")])
    return stored.take(pc.index_in(stored["decision_id"].unique(), stored["decision_id"]))


def current_records(
    connection: sa.Connection, monitor: str, ids: pa.ChunkedArray, voided: Collection[int], schema: pa.Schema
) -> pa.Table:
    """One row for each of `ids`, all null where it has no record. `schema` names columns of `evidence`."""
    keys = [pa.field(name, pa.int64()) for name in ("batch_id", "verdict")]
    own = [field for field in schema if _STORED_AS.get(field.name, field.name) in records.c]
    narrow, rest = (
        pa.schema([*keys, *own]),
        pa.schema([*keys, *(field for field in schema if field not in own)]),
    )
    query = with_ids(connection, monitor, ids.drop_null().to_pylist(), narrow.names)
    found = fetch_table(connection, query.where(batches.c.batch.not_in(voided)), narrow)
    found = found.take(pc.index_in(ids, found["decision_id"]))

    # What records share is fetched once, not for each of them.
    query = sa.select(*(verdicts.c[name] if name in verdicts.c else batches.c[name] for name in rest.names))
    query = query.join_from(verdicts, batches, batches.c.batch_id == verdicts.c.batch_id)
    wanted = verdicts.c.batch_id.in_(found["batch_id"].drop_null().unique().to_pylist())
    shared = fetch_table(connection, query.where(wanted), rest)
    shared = shared.take(
        pc.index_in(
            *(pc.add(pc.shift_left(rows["batch_id"], 32), rows["verdict"]) for rows in (found, shared))
        )
    )
    return pa.table([(found if field in own else shared)[field.name] for field in schema], schema=schema)


def revisions(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    """Every record of one decision, oldest first."""
    names = [*records.c.keys(), *verdicts.c.keys()[3:], "batch", "policy_id"]
    return connection.execute(with_ids(connection, monitor, [decision_id], names).order_by("revision")).all()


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
    keys = batches.c.batch, route_totals.c.decision_date
    query = sa.select(*keys, sa.func.sum(route_totals.c.decisions))
    query = query.join(route_totals, route_totals.c.batch_id == batches.c.batch_id)
    query = query.where(batches.c.monitor == monitor, batches.c.batch.in_(list(numbers))).group_by(*keys)
    return {(batch, day): int(rows) for batch, day, rows in connection.execute(query)}


def quarantined(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    query = quarantine.select().filter_by(monitor=monitor, decision_id=decision_id)
    return connection.execute(query.order_by(quarantine.c.batch, quarantine.c.position)).all()
