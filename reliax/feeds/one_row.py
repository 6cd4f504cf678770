"""One decision from a mapping. Plain values skip the table parser, which judges all the others."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.feeds.chunks import from_objects
from reliax.feeds.decisions import feed_columns, parse_frame
from reliax.feeds.numbers import parse_numbers
from reliax.feeds.rules import first_broken_rule

_PLAIN_ID = re.compile(r"[A-Za-z0-9_:/-]{1,100}")
_PLAIN_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:[0-5]\d)?", re.A
)
_NUMBERS = {float, int, np.float64, np.int64, np.int32}
_MAX_REMEMBERED = 100_000


class RowParser:
    """Gives a row of a table of parsed decisions, with `problem` set if it cannot be assessed."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        columns = [(column.name, column.title, column.type) for column in feed_columns(monitor)[2:]]
        self._numbers = [(name, title) for name, title, kind in columns if kind == pa.float64()]
        self._texts = [(name, title) for name, title, kind in columns if kind != pa.float64()]
        # What the table parser made of each column's values so far.
        self._remembered: dict[tuple[str, type, Any], Any] = {}
        # The table parser decides whether such a number stands for a missing value.
        feed = monitor.decisions
        missing = [*feed.missing, *(text for texts in feed.missing_in.values() for text in texts)]
        self._doubtful = set(parse_numbers(pa.array(missing, pa.string())).values.to_pylist())

    def parse(self, values: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._plain(values)
        except (KeyError, TypeError, ValueError, OverflowError):
            return self._by_table(values)

    def _plain(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Raises on anything about which the table parser could have more to say."""
        feed, zone = self._monitor.decisions, self._monitor.timezone
        name, time = values[feed.id], values[feed.time]
        if type(time) is str and feed.date_format is None and _PLAIN_TIME.fullmatch(time):
            time = datetime.fromisoformat(time)
        if not (type(name) in (str, int) and _PLAIN_ID.fullmatch(str(name))):
            raise ValueError
        if not (isinstance(time, datetime) and FIRST_PLAUSIBLE_DAY.year < time.year < 2199):
            raise ValueError
        clock = datetime.combine(time.date(), time.timetz() if time.tzinfo else time.time().replace(fold=0))
        instant = (clock if clock.tzinfo else clock.replace(tzinfo=zone)).astimezone(UTC)
        row: dict[str, Any] = {
            "decision_id": str(name),
            "decided_at": instant,
            "day": instant.astimezone(zone).date(),
        }
        if row["day"] >= last_plausible_day():
            raise ValueError
        for column, title in self._numbers:
            value = values[title]
            if value is not None and (
                type(value) not in _NUMBERS or math.isinf(value) or value in self._doubtful
            ):
                raise ValueError
            row[column] = None if value is None or value != value else float(value) + 0.0
        lowest, highest = feed.scale.plausible_points if "points" in row and feed.scale else (0, 1)
        if not lowest <= row.get("points", row.get("score", 0)) <= highest or (row.get("exposure") or 0) < 0:
            raise ValueError
        for column, title in self._texts:
            row[column] = self._remembered[_key(column, values[title])]
        return row | {"problem": None}

    def _by_table(self, values: Mapping[str, Any]) -> dict[str, Any]:
        cells = pa.table({str(title): from_objects([value]) for title, value in values.items()})
        rows = parse_frame(self._monitor, cells)
        [row] = rows.to_pylist()
        row["problem"] = pc.coalesce(rows["problem"], first_broken_rule(self._monitor, rows))[0].as_py()
        if row["problem"] is None:
            if len(self._remembered) > _MAX_REMEMBERED:
                self._remembered.clear()
            for column, title in self._texts:
                if title in values and isinstance(values[title], str | int | float | np.generic | None):
                    self._remembered[_key(column, values[title])] = row[column]
        return row


def _key(column: str, value: Any) -> tuple[str, type, Any]:
    # The type keeps True apart from 1, and a NaN would never equal the one that was remembered.
    return column, type(value), value if value == value else None
