"""The weekly check: PSI of every field and the score, the week's other figures, and the digest."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from statistics import median

import numpy as np
import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.drift import digest
from reliax.drift import queries as weekly
from reliax.drift.field_checks import check_fields, rounded
from reliax.drift.week import FieldCheck, Week, WeekFigures, week_start
from reliax.errors import ReliaxError
from reliax.evidence.routing import DRIFT_LEVELS
from reliax.governance import audit_log
from reliax.governance.conditions import require_bundle
from reliax.governance.registry import describe_bundle
from reliax.governance.state import DRIFT_ALARM, MonitorState, load_state
from reliax.methods import psi
from reliax.methods.conformal import SET_NAMES
from reliax.methods.estimates import estimate_outcomes
from reliax.warehouse.database import writing

_USUAL_WEEKS = 4
_MOST_MISSED_WEEKS = 13
_PSI_TOPIC = "psi"


@dataclass(frozen=True)
class WeekResult:
    week: Week
    digest: Alert | None  # None where a rerun found the stored figures, and for a go-live backfill
    missed: list[Week]  # the earlier weeks that were checked first

    @property
    def moved(self) -> list[str]:
        return self.week.moved_names


def check_week(monitor: Monitor, day: date, catch_up: bool = False) -> WeekResult:
    """Checks the seven days that end with `day`. Its alerts wait in the outbox.

    With `catch_up`, recent weeks that no run checked go first. They share one message.
    """
    if day < date.min + timedelta(weeks=_MOST_MISSED_WEEKS + psi.MAX_POOLED_WEEKS + 1):
        raise ReliaxError(f"{day} is too early a date to check")
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        require_bundle(monitor, state)
        week = _read_week(connection, monitor, state, day)
        # A mistyped year would stand on the dashboard as the latest week.
        if week.first_day > monitor.today() and not week.figures.decisions:
            raise ReliaxError(f"the week to {day} has not begun")
        missed_ends = _missed_weeks(connection, monitor, state, day) if catch_up else []
        missed = [_read_week(connection, monitor, state, end) for end in missed_ends]
        for earlier in missed:
            _store(connection, monitor, earlier)
        revision = _store(connection, monitor, week)

        for earlier in missed:
            _alert_on_movement(connection, monitor, state, earlier)
        if missed:
            notice = digest.missed_weeks(monitor, missed)
            outbox.notify(connection, monitor, f"digest:missed:{missed_ends[-1]}", day, notice)
        alert = None
        if revision and (week.figures.decisions or _after_calibration(connection, monitor, state, day)):
            _alert_on_movement(connection, monitor, state, week)
            head = audit_log.head(connection, monitor.name)
            assert head, "a monitor with a bundle has an audit log"
            alert = digest.digest(monitor, week, revision, f"{head.sequence}:{head.hash}")
            outbox.notify(connection, monitor, f"digest:{day}:{revision}", day, alert)
    return WeekResult(week, alert, missed)


def _missed_weeks(connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date) -> list[date]:
    """The last days, oldest first, of earlier weeks with live decisions that no stored check covers."""
    first, last = week_start(day, 1 + _MOST_MISSED_WEEKS), day - timedelta(7)
    checked = weekly.check_dates(connection, monitor.name, first)
    covered = {end - timedelta(back) for end in checked for back in range(7)}
    totals = weekly.decisions_by(connection, monitor.name, first, last, list(state.voided), "decision_date")
    unchecked = {total.decision_date for total in totals} - covered
    return sorted({decided + timedelta((day - decided).days % 7) for decided in unchecked})


def _store(connection: sa.Connection, monitor: Monitor, week: Week) -> int | None:
    fields = [asdict(field) for field in week.fields]
    return weekly.store_week(connection, monitor.name, week.last_day, asdict(week.figures), fields)


def _read_week(connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date) -> Week:
    first, voided = week_start(day), list(state.voided)
    fields = sorted(check_fields(connection, monitor, day, voided), key=lambda check: -(check.psi or 0))
    quarantine = weekly.quarantine_reasons(connection, monitor.name, first, day, voided)

    since = week_start(day, weeks=1 + _USUAL_WEEKS)
    totals = weekly.decisions_by(
        connection, monitor.name, since, day, voided, "decision_date", "batch", "route", "drift"
    )
    by_day = {first + timedelta(offset): Counter[str]() for offset in range(7)}
    by_week: dict[int, Counter[str]] = defaultdict(Counter)
    for total in totals:
        by_week[(day - total.decision_date).days // 7][total.route] += total.decisions
        if total.decision_date >= first:
            by_day[total.decision_date][total.route] += total.decisions
    routes, started = by_week.pop(0, Counter()), weekly.first_day_asked(connection, monitor.name) or day
    # The week in which the monitor started is no measure of a usual one.
    earlier = [counts for age, counts in by_week.items() if week_start(day, age + 1) >= started]
    usual = sum(earlier, Counter[str]())
    levels = [
        (t.decision_date, t.batch, DRIFT_LEVELS.index(t.drift))
        for t in totals
        if t.drift and t.decision_date >= first
    ]

    figures = WeekFigures(
        state=_state(routes.total(), fields, first),
        decisions=routes.total(),
        days_with_data=sum(map(bool, by_day.values())),
        usual_decisions=float(median(counts.total() for counts in earlier)) if earlier else None,
        quarantined=sum(quarantine.values()),
        review_share=_share(routes, "REVIEW"),
        block_share=_share(routes, "BLOCK"),
        usual_person_share=_share(usual, "REVIEW", "BLOCK"),
        drift=DRIFT_LEVELS[max(levels)[2]] if levels else None,
        **_estimates(connection, monitor, first, day, voided),
    )
    alarmed = any(DRIFT_ALARM in state.suspensions[name] for name in state.active.values())
    return Week(first, day, figures, fields, by_day, quarantine, alarmed)


def _estimates(
    connection: sa.Connection, monitor: Monitor, first: date, last: date, voided: Collection[int]
) -> dict[str, float]:
    totals = weekly.decisions_by(
        connection, monitor.name, first, last, voided, "prediction_set", "bracket_low", "bracket_high"
    )
    rows = [
        (SET_NAMES.index(name), low, high, decisions)
        for name, low, high, decisions in totals
        if name and low is not None
    ]
    if not rows:
        return {}
    estimate = estimate_outcomes(*(np.array(column) for column in zip(*rows, strict=True)))
    return {f"estimated_{name}": rounded(value) for name, value in asdict(estimate).items()}


def _alert_on_movement(connection: sa.Connection, monitor: Monitor, state: MonitorState, week: Week) -> None:
    """Only the latest week that could be judged speaks for the present, and only for active bundles."""
    day = week.last_day
    if day != weekly.last_judged(connection, monitor.name):
        return
    active = [field for field in week.fields if field.bundle_id in state.active.values()]
    if moved := [field for field in active if field.moved]:
        # An alarm has already said which fields moved.
        if untold := [field for field in moved if DRIFT_ALARM not in state.suspensions[field.bundle_id]]:
            alert = digest.fields_moved(monitor, day, untold)
            outbox.raise_alert(connection, monitor, _PSI_TOPIC, untold[0].status, day, alert)
    elif any(field.status == "stable" for field in active):
        alert = recovery("Fields match the reference again", f"No field moved in the week to {day}.")
        outbox.resolve(connection, monitor, _PSI_TOPIC, day, alert)


def _after_calibration(connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date) -> bool:
    """A go-live backfill has no live decisions, and Slack hears nothing of it."""
    ends = (describe_bundle(connection, monitor.name, name).period_end for name in state.active.values())
    return day > monitor.day_of(min(ends))


def _state(decisions: int, fields: list[FieldCheck], first: date) -> str:
    judged = [field for field in fields if field.status not in ("too_few", "no_reference")]
    if not judged:
        return "too_few" if decisions else "no_data"
    return "pooled" if any(field.first_date < first for field in judged) else "checked"


def _share(routes: Counter[str], *names: str) -> float | None:
    return sum(routes[name] for name in names) / routes.total() if routes.total() else None
