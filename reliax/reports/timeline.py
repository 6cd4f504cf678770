"""The audit log on the calendar of the runs. In a backfill the clock misleads, so runs date the entries."""

from bisect import bisect_left
from datetime import date, timedelta
from itertools import accumulate

import sqlalchemy as sa

from reliax.dates import is_plausible
from reliax.evidence.tables import drift_steps
from reliax.governance import audit_log
from reliax.governance.audit_log import SYSTEM, Entry
from reliax.governance.events import Clear, PolicyStored, Score, Void
from reliax.outcomes.events import OutcomesChecked, OutcomesLoaded
from reliax.outcomes.tables import outcome_runs
from reliax.reports.status import Cutoff


def dated_entries(connection: sa.Connection, monitor: str) -> list[tuple[date | None, Entry]]:
    """Oldest first, each with the latest day that had been run before it; None before the first."""
    runs = outcome_runs.c
    query = sa.select(runs.sequence, runs.check_date).filter_by(monitor=monitor).order_by(runs.sequence)
    checks = [check for check in connection.execute(query) if is_plausible(check.check_date)]
    checked = [date.min, *accumulate((check.check_date for check in checks), max)]
    dated, latest = [], date.min
    for entry in audit_log.entries(connection, monitor):
        latest = max(latest, checked[bisect_left(checks, entry.sequence, key=lambda check: check.sequence)])
        dated.append((None if latest == date.min else latest, entry))
        latest = max(latest, _run_day(entry))
    return dated


def cutoff_on(connection: sa.Connection, monitor: str, day: date) -> Cutoff:
    """What people do after a day's run, and rows that are scored late, belong to the next day."""
    kept, following, scored = [], None, date.min
    for after, entry in dated_entries(connection, monitor):
        belongs = max(_run_day(entry), after + timedelta(entry.actor != SYSTEM) if after else date.min)
        if entry.action in (PolicyStored.action, Score.action):
            belongs = max(belongs, scored + timedelta(1))
        if entry.action == Score.action:
            scored = max(scored, _run_day(entry))
        if belongs > day:
            following = entry.recorded_at
            break
        kept.append(entry)
    # A load belongs to the check that follows it. Its own date may be any, as when `calibrate` reads a tape.
    while kept and kept[-1].action == OutcomesLoaded.action:
        following = kept.pop().recorded_at
    moves = [entry for entry in kept if entry.action in (Score.action, Void.action, Clear.action)]
    batch = max((int(entry.subject) for entry in moves if entry.action == Score.action), default=0)
    # A void or a clearing adds steps of its own, after the last batch's.
    steps, restated = drift_steps.c, bool(moves) and moves[-1].action != Score.action
    ours = sa.select(steps.step_id).filter_by(monitor=monitor, kind="batch")
    step = connection.scalar(ours.where(steps.batch <= batch).order_by(steps.step_id.desc()).limit(1)) or 0
    if restated:
        later = connection.scalar(ours.where(steps.batch > batch).order_by(steps.step_id).limit(1))
        step = later - 1 if later else connection.scalar(sa.select(sa.func.max(steps.step_id))) or 0
    return Cutoff(day, kept[-1].sequence if kept else 0, batch, step, following)


def _run_day(entry: Entry) -> date:
    """The day that the entry's run was for; the earliest date if it is no run's, or cannot be."""
    match entry.event:
        case Score(run_date=day):
            pass
        case OutcomesChecked():
            day = date.fromisoformat(entry.subject)
        case _:
            return date.min
    return day if is_plausible(day) else date.min
