"""One reading of one source. Whatever could be read two ways is settled once, for all of its rows."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Feed
from reliax.dates import FIRST_PLAUSIBLE_DAY, IMPLAUSIBLE, last_plausible_day
from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.answers import Question, count_words, is_plain, parse_answers, prevails, settle
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.numbers import count_marks, parse_numbers
from reliax.feeds.sources import Source
from reliax.feeds.times import count_orders, parse_times
from reliax.feeds.values import NO_TEXT, Parsed, as_text, flags, parse_categories, text_bytes

PROVENANCE_FIELDS = [
    pa.field("source_file", pa.string()),
    pa.field("source_row", pa.int64()),
    pa.field("problem", pa.string()),
    pa.field("raw", pa.string()),
]

_UTC = ZoneInfo("UTC")

Scan = Callable[[Request], Iterator[Chunk]]


def scan_of(source: Source, feed: Feed) -> Scan:
    if table := source.table:
        from reliax.feeds import sql

        return lambda request: sql.read_chunks(table, source.window, feed, request)
    return lambda request: files.read_chunks(source, _as_saved(request, feed))


def column_names(source: Source, feed: Feed, request: Request) -> list[str]:
    if source.table:
        from reliax.feeds import sql

        return sql.column_names(source.table, feed)
    return files.column_names(source, _as_saved(request, feed))


def _as_saved(request: Request, feed: Feed) -> Request:
    return replace(request, encoding=feed.encoding, header=feed.header, sheet=feed.sheet)


class Reading:
    """Parses chunks by the feed's settings. Where they are silent, it surveys the whole source."""

    def __init__(self, origin: str, scan: Scan, request: Request, feed: Feed, section: str) -> None:
        self.origin, self.feed = origin, feed
        self.prefix = f"{section}." if section else ""
        self._scan, self._request = scan, request
        self._only_chunk: Chunk | None = None
        self._marks: dict[str, str] | None = None
        self._day_first: dict[str, bool | None] = {}
        self._meanings: dict[str, dict[str, bool]] = {}

    def __iter__(self) -> Iterator[Chunk]:
        chunks = self._scan(self._request)
        chunk, started = next(chunks, None), False
        while chunk is not None:
            following = next(chunks, None)
            if following is None and not started:
                self._only_chunk = chunk
            self._settle_marks(chunk, started)
            yield self._without_doubtful_id(chunk)
            chunk, started = following, True

    def numbers(self, chunk: Chunk, name: str) -> Parsed:
        mark = self.feed.decimal or (self._marks or {}).get(name, ".")
        return parse_numbers(chunk.cells[name], self.feed.missing_for(name), mark, self.prefix)

    def categories(self, chunk: Chunk, name: str) -> Parsed:
        return parse_categories(chunk.cells[name], self.feed.missing_for(name))

    def times(self, chunk: Chunk, name: str, zone: ZoneInfo, month_end: bool = False) -> Parsed:
        def day_first() -> bool | None:
            if name not in self._day_first:
                self._day_first[name] = self._settle_order(name)
            return self._day_first[name]

        cells, missing = chunk.cells[name], self.feed.missing_for(name)
        parsed = parse_times(cells, zone, day_first, self.feed.date_format, missing, self.prefix, month_end)
        days = FIRST_PLAUSIBLE_DAY, last_plausible_day() + timedelta(1)
        start, end = (pa.scalar(datetime.combine(day, time(), zone), parsed.values.type) for day in days)
        odd = flags(pc.or_(pc.less(parsed.values, start), pc.greater_equal(parsed.values, end)))
        if not odd.any():
            return parsed
        assert parsed.unreadable is not None
        why = f"{IMPLAUSIBLE}, or {parsed.why}" if parsed.unreadable.any() else IMPLAUSIBLE
        return Parsed(pc.if_else(odd, None, parsed.values), parsed.unreadable | odd, why)

    def answers(
        self,
        chunk: Chunk,
        name: str,
        question: Question,
        yes: str | Sequence[str] | None = None,
        no: str | Sequence[str] | None = None,
        missing: Sequence[str] = (),
    ) -> Parsed:
        missing = [*self.feed.missing_for(name), *missing]
        if name not in self._meanings:
            words = count_words(chunk.cells[name], missing)
            if not is_plain(question, words, yes, no):
                words = sum((count_words(cells[name], missing) for cells in self._survey([name])), Counter())
            self._meanings[name] = settle(question, words, f"{self.origin}: {name!r}", yes, no)
        return parse_answers(chunk.cells[name], question, self._meanings[name], missing)

    def provenance(self, chunk: Chunk, parsed: Sequence[tuple[str, Parsed]]) -> list[pa.Array]:
        """Each row's source, number, first problem and, if it has one, original texts."""
        problems = list(chunk.broken.values())
        which = np.full(len(chunk), -1)
        which[list(chunk.broken)] = np.arange(len(problems))
        for name, column in parsed:
            if column.unreadable is not None and column.unreadable.any():
                which[column.unreadable & (which < 0)] = len(problems)
                problems.append(f"{name!r} {column.why}")
        problem = raw = pa.nulls(len(chunk), pa.string())
        if problems:
            bad = which >= 0
            problem = pa.array(problems).take(pa.array(which, mask=~bad))
            texts = pa.array(_raw_texts(chunk, np.flatnonzero(bad)), pa.string())
            raw = texts.take(pa.array(np.cumsum(bad) - 1, mask=~bad))
        origin = pa.repeat(chunk.file or self.origin, len(chunk))
        return [origin, pa.array(chunk.row_numbers, pa.int64()), problem, raw]

    def _without_doubtful_id(self, chunk: Chunk) -> Chunk:
        """A stray separator or line break moves cells, so a broken row could pass for someone else's.

        Its id stands only if that starts the line, and its time is in its place too.
        """
        name, when = getattr(self.feed, "id", ""), getattr(self.feed, "time", "")
        if not chunk.broken or name not in chunk.cells:
            return chunk
        doubtful = np.isin(np.arange(len(chunk)), list(chunk.broken))
        if name == chunk.leading and when in chunk.cells:
            times = parse_times(chunk.cells[when].filter(doubtful), _UTC, lambda: True, self.feed.date_format)
            doubtful[doubtful] = flags(times.values.is_null())
        return replace(chunk, cells={**chunk.cells, name: pc.if_else(doubtful, NO_TEXT, chunk.cells[name])})

    def _survey(self, names: Sequence[str]) -> Iterator[Mapping[str, pa.Array]]:
        if self._only_chunk is not None:
            return iter([self._only_chunk.cells])
        landmarks = [*self._request.names, *self._request.landmarks]
        request = replace(self._request, required=dict.fromkeys(names, ""), optional=(), landmarks=landmarks)
        return (chunk.cells for chunk in self._scan(request))

    def _settle_order(self, name: str) -> bool | None:
        date_format = self.feed.date_format or ""
        if "%d" in date_format and "%m" in date_format and not date_format.startswith("%Y"):
            return date_format.index("%d") < date_format.index("%m")
        counts = sum((count_orders(cells[name]) for cells in self._survey([name])), Counter())
        # One mistyped date must not settle the order of hundreds.
        if not (counts["day"] and counts["month"]) and counts["both"] < 100 * (
            counts["day"] + counts["month"]
        ):
            return counts["day"] > 0
        if 2 * counts["both"] > counts["all"]:
            raise FeedError(
                f"{self.origin}: the dates in {name!r} could be day first or month first; "
                f"set `{self.prefix}date_format`, such as '%d/%m/%Y' or '%m/%d/%Y'"
            )
        return None

    def _settle_marks(self, chunk: Chunk, started: bool) -> None:
        """Until a comma turns up in a number, the point is the decimal mark."""
        names = [name for name in self._request.numeric if name in chunk.cells]
        if self.feed.decimal or self._marks is not None:
            return
        texts = (chunk.cells[name] for name in names if chunk.cells[name].type == pa.string())
        if not any(b"," in text_bytes(text) for text in texts):
            return
        counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        for cells in self._survey(names):
            counts = {name: counts[name] + count_marks(cells[name]) for name in names}
        mark = _prevailing_mark(sum(counts.values(), Counter()))
        self._marks = {}
        for name, own in counts.items():
            if not own["both"]:
                self._marks[name] = "," if own[","] > own["."] else "."
                continue
            disputed = (own["."] or own[","]) and _prevailing_mark(own) != mark
            if mark is None or disputed or (started and mark == ","):
                raise FeedError(
                    f"{self.origin}: {name!r} has numbers, like 1,234, that read two ways; "
                    f"set `{self.prefix}decimal`"
                )
            self._marks[name] = mark


def required(parsed: Parsed) -> Parsed:
    """Counts blank cells as unreadable."""
    if not parsed.values.null_count:
        return parsed
    why = f"is blank or {parsed.why.removeprefix('is ')}" if parsed.why else "is blank"
    if parsed.unreadable is not None and parsed.unreadable.sum() == parsed.values.null_count:
        why = parsed.why
    return Parsed(parsed.values, flags(parsed.values.is_null()), why)


def _prevailing_mark(counts: Counter[str]) -> str | None:
    return next((mark for mark, other in (".,", ",.") if prevails(counts[mark], counts[other])), None)


def _raw_texts(chunk: Chunk, positions: np.ndarray) -> list[str]:
    """A broken row keeps none: any of its cells may belong to a column that the monitor never names."""
    columns = [as_text(cells.take(positions)).to_pylist() for cells in chunk.cells.values()]
    return [
        json.dumps({} if at in chunk.broken else dict(zip(chunk.cells, row, strict=True)), ensure_ascii=False)
        for at, row in zip(positions.tolist(), zip(*columns, strict=True), strict=True)
    ]
