"""All that the DAGs would do on some days, in order, short of an approval."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.tables import alerts
from reliax.audit.erasure import apply_retention
from reliax.config import Monitor
from reliax.dates import check_days
from reliax.governance.state import load_state
from reliax.health.check import check_outcomes_and_health
from reliax.health.results import ModelHealth
from reliax.outcomes.check import has_news
from reliax.recalibration.propose import recalibrate
from reliax.reports.digest import send_week
from reliax.reports.pack import issue_due_packs
from reliax.scoring.daily import DayResult, missed_days, score_each
from reliax.warehouse.database import reading, upgrade

# Older days are a replay. A week allows for a feed that lags, and for a job that missed a few nights.
LIVE_DAYS = 7
# A longer replay checks a feed of labels once a week, since that is most of a day's work.
DAILY_UP_TO = 120
_SUNDAY = 7


@dataclass
class DayRun:
    scored: DayResult
    live: bool  # its alerts are to be sent
    # Over all horizons, where outcomes were checked. They always are on the last day.
    due: int = 0
    arrived: int = 0
    refused_outcomes: tuple[str, ...] = ()
    health: ModelHealth | None = None
    candidate: str | None = None  # proposed on this day
    packs: list[str] = field(default_factory=list)


def run_days(
    monitor: Monitor, first: date, last: date, notify: bool | None = None, daily: bool = False
) -> Iterator[DayRun]:
    """Unless `notify` says otherwise, the alerts of a replay are stored and never sent."""
    check_days(first, last)

    def is_live(day: date) -> bool:
        return (monitor.today() - day).days <= LIVE_DAYS if notify is None else notify

    # As the score DAG does, a live run first makes up for the days that had none.
    days = missed_days(monitor, first) if is_live(first) else []
    days += [first + timedelta(offset) for offset in range((last - first).days + 1)]
    weekly = len(days) > DAILY_UP_TO and monitor.outcomes and not monitor.outcomes.is_tape
    scored, checked, arrived = score_each(monitor, days), first, 0
    for day in days:
        live = is_live(day)
        week_ends, in_full = day.isoweekday() == _SUNDAY, live or daily or day in (first, last)
        with nullcontext() if live else outbox.muted():
            run, landed = DayRun(next(scored), live), False
            if week_ends:
                send_week(monitor, day, catch_up=live)
            if monitor.outcomes and (
                in_full or ((week_ends or not weekly) and has_news(monitor, day, checked))
            ):
                # A replay loads all of its files on the first day, and their rows come into view later.
                landed = _check_outcomes(monitor, run) > 0 or run.arrived != arrived
                checked, arrived = day, run.arrived
            # A provisional bundle needs no new outcome.
            if landed or _is_suspended(monitor):
                result = recalibrate(monitor, day)
                run.candidate = result.candidate if result.proposed else None
            run.packs = issue_due_packs(monitor, day)
            if day == last:
                _tidy_up(monitor, day)
        yield run


def count_alerts(monitor: Monitor) -> int:
    upgrade()
    with reading() as connection:
        return connection.execute(
            sa.select(sa.func.count()).select_from(alerts).filter_by(monitor=monitor.name)
        ).scalar_one()


def alerts_since(monitor: Monitor, count: int) -> list[outbox.StoredAlert]:
    """Those after the monitor's first `count`, oldest first."""
    new = count_alerts(monitor) - count
    with reading() as connection:
        return outbox.latest(connection, monitor.name, new)


def _check_outcomes(monitor: Monitor, run: DayRun) -> int:
    """Returns how many were loaded."""
    checked = check_outcomes_and_health(monitor, run.scored.day)
    outcomes, run.health = checked.outcomes, checked.health
    run.refused_outcomes = outcomes.refused
    run.due = sum(horizon.due for horizon in outcomes.horizons)
    run.arrived = sum(horizon.arrived for horizon in outcomes.horizons)
    return outcomes.new_outcomes


def _tidy_up(monitor: Monitor, day: date) -> None:
    """Each of these covers all the days before it."""
    apply_retention(monitor, day)
    if monitor.publish:
        from reliax.publish.delta import publish

        publish(monitor)


def _is_suspended(monitor: Monitor) -> bool:
    with reading() as connection:
        state = load_state(connection, monitor.name)
    return any(state.suspensions[bundle_id] for bundle_id in state.active.values())
