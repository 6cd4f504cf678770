"""Months and quarters, by the names that the metrics give them."""

from datetime import date, timedelta

from reliax import formatting

Period = tuple[date, date]


def month_start(day: date, later: int = 0) -> date:
    year, month = divmod(12 * day.year + day.month - 1 + later, 12)
    return date(year, month + 1, 1)


def whole(day: date, months: int) -> Period:
    """The month, or with 3 the quarter, that holds the day."""
    first = month_start(day, -((day.month - 1) % months))
    return first, month_start(first, months) - timedelta(1)


def earlier(day: date, period: Period) -> date:
    """The day that is one such period before: by months, if the period is of whole months."""
    first, last = period
    if first.day > 1 or (last + timedelta(1)).day > 1:
        return day - timedelta((last - first).days + 1)
    start, end = whole(month_start(day, -len(months_of(period))), 1)
    return end if day == whole(day, 1)[1] else min(start + timedelta(day.day - 1), end)


def before(period: Period) -> Period:
    return earlier(period[0], period), period[0] - timedelta(1)


def months_of(period: Period) -> list[str]:
    first, last = period
    count = 12 * (last.year - first.year) + last.month - first.month + 1
    return [f"{month_start(first, later):%Y-%m}" for later in range(count)]


def name_of(period: Period) -> str | None:
    """`2026-03` or `2026-Q1`; None for any other span."""
    first = period[0]
    if period == whole(first, 3):
        return f"{first.year}-Q{(first.month + 2) // 3}"
    return f"{first:%Y-%m}" if period == whole(first, 1) else None


def in_words(period: Period) -> str:
    return name_of(period) or formatting.span(*period)
