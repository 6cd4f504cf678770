"""How numbers, dates and lists are written for people: in the terminal, in Slack and on a page."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import Any

UNKNOWN = "–"
Unit = str  # one of those that `write` knows


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or nearly all into all."""
    if share is None:
        return UNKNOWN
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def rough_percent(share: float) -> str:
    """A whole number, unless that would hide a small share or round up to all."""
    return percent(share) if 0 < share < 0.095 or 0.995 <= share < 1 else f"{share:.0%}"


def exact_percent(share: float) -> str:
    """For settings and ticks, which are round numbers."""
    return f"{share * 100:g}%"


def decimal(value: float | None, places: int = 2) -> str:
    return UNKNOWN if value is None else f"{value:z.{places}f}".replace("-", "−")


def compact(value: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def day(value: date | None) -> str:
    """With spaces that do not break."""
    return UNKNOWN if value is None else f"{value.day}\xa0{value:%b}\xa0{value.year}"


def span(first: date, last: date) -> str:
    return day(last) if first == last else f"{day(first)} to {day(last)}"


def named(names: Sequence[str], shown: int = 8) -> str:
    """The first few, as in "age, limit and 3 more"."""
    more = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {more:,} more" if more > 0 else "")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


_WRITERS: dict[Unit, Callable[[Any], str]] = {
    "text": str,
    "count": count,
    "amount": count,
    "percent": percent,
    "decimal": decimal,
    "fine": partial(decimal, places=3),
    "day": day,
    "month": "{:%b\xa0%Y}".format,
}


def write(value: Any, unit: Unit) -> str:
    if value is None:
        return UNKNOWN
    return value if isinstance(value, str) else _WRITERS[unit](value)
