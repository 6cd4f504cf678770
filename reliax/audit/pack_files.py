"""The files of an evidence pack: their names, their columns, and how they are written and read."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import sqlalchemy as sa
from pydantic import BaseModel

from reliax.audit.inspection import arrow_type
from reliax.evidence.tables import quarantine, records, verdicts
from reliax.feeds.chunks import MAX_ROW_BYTES
from reliax.governance.tables import audit_log
from reliax.spreadsheet import csv_writer, original_text

Format = Literal["parquet", "csv"]
AddRows = Callable[[pa.Table], None]

MANIFEST = "manifest.json"
_READ_ROWS = 50_000
# A row must fit in one block, and Arrow reads 32 blocks ahead.
_CSV_BLOCK_BYTES = 4 * MAX_ROW_BYTES


class Manifest(BaseModel):
    pack_version: Literal[1] = 1
    monitor: str
    first_day: date
    last_day: date
    exported_at: datetime
    head: str
    format: Format
    records: int
    with_inputs: bool
    # For each batch whose inputs are in the pack, which of them are numbers.
    numeric_inputs: dict[int, list[str]]
    sha256: dict[str, str]


def _schema(*columns: sa.Column) -> pa.Schema:
    return pa.schema((column.name, arrow_type(column)) for column in columns)


_KEY = [("batch", pa.int64()), ("position", pa.int64())]
OWN_COLUMNS = [name for name in records.c.keys()[3:] if name != "decided_us"]
EVIDENCE = pa.schema(
    [
        *_KEY,
        ("decided_at", pa.timestamp("us", "UTC")),
        *_schema(*(records.c[name] for name in OWN_COLUMNS), *list(verdicts.c)[3:]),
        ("policy_id", pa.string()),
        ("mode", pa.string()),
        ("voided", pa.bool_()),
        ("commitment", pa.string()),
    ]
)
SEALS = pa.schema([*_KEY, ("record_hash", pa.string()), ("exported", pa.bool_())])
AUDIT_LOG = _schema(*audit_log.c)


def quarantine_schema(with_inputs: bool) -> pa.Schema:
    left_out = ("monitor",) if with_inputs else ("monitor", "raw_values", "salt")
    return _schema(*(column for column in quarantine.c if column.name not in left_out))


def inputs_schema(names: list[str], numeric: list[str]) -> pa.Schema:
    columns = [(name, pa.float64() if name in numeric else pa.string()) for name in names]
    return pa.schema([*_KEY, ("salt", pa.string()), *columns])


def inputs_name(batch: int) -> str:
    return f"inputs-of-batch-{batch}"


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def to_hex(values: np.ndarray) -> pa.Array:
    """(n, width) bytes as text."""
    content = pa.py_buffer(values.tobytes().hex().encode())
    fixed = pa.Array.from_buffers(pa.binary(2 * values.shape[1]), len(values), [None, content])
    return fixed.cast(pa.binary()).cast(pa.string())


def from_hex(texts: pa.ChunkedArray, width: int) -> np.ndarray:
    """(n, width) bytes, which are all zero where the text is not that many in hex."""
    sound = pc.match_substring_regex(texts, f"^[0-9a-f]{{{2 * width}}}$").fill_null(False)
    joined = "".join(pc.if_else(sound, texts, "00" * width).to_pylist())
    return np.frombuffer(bytes.fromhex(joined), np.uint8).reshape(-1, width)


@contextmanager
def table_writer(folder: Path, name: str, kind: Format, schema: pa.Schema) -> Iterator[AddRows]:
    path = folder / f"{name}.{kind}"
    if kind == "csv":
        with csv_writer(path, schema) as write:
            yield write
    else:
        with pq.ParquetWriter(path, schema, compression="zstd") as file:
            yield file.write_table


def read_table(folder: Path, name: str, kind: Format, schema: pa.Schema) -> Iterator[pa.Table]:
    """The file's rows, a piece at a time. Raises ValueError if it has other columns."""
    path = folder / f"{name}.{kind}"
    if kind == "csv":
        options = pyarrow.csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        )
        reader = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(block_size=_CSV_BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            options,
        )
        found, pieces = reader.schema, map(_with_original_text, reader)
    else:
        file = pq.ParquetFile(path, pre_buffer=False)
        found, pieces = file.schema_arrow, file.iter_batches(_READ_ROWS)
    if not found.equals(schema):
        raise ValueError(f"{path.name} has other columns")
    return (pa.table(piece) for piece in pieces if len(piece))


def _with_original_text(piece: pa.RecordBatch) -> pa.RecordBatch:
    columns = [original_text(cells) if pa.types.is_string(cells.type) else cells for cells in piece.columns]
    return pa.record_batch(columns, schema=piece.schema)
