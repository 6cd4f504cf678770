"""Days that no run was for, as when the scheduler was down."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby

from reliax.config import Monitor
from reliax.scoring import intake
from reliax.scoring.daily import DayResult, score_days
from reliax.scoring.planning import survey_files
from reliax.warehouse.database import reading


def asked_days(monitor: Monitor) -> set[date]:
    with reading() as connection:
        return set(intake.day_states(connection, monitor.name))


def missed_days(monitor: Monitor, before: date) -> list[date]:
    """In order, since `schedule.start` or else the first day that was asked for."""
    asked = asked_days(monitor)
    first = monitor.schedule.start or min(asked, default=before)
    missed = {first + timedelta(offset) for offset in range((before - first).days)} - asked
    # Files tell which days have rows. A table can only be asked for each.
    if missed and monitor.decisions.path:
        missed &= {delivery.day for delivery in survey_files(monitor).deliveries}
    return sorted(missed)


def score_up_to(monitor: Monitor, day: date) -> Iterator[DayResult]:
    """The missed days go first, so that the drift test meets the decisions in their order."""
    days = [*missed_days(monitor, day), day]
    for _, run in groupby(enumerate(days), key=lambda pair: pair[1].toordinal() - pair[0]):
        consecutive = [member for _, member in run]
        yield from score_days(monitor, consecutive[0], consecutive[-1])
