"""Checks one batch's verdicts, seals, records, inputs and quarantined rows against its `score` entry."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from hashlib import sha256
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.audit import inspection
from reliax.audit.chain import Removals
from reliax.audit.findings import LISTED_OF_A_KIND, Verification, record_place
from reliax.audit.inspection import Row
from reliax.evidence import hashing
from reliax.evidence.inputs import unpack_inputs
from reliax.evidence.tables import inputs, route_totals, seals, verdicts
from reliax.governance.audit_log import Entry
from reliax.governance.events import Score
from reliax.warehouse.bulk import arrow_type

VERDICT_SCHEMA = pa.schema((column.name, arrow_type(column)) for column in list(verdicts.c)[3:])


class BatchVerdicts:
    """A batch's verdicts, in order of number."""

    def __init__(self, rows: list[Row]) -> None:
        self.numbers = [row["verdict"] for row in rows]
        self.decisions = [row["decisions"] for row in rows]
        self.rows: list[Row] = [{name: row[name] for name in VERDICT_SCHEMA.names} for row in rows]
        self.digests = hashing.verdict_digests(self.rows)
        days = (row["decision_date"] for row in rows)
        self.days = np.array([day if isinstance(day, date) else None for day in days], "datetime64[D]")

    def places(self, records: pa.Table) -> np.ndarray:
        """Each record's index into `rows`, or -1."""
        numbers = pa.array(
            [number if isinstance(number, int) else None for number in self.numbers], pa.int64()
        )
        return pc.index_in(records["verdict"], numbers, skip_nulls=True).fill_null(-1).to_numpy()

    @cached_property
    def table(self) -> pa.Table:
        return pa.Table.from_pylist(self.rows, VERDICT_SCHEMA)


@dataclass(frozen=True)
class IntactRecords:
    """Consecutive records that were found intact."""

    records: pa.Table
    verdicts: BatchVerdicts
    places: np.ndarray  # each record's index into the verdicts
    commitments: np.ndarray  # (n, 32)
    hashes: np.ndarray
    inputs: pa.Table

    def with_inputs(self) -> "IntactRecords":
        """Those whose inputs were not erased."""
        if not self.inputs["salt"].null_count:
            return self
        kept = self.inputs["salt"].is_valid().to_numpy()
        places, commitments, hashes = self.places[kept], self.commitments[kept], self.hashes[kept]
        return IntactRecords(
            self.records.filter(kept), self.verdicts, places, commitments, hashes, self.inputs.filter(kept)
        )


class RecordCheck:
    def __init__(
        self,
        connection: sa.Connection,
        score: Entry[Score],
        batch_id: int,
        removals: Removals,
        report: Verification,
    ) -> None:
        self._connection, self._score, self._batch_id, self._report = connection, score, batch_id, report
        self._batch, self._removals = int(score.subject), removals
        self._name = partial(name_records, report, self._batch)
        self._verdicts = BatchVerdicts(list(inspection.rows(connection, verdicts, batch_id=batch_id)))
        self._used, self._failed = np.zeros((2, len(self._verdicts.rows)), np.int64)

    def pieces(self) -> Iterator[IntactRecords]:
        """Yields each sealed run until something is wrong, and checks on to the end."""
        found = self._report.found
        for first in self._sealed_runs():
            [seal] = inspection.rows(self._connection, seals, batch_id=self._batch_id, first_position=first)
            commitments, hashes = (
                hashing.digest_rows(seal[name]) for name in ("commitments", "record_hashes")
            )
            run = self._stored_inputs(first, len(hashes))
            records, places = self._check_records(first, commitments, hashes)
            if run is None:
                continue
            if len(records) < len(run):
                offsets = records["position"].to_numpy() - first
                run, commitments = run.take(offsets), commitments[offsets]
            days = self._verdicts.days[places]
            check_inputs(self._report, self._score, self._removals, records, days, run, commitments)
            if self._report.found == found:
                yield IntactRecords(records, self._verdicts, places, commitments, hashes, run)
        stored = self._score.event.stored
        for position, name in inspection.records_outside(
            self._connection, self._batch_id, stored, LISTED_OF_A_KIND
        ):
            self._report.add(record_place(self._batch, position, name), "the record was inserted")
        if self._report.found == found or self._used.any():
            self._check_verdicts()
        if self._report.found == found:
            self._check_route_totals()

    def _sealed_runs(self) -> list[int]:
        """Where each run starts. Without whole seals there are none, as no record can be compared."""
        place, starts, end, whole = f"batch {self._batch}", [], 0, sha256()
        for seal in inspection.rows(self._connection, seals, batch_id=self._batch_id):
            commitments, hashes = seal["commitments"], seal["record_hashes"]
            if not (
                seal["first_position"] == end
                and isinstance(commitments, bytes)
                and isinstance(hashes, bytes)
                and len(commitments) == len(hashes) > 0
                and len(hashes) % hashing.DIGEST_BYTES == 0
            ):
                self._report.add(place, f"its seal from position {end} is missing or damaged")
                return []
            starts.append(end)
            end += len(hashes) // hashing.DIGEST_BYTES
            whole.update(hashes)
        if end < self._score.event.stored:
            self._report.add(place, f"its seal from position {end} is missing")
        elif whole.hexdigest() != self._score.event.records_hash:
            self._report.add(place, f"its seals do not match audit entry {self._score.sequence}")
        for run in inspection.rows(self._connection, inputs, "first_position", batch_id=self._batch_id):
            if run["first_position"] not in starts:
                self._report.add(place, f"its inputs from position {run['first_position']} have no seal")
        return starts

    def _check_records(
        self, start: int, commitments: np.ndarray, sealed: np.ndarray
    ) -> tuple[pa.Table, np.ndarray]:
        """Returns the records that have a place and a verdict, and the index of that verdict."""
        records = inspection.records_between(self._connection, self._batch_id, start, start + len(sealed))
        offsets = records["position"].fill_null(-1).to_numpy() - start
        self._report.checked["records"] += len(records)
        name_missing(self._report, self._batch, start, np.ones(len(sealed), bool), offsets)
        inserted = (offsets < 0) | (np.diff(offsets, prepend=-1) == 0)
        self._name(records, inserted, "the record was inserted")
        places = self._verdicts.places(records)
        self._name(records, ~inserted & (places < 0), "the record's verdict is missing")
        if not (usable := ~inserted & (places >= 0)).all():
            records, offsets, places = records.filter(usable), offsets[usable], places[usable]
        if not len(records):
            return records, places

        digests = self._verdicts.digests[places]
        hashes = hashing.digest_rows(hashing.record_hashes(records, digests, commitments[offsets].tobytes()))
        wrong = (hashes != sealed[offsets]).any(axis=1) | records["damaged"].to_numpy()
        self._name(
            records, wrong, "the record or its verdict was edited or moved: it does not match its seal"
        )
        self._used += np.bincount(places, minlength=len(self._used))
        self._failed += np.bincount(places[wrong], minlength=len(self._used))
        return records, places

    def _stored_inputs(self, first: int, rows: int) -> pa.Table | None:
        place = f"batch {self._batch}, the inputs from position {first}"
        with self._report.examining(place):
            stored = list(
                inspection.rows(self._connection, inputs, batch_id=self._batch_id, first_position=first)
            )
            if len(stored) != 1:
                self._report.add(place, "are stored twice" if stored else "are missing")
                return None
            run = unpack_inputs(stored[0]["content"])
            run.validate(full=True)
            if len(run) == rows and _has_layout(run.schema, self._score):
                return run
            self._report.add(place, "do not have the rows and columns that were sealed")
        return None

    def _check_verdicts(self) -> None:
        known = self._verdicts
        miscounted = [
            not used or used != said for used, said in zip(self._used.tolist(), known.decisions, strict=True)
        ]
        for index in self._report.some_of(np.array(miscounted)):
            problem = f"counts {known.decisions[index]} decisions, and {self._used[index]} records have it"
            self._report.add(f"batch {self._batch}, verdict {known.numbers[index]}", problem)
        for index in self._report.some_of((self._failed == self._used) & (self._used > 1)):
            problem = f"looks edited: none of its {self._used[index]:,} records matches its seal"
            self._report.add(f"batch {self._batch}, verdict {known.numbers[index]}", problem)

    def _check_route_totals(self) -> None:
        key = itemgetter(*route_totals.primary_key.c.keys()[1:])
        totals: Counter[object] = Counter()
        for verdict, decisions in zip(self._verdicts.rows, self._verdicts.decisions, strict=True):
            totals[key(verdict)] += decisions
        stored = inspection.rows(self._connection, route_totals, batch_id=self._batch_id)
        if Counter((key(row), row["decisions"]) for row in stored) != Counter(totals.items()):
            self._report.add(f"batch {self._batch}", "its route totals are not the sums of its verdicts")


def name_records(
    report: Verification, batch: int, records: pa.Table, wrong: np.ndarray, problem: str
) -> None:
    for index in report.some_of(wrong):
        position, name = (records[column][index].as_py() for column in ("position", "decision_id"))
        report.add(record_place(batch, position, name), problem)


def name_missing(report: Verification, batch: int, start: int, due: np.ndarray, found: np.ndarray) -> None:
    """`due` marks places from `start`, and `found` lists those that have a record."""
    for offset in report.some_of(due & ~np.isin(np.arange(len(due)), found)):
        report.add(record_place(batch, start + offset), "the record is missing")


def _has_layout(schema: pa.Schema, score: Entry[Score]) -> bool:
    """A commitment covers values alone. The entry fixes which column each belongs to."""
    return (
        schema.names == ["salt", *hashing.input_columns(score.event.column_names)]
        and schema.types[0] == pa.binary(hashing.SALT_BYTES)
        and set(schema.types[1:]) <= {pa.float64(), pa.string()}
    )


def check_inputs(
    report: Verification,
    score: Entry[Score],
    removals: Removals,
    records: pa.Table,
    days: np.ndarray,
    stored: pa.Table,
    commitments: np.ndarray,
) -> None:
    """Each record's inputs are what was committed to, or are wholly null for a reason on the audit log."""
    batch = int(score.subject)
    blank = np.logical_and.reduce([column.is_null().to_numpy() for column in stored.columns])
    if not blank.all():
        differs = (hashing.digest_rows(hashing.commitments(stored)) != commitments).any(axis=1)
        altered = ~blank & (differs | stored["salt"].is_null().to_numpy())
        name_records(report, batch, records, altered, "its stored inputs do not match their commitment")
    erased = np.isin(records["position"].to_numpy(), list(removals.records.get(batch, ())))
    expired = ~erased & (days <= np.datetime64(removals.expired_through(score.sequence)))
    removed = erased | expired
    name_records(
        report, batch, records, blank & ~removed, "its inputs are gone, and no erasure is on the audit log"
    )
    name_records(report, batch, records, ~blank & removed, "its inputs were erased, and have been put back")
    report.checked["inputs erased"] += int((blank & erased).sum())
    report.checked["inputs past retention"] += int((blank & expired).sum())


def checked_quarantine(
    score: Entry[Score], rows: Iterable[Row], removals: Removals, report: Verification
) -> Iterator[Row]:
    """`rows` are in order of position. They may come without their salt and raw values, as in a pack."""
    batch, sealed = int(score.subject), score.event.quarantined
    erased, expired_through = removals.quarantined.get(batch, ()), removals.expired_through(score.sequence)
    run_date = score.event.run_date
    whole, expected, found = sha256(), 0, report.found
    for row in rows:
        report.checked["quarantined rows"] += 1
        position = row["position"]
        place = "quarantine, " + record_place(batch, position, row["decision_id"])
        if not isinstance(position, int) or not expected <= position < sealed:
            report.add(place, "the row was inserted")
            continue
        if position > expected:
            report.add("quarantine, " + record_place(batch, expected), "the row is missing")
        expected = position + 1
        whole.update(hashing.quarantine_line(row))
        if "salt" in row:
            dated = row["decision_date"] if isinstance(row["decision_date"], date) else run_date
            removed = position in erased or min(dated, run_date) <= expired_through
            report.checked["quarantined rows erased"] += removed
            if problem := _raw_values_problem(row, removed):
                report.add(place, problem)
        yield row
    if expected < sealed:
        report.add("quarantine, " + record_place(batch, expected), "the row is missing")
    elif report.found == found and whole.hexdigest() != score.event.quarantine_hash:
        report.add(
            f"quarantine, batch {batch}", f"a row was edited or moved since audit entry {score.sequence}"
        )


def _raw_values_problem(row: Row, removed: bool) -> str | None:
    salt, raw_values = row["salt"], row["raw_values"]
    if salt is None and raw_values is None:
        return None if removed else "its raw values are gone, and no erasure is on the audit log"
    if removed:
        return "its raw values were erased, and have been put back"
    sound = isinstance(salt, str) and isinstance(raw_values, str) and len(salt) == 2 * hashing.SALT_BYTES
    if sound and hashing.raw_commitment(salt, raw_values) == row["commitment"]:
        return None
    return "its raw values do not match their commitment"
