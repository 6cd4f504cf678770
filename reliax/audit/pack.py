"""An evidence pack's files, and how they are verified with no warehouse."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from hashlib import sha256
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import sqlalchemy as sa
from pydantic import BaseModel, ValidationError

from reliax.audit.batches import VERDICT_SCHEMA, check_inputs, checked_quarantine, name_missing, name_records
from reliax.audit.chain import ANNOUNCED_TABLES, Head, LogSummary, check_announced, read_log
from reliax.audit.destinations import full_address, is_remote, opened_store, shown
from reliax.audit.findings import Verification, exhaust, record_place
from reliax.audit.inspection import Row
from reliax.errors import ReliaxError
from reliax.evidence import hashing
from reliax.evidence.tables import quarantine, records, verdicts
from reliax.feeds.chunks import MAX_ROW_BYTES
from reliax.governance.audit_log import Entry
from reliax.governance.events import Fit, Score
from reliax.governance.tables import audit_log
from reliax.spreadsheet import csv_writer, original_text
from reliax.warehouse.bulk import arrow_type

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
    # An earlier release's pack lacks the later columns. A null adds nothing to a record's hash.
    if not found.equals(pa.schema(field for field in schema if field.name in found.names)):
        raise ValueError(f"{path.name} has other columns")
    whole = (
        pa.concat_tables([schema.empty_table(), pa.table(piece)], promote_options="default")
        for piece in pieces
        if len(piece)
    )
    return (piece.combine_chunks() for piece in whole)


def _with_original_text(piece: pa.RecordBatch) -> pa.RecordBatch:
    columns = [original_text(cells) if pa.types.is_string(cells.type) else cells for cells in piece.columns]
    return pa.record_batch(columns, schema=piece.schema)


def records_due(score: Entry[Score], first: date, last: date) -> dict[date, int] | None:
    """A batch's records for each day of the period. None if it has none and ran outside the period too."""
    due = {day: records for day, records in score.event.decision_dates.items() if first <= day <= last}
    return due if due or first <= score.event.run_date <= last else None


def verify_pack(address: Path | str, head: Head | None = None) -> Verification:
    """Each record leads, by its batch's seals, to the chain's head."""
    if not is_remote(address := full_address(address)):
        return _verify_folder(Path(address), head)
    with TemporaryDirectory() as folder:
        with opened_store(address) as (store, path):
            if not store.exists(f"{path}/{MANIFEST}"):
                raise ReliaxError(f"{shown(address)} is not an evidence pack: it has no {MANIFEST}")
            for file in store.find(path, maxdepth=1):
                store.get_file(file, str(Path(folder, PurePosixPath(file).name)))
        return _verify_folder(Path(folder), head)


def _verify_folder(folder: Path, head: Head | None) -> Verification:
    manifest = _read_manifest(folder)
    report, log = Verification(manifest.monitor), LogSummary()
    report.notes.append(f"The pack is of the decisions from {manifest.first_day} to {manifest.last_day}.")
    with report.examining("audit_log"):
        log = read_log(_log_rows(folder, manifest), head, report)
    if report.head != manifest.head:
        report.add("audit_log", "does not end at the manifest's head")
    for action, kind in ANNOUNCED_TABLES.items():
        with report.examining(name := f"{kind.table.name}.json"):
            rows = json.loads((folder / name).read_bytes())
            check_announced(kind, log.announced[action], rows, report, with_content=action != Fit.action)
    with report.examining("the pack's evidence, seals, quarantine or inputs"):
        _PackCheck(folder, manifest, log, report).check_batches()
    if report.checked["records"] != manifest.records:
        report.add(MANIFEST, f"counts {manifest.records:,} records, not {report.checked['records']:,}")

    # Last, since a checksum says only that a file changed, and the checks above say where.
    with report.examining(str(folder)):
        present = {path.name for path in folder.iterdir() if not path.name.startswith(".")} - {MANIFEST}
        for name in sorted(present | manifest.sha256.keys()):
            if name not in present or name not in manifest.sha256:
                report.add(name, "is not in the manifest" if name in present else "is missing")
            elif checksum(folder / name) != manifest.sha256[name]:
                report.add(name, "does not match its checksum in the manifest")
    return report


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise ReliaxError(f"{folder} is not an evidence pack: {path}: {error.strerror}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise ReliaxError(
            f"{path} is damaged: {' '.join([*map(str, problem['loc']), problem['msg']])}"
        ) from None


def _rows(pieces: Iterator[pa.Table]) -> Iterator[Row]:
    return (row for piece in pieces for row in piece.to_pylist())


def _log_rows(folder: Path, manifest: Manifest) -> Iterator[Row]:
    return _rows(read_table(folder, "audit_log", manifest.format, AUDIT_LOG))


class _Cursor:
    """A file in order of batch and position, read a stretch at a time."""

    def __init__(self, pieces: Iterator[pa.Table]) -> None:
        self._pieces = pieces
        self.ahead = next(pieces, None)

    def take(self, batch: int, last_position: float = np.inf) -> Iterator[pa.Table]:
        """The next rows, for as long as they are of this batch and no further on than that."""
        while (ahead := self.ahead) is not None:
            ours = (ahead["batch"].to_numpy() == batch) & (ahead["position"].to_numpy() <= last_position)
            count = len(ours) if ours.all() else int(ours.argmin())
            if not count:
                return
            self.ahead = ahead[count:] if count < len(ahead) else next(self._pieces, None)
            yield ahead[:count]


class _PackCheck:
    def __init__(self, folder: Path, manifest: Manifest, log: LogSummary, report: Verification) -> None:
        self._folder, self._manifest, self._log, self._report = folder, manifest, log, report
        self._cursors: dict[str, _Cursor] = {}

    def check_batches(self) -> None:
        manifest = self._manifest
        self._open("evidence", EVIDENCE)
        self._open("seals", SEALS)
        held = self._open("quarantine", quarantine_schema(manifest.with_inputs))
        log = _log_rows(self._folder, manifest)
        for score in (Entry[Score](**row) for row in log if row["action"] == Score.action):
            if (due := records_due(score, manifest.first_day, manifest.last_day)) is None:
                continue
            self._report.checked["batches"] += 1
            if due:
                self._check_records(score, due)
            rows = _rows(held.take(int(score.subject)))
            exhaust(checked_quarantine(score, rows, self._log.removals, self._report))
        for name in list(self._cursors):
            self._close(name)

    def _open(self, name: str, schema: pa.Schema) -> _Cursor:
        self._cursors[name] = _Cursor(read_table(self._folder, name, self._manifest.format, schema))
        return self._cursors[name]

    def _close(self, name: str) -> None:
        if (left := self._cursors.pop(name).ahead) is not None:
            [row] = left[:1].to_pylist()
            place = record_place(row["batch"], row["position"], row.get("decision_id"))
            self._report.add(f"{name}, {place}", "the row was inserted or moved")

    def _check_records(self, score: Entry[Score], due: dict[date, int]) -> None:
        batch, whole, end, days = int(score.subject), sha256(), 0, Counter[date]()
        if self._manifest.with_inputs:
            names = hashing.input_columns(score.event.column_names)
            self._open(inputs_name(batch), inputs_schema(names, self._manifest.numeric_inputs[batch]))
        for seals in self._cursors["seals"].take(batch):
            start, end = end, end + len(seals)
            hashes = from_hex(seals["record_hash"], hashing.DIGEST_BYTES)
            whole.update(hashes.tobytes())
            if not np.array_equal(seals["position"].to_numpy(), np.arange(start, end)):
                self._report.add(f"batch {batch}", f"its seals from position {start} are out of order")
            pieces = list(self._cursors["evidence"].take(batch, end - 1))
            rows = pa.concat_tables(pieces) if pieces else EVIDENCE.empty_table()
            offsets = rows["position"].to_numpy() - start
            name_missing(self._report, batch, start, seals["exported"].fill_null(False).to_numpy(), offsets)
            # Each seal vouches for one row, so a copy cannot make up for a record that was dropped.
            in_order = offsets > np.maximum.accumulate(np.append(-1, offsets))[:-1]
            name_records(self._report, batch, rows, ~in_order, "the record was inserted or moved")
            if len(rows := rows.filter(in_order)):
                self._check_piece(score, rows, hashes[offsets[in_order]])
                counted = pc.value_counts(rows["decision_date"]).flatten()
                days.update(dict(zip(*(column.to_pylist() for column in counted), strict=True)))
        if self._manifest.with_inputs:
            self._close(inputs_name(batch))
        if whole.hexdigest() != score.event.records_hash:
            self._report.add(f"batch {batch}", f"its seals do not match audit entry {score.sequence}")
        for day in sorted(due.keys() | days.keys(), key=str):
            if days[day] != due.get(day, 0):
                problem = f"the pack has {days[day]:,} of its records for {day}, not {due.get(day, 0):,}"
                self._report.add(f"batch {batch}", problem)

    def _check_piece(self, score: Entry[Score], rows: pa.Table, sealed: np.ndarray) -> None:
        batch = int(score.subject)
        self._report.checked["records"] += len(rows)
        commitments = from_hex(rows["commitment"], hashing.DIGEST_BYTES)
        timed = rows.append_column("decided_us", rows["decided_at"].cast(pa.int64()))
        hashes = hashing.digest_rows(
            hashing.record_hashes(timed, _verdict_digests(rows), commitments.tobytes())
        )
        wrong = (hashes != sealed).any(axis=1)
        for name, value in batch_columns(score, self._log).items():
            wrong |= pc.not_equal(rows[name], value).fill_null(True).to_numpy()
        name_records(self._report, batch, rows, wrong, "the record was edited: it does not match its seal")
        if self._manifest.with_inputs:
            self._check_inputs(score, rows, commitments)

    def _check_inputs(self, score: Entry[Score], rows: pa.Table, commitments: np.ndarray) -> None:
        batch, positions = int(score.subject), rows["position"].to_numpy()
        pieces = list(self._cursors[inputs_name(batch)].take(batch, positions[-1]))
        if not pieces or not (sent := pa.concat_tables(pieces))["position"].equals(rows["position"]):
            self._report.add(
                f"batch {batch}, the inputs from position {positions[0]}", "are not those of its records"
            )
            return
        salts = hashing.fixed_width(from_hex(sent["salt"], hashing.SALT_BYTES), hashing.SALT_BYTES, len(sent))
        inputs = sent.drop_columns(["batch", "position"]).set_column(
            0, "salt", pc.if_else(sent["salt"].is_valid(), salts, None)
        )
        days = rows["decision_date"].to_numpy()
        check_inputs(self._report, score, self._log.removals, rows, days, inputs, commitments)


def batch_columns(score: Entry[Score], log: LogSummary) -> dict[str, object]:
    """The columns of `evidence` that all of a batch's records share."""
    return {
        "policy_id": score.event.policy_id,
        "mode": score.event.mode,
        "voided": int(score.subject) in log.voided,
    }


def _verdict_digests(rows: pa.Table) -> np.ndarray:
    numbered = rows.select(VERDICT_SCHEMA.names).append_column("row", pa.array(np.arange(len(rows))))
    distinct = numbered.group_by(VERDICT_SCHEMA.names).aggregate([("row", "list")])
    verdicts = distinct.select(VERDICT_SCHEMA.names).to_pylist()
    members = distinct["row_list"].combine_chunks()
    places = np.empty(len(rows), np.intp)
    places[members.flatten().to_numpy()] = members.value_parent_indices().to_numpy()
    return hashing.verdict_digests(verdicts)[places]
