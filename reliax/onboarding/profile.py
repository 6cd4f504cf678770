"""What each column of a sample file seems to hold."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config.names import words
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.numbers import NOT_AVAILABLE, count_marks, parse_numbers
from reliax.feeds.sources import Source, file_source
from reliax.feeds.times import business_days, count_orders, parse_times
from reliax.feeds.values import filled_text, matches, parse_categories

SAMPLE_ROWS = 50_000
FEW = 50
_STAND_INS = (*NOT_AVAILABLE, "N/A", "n/a", "na", "None", "none", "unknown", "Unknown", "\\N", "?", "-", ".")
_NAMED_AS_A_TIME = r"date|\b(time|timestamp|month|period|as ?of|yyyymm)\b|\b(at|on|day|d|dt|ts)$"
_WORDED_FORMATS = ("%d-%b-%y", "%d%b%y", "%b-%y")
_NUMBERED_FORMATS = ("%m%Y", "serial", "sas")
_UTC = ZoneInfo("UTC")


@dataclass(frozen=True, eq=False)
class SampleColumn:
    name: str
    kind: Literal["number", "time", "text", "empty"]
    cells: pa.Array
    """As text, and null where blank."""
    distinct: int = 0
    words: frozenset[str] = frozenset()
    """Its values in lower case, where they are few."""
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For each row, NaN where it has none."""
    low: float = np.nan
    high: float = np.nan
    whole: bool = False
    missing: tuple[str, ...] = ()
    """Texts among its numbers or times that seem to mean missing."""
    date_format: str | None = None
    reads_two_ways: bool = False

    @property
    def texts(self) -> list[str]:
        """Its distinct values as they are written, in order."""
        return sorted(self.cells.drop_null().unique().to_pylist())

    @property
    def lowered(self) -> np.ndarray:
        """For each row, its value as in `words`."""
        return np.array([(text or "").casefold() for text in self.cells.to_pylist()], object)

    def is_named(self, pattern: str) -> bool:
        return bool(re.search(pattern, words(self.name)))

    def days(self, cells: pa.Array, month_end: bool = False) -> np.ndarray:
        """Of cells written as this column's are. NaT where there is none, or where it reads two ways."""
        return _days(cells, self.date_format, None, month_end)


@dataclass(frozen=True)
class Sample:
    source: Source
    request: Request
    rows: int
    columns: tuple[SampleColumn, ...]

    def whole(self, *columns: SampleColumn) -> Iterator[list[pa.Array]]:
        """Those columns of the whole file, as text, chunk by chunk."""
        required = dict.fromkeys((column.name for column in columns), "")
        request = replace(self.request, required=required, landmarks=self.request.names)
        for chunk in _sound_chunks(self.source, request):
            yield [_text(chunk.cells[column.name], column.missing) for column in columns]


def profile(path: str, encoding: str = "utf-8", sheet: str | None = None) -> Sample:
    source, request = file_source(path), Request({}, encoding=encoding, sheet=sheet)
    names = [name for name in files.column_names(source, request) if name]
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.,]+", name)]
    if 5 * len(numbers) > len(names):
        raise FeedError(
            f"{source.name} seems to have no header: {len(numbers)} of the {len(names)} cells in its "
            f"first row are numbers. Add a first line that names the {len(names)} columns, "
            "separated as the cells are"
        )
    request = replace(request, required=dict.fromkeys(names, ""))
    parts, rows = [], 0
    for chunk in _sound_chunks(source, request) if names else ():
        parts.append({name: _text(cells[: SAMPLE_ROWS - rows]) for name, cells in chunk.cells.items()})
        if (rows := min(rows + len(chunk), SAMPLE_ROWS)) == SAMPLE_ROWS:
            break
    if not rows:
        raise FeedError(f"{source.name} has no rows")
    columns = (_profile(name, pa.concat_arrays([part[name] for part in parts])) for name in names)
    return Sample(source, request, rows, tuple(columns))


def _sound_chunks(source: Source, request: Request) -> Iterator[Chunk]:
    for chunk in files.read_chunks(source, request):
        yield chunk.only(~np.isin(np.arange(len(chunk)), list(chunk.broken)))


def _text(cells: pa.Array, missing: tuple[str, ...] = ()) -> pa.Array:
    return parse_categories(filled_text(cells), missing).values


def _profile(name: str, cells: pa.Array) -> SampleColumn:
    stand_ins = tuple(word for word in _STAND_INS if pc.index(cells, word).as_py() >= 0)
    values = filled_text(cells, stand_ins)
    if not len(text := values.drop_null()):
        return SampleColumn(name, "empty", cells)
    distinct = text.unique()
    few = frozenset(word.casefold() for word in distinct.to_pylist()) if len(distinct) <= FEW else frozenset()
    column = SampleColumn(name, "text", cells, len(distinct), few)
    marks = count_marks(text)
    numbers = parse_numbers(values, mark="," if marks[","] > marks["."] else ".").values
    known = numbers.drop_null().to_numpy()
    # Numbers such as 20250304 are dates only where the column's name says so.
    numeric, timely = len(known) >= 0.9 * len(text), column.is_named(_NAMED_AS_A_TIME)
    formats = (None, *(_NUMBERED_FORMATS if numeric else _WORDED_FORMATS)) if timely or not numeric else ()
    for date_format in formats:
        if _are_times(text[:1000], date_format, counted=numeric):
            orders = count_orders(text)
            # A daily file proves its order only from the 13th, so the sample's is written down.
            if bool(orders["day"]) != bool(orders["month"]):
                date_format = "%d/%m/%Y" if orders["day"] else "%m/%d/%Y"
            unsure = bool(orders["both"]) and not date_format
            return replace(
                column,
                kind="time",
                cells=values,
                missing=stand_ins,
                date_format=date_format,
                reads_two_ways=unsure,
            )
    # A leading zero marks a code.
    if not numeric or matches(text, r"^0\d").any() or few & {"true", "false"}:
        return column
    return replace(
        column,
        kind="number",
        cells=values,
        numbers=numbers.to_numpy(zero_copy_only=False),
        low=known.min(),
        high=known.max(),
        whole=bool((known == np.floor(known)).all()),
        missing=tuple(word for word in stand_ins if word not in NOT_AVAILABLE),
    )


def _are_times(text: pa.Array, date_format: str | None, counted: bool) -> bool:
    first, last = (
        np.datetime64(FIRST_PLAUSIBLE_DAY if counted else date.min),
        np.datetime64(last_plausible_day()),
    )
    readings = (_days(text, date_format, day_first) for day_first in (True, False))
    return any(((days >= first) & ((days <= last) | (not counted))).mean() >= 0.9 for days in readings)


def _days(
    text: pa.Array, date_format: str | None, day_first: bool | None, month_end: bool = False
) -> np.ndarray:
    order = {"%d/%m/%Y": True, "%m/%d/%Y": False}.get(date_format or "", day_first)
    instants = parse_times(text, _UTC, lambda: order, date_format, month_end=month_end).values
    return business_days(instants, _UTC).to_numpy(zero_copy_only=False)
