"""Named columns of one file, for work that has no monitor."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Feed
from reliax.errors import FeedError
from reliax.feeds import files
from reliax.feeds.chunks import Request
from reliax.feeds.reading import Reading, scan_of
from reliax.feeds.sources import file_source
from reliax.feeds.values import parse_categories


def column_names(path: str | Path) -> list[str]:
    return files.column_names(file_source(path), Request({}))


def read_table(
    path: str | Path, numeric: Sequence[str], text: Sequence[str] = (), *, missing: Sequence[str] = ()
) -> pa.Table:
    """The columns as float64 and as string, null where blank. A cell that does not parse refuses the file."""
    source, feed = file_source(path), Feed(path=str(path), missing=tuple(missing))
    request = Request(dict.fromkeys([*numeric, *text], ""), numeric=numeric)
    schema = pa.schema({name: pa.float64() if name in numeric else pa.string() for name in request.names})
    reading = Reading(source.name, scan_of(source, feed), request, feed, "")
    parts = [schema.empty_table()]
    for chunk in reading:
        parsed = [
            (
                name,
                reading.numbers(chunk, name)
                if name in numeric
                else parse_categories(chunk.cells[name], missing),
            )
            for name in request.names
        ]
        _, rows, problems, _ = reading.provenance(chunk, parsed)
        if (first := pc.index(problems.is_valid(), True).as_py()) >= 0:
            raise FeedError(f"{source.name}, row {rows[first]}: {problems[first]}")
        parts.append(pa.Table.from_arrays([cells.values for _, cells in parsed], schema=schema))
    return pa.concat_tables(parts).combine_chunks()
