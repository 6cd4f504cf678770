"""What the weekly check reads and stores. It reads totals only, never records."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa

from reliax.bundle.tables import investigations
from reliax.dates import last_plausible_day
from reliax.drift.tables import psi_checks, weekly_checks
from reliax.drift.week import MOVED
from reliax.evidence.tables import batches, bin_counts, quarantine, verdicts
from reliax.scoring.tables import scored_days

Row = dict[str, Any]


def daily_bin_counts(
    connection: sa.Connection, monitor: str, first: date, last: date, voided: Collection[int]
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    query = bin_counts.select().filter_by(monitor=monitor).where(bin_counts.c.batch.not_in(voided))
    return connection.execute(query.where(bin_counts.c.decision_date.between(first, last))).all()


def decisions_by(
    connection: sa.Connection, monitor: str, first: date, last: date, voided: Collection[int], *names: str
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """Live decisions of those days, counted by these columns of `verdicts` or by `batch`."""
    keys = [batches.c.batch if name == "batch" else verdicts.c[name] for name in names]
    total = sa.cast(sa.func.sum(verdicts.c.decisions), sa.BigInteger).label("decisions")
    query = sa.select(*keys, total).join_from(batches, verdicts, verdicts.c.batch_id == batches.c.batch_id)
    # A batch holds no decision from after its day, so older batches need not be opened.
    query = query.where(
        batches.c.monitor == monitor, batches.c.run_date >= first, batches.c.batch.not_in(voided)
    )
    query = query.where(verdicts.c.decision_date.between(first, last), ~verdicts.c.retrospective)
    return connection.execute(query.group_by(*keys).order_by(*keys)).all()


def quarantine_reasons(
    connection: sa.Connection, monitor: str, first: date, last: date, voided: Collection[int]
) -> dict[str, int]:
    """Commonest first. A row whose time cannot be read belongs to the day of its batch."""
    rows = quarantine.c
    run_then = (
        sa.select(batches.c.batch).filter_by(monitor=monitor).where(batches.c.run_date.between(first, last))
    )
    dated = rows.decision_date.between(first, last) | (
        rows.decision_date.is_(None) & rows.batch.in_(run_then)
    )
    query = sa.select(rows.reason, sa.func.count()).where(
        rows.monitor == monitor, dated, rows.batch.not_in(voided)
    )
    found = connection.execute(query.group_by(rows.reason).order_by(sa.func.count().desc(), rows.reason))
    return {row.reason: row[1] for row in found}


def first_day_asked(connection: sa.Connection, monitor: str) -> date | None:
    return connection.scalar(sa.select(sa.func.min(scored_days.c.day)).filter_by(monitor=monitor))


def weeks_checked_before(connection: sa.Connection, monitor: str, voids: int) -> dict[date, int]:
    """The weeks that were checked with fewer void batches than this, and how many each knew of."""
    known = sa.func.coalesce(weekly_checks.c.voided_batches, 0)
    query = sa.select(weekly_checks.c.check_date, known).filter_by(monitor=monitor).where(known < voids)
    return {row[0]: row[1] for row in connection.execute(query.order_by(weekly_checks.c.check_date))}


def note_voids(connection: sa.Connection, monitor: str, voids: int) -> None:
    behind = weekly_checks.c.voided_batches.is_distinct_from(voids)
    connection.execute(
        weekly_checks.update().filter_by(monitor=monitor).where(behind).values(voided_batches=voids)
    )


def days_of_batches(connection: sa.Connection, monitor: str, numbers: Collection[int]) -> set[date]:
    """The days on which they were run, and those of their decisions."""
    query = sa.select(batches.c.run_date, verdicts.c.decision_date).distinct()
    query = query.outerjoin_from(batches, verdicts, verdicts.c.batch_id == batches.c.batch_id)
    found = connection.execute(query.where(batches.c.monitor == monitor, batches.c.batch.in_(numbers)))
    return {day for days in found for day in days if day}


def latest_psi(connection: sa.Connection, monitor: str, bundle_id: str) -> dict[str, float]:
    """Of the fields that had moved in the last week that could be judged."""
    query = sa.select(psi_checks.c.field, psi_checks.c.psi).where(psi_checks.c.status.in_(MOVED))
    query = query.filter_by(monitor=monitor, bundle_id=bundle_id, check_date=last_judged(connection, monitor))
    return {row.field: row.psi for row in connection.execute(query)}


def latest_investigation(connection: sa.Connection, monitor: str, bundle_id: str) -> Row | None:
    query = sa.select(investigations.c.answer).filter_by(monitor=monitor, bundle_id=bundle_id)
    return connection.scalar(query.order_by(investigations.c.batch.desc()).limit(1))


def check_dates(connection: sa.Connection, monitor: str, first: date) -> list[date]:
    query = sa.select(weekly_checks.c.check_date).filter_by(monitor=monitor)
    return list(connection.scalars(query.where(weekly_checks.c.check_date >= first)))


def last_judged(connection: sa.Connection, monitor: str) -> date | None:
    query = sa.select(sa.func.max(weekly_checks.c.check_date)).filter_by(monitor=monitor)
    query = query.where(weekly_checks.c.check_date <= last_plausible_day() + timedelta(6))
    return connection.scalar(query.where(weekly_checks.c.state.in_(("checked", "pooled"))))


def store_week(
    connection: sa.Connection, monitor: str, day: date, figures: Mapping[str, Any], fields: Sequence[Row]
) -> int | None:
    """Replaces the date's rows and gives their revision, or None if they already say the same."""
    key = {"monitor": monitor, "check_date": day}
    week, rows = (
        {**key, **figures},
        [key | {name: field[name] for name in field if name in psi_checks.c} for field in fields],
    )
    old_week = connection.execute(weekly_checks.select().filter_by(**key)).mappings().first()
    old_rows = connection.execute(psi_checks.select().filter_by(**key)).mappings()
    revision = old_week["revision"] if old_week else 0
    if old_week and week.items() <= dict(old_week).items() and _by_key(old_rows) == _by_key(rows):
        return None
    for table, new in ((weekly_checks, [week | {"revision": revision + 1}]), (psi_checks, rows)):
        connection.execute(table.delete().filter_by(**key))
        if new:
            connection.execute(table.insert(), new)
    return revision + 1


def _by_key(rows: Any) -> dict[tuple[str, bool, str], Row]:
    return {(row["bundle_id"], row["is_score"], row["field"]): dict(row) for row in rows}
