"""Stored decisions that a bundle may be fitted on: one model's current records, and no repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.columns import audited, feature
from reliax.config import Monitor
from reliax.evidence.inputs import inputs_by_run
from reliax.evidence.tables import FRESH_EVIDENCE, batches, bookings, records, verdicts
from reliax.feeds.times import INSTANT
from reliax.outcomes.loans import with_late_bookings
from reliax.recalibration.history import History
from reliax.warehouse.bulk import fetch_table, hash_joins

# Knuth's multiplicative hash spreads a sample evenly over a batch, whatever its order means.
_SPREAD, _WHOLE = 2_654_435_761, 2**32
_COLUMNS: dict[str, tuple[sa.Column[Any], pa.DataType]] = {
    "batch_id": (records.c.batch_id, pa.int64()),
    "position": (records.c.position, pa.int64()),
    "decision_id": (records.c.decision_id, pa.string()),
    "decided_at": (records.c.decided_us, INSTANT),
    "day": (verdicts.c.decision_date, pa.date32()),
    "score": (records.c.score, pa.float64()),
    "segment": (verdicts.c.segment, pa.string()),
    "decision": (verdicts.c.lender_decision, pa.string()),
    "booked": (verdicts.c.booked, pa.bool_()),
}
_SCHEMA = pa.schema([(name, kind) for name, (_, kind) in _COLUMNS.items()])


@dataclass(frozen=True)
class DayCount:
    day: date
    decisions: int
    booked: int  # or not declined, where the decision does not say
    batch_ids: tuple[int, ...]


def count_days(
    connection: sa.Connection, monitor: Monitor, history: History, first: date, last: date
) -> list[DayCount]:
    """Oldest first. It reads no record."""
    booked_late = sa.select(sa.exists().where(bookings.c.monitor == monitor.name))
    # A tape books loans whose flag is not set, so the flags cannot size the sample.
    taped = monitor.outcomes and monitor.outcomes.is_tape
    by_flag = monitor.decisions.booked and not taped and not connection.scalar(booked_late)
    unbooked = verdicts.c.booked.is_not(True) if by_flag else verdicts.c.lender_decision == "decline"
    booked = sa.case((unbooked, 0), else_=verdicts.c.decisions)
    keys = verdicts.c.decision_date, verdicts.c.batch_id
    query = (
        sa.select(*keys, sa.func.sum(verdicts.c.decisions), sa.func.sum(booked))
        .join_from(batches, verdicts, verdicts.c.batch_id == batches.c.batch_id)
        .where(batches.c.monitor == monitor.name, batches.c.batch.not_in(history.voided))
        .where(batches.c.run_date >= first, verdicts.c.decision_date.between(first, last), _within(history))
    )
    days: dict[date, DayCount] = {}
    for day, batch_id, decisions, loans in connection.execute(query.group_by(*keys).order_by(*keys)):
        seen = days.get(day, DayCount(day, 0, 0, ()))
        days[day] = DayCount(
            day, seen.decisions + int(decisions), seen.booked + int(loans), (*seen.batch_ids, batch_id)
        )
    return list(days.values())


def sample_decisions(
    connection: sa.Connection, monitor: Monitor, history: History, days: Sequence[DayCount], share: float
) -> pa.Table:
    """That share of the days' decisions, picked by their place in the batch and nothing else."""
    query = (
        sa.select(*(column for column, _ in _COLUMNS.values()))
        .join_from(
            records,
            verdicts,
            (verdicts.c.batch_id == records.c.batch_id) & (verdicts.c.verdict == records.c.verdict),
        )
        .where(records.c.batch_id.in_(sorted({batch_id for day in days for batch_id in day.batch_ids})))
        .where(verdicts.c.decision_date.in_([day.day for day in days]), _within(history))
    )
    if share < 1:
        place = sa.cast(records.c.position, sa.BigInteger) + records.c.batch_id * 1_009
        query = query.where(place * _SPREAD % _WHOLE < int(share * _WHOLE))
    with hash_joins(connection):
        rows = fetch_table(connection, query, _SCHEMA)
    return with_late_bookings(connection, monitor.name, rows)


def with_inputs(connection: sa.Connection, monitor: Monitor, sample: pa.Table) -> pa.Table:
    """The sampled decisions whose fields are still stored, with those and the audited attributes."""
    needed = pa.schema(
        [(feature(name), pa.float64()) for name in monitor.features.numeric]
        + [(feature(name), pa.string()) for name in monitor.features.categorical]
    )
    attributes = [audited(name) for name in dict.fromkeys(monitor.audit)]
    schema = pa.schema([*sample.schema, *needed, *((name, pa.string()) for name in attributes)])
    pieces = [schema.empty_table()]
    places = sample["batch_id"].to_numpy(), sample["position"].to_numpy()
    for wanted, run in inputs_by_run(connection, *places, ["salt", *needed.names, *attributes]):
        stored = {field.name: field.type for field in run.schema}
        if all(stored.get(field.name) == field.type for field in needed):
            rows = sample.take(np.asarray(wanted))
            for name in schema.names[sample.num_columns :]:
                rows = rows.append_column(
                    name, run[name] if name in stored else pa.nulls(len(run), pa.string())
                )
            pieces.append(rows.filter(run["salt"].is_valid()))
    return pa.concat_tables(pieces).combine_chunks()


def _within(history: History) -> sa.ColumnElement[bool]:
    return verdicts.c.bundle_id.in_(history.same_model) & FRESH_EVIDENCE
