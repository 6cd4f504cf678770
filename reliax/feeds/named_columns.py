"""Named columns of one file, for work that has no monitor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Feed
from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.chunks import Chunk, Request
from reliax.feeds.reading import Reading, required, scan_of
from reliax.feeds.sources import file_source
from reliax.feeds.times import INSTANT
from reliax.feeds.values import Parsed, parse_ids


def column_names(path: str | Path, landmarks: Sequence[str] = (), encoding: str = "utf-8") -> list[str]:
    """`landmarks` are names that the header should hold, to tell it from the rows above it."""
    return files.column_names(file_source(path), Request({}, landmarks=landmarks, encoding=encoding))


def read_table(
    path: str | Path,
    numeric: Sequence[str],
    text: Sequence[str] = (),
    times: Sequence[str] = (),
    *,
    ids: Sequence[str] = (),
    header: Sequence[str] | None = None,
    missing: Sequence[str] = (),
    decimal: Literal[".", ","] | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
) -> pa.Table:
    """The columns as float64, strings and UTC instants. A cell that does not parse refuses the file.

    Blank numbers, texts and ids are null. The other keywords are a feed's settings of the same names.
    """
    source = file_source(path)
    feed = Feed(
        path=str(path),
        header=tuple(header or ()),
        missing=tuple(missing),
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
    )
    request = Request(dict.fromkeys([*numeric, *text, *times, *ids], ""), numeric=numeric)
    reading = Reading(source.name, scan_of(source, feed), request, feed, "")

    def parse(chunk: Chunk, name: str) -> Parsed:
        if name in numeric:
            return reading.numbers(chunk, name)
        if name in times:
            return required(reading.times(chunk, name, ZoneInfo("UTC")))
        if name in ids:
            return parse_ids(chunk.cells[name])
        return reading.categories(chunk, name)

    types = dict.fromkeys(times, INSTANT) | dict.fromkeys(numeric, pa.float64())
    schema = pa.schema({name: types.get(name, pa.string()) for name in request.names})
    parts = [schema.empty_table()]
    for chunk in reading:
        parsed = [(name, parse(chunk, name)) for name in request.names]
        _, rows, problems, _ = reading.provenance(chunk, parsed)
        if (first := pc.index(problems.is_valid(), True).as_py()) >= 0:
            raise FeedError(f"{source.name}, row {rows[first]}: {problems[first]}")
        parts.append(pa.Table.from_arrays([cells.values for _, cells in parsed], schema=schema))
    return pa.concat_tables(parts).combine_chunks()
