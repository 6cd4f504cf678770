"""The one rule for a plausible day: from 1980 up to today. It holds wherever a day enters.

Earlier days are the zeros of other systems (1899, 1900, 1960, 1970) or slips of the hand. A later
one would count as the latest day for years, and make every real day look old.
"""

from datetime import UTC, date, datetime, timedelta

from reliax.errors import ReliaxError

FIRST_PLAUSIBLE_DAY = date(1980, 1, 1)
IMPLAUSIBLE = f"is before {FIRST_PLAUSIBLE_DAY.year} or in the future"


def last_plausible_day() -> date:
    """Tomorrow in UTC, since it is already today somewhere."""
    return datetime.now(UTC).date() + timedelta(1)


def is_plausible(day: date) -> bool:
    return FIRST_PLAUSIBLE_DAY <= day <= last_plausible_day()


def check_days(first: date, last: date | None = None) -> None:
    """Refuses a day, or a range of days, that no job should be run for."""
    for day in (first, last or first):
        if not is_plausible(day):
            raise ReliaxError(f"{day} {IMPLAUSIBLE}; check the year")
    if last and last < first:
        raise ReliaxError(f"the last day, {last}, is before the first, {first}")
