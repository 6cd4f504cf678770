"""Where a CSV file's header is, and what separates its cells."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from reliax.errors import FeedError
from reliax.feeds.chunks import MAX_ROW_BYTES, Request, folded, row_too_long
from reliax.feeds.sources import Source, open_bytes

_SEPARATORS = ",;\t| "
_SEARCHED_LINES = 50


@dataclass(frozen=True)
class Layout:
    separator: str
    titles: Sequence[str]
    header_lines: int
    """The lines up to and including the header."""
    width: int
    """The cells in a row. It differs from the header's where only one of them ends in a separator."""


@dataclass(frozen=True)
class _Row:
    separator: str
    cells: list[str]
    last_line: int


def find_layout(source: Source, request: Request) -> Layout:
    with open_bytes(source) as stream:
        head = stream.read(MAX_ROW_BYTES)
    text = head.decode(request.encoding, "replace").removeprefix("\ufeff")
    if "\0" in text[:4] or text.startswith("\ufffd\ufffd"):
        raise UnicodeError
    lines = list(islice(io.StringIO(text, newline=""), _SEARCHED_LINES))
    if len(head) == MAX_ROW_BYTES and len(lines) == 1:
        raise row_too_long(source.name)
    expected = {folded(name) for name in (*request.names, *request.landmarks, *request.header)}
    header = _by_names(lines, expected)
    if request.header and (header is None or 2 * _known(header, expected) <= len(request.header)):
        return _headerless(source, lines, request.header)
    header = header or _by_shape(lines)
    if any("\ufffd" in title for title in header.cells) and _known(header, expected) < len(expected):
        raise UnicodeError
    titles = [title.strip() for title in header.cells]
    body = [row for row in _rows(lines, header.separator) if row.last_line > header.last_line]
    while titles and not titles[-1]:
        titles.pop()
    return Layout(header.separator, titles, header.last_line, _width(header, len(titles), body))


def _rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    try:
        yield from (_Row(separator, cells, reader.line_num) for cells in reader if any(map(str.strip, cells)))
    except csv.Error:
        # A cell too long for a title: the header is not below it.
        return


def _known(row: _Row, expected: set[str]) -> int:
    return len(expected.intersection(map(folded, row.cells)))


def _by_names(lines: Sequence[str], expected: set[str]) -> _Row | None:
    """The first row that holds the most of the expected names."""
    best, most = None, 0
    for separator in _SEPARATORS if expected else "":
        for row in _rows(lines, separator):
            if (known := _known(row, expected)) > most:
                best, most = row, known
            if known == len(expected):
                return row
    return best


def _by_shape(lines: Sequence[str]) -> _Row:
    """The first well-filled row of the commonest width."""
    for separators in (_SEPARATORS[:-1], " "):
        rows = [
            row
            for separator in separators
            for row in _rows(lines, separator)
            if 2 * sum(1 for cell in row.cells if cell.strip()) > len(row.cells) > 1
        ]
        shapes = Counter((row.separator, len(row.cells)) for row in rows)
        if rows:
            return max(rows, key=lambda row: (shapes[row.separator, len(row.cells)], len(row.cells)))
    return next(_rows(lines, ","), _Row(",", [], 0))


def _headerless(source: Source, lines: Sequence[str], titles: Sequence[str]) -> Layout:
    for separator in _SEPARATORS:
        if any(len(row.cells) == len(titles) for row in _rows(lines, separator)):
            return Layout(separator, titles, 0, len(titles))
    raise FeedError(f"{source.name} does not have the {len(titles)} columns that `header` lists")


def _width(header: _Row, titled: int, body: Sequence[_Row]) -> int:
    widths = {len(row.cells) for row in body}
    if len(widths) == 1 and min(widths) >= titled and not any("".join(row.cells[titled:]) for row in body):
        return min(widths)
    return len(header.cells)
