"""The weekly check: PSI of every field and the score, and the week's other figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from statistics import median

import numpy as np
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.dates import check_days
from reliax.drift import queries as weekly
from reliax.drift.field_checks import check_fields, rounded
from reliax.drift.week import FieldCheck, Week, WeekFigures, week_start
from reliax.errors import ReliaxError
from reliax.evidence.routing import DRIFT_LEVELS
from reliax.formatting import named
from reliax.governance import audit_log
from reliax.governance.conditions import require_bundle
from reliax.governance.registry import describe_bundle
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MonitorState, load_state
from reliax.methods import psi
from reliax.methods.conformal import SET_NAMES
from reliax.methods.estimates import estimate_outcomes
from reliax.scoring import field_warnings
from reliax.scoring.field_warnings import Movement
from reliax.warehouse.database import reading, upgrade, writing

_USUAL_WEEKS = 4
_MOST_MISSED_WEEKS = 13


@dataclass(frozen=True)
class WeekResult:
    week: Week
    missed: list[Week]  # the earlier weeks that were checked first
    revision: int | None  # None where no digest is due: a rerun with the same figures, or a go-live backfill

    @property
    def moved(self) -> list[str]:
        return self.week.moved_names


Announce = Callable[[sa.Connection, Monitor, WeekResult], object]


def check_week(
    monitor: Monitor, day: date, catch_up: bool = False, announce: Announce | None = None
) -> WeekResult:
    """Checks the seven days that end with `day`, and calls `announce` within the same transaction.

    With `catch_up`, recent weeks that no run checked go first.
    """
    check_days(min(day, monitor.today()))
    if week_start(day) > monitor.today():
        raise ReliaxError(f"the week to {day} has not begun")
    _require_bundle(monitor)
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        missed_ends = _missed_weeks(connection, monitor, state, day) if catch_up else []
        *missed, week = (_read_week(connection, monitor, state, end) for end in (*missed_ends, day))
        *_, revision = [_store(connection, monitor, each) for each in (*missed, week)]
        _recheck(connection, monitor, state)
        if not (week.figures.decisions or _after_calibration(connection, monitor, state, day)):
            revision = None
        for each in [*missed, week] if revision else missed:
            _warn(connection, monitor, state, each)
        result = WeekResult(week, missed, revision)
        if announce:
            announce(connection, monitor, result)
    return result


def recheck_after_void(monitor: Monitor, announce: Announce | None = None) -> None:
    """Takes voided batches out of the weeks that were checked with them. Every weekly check does so too."""
    with writing(monitor.name) as connection:
        revised = _recheck(connection, monitor, load_state(connection, monitor.name))
        if announce and revised:
            announce(connection, monitor, revised[-1])


def acknowledge(monitor: Monitor, fields: Sequence[str], by: str, reason: str) -> list[str]:
    """Silences these fields, or else those of the open warning, until their PSI grows. Gives their names."""
    _require_bundle(monitor)
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        _, told = field_warnings.open_warning(connection, monitor.name)
        moved = {
            (bundle_id, field): max(index, told.get(field, 0))
            for bundle_id in state.active.values()
            for field, index in (told | weekly.latest_psi(connection, monitor.name, bundle_id)).items()
        }
        names = list(dict.fromkeys(field for _, field in moved))
        if unknown := [field for field in fields if field not in names]:
            raise ReliaxError(f"{unknown[0]!r} has not moved; these have: {named(names) or 'none'}")
        chosen, before = list(fields or told or names), field_warnings.acknowledged(connection, monitor.name)
        for (bundle_id, field), index in moved.items():
            if field in chosen and index > before.get((bundle_id, field), 0):
                event = field_warnings.Acknowledge(bundle_id=bundle_id, psi=index)
                audit_log.append(connection, monitor.name, event, field, actor=by, reason=reason)
        if chosen and told.keys() <= {
            *chosen,
            *(field for bundle_id, field in before if (bundle_id, field) in moved),
        }:
            said = f"{by} acknowledged {named(chosen)}: {reason}"
            field_warnings.end_warning(
                connection, monitor, monitor.today(), "The movement is acknowledged", said
            )
    return chosen


def _require_bundle(monitor: Monitor) -> None:
    """Before any write, which would make a warehouse where there is none."""
    upgrade()
    with reading() as connection:
        require_bundle(monitor, load_state(connection, monitor.name))


def _recheck(connection: sa.Connection, monitor: Monitor, state: MonitorState) -> list[WeekResult]:
    voided, revised = sorted(state.voided, key=lambda batch: state.voided[batch].sequence), []
    if behind := weekly.weeks_checked_before(connection, monitor.name, len(voided)):
        days = weekly.days_of_batches(connection, monitor.name, voided[min(behind.values()) :])
        # A week's figures also rest on the weeks that it is pooled or compared with.
        for end in (
            end for end in behind if any(0 <= (end - day).days < 7 * psi.MAX_POOLED_WEEKS for day in days)
        ):
            week = _read_week(connection, monitor, state, end)
            if revision := _store(connection, monitor, week):
                _warn(connection, monitor, state, week)
                revised.append(WeekResult(week, [], revision))
    weekly.note_voids(connection, monitor.name, len(voided))
    return revised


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


def _warn(connection: sa.Connection, monitor: Monitor, state: MonitorState, week: Week) -> None:
    """Only the latest week that could be judged speaks for the present, and only for active bundles.

    Fields that moved and left the score as it was cost nothing, so only the digest tells of them.
    """
    if week.last_day != weekly.last_judged(connection, monitor.name):
        return
    active = [field for field in week.fields if field.bundle_id in state.active.values()]
    costly = {
        field.bundle_id
        for field in active
        if field.is_score and field.moved and COVERAGE_LOSS not in state.suspensions[field.bundle_id]
    }
    worth_telling = [
        field
        for field in active
        if field.moved
        and (field.broken or field.bundle_id in costly)
        # An alarm has already said which fields moved.
        and DRIFT_ALARM not in state.suspensions[field.bundle_id]
    ]
    if worth_telling:
        moved = [Movement(f.bundle_id, f.field, f.psi or 0, f.broken, f.movement) for f in worth_telling]
        first = min(field.first_date for field in worth_telling)
        field_warnings.warn(connection, monitor, first, week.last_day, moved, state.voided)
        return
    told_on, told = field_warnings.open_warning(connection, monitor.name)
    # Half of the line, so that a PSI that hovers there is not told again and again. One broken day
    # can hide in its week, so its warning waits for the next.
    lingers = any(
        f.field in told and (f.psi or 0) > max(psi.MODERATE / 2, f.noise_limit or 0) for f in active
    )
    if told_on and not (told_on >= week.first_day and told_on != week.last_day) and active and not lingers:
        said = f"The fields of the last warning were as usual in the week to {week.last_day}."
        field_warnings.end_warning(
            connection, monitor, week.last_day, "Fields match the reference again", said
        )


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
