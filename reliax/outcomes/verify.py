"""Whether stored outcomes, counts and checks are what the audit log says. Nothing here writes.

Each fault is a place and a problem.
"""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.evidence.records import decisions_by_day
from reliax.governance import audit_log
from reliax.governance.audit_log import Entry
from reliax.governance.events import Clear, Erase, Retention, Score, Void
from reliax.governance.state import load_state
from reliax.outcomes import book, cohorts, events
from reliax.outcomes.baseline import Baselines, by_group
from reliax.outcomes.check import check_settings, judge
from reliax.outcomes.events import OutcomesChecked, OutcomesLoaded
from reliax.outcomes.loans import read_loans
from reliax.outcomes.tables import (
    cohort_days,
    cohort_loans,
    outcome_checks,
    outcome_loads,
    outcomes,
)
from reliax.outcomes.tapes import judge_tapes, stored_tapes
from reliax.scoring.commit import BookedLater

Fault = tuple[str, str]


def verify_outcomes(connection: sa.Connection, monitor: str) -> Iterator[Fault]:
    """Loads of release 0.2.0 that are not in the chain yet are only counted."""
    chained = events.is_chained(connection, monitor)
    entered = {
        int(entry.subject): entry.event for entry in audit_log.entries(connection, monitor, OutcomesLoaded)
    }
    loads = {
        row["load_id"]: row
        for row in connection.execute(outcome_loads.select().filter_by(monitor=monitor)).mappings()
    }
    counted = (
        sa.select(outcomes.c.load_id, sa.func.count())
        .where(outcomes.c.monitor == monitor)
        .group_by(outcomes.c.load_id)
    )
    sizes = dict(connection.execute(counted).all())
    for load_id in sorted(entered.keys() | loads.keys() | sizes.keys()):
        place, load, size = f"outcome load {load_id}", loads.get(load_id), sizes.get(load_id, 0)
        if load_id not in entered and (chained or load is None):
            yield place, f"it is not in the audit log, yet it has {size:,} outcomes"
        elif load is None:
            yield place, "its row in `outcome_loads` is missing"
        elif size != (stored := entered[load_id].stored if chained else load["stored"]):
            yield place, f"it stored {stored:,} outcomes, and there are now {size:,}"
        elif chained and events.stored_load(connection, load) != entered[load_id]:
            yield place, "its outcomes, or its row in `outcome_loads`, were altered"

    checks = {entry.subject: entry.event for entry in audit_log.entries(connection, monitor, OutcomesChecked)}
    for day in sorted({*checks, *map(str, events.check_dates(connection, monitor))}) if chained else ():
        if day not in checks:
            yield f"outcome check of {day}", "it is not in the audit log"
        elif events.check_digest(connection, monitor, date.fromisoformat(day)) != checks[day].sha256:
            yield f"outcome check of {day}", "its verdicts or tests were altered or removed"
    if cohorts.counts_are_missing(connection, monitor, cohorts.last_entry_seen(connection, monitor)):
        yield "outcome counts", "rows were removed or added; the next `reliax outcomes` counts them again"


def replay_outcomes(connection: sa.Connection, monitor: Monitor) -> Iterator[Fault]:
    """Counts every day again from records and outcomes, and judges the latest check again.

    That needs the settings that the check ran under. Days that got outcomes since are left to the next.
    """
    name, checks = monitor.name, audit_log.entries(connection, monitor.name, OutcomesChecked)
    if monitor.outcomes is None or not checks or checks[-1].event.settings != check_settings(monitor):
        return
    day, seen = date.fromisoformat(checks[-1].subject), cohorts.last_entry_seen(connection, name)
    if list(judge_tapes(connection, monitor, date.min, [])) != stored_tapes(connection, name):
        yield "tapes", "the stored outcomes give other rows than this table holds"
    stale, baselines = cohorts.stale_days(connection, monitor, day), Baselines(connection, name)
    booked = cohorts.days_booked_since(connection, name, seen)
    faults = [
        *_replay_days(connection, name, seen),
        *_replay_counts(connection, monitor, baselines, day, {*stale, *booked}),
    ]
    yield from faults
    if not faults and not stale and not _changed_since(connection, checks[-1], seen):
        state = load_state(connection, name, before=checks[-1].sequence)
        found = judge(connection, monitor, state, baselines, day, book.read_calibration_loans).horizons
        query = sa.select(*outcome_checks.c["horizon_days", "due", "arrived", "verdict"])
        stored = connection.execute(query.filter_by(monitor=name, check_date=day).order_by("horizon_days"))
        if [tuple(row) for row in stored] != [(h.horizon_days, h.due, h.arrived, h.verdict) for h in found]:
            yield f"outcome check of {day}", "the stored outcomes give other verdicts"


def _changed_since(connection: sa.Connection, check: Entry[OutcomesChecked], seen: int) -> bool:
    since = audit_log.entries(connection, check.monitor, after=check.sequence)
    counted = (
        entry
        for entry in since
        if entry.sequence <= seen and entry.action in (Score.action, Void.action, BookedLater.action)
    )
    others = (OutcomesLoaded.action, Erase.action, Retention.action, Clear.action)
    return any(counted) or any(entry.action in others for entry in since)


def _replay_days(connection: sa.Connection, monitor: str, seen: int) -> Iterator[Fault]:
    voided = load_state(connection, monitor, before=seen + 1).voided
    scored = {
        int(entry.subject)
        for entry in audit_log.entries(connection, monitor, Score)
        if entry.sequence <= seen
    }
    expected = set(decisions_by_day(connection, monitor, scored.difference(voided)))
    listed = connection.execute(cohort_days.select().filter_by(monitor=monitor))
    for day in sorted(
        {day for _, day in expected ^ {(n, row.decision_date) for row in listed for n in row.batches}}
    ):
        yield f"outcome counts of {day}", "`cohort_days` does not list the batches that hold its decisions"


def _replay_counts(
    connection: sa.Connection, monitor: Monitor, baselines: Baselines, as_of: date, stale: set[date]
) -> Iterator[Fault]:
    name = monitor.name
    days = [day for day in cohorts.decision_days(connection, name) if day <= as_of and day not in stale]
    # An erased input takes its decision out of its audited groups.
    erased = bool(audit_log.entries(connection, name, Erase, Retention))
    for loans in read_loans(connection, monitor, days, as_of):
        due, differing = cohorts.due_horizons(monitor, loans.day, as_of), []
        for table, recounted in cohorts.count_day(connection, monitor, baselines, loans, due).items():
            query = table.select().filter_by(monitor=name, decision_date=loans.day)
            rows = connection.execute(query.where(table.c.horizon_days.in_(due))).mappings()
            stored = {_key(row): row for row in rows}
            if stored.keys() != set(map(_key, recounted)) or not all(
                _agree(row, stored[_key(row)], erased) for row in recounted
            ):
                differing.append(table)
        if not book.is_stored(connection, monitor, loans, due):
            differing.append(cohort_loans)
        for table in differing[:1]:
            problem = f"its records and outcomes give other rows than `{table.name}` holds"
            yield f"outcome counts of {loans.day}", problem


def _key(row: Mapping[Any, Any]) -> tuple[object, ...]:
    return row["horizon_days"], row["bundle_id"], row["policy_id"]


def _agree(recounted: Mapping[Any, Any], stored: Mapping[Any, Any], erased: bool) -> bool:
    if "groups" not in recounted:
        return all(stored[name] == value for name, value in recounted.items())
    try:
        now, before = (
            by_group(*cohorts.unpacked(row["groups"], row["group_counts"])) for row in (recounted, stored)
        )
    except (ValueError, TypeError):
        return False
    compared = (group for group in now | before if not (erased and str(group.kind).startswith("audit")))
    return all(now.get(group) == before.get(group) for group in compared)
