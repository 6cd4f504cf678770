"""Which business days a source has decisions for, found by reading only their times."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.chunks import Request
from reliax.feeds.decisions import feed_columns
from reliax.feeds.reading import Reading, scan_of
from reliax.feeds.sources import Source
from reliax.feeds.times import business_days


@dataclass(frozen=True)
class Days:
    """By business day. `None` stands for the rows whose time cannot be read."""

    rows: dict[date | None, int]
    checksums: dict[date | None, int]
    """Of each day's rows, in any order. Only a PostgreSQL table has them."""


def decision_days(monitor: Monitor, source: Source) -> Days:
    feed = monitor.decisions
    titles = [column.title for column in feed_columns(monitor)]
    request = Request({feed.time: "decisions.time"}, landmarks=titles, checksums=True)
    reading = Reading(source.name, scan_of(source, feed), request, feed, "decisions")
    rows: dict[date | None, int] = {}
    checksums: dict[date | None, int] = {}
    for chunk in reading:
        days = business_days(reading.times(chunk, feed.time, monitor.timezone).values, monitor.timezone)
        sums = np.zeros(len(days), np.int64) if chunk.checksums is None else chunk.checksums
        found = pa.table({"day": days, "checksum": sums})
        found = found.filter(source.window.holds(days)) if source.window else found
        totals = found.group_by("day", use_threads=False).aggregate([([], "count_all"), ("checksum", "sum")])
        for day, count, checksum in zip(*totals.to_pydict().values(), strict=True):
            rows[day] = rows.get(day, 0) + count
            if chunk.checksums is not None:
                checksums[day] = (checksums.get(day, 0) + checksum) % 2**64
    undated, total = rows.get(None, 0), sum(rows.values())
    # A table's undated rows come back with every query, so on a quiet day they may be all there is.
    if 2 * undated > total and not source.window:
        raise FeedError(
            f"{source.name}: {feed.time!r} is not a time in {undated:,} of {total:,} rows; "
            "check `decisions.time`, or set `decisions.date_format`"
        )
    return Days(rows, checksums)
