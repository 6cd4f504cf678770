"""CSV and its relatives. Every cell is read as text, so that nothing is guessed about its type."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from reliax.errors import FeedError
from reliax.feeds.chunks import MAX_ROW_BYTES, BrokenRow, Chunk, Request, chunk_rows, plain_array
from reliax.feeds.layout import Layout, find_layout
from reliax.feeds.sources import Source, open_bytes
from reliax.feeds.values import text_bytes


def column_names(source: Source, request: Request) -> list[str]:
    return list(find_layout(source, request).titles)


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    layout = find_layout(source, request)
    positions = request.locate(layout.titles, source.name)
    if not layout.has_rows:
        return
    ragged: deque[arrow_csv.InvalidRow] = deque()

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    names = [str(position) for position in range(layout.width)]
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
            among: list[arrow_csv.InvalidRow] = []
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
    layout: Layout,
    positions: dict[str, int],
    table: pa.Table,
    ragged: Sequence[arrow_csv.InvalidRow],
    first_row: int,
) -> Chunk:
    numbers = np.arange(first_row, first_row + len(table) + len(ragged))
    broken = {
        row.number: BrokenRow(
            f"the row has {row.actual_columns} cells where the header has {layout.width}", row.text
        )
        for row in ragged
    }
    if ragged:
        table = _with_ragged_rows(table, ragged, layout, numbers)
    columns = [plain_array(column) for column in table.columns]
    for position in positions.values():
        if not text_bytes(columns[position]).isascii():
            columns[position].validate(full=True)
    _refuse_open_quote(source, layout, columns, numbers)
    for untitled in columns[len(layout.titles) :]:
        for at in np.flatnonzero(~_is_blank(untitled)):
            text = layout.separator.join(
                column.view(pa.binary())[at].as_py().decode(errors="replace") for column in columns
            )
            broken.setdefault(numbers[at], BrokenRow("the row has a cell beyond the header's last", text))
    cells = {name: columns[position] for name, position in positions.items()}
    if len(empty := _empty_rows(columns)):
        kept = np.delete(np.arange(len(numbers)), empty)
        cells, numbers = {name: column.take(kept) for name, column in cells.items()}, numbers[kept]
    places = np.flatnonzero(np.isin(numbers, list(broken))).tolist() if broken else []
    return Chunk(cells, numbers, {place: broken[numbers[place]] for place in places})


def _with_ragged_rows(
    table: pa.Table, ragged: Sequence[arrow_csv.InvalidRow], layout: Layout, numbers: np.ndarray
) -> pa.Table:
    """Puts them back in their places, so that each is quarantined under its likely id and day."""
    width, separator = layout.width, layout.separator
    rows = [_split(row.text, separator) + [""] * width for row in ragged]
    columns = [[cells[at] for cells in rows] for at in range(width - 1)]
    columns.append([separator.join(cells[width - 1 :]).strip(separator) for cells in rows])
    theirs = np.array([row.number for row in ragged])
    order = np.argsort(np.concatenate([np.delete(numbers, theirs - numbers[0]), theirs]), kind="stable")
    return pa.concat_tables([table, pa.table(columns, schema=table.schema)]).take(order)


def _is_blank(cells: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.ascii_trim(cells, " \t\x1a")).to_numpy() == 0


def _empty_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    empty = np.arange(len(columns[0]))
    for column in columns:
        cells = column if len(empty) == len(column) else column.take(empty)
        empty = empty[_is_blank(cells)]
        if not len(empty):
            break
    return empty


def _refuse_open_quote(source: Source, layout: Layout, columns: list[pa.Array], numbers: np.ndarray) -> None:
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
