"""Parsed decisions, handed back in order of id by a merge sort that needs little memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Monitor
from reliax.feeds.decisions import decisions_schema, read_decisions
from reliax.feeds.record_ids import accounts_of
from reliax.feeds.sources import Source
from reliax.scratch import Scratch
from reliax.threads import map_ahead

_CELLS_PER_CHUNK = 2_000_000
_PAGES_PER_CHUNK = 16


@dataclass(frozen=True)
class _SortedPage:
    """Some of one day's rows, in order of id."""

    first_id: str
    rows: Callable[[], pa.RecordBatch]


class Spool:
    """Keeps each file that it has read, so that scoring a range of days reads a file once."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._schema = scratch, pa.schema([])
        self._pages: dict[Source, dict[date | None, list[_SortedPage]]] = {}

    def add(self, monitor: Monitor, source: Source) -> None:
        """A source that raises is not kept. If the monitor needs other columns, all are read again."""
        if (schema := decisions_schema(monitor)) != self._schema:
            self._pages.clear()
        self._monitor, self._schema, self._chunk_rows = monitor, schema, chunk_rows(schema)
        if source in self._pages and source.version is not None:
            return
        pages: dict[date | None, list[_SortedPage]] = defaultdict(list)
        page_rows = self._chunk_rows // _PAGES_PER_CHUNK
        for rows in map_ahead(lambda chunk: _sorted(chunk, "day"), read_decisions(self._monitor, source)):
            start = 0
            for group in pc.value_counts(rows["day"]).to_pylist():
                of_day, start = rows.slice(start, group["counts"]), start + group["counts"]
                for page in of_day.combine_chunks().to_batches(page_rows):
                    kept = self._scratch.keep(page, page.nbytes, _serialized, partial(_page, schema))
                    pages[group["values"]].append(_SortedPage(page["decision_id"][0].as_py() or "", kept))
        self._pages[source] = pages

    def in_order(self, wanted: Collection[tuple[Source, date | None]]) -> Iterator[pa.Table]:
        """Those days' rows of those sources, in chunks that never part two rows with the same id."""
        if not wanted:
            return iter(())
        pages = (page for source, day in wanted for page in self._pages[source][day])
        pieces = self._merged(sorted(pages, key=lambda page: page.first_id))
        return whole_ids(pieces, by_account=self._monitor.decisions.by_account)

    def _merged(self, pages: list[_SortedPage]) -> Iterator[pa.Table]:
        """Pieces of one size, so that where they end depends on the ids and not on the files."""
        size, held, loaded = self._chunk_rows, [], 0
        for page, following in zip_longest(pages, pages[1:]):
            held.append(page.rows())
            loaded += len(held[-1])
            if following and loaded < size:
                continue
            rows = _sorted(pa.Table.from_batches(held))
            ready = len(rows)
            if following:
                # No page still to come holds an id before its own first.
                ready = (
                    _count(pc.less_equal(rows["decision_id"].fill_null(""), following.first_id))
                    // size
                    * size
                )
            yield from (rows.slice(start, size) for start in range(0, ready, size))
            held, loaded = rows[ready:].to_batches(), 0


def chunk_rows(schema: pa.Schema) -> int:
    return max(1_000, _CELLS_PER_CHUNK // len(schema))


def whole_ids(pieces: Iterable[pa.Table], by_account: bool = False) -> Iterator[pa.Table]:
    """Recut sorted pieces so that each id's rows, or each account's, lie in one of them."""
    held: pa.Table | None = None
    for piece in pieces:
        if held is not None:
            ids, last = piece["decision_id"], held["decision_id"][-1:]
            if by_account:
                ids, last = accounts_of(ids), accounts_of(last)
            same = pc.equal(ids, last[0]).fill_null(False)
            carried = len(piece) if pc.all(same).as_py() else pc.index(same, False).as_py()
            held, piece = pa.concat_tables([held, piece[:carried]]), piece[carried:]
            if not len(piece):
                continue
            yield held
        held = piece
    if held is not None:
        yield held


def _serialized(page: pa.RecordBatch) -> memoryview:
    return memoryview(page.serialize())


def _page(schema: pa.Schema, content: bytes) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(pa.py_buffer(content), schema)


def _sorted(rows: pa.Table, *leading: str) -> pa.Table:
    # Empty cells go first. Arrow's own option for that differs between its releases.
    keys: dict[str, pa.ChunkedArray] = {}
    for name in (*leading, "decision_id"):
        keys |= {f"has {name}": rows[name].is_valid()} if rows[name].null_count else {}
        keys[name] = rows[name]
    if all(_count(pc.less_equal(key[:-1], key[1:])) >= len(key) - 1 for key in keys.values()):
        return rows
    return rows.take(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]))


def _count(flags: pa.ChunkedArray) -> int:
    return pc.sum(flags, min_count=0).as_py()
