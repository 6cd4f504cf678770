"""CSV and its relatives. Every cell is read as text, so that nothing is guessed about its type."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from reliax.errors import FeedError
from reliax.feeds.chunks import MAX_ROW_BYTES, Chunk, Request, plain_array, row_too_long, rows_per_read
from reliax.feeds.sources import Source, await_if_fresh, cut_short, in_memory, open_bytes
from reliax.feeds.values import folded, text_bytes

HEADER_LINES, FOOTER_LINES = 50, 5
_SEPARATORS = ",;\t| "
# Small enough to stay in the processor's cache, which makes parsing twice as fast.
_BLOCK_CHARACTERS = 1 << 20
_BLOCKS_IN_A_CHUNK = 64
_VALUE = re.compile(r"[-+$€£]?[\d.,/: -]*\d%?|\d{4}-\d\d-\d\d.*")
_TOTAL = r"(?i)\W*(grand |sub ?)?(totals?|sum)\W*"
_CLOSING_WORDS = rf"{_TOTAL}\b|\W*((row |record )?count|end|generated|exported|[\d,]+ (rows?|records?))[ :)]"

Row = tuple[int, list[str]]  # the number of its last line, and its cells


class CsvFile:
    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._encoding = source, request.encoding
        lines = self._first_lines()
        splits = {separator: _split(lines, separator) for separator in _SEPARATORS}
        self._separator, (self._header_lines, header) = find_header(source, splits, request)
        # Titles that cannot be decoded would otherwise be reported as missing columns.
        if "\ufffd" in "".join(header) and not request.known_names <= set(map(folded, header)):
            raise UnicodeError
        self.titles = [title.strip() for title in header]
        while self.titles and not self.titles[-1]:
            self.titles.pop()
        # Some writers end only the header with a separator, and some only the rows.
        body = [cells for number, cells in splits[self._separator] if number > self._header_lines]
        widths, titled = set(map(len, body)), len(self.titles)
        regular = len(widths) == 1 and min(widths) >= titled and not any("".join(r[titled:]) for r in body)
        self._width = min(widths) if regular else len(header)

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        held: list[pa.Table] = []
        first_row = self._header_lines + 1
        for block in self._blocks():
            if sum(map(len, held)) >= rows_per_read(self._width) or len(held) == _BLOCKS_IN_A_CHUNK:
                yield self._chunk(held, positions, first_row, last=False)
                first_row, held = first_row + sum(map(len, held)), []
            held.append(block)
        if held:
            yield self._chunk(held, positions, first_row, last=True)

    def _first_lines(self) -> list[str]:
        with open_bytes(self._source) as stream:
            head = stream.read(MAX_ROW_BYTES)
        text = head.decode(self._encoding, "replace").removeprefix("\ufeff")
        if "\0" in text[:4] or text.startswith("\ufffd\ufffd"):
            raise UnicodeError
        if "\n" not in text and "\r" not in text:
            if len(head) == MAX_ROW_BYTES:
                raise row_too_long(self._source.name)
            await_if_fresh(self._source, "its first line is unfinished")
        return list(islice(io.StringIO(text, newline=""), HEADER_LINES))

    def _blocks(self) -> Iterator[pa.Table]:
        """Not Arrow's streaming reader, which reads ahead on a thread and can hang a process that stops."""
        rows = self._header_lines
        with open_bytes(self._source) as stream:
            lines = io.TextIOWrapper(stream, self._encoding, newline="")
            for _ in range(self._header_lines):
                lines.readline()
            while text := lines.read(_BLOCK_CHARACTERS * (1 + self._width // 400)):
                if len(rest := lines.readline(MAX_ROW_BYTES)) == MAX_ROW_BYTES:
                    raise row_too_long(self._source.name)
                text += rest
                limit = len(text) + MAX_ROW_BYTES
                # The added line comes back as an empty row, unless a quote is still open.
                while (block := self._parse(text))[-1][-1].as_py() or block[-2][-1].as_py():
                    if len(text) > limit or not (rest := _to_closing_quote(lines)):
                        raise cut_short(self._source, f"a quote in row {rows + len(block)} is not closed")
                    text += rest
                yield self._unquoted(block[:-1], rows + 1) if '"' in text else block[:-1]
                rows += len(block) - 1

    def _parse(self, text: str) -> pa.Table:
        """The cells, and a last column that holds how many a row has where that is not the usual number."""
        ragged: dict[int, list[str | None]] = {}
        names = [str(position) for position in range(self._width)]

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            cells = next(iter(_split([row.text], self._separator)), (0, []))[1]
            fitted = (cells + [""] * self._width)[: self._width]
            ragged[row.number - 1] = [*fitted, str(row.actual_columns) if cells or '"' in row.text else None]
            return "skip"

        content = in_memory([text.encode(), b"\n" if text.endswith("\n") else b"\n\n"])
        table = arrow_csv.read_csv(
            content,
            # One thread, since only then does Arrow number the ragged rows.
            arrow_csv.ReadOptions(use_threads=False, block_size=content.size() + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        table = table.append_column("cells", pa.nulls(len(table), pa.string()))
        if not ragged:
            return table
        theirs = pa.table(list(zip(*ragged.values(), strict=True)), schema=table.schema)
        places = [np.delete(np.arange(len(table) + len(theirs)), list(ragged)), np.array(list(ragged))]
        return pa.concat_tables([table, theirs]).take(np.argsort(np.concatenate(places)))

    def _unquoted(self, block: pa.Table, first_row: int) -> pa.Table:
        # A line with a row's worth of separators. In prose, a space follows each.
        separator = f"\\x{ord(self._separator):02x}"
        cell = rf"([^\r\n {separator}][^\r\n{separator}]*)?{separator}"
        whole_row = rf"[\r\n]({cell}){{{min(max(self._width - 1, 1), 50)}}}"
        columns = [plain_array(column) for column in block.columns]
        for position, column in enumerate(columns):
            content = text_bytes(column)
            # A stray quote swallows the rows up to the next one, which would then go uncounted.
            if b"\n" in content or b"\r" in content:
                for at in np.flatnonzero(pc.match_substring_regex(column, whole_row)):
                    raise FeedError(f"{self._source.name}: a quote in row {first_row + at} is not closed")
            if b'"' in content:
                # Quotes after a space, and the ="007" with which exports keep a spreadsheet off their zeros.
                columns[position] = pc.replace_substring_regex(column, r'^(?: +|=)"(.*)" *$', r"\1")
        return pa.table(columns, schema=block.schema)

    def _chunk(self, held: list[pa.Table], positions: Mapping[str, int], first_row: int, last: bool) -> Chunk:
        rows = pa.concat_tables(held)
        *columns, counts = rows.columns
        broken: dict[int, str] = {}
        for untitled in columns[len(self.titles) :]:
            beyond = np.flatnonzero(~_is_blank(untitled)).tolist()
            broken |= dict.fromkeys(beyond, "the row has a cell beyond the header's last")
        ragged = np.flatnonzero(counts.is_valid()).tolist() if counts.null_count < len(rows) else []
        for at, count in zip(ragged, counts.drop_null().to_pylist(), strict=True):
            broken[at] = f"the row has {count} cells where the header has {self._width}"
        empty = np.flatnonzero(_is_blank(columns[0]))
        for column in columns[1:]:
            empty = empty[_is_blank(column.take(empty))] if len(empty) else empty
        kept = np.ones(len(rows), bool)
        kept[empty], kept[ragged] = False, True
        for at in np.flatnonzero(kept)[::-1][: FOOTER_LINES * last]:
            if not is_footer([column[at].as_py() for column in columns]):
                break
            kept[at] = False
            note_footer(self._source, int(first_row + at))
        cells = {name: plain_array(columns[position]) for name, position in positions.items()}
        first = next((name for name, position in positions.items() if position == 0), None)
        return Chunk(cells, first_row + np.arange(len(rows)), broken, first).only(kept)


def find_header(source: Source, splits: Mapping[str, Sequence[Row]], request: Request) -> tuple[str, Row]:
    """The separator and the header, from a file's first rows as each separator splits them."""
    rows = [(separator, row) for separator, split in splits.items() for row in split]
    names = request.known_names
    known: list[int] = []
    for _, (_, cells) in rows:
        known.append(len(names.intersection(map(folded, cells))) if names else 0)
        if known[-1] == len(names):
            break
    most = max(known, default=0)
    if request.header and 2 * most <= len(request.header):
        for separator, (_, cells) in rows:
            if len(cells) == len(request.header):
                return separator, (0, list(request.header))
        raise FeedError(f"{source.name} does not have the {len(request.header)} columns that `header` lists")
    if most:
        return rows[known.index(most)]
    # With no names to go by, the rows' commonest shape gives the separator. Spaces are a last resort.
    shapes = Counter((separator, len(cells)) for separator, (_, cells) in rows if len(cells) > 1)
    separator, width = max(shapes, key=lambda s: (s[0] != " ", shapes[s], s[1]), default=(",", 1))
    filled = [row for row in splits[separator] if 2 * sum(bool(cell.strip()) for cell in row[1]) > width]
    # Of several rows of words above the values, the last holds the names.
    values = [any(_VALUE.fullmatch(cell.strip()) for cell in cells) for _, cells in filled]
    place = values.index(True) - 1 if any(values[1:4]) and not values[0] else 0
    return separator, filled[place] if filled else (0, [])


def is_footer(cells: Sequence[str]) -> bool:
    """A closing line such as `Total funded: 5` or `(120 rows)`, or a row of totals, which has no date."""
    filled = [cell.strip() for cell in cells if cell.strip()] or [""]
    if re.fullmatch(_TOTAL, filled[0]) and len(filled) < len(cells):
        return not any(re.search(r"\d[-/.]\w+[-/.]\d", cell) for cell in filled)
    return len(filled) <= 2 and bool(re.match(_CLOSING_WORDS, filled[0] + " "))


@lru_cache
def note_footer(source: Source, row: int) -> None:
    """Once, though a file is read more than once."""
    logging.getLogger(__name__).warning("%s: row %d is a footer, and is skipped", source.name, row)


def _split(lines: Sequence[str], separator: str) -> list[Row]:
    """The rows that are not empty, up to a cell that is too long to be a title."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), []
    with suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip(" \t\x1a"):
                rows.append((reader.line_num, cells))
    return rows


def _to_closing_quote(lines: io.TextIOWrapper) -> str:
    """Empty if there is none within a row's greatest length."""
    text = ""
    while len(text) < MAX_ROW_BYTES and (line := lines.readline(MAX_ROW_BYTES)):
        text += line
        if line.count('"') % 2:
            return text
    return ""


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.binary_length(pc.ascii_trim(cells, " \t\x1a")).to_numpy() == 0
