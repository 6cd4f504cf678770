"""Which business days a run is for, however it was started."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from reliax.dates import check_days
from reliax.errors import ReliaxError

_DAY = timedelta(1)


class AirflowRun(Protocol):
    """The part of Airflow's DagRun that decides the days."""

    run_type: Any
    run_after: datetime
    logical_date: datetime | None
    data_interval_end: datetime | None
    consumed_asset_events: Any


@dataclass(frozen=True)
class RunDays:
    first: date
    last: date
    why: str
    catches_up: bool = False  # nobody chose the days, so those that were missed belong to it too
    timetabled: bool = False  # the timetable made the run, for the schedule or for a backfill

    def every(self, days: int) -> list[date]:
        """In order, counted back from the last."""
        offsets = range(0, (self.last - self.first).days + 1, days)
        return [self.last - timedelta(offset) for offset in reversed(offsets)]

    def __str__(self) -> str:
        days = f"{self.last}" if self.first == self.last else f"{self.first} to {self.last}"
        return f"{days} ({self.why})"


def resolve_days(
    zone: ZoneInfo, run: AirflowRun, params: Mapping[str, Any], own_assets: bool = False
) -> RunDays:
    """Reads the run and never the clock, so a task that is cleared a month later has the same days."""
    today = run.run_after.astimezone(zone).date()
    yesterday = today - _DAY
    if named := named_days(params, today):
        return named
    if run.run_type in ("scheduled", "backfill") and run.data_interval_end:
        day = min(run.data_interval_end.astimezone(zone).date() - _DAY, yesterday)
        check_days(day)
        scheduled = run.run_type == "scheduled"
        return RunDays(day, day, "the end of the run's interval", catches_up=scheduled, timetabled=True)
    # Other assets are other people's, and so is the meaning of their extras.
    events = run.consumed_asset_events if own_assets else ()
    if landed := [event.extra["day"] for event in events if "day" in event.extra]:
        day = min(_day("day", max(landed)), yesterday)
        return RunDays(day, day, "the latest day that its events name")
    # Airflow's form fills in the present moment as the logical date, which names no day.
    if run.logical_date and (day := _logical_day(zone, run.logical_date)) < today:
        check_days(day)
        return RunDays(day, day, "the run's logical date")
    return RunDays(yesterday, yesterday, "the last day that is over", catches_up=True)


def named_days(params: Mapping[str, Any], today: date) -> RunDays | None:
    if not (params.get("first_day") or params.get("last_day")):
        return None
    first = _day("first_day", params.get("first_day") or params["last_day"])
    last = _day("last_day", params.get("last_day") or params["first_day"])
    if last < first:
        raise ReliaxError(f"`last_day` {last} is before `first_day` {first}")
    if last > today:
        raise ReliaxError(f"`last_day` {last} has not begun in the monitor's time zone")
    check_days(first, last)
    return RunDays(first, last, "named in the run's parameters")


def _logical_day(zone: ZoneInfo, moment: datetime) -> date:
    # A bare date reaches us as midnight UTC, which west of Greenwich is the evening before.
    utc = moment.astimezone(UTC)
    return utc.date() if utc.time() == time.min else moment.astimezone(zone).date()


def _day(name: str, text: object) -> date:
    try:
        return date.fromisoformat(str(text))
    except ValueError:
        raise ReliaxError(f"`{name}` is {text!r}, which is not a date such as 2026-03-31") from None
