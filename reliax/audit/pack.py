"""Verifies a pack with no warehouse. Each record leads, by its batch's seals, to the chain's head."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import date
from hashlib import sha256
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from reliax.audit import pack_files
from reliax.audit.chain import Head, Log, read_log
from reliax.audit.findings import Report, record_place
from reliax.audit.inspection import Row
from reliax.audit.quarantine import checked_quarantine
from reliax.audit.records import VERDICT_SCHEMA, check_inputs, name_records
from reliax.audit.registry import REGISTRIES, check_registry
from reliax.errors import ReliaxError
from reliax.evidence import hashing
from reliax.governance.audit_log import Entry


def records_due(score: Entry, first: date, last: date) -> dict[date, int] | None:
    """A batch's records for each day of the period. None if it has none and ran outside the period too."""
    days = {date.fromisoformat(day): records for day, records in score.figures["decision_dates"].items()}
    due = {day: records for day, records in days.items() if first <= day <= last}
    return due if due or first <= date.fromisoformat(score.figures["run_date"]) <= last else None


def verify_pack(folder: Path, head: Head | None = None) -> Report:
    manifest = _read_manifest(folder)
    report, log = Report(manifest.monitor), Log()
    report.notes.append(f"The pack is of the decisions from {manifest.first_day} to {manifest.last_day}.")
    with report.examining("audit_log"):
        log = read_log(
            _rows(pack_files.read_table(folder, "audit_log", manifest.format, pack_files.AUDIT_LOG)),
            head,
            report,
        )
    if report.head != manifest.head:
        report.add("audit_log", "does not end at the manifest's head")
    for action, registry in REGISTRIES.items():
        with report.examining(name := f"{registry.table.name}.json"):
            rows = json.loads((folder / name).read_bytes())
            check_registry(registry, log.announced[action], rows, report, with_content=action != "fit")
    with report.examining("the pack's evidence, seals, quarantine or inputs"):
        _PackCheck(folder, manifest, log, report).check_batches()
    if report.checked["records"] != manifest.records:
        report.add(
            pack_files.MANIFEST, f"counts {manifest.records:,} records, not {report.checked['records']:,}"
        )

    # Last, since a checksum says only that a file changed, and the checks above say where.
    with report.examining(str(folder)):
        present = {path.name for path in folder.iterdir() if not path.name.startswith(".")} - {
            pack_files.MANIFEST
        }
        for name in sorted(present | manifest.sha256.keys()):
            if name not in present or name not in manifest.sha256:
                report.add(name, "is not in the manifest" if name in present else "is missing")
            elif pack_files.checksum(folder / name) != manifest.sha256[name]:
                report.add(name, "does not match its checksum in the manifest")
    return report


def _read_manifest(folder: Path) -> pack_files.Manifest:
    path = folder / pack_files.MANIFEST
    try:
        return pack_files.Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise ReliaxError(f"{folder} is not an evidence pack: {path}: {error.strerror}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise ReliaxError(
            f"{path} is damaged: {' '.join([*map(str, problem['loc']), problem['msg']])}"
        ) from None


def _rows(pieces: Iterator[pa.Table]) -> Iterator[Row]:
    return (row for piece in pieces for row in piece.to_pylist())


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
    def __init__(self, folder: Path, manifest: pack_files.Manifest, log: Log, report: Report) -> None:
        self._folder, self._manifest, self._log, self._report = folder, manifest, log, report
        self._cursors: dict[str, _Cursor] = {}

    def check_batches(self) -> None:
        manifest = self._manifest
        self._open("evidence", pack_files.EVIDENCE)
        self._open("seals", pack_files.SEALS)
        held = self._open("quarantine", pack_files.quarantine_schema(manifest.with_inputs))
        for row in _rows(
            pack_files.read_table(self._folder, "audit_log", manifest.format, pack_files.AUDIT_LOG)
        ):
            score = Entry(**row)
            if (
                score.action != "score"
                or (due := records_due(score, manifest.first_day, manifest.last_day)) is None
            ):
                continue
            self._report.checked["batches"] += 1
            if due:
                self._check_records(score, due)
            for _ in checked_quarantine(
                score, _rows(held.take(int(score.subject))), self._log.removals, self._report
            ):
                pass
        for name in list(self._cursors):
            self._close(name)

    def _open(self, name: str, schema: pa.Schema) -> _Cursor:
        self._cursors[name] = _Cursor(
            pack_files.read_table(self._folder, name, self._manifest.format, schema)
        )
        return self._cursors[name]

    def _close(self, name: str) -> None:
        if (left := self._cursors.pop(name).ahead) is not None:
            [row] = left[:1].to_pylist()
            place = record_place(row["batch"], row["position"], row.get("decision_id"))
            self._report.add(f"{name}, {place}", "the row was inserted or moved")

    def _check_records(self, score: Entry, due: dict[date, int]) -> None:
        batch, whole, end, days = int(score.subject), sha256(), 0, Counter[date]()
        if self._manifest.with_inputs:
            names = hashing.input_columns(score.figures["column_names"])
            self._open(
                pack_files.inputs_name(batch),
                pack_files.inputs_schema(names, self._manifest.numeric_inputs[batch]),
            )
        for seals in self._cursors["seals"].take(batch):
            start, end = end, end + len(seals)
            hashes = pack_files.from_hex(seals["record_hash"], hashing.DIGEST_BYTES)
            whole.update(hashes.tobytes())
            if not np.array_equal(seals["position"].to_numpy(), np.arange(start, end)):
                self._report.add(f"batch {batch}", f"its seals from position {start} are out of order")
            pieces = list(self._cursors["evidence"].take(batch, end - 1))
            rows = pa.concat_tables(pieces) if pieces else pack_files.EVIDENCE.empty_table()
            offsets = rows["position"].to_numpy() - start
            exported = seals["exported"].fill_null(False).to_numpy()
            for offset in self._report.some_of(exported & ~np.isin(np.arange(len(seals)), offsets)):
                self._report.add(record_place(batch, start + offset), "the record is missing")
            # Each seal vouches for one row, so a copy cannot make up for a record that was dropped.
            in_order = offsets > np.maximum.accumulate(np.append(-1, offsets))[:-1]
            name_records(self._report, batch, rows, ~in_order, "the record was inserted or moved")
            if len(rows := rows.filter(in_order)):
                self._check_piece(score, rows, hashes[offsets[in_order]])
                days.update(
                    {
                        count["values"]: count["counts"]
                        for count in pc.value_counts(rows["decision_date"]).to_pylist()
                    }
                )
        if self._manifest.with_inputs:
            self._close(pack_files.inputs_name(batch))
        if whole.hexdigest() != score.figures["records_hash"]:
            self._report.add(f"batch {batch}", f"its seals do not match audit entry {score.sequence}")
        for day in sorted(due.keys() | days.keys(), key=str):
            if days[day] != due.get(day, 0):
                problem = f"the pack has {days[day]:,} of its records for {day}, not {due.get(day, 0):,}"
                self._report.add(f"batch {batch}", problem)

    def _check_piece(self, score: Entry, rows: pa.Table, sealed: np.ndarray) -> None:
        batch = int(score.subject)
        self._report.checked["records"] += len(rows)
        commitments = pack_files.from_hex(rows["commitment"], hashing.DIGEST_BYTES)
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

    def _check_inputs(self, score: Entry, rows: pa.Table, commitments: np.ndarray) -> None:
        batch, positions = int(score.subject), rows["position"].to_numpy()
        pieces = list(self._cursors[pack_files.inputs_name(batch)].take(batch, positions[-1]))
        if not pieces or not (sent := pa.concat_tables(pieces))["position"].equals(rows["position"]):
            self._report.add(
                f"batch {batch}, the inputs from position {positions[0]}", "are not those of its records"
            )
            return
        salts = hashing.fixed_width(
            pack_files.from_hex(sent["salt"], hashing.SALT_BYTES), hashing.SALT_BYTES, len(sent)
        )
        inputs = sent.drop_columns(["batch", "position"]).set_column(
            0, "salt", pc.if_else(sent["salt"].is_valid(), salts, None)
        )
        check_inputs(
            self._report,
            score,
            self._log.removals,
            rows,
            rows["decision_date"].to_numpy(),
            inputs,
            commitments,
        )


def batch_columns(score: Entry, log: Log) -> dict[str, object]:
    """The columns of `evidence` that all of a batch's records share."""
    shared = {name: score.figures[name] for name in ("policy_id", "mode")}
    return shared | {"voided": int(score.subject) in log.voided}


def _verdict_digests(rows: pa.Table) -> np.ndarray:
    numbered = rows.select(VERDICT_SCHEMA.names).append_column("row", pa.array(np.arange(len(rows))))
    distinct = numbered.group_by(VERDICT_SCHEMA.names).aggregate([("row", "list")])
    verdicts = distinct.select(VERDICT_SCHEMA.names).to_pylist()
    members = distinct["row_list"].combine_chunks()
    places = np.empty(len(rows), np.intp)
    places[members.flatten().to_numpy()] = members.value_parent_indices().to_numpy()
    return hashing.verdict_digests(verdicts)[places]
