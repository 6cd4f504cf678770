"""Which business days a source has decisions for, and whether its last line may be unfinished."""

import zlib
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from reliax.config import Monitor
from reliax.dates import IMPLAUSIBLE
from reliax.errors import FeedError
from reliax.feeds.chunks import Request
from reliax.feeds.decisions import feed_columns
from reliax.feeds.reading import Reading, scan_of
from reliax.feeds.sources import Source, codec, file_errors, open_bytes
from reliax.feeds.times import business_days

_END_BYTES = 4096


@dataclass(frozen=True)
class Days:
    """By business day. `None` stands for the rows whose time cannot be read."""

    rows: dict[date | None, int]
    checksums: dict[date | None, int]
    """Of each day's rows, in any order. Only a PostgreSQL table has them."""
    last: date | None = None
    """The day of the source's last row."""


def decision_days(monitor: Monitor, source: Source) -> Days:
    feed = monitor.decisions
    titles = [column.title for column in feed_columns(monitor)]
    request = Request({feed.time: "decisions.time"}, landmarks=titles, checksums=True)
    reading = Reading(source.name, scan_of(source, feed), request, feed, "decisions")
    rows: dict[date | None, int] = {}
    checksums: dict[date | None, int] = {}
    last = None
    for chunk in reading:
        days = business_days(reading.times(chunk, feed.time, monitor.timezone).values, monitor.timezone)
        last = days[-1].as_py() if len(days) else last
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
            f"{source.name}: {feed.time!r} is not a time in {undated:,} of {total:,} rows, "
            f"or {IMPLAUSIBLE}; "
            "check `decisions.time`, or set `decisions.date_format`"
        )
    return Days(rows, checksums, last)


def open_end(source: Source) -> str | None:
    """Marks where a file stops, unless that is after a newline. Many writers never add a last one."""
    if codec(source):
        return None
    with file_errors(source.name, bool(source.store)), open_bytes(source) as stream:
        end = _bytes_before(stream, size := stream.size())
    return None if end.rstrip(b"\0").endswith((b"\n", b"\r")) else f"{size}:{zlib.crc32(end)}"


def was_continued(source: Source, mark: str) -> bool:
    """Whether the file is the one that `open_end` marked, with more on that same line."""
    size, checksum = map(int, mark.split(":"))
    with file_errors(source.name, bool(source.store)), open_bytes(source) as stream:
        if stream.size() <= size or zlib.crc32(_bytes_before(stream, size)) != checksum:
            return False
        # UTF-16 pads each character with a zero byte.
        return stream.read(4).lstrip(b"\0")[:1] not in (b"", b"\n", b"\r")


def _bytes_before(stream: pa.NativeFile, offset: int) -> bytes:
    stream.seek(start := max(offset - _END_BYTES, 0))
    return stream.read(offset - start)
