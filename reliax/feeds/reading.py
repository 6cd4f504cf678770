"""One reading of one source. Whatever could be read two ways is settled once, for all of its rows."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from reliax.config import Feed
from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.answers import Question, count_words, is_plain, parse_answers, prevails, settle
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.numbers import MarkCounts, count_marks, may_use_decimal_comma, parse_numbers
from reliax.feeds.sources import Source
from reliax.feeds.times import OrderCounts, count_orders, parse_times
from reliax.feeds.values import Parsed, as_text

PROVENANCE_FIELDS = [
    pa.field("source_file", pa.string()),
    pa.field("source_row", pa.int64()),
    pa.field("problem", pa.string()),
    pa.field("raw", pa.string()),
]

Scan = Callable[[Request], Iterator[Chunk]]


def scan_of(source: Source, feed: Feed) -> Scan:
    if source.table:
        from reliax.feeds import sql

        return lambda request: sql.read_chunks(source, feed, request)
    return lambda request: files.read_chunks(source, _as_saved(request, feed))


def column_names(source: Source, feed: Feed, request: Request) -> list[str]:
    if source.table:
        from reliax.feeds import sql

        return sql.column_names(source.table)
    return files.column_names(source, _as_saved(request, feed))


def _as_saved(request: Request, feed: Feed) -> Request:
    return replace(request, encoding=feed.encoding, header=feed.header)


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
            yield chunk
            chunk, started = following, True

    def numbers(self, chunk: Chunk, name: str) -> Parsed:
        mark = self.feed.decimal or (self._marks or {}).get(name, ".")
        return parse_numbers(chunk.cells[name], self.feed.missing, mark, self.prefix)

    def times(self, chunk: Chunk, name: str, zone: ZoneInfo) -> Parsed:
        def day_first() -> bool | None:
            if name not in self._day_first:
                self._day_first[name] = self._settle_order(name)
            return self._day_first[name]

        feed = self.feed
        return parse_times(chunk.cells[name], zone, day_first, feed.date_format, feed.missing, self.prefix)

    def answers(
        self,
        chunk: Chunk,
        name: str,
        question: Question,
        yes: str | None = None,
        no: str | None = None,
        missing: Sequence[str] = (),
    ) -> Parsed:
        missing = [*self.feed.missing, *missing]
        if name not in self._meanings:
            words = count_words(chunk.cells[name], missing)
            if not is_plain(question, words, yes, no):
                words = sum((count_words(cells[name], missing) for cells in self._survey([name])), Counter())
            self._meanings[name] = settle(question, words, f"{self.origin}: {name!r}", yes, no)
        return parse_answers(chunk.cells[name], question, self._meanings[name], missing)

    def provenance(self, chunk: Chunk, parsed: Sequence[tuple[str, Parsed]]) -> list[pa.Array]:
        """Each row's source, number, first problem and, if it has one, original texts."""
        problems = [broken.problem for broken in chunk.broken.values()]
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
        return [pa.repeat(self.origin, len(chunk)), pa.array(chunk.row_numbers, pa.int64()), problem, raw]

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
        counts = sum((count_orders(cells[name]) for cells in self._survey([name])), OrderCounts())
        proven = counts.day_first + counts.month_first
        # One mistyped date must not settle the order of hundreds.
        if not (counts.day_first and counts.month_first) and counts.both_ways < 100 * proven:
            return counts.day_first > 0
        if 2 * counts.both_ways > counts.cells:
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
        if not any(may_use_decimal_comma(chunk.cells[name]) for name in names):
            return
        counts = dict.fromkeys(names, MarkCounts())
        for cells in self._survey(names):
            counts = {name: counts[name] + count_marks(cells[name]) for name in names}
        mark = _prevailing_mark(sum(counts.values(), MarkCounts()))
        self._marks = {}
        for name, own in counts.items():
            if not own.both_ways:
                self._marks[name] = "," if own.comma > own.point else "."
                continue
            disputed = (own.point or own.comma) and _prevailing_mark(own) != mark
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
    return Parsed(parsed.values, parsed.values.is_null().to_numpy(zero_copy_only=False), why)


def _prevailing_mark(counts: MarkCounts) -> str | None:
    if prevails(counts.point, counts.comma):
        return "."
    return "," if prevails(counts.comma, counts.point) else None


def _raw_texts(chunk: Chunk, positions: np.ndarray) -> list[str]:
    columns = [as_text(cells.take(positions)).to_pylist() for cells in chunk.cells.values()]
    return [
        json.dumps(
            {"line": chunk.broken[at].text}
            if at in chunk.broken
            else dict(zip(chunk.cells, row, strict=True)),
            ensure_ascii=False,
        )
        for at, row in zip(positions.tolist(), zip(*columns, strict=True), strict=True)
    ]
