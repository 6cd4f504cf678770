"""What every format's reader takes and yields."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.errors import FeedError
from reliax.feeds.values import folded
from reliax.formatting import named

MAX_ROW_BYTES = 1 << 20
_CHUNK_ROWS = 250_000
_CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class Request:
    """The columns to read."""

    required: Mapping[str, str]
    """Each column's name, and the setting that names it, if any."""
    optional: Collection[str] = ()
    numeric: Collection[str] = ()
    """Those that are read as numbers."""
    landmarks: Collection[str] = ()
    """Other names by which a header row can be known."""
    encoding: str = "utf-8"
    header: Sequence[str] = ()
    """The titles of a CSV file that has none."""
    sheet: str | None = None
    checksums: bool = False
    """Have a database that can do so hash each row's `landmarks`."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.optional]))

    @property
    def known_names(self) -> set[str]:
        """Those by which a header row is found."""
        return {folded(name) for name in (*self.names, *self.landmarks, *self.header)}

    def locate(self, header: Sequence[str], origin: str) -> dict[str, int]:
        """Each column's position. An exact name wins over one that differs in case or spaces."""
        places: dict[str, list[int]] = {}
        for position, title in enumerate(header):
            places.setdefault(folded(title), []).append(position)
        found = {}
        for name in self.names:
            alike = places.get(folded(name), [])
            matches = [position for position in alike if header[position] == name] or alike
            if len(matches) > 1:
                raise FeedError(f"{origin} has {len(matches)} columns named {name!r}; rename all but one")
            if matches:
                found[name] = matches[0]
        if absent := [name for name in self.required if name not in found]:
            spare = [title for position, title in enumerate(header) if position not in found.values()]
            described = [self._describe(name, spare) for name in absent[:5]]
            raise FeedError(f"{origin} has no column {named(described + absent[5:], 5)}")
        return found

    def _describe(self, name: str, spare: Sequence[str]) -> str:
        # Only a near match is quoted: in a file with no header, the titles are an applicant's values.
        notes = [f"set in `{self.required[name]}`"] if self.required[name] else []
        notes += [f"the nearest is {title!r}" for title in get_close_matches(name, spare, 1, 0.75)]
        return f"{name!r} ({'; '.join(notes)})" if notes else repr(name)


@dataclass(frozen=True)
class Chunk:
    """Cells as the source holds them, under the requested names."""

    cells: Mapping[str, pa.Array]
    row_numbers: np.ndarray
    broken: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with each row that does not split into the file's columns, by position."""
    leading: str | None = None
    """The column that starts each line. In a broken row, any other may hold its neighbour's cell."""
    checksums: np.ndarray | None = None
    file: str | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def only(self, kept: np.ndarray) -> "Chunk":
        if kept.all():
            return self
        places = np.cumsum(kept) - 1
        return replace(
            self,
            cells={name: cells.filter(kept) for name, cells in self.cells.items()},
            row_numbers=self.row_numbers[kept],
            broken={int(places[at]): problem for at, problem in self.broken.items() if kept[at]},
        )


def rows_per_read(columns: int) -> int:
    return max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // max(columns, 1)))


def row_too_long(origin: str) -> FeedError:
    return FeedError(f"{origin} has a row over the limit of 1 MiB")


def plain_array(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with a single type for text, and lengths of time in days, however the source stores them."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_duration(cells.type):
        day = float(np.timedelta64(1, "D") / np.timedelta64(1, cells.type.unit))
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), day)
    if isinstance(cells.type, pa.UuidType):
        return _as_texts(cells.to_pylist())
    if cells.type in (pa.large_string(), pa.string_view(), pa.null(), pa.binary(), pa.large_binary()):
        return cells.cast(pa.string())
    return cells


def typed_chunk(origin: str, columns: Mapping[str, Any], first_row: int) -> Chunk:
    """From columns of Arrow, pandas or Python values."""
    cells = {}
    for name, column in columns.items():
        try:
            cells[name] = plain_array(
                column if isinstance(column, pa.Array | pa.ChunkedArray) else from_objects(column)
            )
            if cells[name].type == pa.string():
                cells[name].validate(full=True)
        except pa.ArrowInvalid:
            raise FeedError(f"{origin}: {name!r} holds bytes that are not UTF-8 text") from None
    return Chunk(cells, first_row + np.arange(max(map(len, cells.values()), default=0)))


def from_objects(objects: Any) -> pa.Array:
    """A column that mixes types is read as text."""
    if isinstance(getattr(objects, "dtype", None), np.dtype):
        objects = objects.values
    try:
        cells = pa.array(objects, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_texts(objects)
    # Arrow would give the first time's zone, or its lack of one, to the rest.
    if pa.types.is_timestamp(cells.type) and getattr(objects, "dtype", object) == np.dtype(object):
        zoned = {item.tzinfo is not None for item in objects if isinstance(item, datetime)}
        return cells if len(zoned) == 1 else _as_texts(objects)
    return cells


def _as_texts(objects: Iterable[Any]) -> pa.Array:
    texts = [None if item is None else str(item) for item in objects]
    return pa.array([None if text in ("nan", "<NA>", "NaT") else text for text in texts], pa.string())
