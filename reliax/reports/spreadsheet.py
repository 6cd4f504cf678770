"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"


def write_csv(rows: pa.Table | pa.RecordBatchReader, path: Path) -> None:
    """Writes UTF-8 CSV. A heading or text that could run as a formula gets a leading apostrophe.

    Numbers are left as they are, and a reader is written batch by batch.
    """
    reader = rows.to_reader() if isinstance(rows, pa.Table) else rows
    headings = _defused(pa.array(reader.schema.names, pa.string())).to_pylist()
    schema = pa.schema(
        (heading, pa.large_string() if _is_text(kind) else kind)
        for heading, kind in zip(headings, reader.schema.types, strict=True)
    )
    with path.open("wb") as stream, pyarrow.csv.CSVWriter(stream, schema) as writer:
        for batch in reader:
            columns = [_defused(column) if _is_text(column.type) else column for column in batch.columns]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The same for a few rows of Python values. Making an Arrow table of them would import pandas."""
    stream, formula = io.StringIO(), re.compile(_FORMULA)
    csv.writer(stream).writerows(
        [f"'{cell}" if isinstance(cell, str) and formula.match(cell) else cell for cell in row]
        for row in (headings, *rows)
    )
    return stream.getvalue()


def _is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _defused(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts.cast(pa.large_string()), _FORMULA, r"'\1", max_replacements=1)
