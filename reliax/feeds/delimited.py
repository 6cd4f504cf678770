"""CSV and its relatives. Every cell is read as text, so that nothing is guessed about its type."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from reliax.errors import FeedError
from reliax.feeds.chunks import (
    MAX_ROW_BYTES,
    BrokenRow,
    Chunk,
    Request,
    plain_array,
    row_too_long,
    rows_per_read,
)
from reliax.feeds.layout import Layout, find_layout
from reliax.feeds.sources import Source, cut_short, in_memory, open_bytes
from reliax.feeds.values import text_bytes

# Small enough to stay in the processor's cache, which makes parsing twice as fast.
_BLOCK_CHARACTERS = 1 << 20
_BLOCKS_IN_A_CHUNK = 64


@dataclass(frozen=True)
class _Block:
    """Consecutive rows: those with the usual number of cells, and the others."""

    first_row: int
    table: pa.Table
    ragged: Mapping[int, arrow_csv.InvalidRow]
    """By row number."""
    has_quotes: bool
    ends_in_quotes: bool = False

    def __len__(self) -> int:
        return len(self.table) + len(self.ragged)


def column_names(source: Source, request: Request) -> list[str]:
    return list(find_layout(source, request).titles)


def read_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    layout = find_layout(source, request)
    positions = request.locate(layout.titles, source.name)
    held: list[_Block] = []
    for block in _blocks(source, layout, request.encoding):
        held.append(block)
        if sum(map(len, held)) >= rows_per_read(layout.width) or len(held) == _BLOCKS_IN_A_CHUNK:
            yield _chunk(source, layout, positions, _joined(held))
            held = []
    if held:
        yield _chunk(source, layout, positions, _joined(held))


def _blocks(source: Source, layout: Layout, encoding: str) -> Iterator[_Block]:
    """Not Arrow's streaming reader: it reads ahead on a thread, which can hang a process that stops early."""
    next_row = layout.header_lines + 1
    with open_bytes(source) as stream:
        lines = io.TextIOWrapper(stream, encoding, newline="")
        for _ in range(layout.header_lines):
            lines.readline()
        while text := lines.read(_BLOCK_CHARACTERS * (1 + layout.width // 400)):
            if len(rest := lines.readline(MAX_ROW_BYTES)) == MAX_ROW_BYTES:
                raise row_too_long(source.name)
            text += rest
            limit = len(text) + MAX_ROW_BYTES
            while (block := _parse(text, layout, next_row)).ends_in_quotes:
                if len(text) > limit or not (rest := _to_closing_quote(lines)):
                    raise cut_short(source, f"a quote in row {next_row + len(block) - 1} is not closed")
                text += rest
            yield block
            next_row += len(block)


def _joined(blocks: Sequence[_Block]) -> _Block:
    return _Block(
        blocks[0].first_row,
        pa.concat_tables(block.table for block in blocks),
        {number: row for block in blocks for number, row in block.ragged.items()},
        any(block.has_quotes for block in blocks),
    )


def _to_closing_quote(lines: io.TextIOWrapper) -> str:
    """Empty if there is none within a row's greatest length."""
    text = ""
    while len(text) < MAX_ROW_BYTES and (line := lines.readline(MAX_ROW_BYTES)):
        text += line
        if line.count('"') % 2:
            return text
    return ""


def _parse(text: str, layout: Layout, first_row: int) -> _Block:
    ragged = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged[first_row + row.number - 1] = row
        return "skip"

    # An empty line is added. It comes back as a row of its own unless a quote is still open.
    content = in_memory([text.encode(), b"\n" if text.endswith("\n") else b"\n\n"])
    names = [str(position) for position in range(layout.width)]
    table = arrow_csv.read_csv(
        content,
        # One thread, since only then does Arrow number the ragged rows.
        arrow_csv.ReadOptions(use_threads=False, block_size=content.size() + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if first_row + len(table) + len(ragged) - 1 in ragged or table[-1][-1].as_py():
        return _Block(first_row, table, ragged, has_quotes=True, ends_in_quotes=True)
    return _Block(first_row, table[:-1], ragged, has_quotes='"' in text)


def _chunk(source: Source, layout: Layout, positions: dict[str, int], block: _Block) -> Chunk:
    numbers = block.first_row + np.arange(len(block))
    broken = {
        number: BrokenRow(
            f"the row has {row.actual_columns} cells where the header has {layout.width}", row.text
        )
        for number, row in block.ragged.items()
    }
    table = _with_ragged_rows(block, layout) if block.ragged else block.table
    columns = [plain_array(column) for column in table.columns]
    for position, column in enumerate(columns if block.has_quotes else ()):
        content = text_bytes(column)
        if b"\n" in content or b"\r" in content:
            _refuse_swallowed_rows(source, layout, column, numbers)
        if b'"' in content:
            # Quotes after a space, and the ="007" with which exports keep a spreadsheet off their zeros.
            columns[position] = pc.replace_substring_regex(column, r'^(?: +|=)"(.*)" *$', r"\1")
    for untitled in columns[len(layout.titles) :]:
        for at in np.flatnonzero(~_is_blank(untitled)):
            text = layout.separator.join(column[at].as_py() for column in columns)
            broken.setdefault(numbers[at], BrokenRow("the row has a cell beyond the header's last", text))
    cells = {name: columns[position] for name, position in positions.items()}
    if len(empty := _empty_rows(columns)):
        kept = np.delete(np.arange(len(numbers)), empty)
        cells, numbers = {name: column.take(kept) for name, column in cells.items()}, numbers[kept]
    places = np.flatnonzero(np.isin(numbers, list(broken))).tolist() if broken else []
    return Chunk(cells, numbers, {place: broken[numbers[place]] for place in places})


def _with_ragged_rows(block: _Block, layout: Layout) -> pa.Table:
    """Puts them back in their places, so that each is quarantined under its likely id and day."""
    width = layout.width
    rows = [_split(row.text, layout.separator) + [""] * width for row in block.ragged.values()]
    columns = [[cells[at] for cells in rows] for at in range(width - 1)]
    # A row whose only content lies beyond the last column must not pass for an empty one.
    columns.append([next(filter(None, cells[width - 1 :]), "") for cells in rows])
    theirs = np.array(list(block.ragged)) - block.first_row
    order = np.argsort(np.concatenate([np.delete(np.arange(len(block)), theirs), theirs]), kind="stable")
    return pa.concat_tables([block.table, pa.table(columns, schema=block.table.schema)]).take(order)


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


def _refuse_swallowed_rows(source: Source, layout: Layout, column: pa.Array, numbers: np.ndarray) -> None:
    """A stray quote swallows the rows up to the next one, which would then go uncounted."""
    # A line with a row's worth of separators. In prose, a space follows each.
    separator = f"\\x{ord(layout.separator):02x}"
    cell = rf"([^\r\n {separator}][^\r\n{separator}]*)?{separator}"
    whole_row = rf"[\r\n]({cell}){{{min(max(layout.width - 1, 1), 50)}}}"
    swallowed = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
    if swallowed >= 0:
        raise FeedError(f"{source.name}: a quote in row {numbers[swallowed]} is not closed")


def _split(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator), [])
    except csv.Error:
        return [text]
