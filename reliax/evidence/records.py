"""Reading stored records."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.evidence.tables import batches, quarantine, records, route_totals, verdicts
from reliax.warehouse.bulk import fetch_by_id, fetch_table, one_of

# Where each is stored, and what it was sent as, by the names of a table of parsed decisions.
_STORED = pa.schema(
    [(name, pa.int64()) for name in ("revision", "batch", "batch_id", "position")]
    + [
        (name, pa.string())
        for name in ("decision_id", "reason_codes", "model_version", "segment", "decision", "grade")
    ]
    + [("decided_at", pa.timestamp("us", "UTC")), ("booked", pa.bool_())]
    + [(name, pa.float64()) for name in ("score", "exposure", "points")]
)
_KEYS = {name: pa.field(name, pa.int64()) for name in ("batch_id", "verdict")}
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
    stored = _every_revision(connection, monitor, ids, _STORED).sort_by([("revision", "descending")])
    return stored.take(pc.index_in(stored["decision_id"].unique(), stored["decision_id"]))


def current_records(
    connection: sa.Connection, monitor: str, ids: pa.ChunkedArray, voided: Collection[int], schema: pa.Schema
) -> pa.Table:
    """One row for each of `ids`, all null where it has no record. `schema` names columns of `evidence`."""
    found = _every_revision(connection, monitor, ids.drop_null().sort(), schema)
    if voided:
        found = found.filter(~np.isin(found["batch"], list(voided)))
    return found.take(pc.index_in(ids, found["decision_id"]))


def _every_revision(
    connection: sa.Connection, monitor: str, ids: pa.ChunkedArray, schema: pa.Schema
) -> pa.Table:
    """Records are fetched narrow, and what they share once, which is twice as fast as a join."""
    own = {field.name: field for field in schema if _STORED_AS.get(field.name, field.name) in records.c}
    narrow = pa.schema((own | _KEYS).values())
    query = sa.select(*(records.c[_STORED_AS.get(name, name)] for name in narrow.names))
    found = fetch_by_id(connection, query, records.c.decision_id, ids, narrow)

    if not len(found):
        return schema.empty_table()
    rest = pa.schema(({field.name: field for field in schema if field.name not in own} | _KEYS).values())
    columns = {column.name: column for table in (batches, verdicts) for column in table.c}
    query = sa.select(*(columns[_STORED_AS.get(name, name)] for name in rest.names))
    query = query.where(verdicts.c.batch_id == batches.c.batch_id, batches.c.monitor == monitor)
    pieces = [rest.empty_table()]
    for used in found.group_by("batch_id").aggregate([("verdict", "distinct")]).to_pylist():
        wanted = (
            batches.c.batch_id == used["batch_id"],
            one_of(connection, verdicts.c.verdict, used["verdict_distinct"]),
        )
        pieces.append(fetch_table(connection, query.where(*wanted), rest))
    shared = pa.concat_tables(pieces)

    places = pc.index_in(
        *(pc.add(pc.shift_left(rows["batch_id"], 32), rows["verdict"]) for rows in (found, shared))
    )
    # Another monitor may have the same ids.
    found, shared = found.filter(places.is_valid()), shared.take(places.drop_null())
    return pa.table([(found if name in own else shared)[name] for name in schema.names], schema=schema)


def revisions(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    """Every record of one decision, oldest first."""
    names = [*records.c.keys(), *verdicts.c.keys()[3:], "batch", "policy_id"]
    return connection.execute(with_ids(connection, monitor, [decision_id], names).order_by("revision")).all()


def last_batch(connection: sa.Connection, monitor: str) -> int:
    return connection.scalar(sa.select(sa.func.max(batches.c.batch)).filter_by(monitor=monitor)) or 0


def batches_run_on(
    connection: sa.Connection, monitor: str, first: date, last: date | None = None
) -> list[int]:
    query = sa.select(batches.c.batch).filter_by(monitor=monitor)
    return sorted(connection.scalars(query.where(batches.c.run_date.between(first, last or first))))


def batches_holding(connection: sa.Connection, monitor: str, first: date, last: date) -> list[int]:
    """Those with records of these days."""
    query = _by_day(monitor, batches.c.batch).where(route_totals.c.decision_date.between(first, last))
    return sorted(connection.scalars(query.distinct()))


def last_batch_by_day(connection: sa.Connection, monitor: str, days: Collection[date]) -> dict[date, int]:
    day = route_totals.c.decision_date
    query = _by_day(monitor, day, sa.func.max(batches.c.batch)).where(day.in_(days)).group_by(day)
    return {row[0]: row[1] for row in connection.execute(query)}


def run_dates(connection: sa.Connection, monitor: str, numbers: Collection[int]) -> dict[int, date]:
    query = sa.select(batches.c.batch, batches.c.run_date).filter_by(monitor=monitor)
    return dict(connection.execute(query.where(batches.c.batch.in_(list(numbers)))).all())


def not_replaced(
    connection: sa.Connection, monitor: str, voided: Collection[int], day: date
) -> Iterator[tuple[int, int]]:
    """Each voided batch that still holds the last record of some of the day's decisions, and how many."""
    counts = decisions_by_day(connection, monitor, voided) if voided else {}
    for batch in sorted(batch for batch, of in counts if of == day):
        ours = sa.select(batches.c.batch_id).filter_by(monitor=monitor, batch=batch).scalar_subquery()
        of_day = sa.select(verdicts.c.verdict).filter_by(batch_id=ours, decision_date=day)
        query = sa.select(records.c.decision_id).filter_by(batch_id=ours).where(records.c.verdict.in_(of_day))
        ids = fetch_table(connection, query, pa.schema([("decision_id", pa.string())]))["decision_id"]
        if left := int((latest_revisions(connection, monitor, ids)["batch"].to_numpy() == batch).sum()):
            yield batch, left


def days_in_conflict(connection: sa.Connection, monitor: str, after: int) -> set[date]:
    """The days of the conflicts that later batches have quarantined."""
    query = sa.select(quarantine.c.decision_date).filter_by(monitor=monitor).distinct()
    query = query.where(quarantine.c.batch > after, quarantine.c.reason.startswith("conflict"))
    return set(connection.scalars(query))


def batch_columns(connection: sa.Connection, batch_id: int) -> list[str]:
    return connection.execute(sa.select(batches.c.column_names).filter_by(batch_id=batch_id)).scalar_one()


def decisions_by_day(
    connection: sa.Connection, monitor: str, numbers: Collection[int]
) -> dict[tuple[int, date], int]:
    """How many records each of these batches has for each business day."""
    keys = batches.c.batch, route_totals.c.decision_date
    query = _by_day(monitor, *keys, sa.func.sum(route_totals.c.decisions))
    query = query.where(batches.c.batch.in_(list(numbers))).group_by(*keys)
    return {(batch, day): int(rows) for batch, day, rows in connection.execute(query)}


def quarantined(connection: sa.Connection, monitor: str, decision_id: str) -> Sequence[sa.Row[Any]]:
    query = quarantine.select().filter_by(monitor=monitor, decision_id=decision_id)
    return connection.execute(query.order_by(quarantine.c.batch, quarantine.c.position)).all()


def _by_day(monitor: str, *columns: Any) -> sa.Select[*tuple[Any, ...]]:
    joined = batches.join(route_totals, route_totals.c.batch_id == batches.c.batch_id)
    return sa.select(*columns).select_from(joined).where(batches.c.monitor == monitor)
