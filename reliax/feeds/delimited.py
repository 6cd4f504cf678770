"""CSV and its relatives. Every cell is read as text, so that nothing is guessed about its type."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from reliax.errors import FeedError
from reliax.feeds.chunks import MAX_ROW_BYTES, BrokenRow, Chunk, Request, chunk_rows, folded, plain_array
from reliax.feeds.sources import Source, open_bytes
from reliax.feeds.values import text_bytes

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True)
class _Layout:
    separator: str
    titles: list[str]
    header_lines: int
    """The lines up to and including the header."""
    has_rows: bool


def column_names(source: Source, request: Request) -> list[str]:
    return [title.strip() for title in _find_layout(source, request).titles]


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    layout = _find_layout(source, request)
    positions = request.locate([title.strip() for title in layout.titles], source.name)
    if not layout.has_rows:
        return
    ragged: deque[arrow_csv.InvalidRow] = deque()

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    names = [str(position) for position in range(len(layout.titles))]
    next_row = layout.header_lines + 1
    with open_bytes(source) as stream:
        batches = arrow_csv.open_csv(
            stream,
            # One thread, since only then does Arrow number the ragged rows.
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=MAX_ROW_BYTES,
                skip_rows=layout.header_lines,
                column_names=names,
                encoding=request.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        for table in _gathered(batches, chunk_rows(len(names))):
            among = []
            while ragged and ragged[0].number <= next_row + len(table) + len(among):
                among.append(ragged.popleft())
            yield _chunk(source, layout, positions, table, among, next_row)
            next_row += len(table) + len(among)


def _gathered(batches: arrow_csv.CSVStreamingReader, rows: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        if sum(map(len, held)) + len(batch) > rows or len(held) == 64:
            yield pa.Table.from_batches(held, batches.schema)
            held = []
        held.append(batch)
    yield pa.Table.from_batches(held, batches.schema)


def _chunk(
    source: Source,
    layout: _Layout,
    positions: dict[str, int],
    table: pa.Table,
    ragged: Sequence[arrow_csv.InvalidRow],
    first_row: int,
) -> Chunk:
    """Puts the ragged rows back in their places, and leaves out the empty ones."""
    width = len(layout.titles)
    numbers = np.arange(first_row, first_row + len(table) + len(ragged))
    broken = {}
    if ragged:
        split = [_split(row.text, layout.separator) for row in ragged]
        for row, cells in zip(ragged, split, strict=True):
            problem = f"the row has {len(cells)} cells where the header has {width}"
            broken[row.number] = BrokenRow(problem, row.text)
            cells[width - 1 :] = [layout.separator.join(cells[width - 1 :]).strip(layout.separator)]
        columns = [[cells[at] if at < len(cells) else "" for cells in split] for at in range(width)]
        table = pa.concat_tables([table, pa.table(columns, schema=table.schema)])
        whole = np.delete(numbers, np.array(list(broken)) - first_row)
        table = table.take(np.argsort(np.concatenate([whole, list(broken)]), kind="stable"))
    columns = [plain_array(column) for column in table.columns]
    for position in positions.values():
        columns[position].validate(full=True)
    _refuse_open_quote(source, layout, columns, numbers)
    cells = {name: columns[position] for name, position in positions.items()}
    if len(empty := _empty_rows(columns)):
        kept = np.delete(np.arange(len(numbers)), empty)
        cells, numbers = {name: column.take(kept) for name, column in cells.items()}, numbers[kept]
    at = np.flatnonzero(np.isin(numbers, list(broken))).tolist() if broken else []
    return Chunk(cells, numbers, {position: broken[numbers[position]] for position in at})


def _empty_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    empty = np.arange(len(columns[0]))
    for column in columns:
        cells = column if len(empty) == len(column) else column.take(empty)
        empty = empty[pc.binary_length(pc.ascii_trim(cells, " \t\x1a")).to_numpy() == 0]
        if not len(empty):
            break
    return empty


def _refuse_open_quote(source: Source, layout: _Layout, columns: list[pa.Array], numbers: np.ndarray) -> None:
    """A quote that is never closed swallows the rows after it, which would then go uncounted."""
    separator = re.escape(layout.separator)
    whole_row = rf"[\r\n]([^\r\n{separator}]*{separator}){{{min(len(columns) - 1, 50)}}}"
    for column in columns:
        content = text_bytes(column)
        if b"\n" in content or b"\r" in content:
            swallowed = pc.index(pc.match_substring_regex(column.view(pa.binary()), whole_row), True).as_py()
            if swallowed >= 0:
                raise FeedError(f"{source.name}, row {numbers[swallowed]}: a quote is not closed")


def _split(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator), [])
    except csv.Error:
        return [text]


def _find_layout(source: Source, request: Request) -> _Layout:
    """The header is the first row that holds the most of the expected names."""
    with open_bytes(source) as stream:
        head = stream.read(MAX_ROW_BYTES)
    text = head.decode(request.encoding, "replace").removeprefix("\ufeff")
    if "\0" in text[:4] or text.startswith("\ufffd\ufffd"):
        raise UnicodeError
    lines = list(islice(io.StringIO(text, newline=""), _HEADER_SEARCH_ROWS))
    expected = {folded(name) for name in (*request.names, *request.landmarks)}
    best, best_fit = _Layout(",", [], 0, False), (0, 0, 0)
    for separator in (mark for mark in _SEPARATORS if mark == "," or any(mark in line for line in lines)):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(cells, reader.line_num) for cells in reader if any(map(str.strip, cells))]
        except csv.Error:
            continue
        widths = Counter(len(cells) for cells, _ in rows)
        for cells, line in rows:
            known = len(expected.intersection(map(folded, cells))) if expected else 0
            # With no name to go by, it is the first full row of the usual width.
            full = 2 * sum(1 for cell in cells if cell.strip()) > len(cells) > 1
            fit = (known, 0 if known else full * widths[len(cells)], len(cells) if known else 1)
            if fit > best_fit:
                has_rows = len(head) == MAX_ROW_BYTES or len(text) > sum(map(len, lines[:line]))
                best, best_fit = _Layout(separator, cells, line, has_rows), fit
            if known and known == len(expected):
                break
    if not best_fit[0] and any("\ufffd" in title for title in best.titles):
        raise UnicodeError
    return best
