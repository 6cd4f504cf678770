"""Each day's decisions as counts, and which days need counting again."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from reliax.evidence import records
from reliax.evidence.tables import FRESH_EVIDENCE, batches, verdicts
from reliax.evidence.tables import records as stored_records
from reliax.outcomes.tables import cohort_days, cohort_tallies, outcome_cohorts
from reliax.ranker import work_queue
from reliax.warehouse.bulk import fetch_table
from reliax.warehouse.planner import hash_joins, index_lookups

_RECORDS_PER_PIECE = 100_000
_OWN = pa.schema(
    [("decision_id", pa.string()), ("position", pa.int64()), ("score", pa.float64()), ("verdict", pa.int64())]
)
_SHARED = pa.schema(
    [
        ("verdict", pa.int64()),
        *((name, pa.string()) for name in ("bundle_id", "segment", "prediction_set", "answer")),
        ("lender_decision", pa.string()),
        *((name, pa.bool_()) for name in ("booked", "waived")),
    ]
)


def note_batches(
    connection: sa.Connection, monitor: str, changed: Collection[int], voided: Collection[int]
) -> None:
    """The days of batches that were scored or voided need counting."""
    by_day: dict[date, set[int]] = defaultdict(set)
    for batch, day in records.decisions_by_day(connection, monitor, changed):
        by_day[day].add(batch)
    if not by_day:
        return
    of_days = cohort_days.c.monitor == monitor, cohort_days.c.decision_date.in_(by_day)
    for known in connection.execute(cohort_days.select().where(*of_days)):
        by_day[known.decision_date].update(known.batches)
    connection.execute(cohort_days.delete().where(*of_days))
    connection.execute(
        cohort_days.insert().values(monitor=monitor, counted_to=0),
        [{"decision_date": day, "batches": sorted(held.difference(voided))} for day, held in by_day.items()],
    )


def note_outcomes(connection: sa.Connection, monitor: str, ids: pa.Array, of_accounts: bool) -> None:
    """The days of these decisions, or of a ranker's accounts, need counting again."""
    counted = cohort_days.c.monitor == monitor, cohort_days.c.counted_to > 0
    if not len(ids) or not connection.scalar(sa.select(sa.exists().where(*counted))):
        return
    if of_accounts:
        days = work_queue.days_with_turns(connection, monitor, ids.to_pylist())
    else:
        query = records.with_ids(connection, monitor, ids.to_pylist(), ["decision_date"])
        with index_lookups(connection):
            days = connection.scalars(query.distinct()).all()
    changed = cohort_days.update().where(*counted, cohort_days.c.decision_date.in_(days))
    connection.execute(changed.values(counted_to=0))


def loans_on_days_of(connection: sa.Connection, monitor: str, ids: pa.Array) -> pa.Table:
    """The id and score of each loan that was made on the days of these decisions, and in their batches."""
    found = records.with_ids(connection, monitor, ids.to_pylist(), ["batch_id", "decision_date"])
    places = connection.execute(found.distinct()).all()
    same_verdict = (stored_records.c[name] == verdicts.c[name] for name in ("batch_id", "verdict"))
    query = sa.select(*stored_records.c["decision_id", "score"]).where(
        *same_verdict,
        stored_records.c.batch_id.in_({place.batch_id for place in places}),
        verdicts.c.decision_date.in_({place.decision_date for place in places}),
        sa.func.coalesce(verdicts.c.booked, verdicts.c.lender_decision.is_distinct_from("decline")),
    )
    with hash_joins(connection):
        return fetch_table(connection, query, pa.schema([_OWN.field("decision_id"), _OWN.field("score")]))


def decision_days(connection: sa.Connection, monitor: str) -> list[date]:
    query = sa.select(cohort_days.c.decision_date).filter_by(monitor=monitor)
    return sorted(connection.scalars(query))


def days_to_count(
    connection: sa.Connection, monitor: str, as_of: date, horizons: Sequence[int], settings: str
) -> dict[date, list[int]]:
    """The days whose counts do not hold on that date, each with its batches."""
    day, known = cohort_days.c.decision_date, cohort_days.c
    newly_due = [(day <= as_of - timedelta(horizon)) & (known.counted_to < horizon) for horizon in horizons]
    changed = known.settings != settings, known.last_snapshot > as_of, known.next_snapshot <= as_of
    query = sa.select(day, known.batches).filter_by(monitor=monitor).order_by(day)
    query = query.where(day <= as_of - timedelta(min(horizons)), sa.or_(*newly_due, *changed))
    return {row.decision_date: row.batches for row in connection.execute(query)}


def decisions_of(
    connection: sa.Connection, monitor: str, day: date, numbers: Collection[int]
) -> Iterator[pa.Table]:
    """The day's records in those batches, less repeats and retrospective ones, a piece at a time."""
    of_day = verdicts.c.decision_date == day, FRESH_EVIDENCE
    listed = batches.select().filter_by(monitor=monitor).where(batches.c.batch.in_(numbers))
    for batch in connection.execute(listed).all():
        of_batch = verdicts.c.batch_id == batch.batch_id, *of_day
        query = sa.select(*(verdicts.c[name] for name in _SHARED.names)).where(*of_batch)
        shared = fetch_table(connection, query, _SHARED)
        alike = {
            "batch_id": batch.batch_id,
            "policy_id": batch.policy_id,
            "booked_only": "booked" in batch.column_names,
        }
        for name, value in alike.items():
            shared = shared.append_column(name, pa.repeat(value, len(shared)))
        query = sa.select(*(stored_records.c[name] for name in _OWN.names)).filter_by(batch_id=batch.batch_id)
        query = query.where(stored_records.c.verdict.in_(sa.select(verdicts.c.verdict).where(*of_batch)))
        for first in range(0, batch.stored if len(shared) else 0, _RECORDS_PER_PIECE):
            piece = stored_records.c.position.between(first, first + _RECORDS_PER_PIECE - 1)
            with hash_joins(connection):
                rows = fetch_table(connection, query.where(piece), _OWN)
            if len(rows):
                yield rows.join(shared, "verdict", use_threads=False)


def replace_counts(
    connection: sa.Connection,
    monitor: str,
    day: date,
    cohorts: Sequence[Mapping[str, Any]],
    tallies: Sequence[Mapping[str, Any]],
    **state: object,
) -> None:
    """`state` is what `cohort_days` is to say of the day."""
    place = {"monitor": monitor, "decision_date": day}
    for table, rows in ((outcome_cohorts, cohorts), (cohort_tallies, tallies)):
        connection.execute(table.delete().filter_by(**place))
        if rows:
            connection.execute(table.insert().values(place), rows)
    connection.execute(cohort_days.update().filter_by(**place).values(state))


def due_cohorts(connection: sa.Connection, monitor: str, horizon: int, as_of: date) -> pa.Table:
    """The counts of each day that is due, over all bundles and policies, oldest first."""
    names = ("due", "arrived", "bad", "with_set", "covered", "booked_only")
    day = outcome_cohorts.c.decision_date
    query = sa.select(day, *(sa.func.sum(sa.cast(outcome_cohorts.c[name], sa.Integer)) for name in names))
    query = query.filter_by(monitor=monitor, horizon_days=horizon).where(day <= as_of - timedelta(horizon))
    schema = pa.schema([("day", pa.date32()), *((name, pa.int64()) for name in names)])
    return fetch_table(connection, query.group_by(day).order_by(day), schema)


def tallies_between(
    connection: sa.Connection, monitor: str, horizon: int, first: date, last: date
) -> Sequence[sa.Row[Any]]:
    day = cohort_tallies.c.decision_date
    query = cohort_tallies.select().filter_by(monitor=monitor, horizon_days=horizon)
    return connection.execute(query.where(day.between(first, last)).order_by(day)).all()
