"""CSV files in which users' text stays text when a spreadsheet opens them.

Text that could run as a formula gets a leading apostrophe. So does text that starts with one, or
reading could not tell `'=1` from `=1`.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_RISKY_START = r"^(\s*[=+\-@]|['\t\r\n])"
_ADDED_APOSTROPHE = "^'" + _RISKY_START[1:]


@contextmanager
def csv_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that adds rows to a new UTF-8 file."""

    def cells(rows: pa.Table) -> pa.Table:
        return pa.table([_cells(column) for column in rows.columns], names=headings)

    headings = _cells(pa.array(schema.names, pa.string())).to_pylist()
    with path.open("wb") as file, pyarrow.csv.CSVWriter(file, cells(schema.empty_table()).schema) as writer:
        yield lambda rows: writer.write_table(cells(rows.select(schema.names)).combine_chunks())


def write_csv(rows: pa.Table, path: Path) -> None:
    with csv_writer(path, rows.schema) as write:
        write(rows)


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The same for a few rows of Python values. Making an Arrow table of them would import pandas."""
    stream, risky = io.StringIO(), re.compile(_RISKY_START)
    csv.writer(stream).writerows(
        [f"'{cell}" if isinstance(cell, str) and risky.match(cell) else cell for cell in row]
        for row in (headings, *rows)
    )
    return stream.getvalue()


def original_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A text column that was read back, without the apostrophes that writing added."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, _ADDED_APOSTROPHE, r"\1", max_replacements=1)


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type) and column.type.tz == "UTC":
        # Arrow would write the same, but a zone makes it twenty times slower.
        clock = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
        return pc.binary_join_element_wise(clock, "Z", "")
    if not _is_text(column.type):
        return column
    texts = column.cast(pa.large_string())
    if not pc.any(pc.match_substring_regex(texts, _RISKY_START)).as_py():
        return texts
    return pc.replace_substring_regex(texts, _RISKY_START, r"'\1", max_replacements=1)


def _is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())
