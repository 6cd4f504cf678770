"""One sheet of an Excel workbook, by the values that its cells hold and not by how they are shown."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from reliax.errors import FeedError
from reliax.feeds.chunks import Chunk, Request, rows_per_read
from reliax.feeds.delimited import FOOTER_LINES, HEADER_LINES, Row, find_header, is_footer, note_footer
from reliax.feeds.numbers import with_plain_point
from reliax.feeds.sources import Source, cut_short, open_seekable
from reliax.feeds.values import folded
from reliax.formatting import named

MAX_UNPACKED_BYTES = 200_000_000


class ExcelFile:
    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._numeric = source, request.numeric
        with self._workbook() as workbook:
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            if request.sheet:
                sheets = [
                    sheet for sheet in workbook.worksheets if folded(sheet.title) == folded(request.sheet)
                ]
            tops = {sheet.title: _top(sheet) for sheet in sheets}
        if not tops:
            raise FeedError(f"{source.name} has no sheet {request.sheet!r}, which `sheet` names")
        headers = {name: find_header(source, {",": rows}, request)[1] for name, rows in tops.items()}
        # Without names to go by, a cover sheet is told from the data by its width.
        fit = {
            name: len(request.known_names.intersection(map(folded, cells)) if request.names else set(cells))
            for name, (_, cells) in headers.items()
        }
        self._sheet, *others = [name for name in fit if fit[name] == max(fit.values())]
        if others and fit[self._sheet]:
            listed = named([repr(name) for name in (self._sheet, *others)])
            raise FeedError(f"{source.name} has the same columns in {listed}; set the feed's `sheet`")
        self._header_row, header = headers[self._sheet]
        self.titles = [title.strip() for title in header]

    def chunks(self, positions: Mapping[str, int]) -> Iterator[Chunk]:
        held: list[tuple[int, Sequence[Any]]] = []
        with self._workbook() as workbook:
            for row in _rows(workbook[self._sheet], self._header_row + 1):
                held.append(row)
                if len(held) > rows_per_read(10 * len(self.titles)) + FOOTER_LINES:
                    yield self._chunk(held[:-FOOTER_LINES], positions)
                    held = held[-FOOTER_LINES:]
        for _, cells in reversed(held[-FOOTER_LINES:]):
            if not is_footer([_text(cell) for cell in cells] + [""] * (len(self.titles) - len(cells))):
                break
            note_footer(self._source, held.pop()[0])
        yield self._chunk(held, positions)

    def _chunk(self, rows: Sequence[tuple[int, Sequence[Any]]], positions: Mapping[str, int]) -> Chunk:
        cells = {
            name: pa.array(
                [_text(row[at], name in self._numeric) if at < len(row) else "" for _, row in rows],
                pa.string(),
            )
            for name, at in positions.items()
        }
        return Chunk(cells, np.array([number for number, _ in rows], np.int64))

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        import openpyxl

        # It warns of styles and features that it drops, none of which are values.
        warnings.filterwarnings("ignore", module="openpyxl")
        name = self._source.name
        with open_seekable(self._source) as stream:
            try:
                unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            except zipfile.BadZipFile:
                raise cut_short(self._source, "the workbook has no end") from None
            if unpacked > MAX_UNPACKED_BYTES:
                raise FeedError(f"{name} is over the limit of 200 MB unpacked; save it as CSV or Parquet")
            try:
                with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
                    yield workbook
            except (KeyError, ValueError, TypeError, IndexError, SyntaxError, zipfile.BadZipFile):
                raise FeedError(f"{name} is not a sound .xlsx workbook; save it as one, or as CSV") from None


def _rows(sheet: Any, first: int) -> Iterator[tuple[int, Sequence[Any]]]:
    """Those that are not empty, with their numbers."""
    # Some writers state a size that leaves rows out.
    sheet.reset_dimensions()
    for number, cells in enumerate(sheet.iter_rows(min_row=first, values_only=True), first):
        if any(cell is not None and str(cell).strip() for cell in cells):
            yield number, cells


def _top(sheet: Any) -> list[Row]:
    rows = [(number, list(map(_text, cells))) for number, cells in islice(_rows(sheet, 1), HEADER_LINES)]
    width = max((at + 1 for _, cells in rows for at, cell in enumerate(cells) if cell), default=0)
    return [(number, (cells + [""] * width)[:width]) for number, cells in rows]


def _text(value: Any, numeric: bool = False) -> str:
    if isinstance(value, timedelta):
        value = value / timedelta(1)
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    if numeric:
        return with_plain_point(repr(value))
    # Excel keeps 15 digits, and an id that has lost some is known by its exponent.
    return f"{value:.15g}"
