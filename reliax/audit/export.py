"""Writes a period's evidence as a pack that can be verified away from the warehouse."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.audit import inspection, pack, verify
from reliax.audit.batches import IntactRecords
from reliax.audit.chain import ANNOUNCED_TABLES, LogSummary
from reliax.audit.destinations import full_address, is_remote, opened_store, shown
from reliax.audit.findings import Verification
from reliax.audit.inspection import Row
from reliax.audit.pack import batch_columns, records_due
from reliax.config import Monitor
from reliax.digests import canonical
from reliax.errors import ReliaxError, WarehouseError, writing_to
from reliax.evidence import hashing
from reliax.governance.audit_log import Entry
from reliax.governance.events import Score
from reliax.governance.tables import audit_log
from reliax.progress import progress
from reliax.threads import map_ahead

_ROWS_PER_WRITE = 5_000


def export(
    monitor: Monitor,
    first: date,
    last: date,
    out: Path | str,
    kind: pack.Format = "parquet",
    with_inputs: bool = False,
) -> pack.Manifest:
    """What is exported is verified on the way. The folder appears whole or not at all."""
    if last < first:
        raise ReliaxError(f"--until {last} is before --date {first}")
    report = Verification(monitor.name)
    out = full_address(out)
    destination = _new_remote_folder(out) if is_remote(out) else _new_folder(Path(out))
    with destination as folder, inspection.inspecting() as connection:
        log = verify.check_log(connection, None, report)
        verify.check_announced_tables(connection, log, report)
        verify.require_something_stored(report)
        _require_intact(monitor, report)
        writer = _PackWriter(connection, log, report, folder, kind, first, last, with_inputs)
        writer.write_log_and_announced()
        writer.write_batches()
        _require_intact(monitor, report)
        manifest = pack.Manifest(
            monitor=monitor.name,
            first_day=first,
            last_day=last,
            exported_at=datetime.now(UTC),
            head=str(report.head),
            format=kind,
            records=writer.records,
            with_inputs=with_inputs,
            numeric_inputs=writer.numeric_inputs,
            sha256={path.name: pack.checksum(path) for path in sorted(folder.iterdir())},
        )
        (folder / pack.MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    return manifest


def _require_intact(monitor: Monitor, report: Verification) -> None:
    if not report.intact:
        first = report.findings[0]
        raise WarehouseError(
            f"nothing was exported, since the evidence is not intact ({first.place}: {first.problem}). "
            f"For all findings, run: {monitor.command('verify')}"
        )


@contextmanager
def _new_folder(out: Path) -> Iterator[Path]:
    with writing_to(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise ReliaxError(f"{out} already exists; name a new or empty folder")
        with TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as beside:
            # It names decisions, so it starts private to its owner.
            (folder := Path(beside, "pack")).mkdir(0o700)
            yield folder
            # This fails, rather than overwrite, if something has been put there since.
            folder.rename(out)


@contextmanager
def _new_remote_folder(address: str) -> Iterator[Path]:
    """A store cannot rename a folder. The manifest goes last, and without it the files are no pack."""
    with opened_store(address) as (store, path):
        if store.find(path):
            raise ReliaxError(f"{shown(address)} already exists; name a new or empty folder")
    with writing_to(Path(gettempdir())), TemporaryDirectory() as folder:
        yield Path(folder)
        with opened_store(address) as (store, path):
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == pack.MANIFEST):
                store.put_file(str(file), f"{path}/{file.name}")


@dataclass
class _PackWriter:
    connection: sa.Connection
    log: LogSummary
    report: Verification
    folder: Path
    kind: pack.Format
    first: date
    last: date
    with_inputs: bool
    records: int = 0
    numeric_inputs: dict[int, list[str]] = field(default_factory=dict)

    def write_log_and_announced(self) -> None:
        monitor = self.report.monitor
        with self._open("audit_log", pack.AUDIT_LOG) as add:
            _add_rows(add, pack.AUDIT_LOG, inspection.rows(self.connection, audit_log, monitor=monitor))
        for table in (kind.table for kind in ANNOUNCED_TABLES.values()):
            # A bundle's content holds its calibration rows, so only its description goes out.
            names = [column.name for column in table.c if not isinstance(column.type, sa.LargeBinary)]
            rows = json.loads(
                canonical(list(inspection.rows(self.connection, table, *names, monitor=monitor)))
            )
            (self.folder / f"{table.name}.json").write_text(json.dumps(rows, indent=2) + "\n")

    def write_batches(self) -> None:
        held_schema = pack.quarantine_schema(self.with_inputs)
        with (
            self._open("evidence", pack.EVIDENCE) as add_evidence,
            self._open("seals", pack.SEALS) as add_seals,
            self._open("quarantine", held_schema) as add_held,
            progress("Exporting", len(self.log.batches)) as advance,
        ):
            for score in verify.stored_entries(self.connection, self.report.monitor, Score):
                due = records_due(score, self.first, self.last)
                if due:
                    self._write_records(score, add_evidence, add_seals)
                if due is not None:
                    checked = verify.checked_held_rows(self.connection, score, self.log, self.report)
                    sound = (row for row in checked if inspection.DAMAGED not in row.values())
                    _add_rows(add_held, held_schema, sound)
                advance(1)

    def _write_records(
        self, score: Entry[Score], add_evidence: pack.AddRows, add_seals: pack.AddRows
    ) -> None:
        batch = int(score.subject)

        @cache
        def inputs_file(schema: pa.Schema) -> pack.AddRows:
            self.numeric_inputs[batch] = [field.name for field in schema if pa.types.is_floating(field.type)]
            return files.enter_context(self._open(pack.inputs_name(batch), schema))

        def write(piece: IntactRecords) -> int:
            days = piece.verdicts.days[piece.places]
            wanted = (days >= np.datetime64(self.first)) & (days <= np.datetime64(self.last))
            key = {"batch": pa.repeat(batch, len(days)), "position": piece.records["position"]}
            add_seals(
                pa.table(
                    key | {"record_hash": pack.to_hex(piece.hashes), "exported": wanted}, schema=pack.SEALS
                )
            )
            add_evidence(pa.table(key | self._evidence(score, piece), schema=pack.EVIDENCE).filter(wanted))
            if self.with_inputs:
                rows = pa.table(key | _with_salts_in_hex(piece.inputs))
                inputs_file(rows.schema)(rows.filter(wanted))
            return int(wanted.sum())

        with ExitStack() as files:
            self.records += sum(map_ahead(write, self._pieces(score)))

    def _pieces(self, score: Entry[Score]) -> Iterator[IntactRecords]:
        with self.report.examining(f"batch {score.subject}"):
            yield from verify.checked_pieces(self.connection, score, self.log, self.report)

    def _evidence(self, score: Entry[Score], piece: IntactRecords) -> dict[str, object]:
        shared = piece.verdicts.table.take(piece.places)
        return {
            "decided_at": piece.records["decided_us"].cast(pack.EVIDENCE.field("decided_at").type),
            **{name: piece.records[name] for name in pack.OWN_COLUMNS},
            **{name: shared[name] for name in shared.column_names},
            **{name: pa.repeat(value, len(shared)) for name, value in batch_columns(score, self.log).items()},
            "commitment": pack.to_hex(piece.commitments),
        }

    def _open(self, name: str, schema: pa.Schema) -> AbstractContextManager[pack.AddRows]:
        return pack.table_writer(self.folder, name, self.kind, schema)


def _with_salts_in_hex(inputs: pa.Table) -> dict[str, object]:
    salts = pack.to_hex(hashing.salt_rows(inputs))
    columns = dict(zip(inputs.column_names, inputs.columns, strict=True))
    return columns | {"salt": pc.if_else(inputs["salt"].is_valid(), salts, None)}


def _add_rows(add: pack.AddRows, schema: pa.Schema, rows: Iterable[Row]) -> None:
    rows = iter(rows)
    while some := list(islice(rows, _ROWS_PER_WRITE)):
        add(pa.Table.from_pylist(some, schema))
