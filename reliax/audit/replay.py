"""Scores each batch and runs each drift test again, in the audit log's order, from what is stored."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax import archive
from reliax.audit import inspection
from reliax.audit.batches import IntactRecords, name_records
from reliax.audit.findings import Verification, record_place
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import hashing
from reliax.evidence.assessing import FROM_THE_FEED, Assessor, distinct_findings
from reliax.evidence.routing import Router
from reliax.evidence.tables import bin_counts, drift_steps
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import load_bundle, load_claims
from reliax.governance.conditions import conditions_at
from reliax.governance.events import Clear, Score
from reliax.governance.registry import load_policy
from reliax.governance.state import DRIFT_ALARM, load_state
from reliax.methods import drift
from reliax.scores import source_of
from reliax.scoring.drift_test import advance
from reliax.scoring.measuring import DriftCounts, measure_rows
from reliax.threads import map_ahead

_TOLERANCE = 1e-9
# Relative. Another processor may choose differently between neighbours that tie in single precision.
DISTANCE_TOLERANCE = 1e-5

Step = sa.Row[*tuple[Any, ...]]


@dataclass
class DriftReplay:
    """One bundle's test."""

    connection: sa.Connection
    report: Verification
    bundle: Bundle
    level: str = "OK"
    # Each batch's counts and tolerance, since the last restart.
    _counted: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict)
    _last_step: int = 0

    def __post_init__(self) -> None:
        self._state = self.bundle.drift.start()

    def count(self, batch: int, tolerance: float) -> np.ndarray | None:
        """Takes the batch's step, if it has one, and returns the counts that the step gives."""
        step, skipped = self.next_step(), []
        while step and (step.kind != "batch" or step.batch < batch):
            skipped.append(step)
            step = self.next_step(step)
        if step is None or step.batch != batch:
            # The steps ahead may be those of a void or a clearing that comes later in the log.
            return None
        for uncaused in skipped:
            self.pass_over(uncaused)
        counts = np.array(step.counts)
        self._counted[batch] = counts, tolerance
        self._state, _ = advance(self.bundle, self._state, (), counts, tolerance)
        self._compare(step, step.tolerance == tolerance)
        return counts

    def clear(self) -> None:
        """A person's clearing restarts the test. The one that follows a void does not."""
        if (step := self.next_step()) and step.kind == "restart":
            self._state, self._counted = self.bundle.drift.start(), {}
            self._compare(step)

    def void(self, batch: int, in_use: Collection[str]) -> None:
        if self._counted.pop(batch, None) is None or self.bundle.id not in in_use:
            return
        self._state = self.bundle.drift.start()
        for counts, tolerance in self._counted.values():
            self._state, _ = advance(self.bundle, self._state, (), counts, tolerance)
        if (step := self.next_step()) and step.kind == "replay":
            self._compare(step)
        else:
            self.report.add(
                f"the drift test of bundle {self.bundle.id}", f"has no step for the void of batch {batch}"
            )

    def next_step(self, after: Step | None = None) -> Step | None:
        query = drift_steps.select().filter_by(monitor=self.report.monitor, bundle_id=self.bundle.id)
        query = query.where(drift_steps.c.step_id > (after.step_id if after else self._last_step))
        return self.connection.execute(query.order_by(drift_steps.c.step_id).limit(1)).first()

    def pass_over(self, step: Step) -> None:
        self._last_step = step.step_id
        self.report.add(f"drift step {step.step_id}", "has no cause on the audit log")

    def _compare(self, step: Step, same_tolerance: bool = True) -> None:
        evidence = self.bundle.drift.weigh(self._state)
        self._last_step, self.level = step.step_id, evidence.level
        self.report.checked["drift steps replayed"] += 1
        place = f"drift step {step.step_id}" + (f", of batch {step.batch}" if step.batch else "")
        with self.report.examining(place):
            logged = step.watch_evidence, step.alarm_evidence, step.decisions
            due = evidence.watch, evidence.alarm, self._state.decisions[0]
            # Most steps store no state, since it follows from the counts.
            close = not step.state or self._state.close_to(archive.load(drift.DriftState, step.state))
            close = close and np.allclose(logged, due, _TOLERANCE, _TOLERANCE)
            if not (close and same_tolerance and step.level == evidence.level):
                self.report.add(place, "does not follow from the steps before it and its counts")


@dataclass
class _ReplayedBatch:
    """A batch as it was scored, and what replay has counted of it so far."""

    number: int
    columns: list[str]
    assessors: dict[str | None, Assessor]
    router: Router
    stored_counts: dict[str, np.ndarray | None]  # by bundle
    rows: int = 0
    drift_counts: dict[str, np.ndarray | int] = field(default_factory=lambda: defaultdict(int))
    bin_counts: dict[tuple[str, date], np.ndarray | int] = field(default_factory=lambda: defaultdict(int))

    def measure(self, piece: IntactRecords) -> tuple[IntactRecords, pa.Table, pa.Table, DriftCounts]:
        """The piece, its rows as they were read from the feed, and what is measured and counted of them."""
        rows = piece.records.select(["decision_id", "score"])
        rows = rows.append_column("decided_at", piece.records["decided_us"].cast(pa.timestamp("us", "UTC")))
        for name in FROM_THE_FEED.keys() & self.columns:
            rows = rows.append_column(name, piece.verdicts.table[FROM_THE_FEED[name]].take(piece.places))
        for name in piece.inputs.column_names[1:]:
            rows = rows.append_column(name, piece.inputs[name])
        return piece, rows, *measure_rows(self.assessors, rows)


class Replay:
    def __init__(self, connection: sa.Connection, monitor: Monitor, report: Verification) -> None:
        self._connection, self._report, self._monitor = connection, report, report.monitor
        self._tests: dict[str, DriftReplay] = {}
        self._source = source_of(monitor)
        self._batch: _ReplayedBatch | None = None

    def follow(self, entry: Entry) -> None:
        """Call it with each `score`, `void` and `clear` entry, in order."""
        self._batch = None
        if isinstance(entry.event, Score):
            self._batch = self._as_scored(entry)
        elif isinstance(entry.event, Clear):
            self._test(entry.subject).clear()
        else:
            lineage = load_state(self._connection, self._monitor, before=entry.sequence).lineage
            for test in self._tests.values():
                test.void(int(entry.subject), [name for names in lineage.values() for name in names])

    def compare(self, score: Entry[Score], pieces: Iterator[IntactRecords]) -> None:
        if (batch := self._batch) is None:
            return
        kept = (piece for piece in map(IntactRecords.with_inputs, pieces) if len(piece.records))
        for piece, rows, assessment, counted in map_ahead(batch.measure, kept):
            self._compare_scores(batch, piece.records, rows)
            self._compare_measures(batch, piece.records, assessment)
            self._compare_verdicts(batch, piece, assessment)
            self._report.checked["records replayed"] += len(rows)
            batch.rows += len(rows)
            for name, counts in counted.tails.items():
                batch.drift_counts[name] += counts
            for count in counted.bins:
                batch.bin_counts[count.bundle_id, count.day] += np.concatenate(count.counts)
        self._compare_counts(batch, score)

    def finish(self) -> None:
        steps = inspection.rows(self._connection, drift_steps, "bundle_id", monitor=self._monitor)
        for test in map(self._test, sorted({step["bundle_id"] for step in steps})):
            while step := test.next_step():
                test.pass_over(step)

    def _test(self, bundle_id: str) -> DriftReplay:
        if bundle_id not in self._tests:
            bundle = load_bundle(self._connection, self._monitor, bundle_id)
            self._tests[bundle_id] = DriftReplay(self._connection, self._report, bundle)
        return self._tests[bundle_id]

    def _as_scored(self, score: Entry[Score]) -> _ReplayedBatch:
        connection, monitor, event, number = self._connection, self._monitor, score.event, int(score.subject)
        state = load_state(connection, monitor, before=score.sequence)
        policy, columns = load_policy(connection, monitor, event.policy_id), event.column_names
        assessors, conditions, counts = {}, {}, {}
        for version, name in state.serving("model_version" in columns).items():
            bundle, test = load_bundle(connection, monitor, name), self._test(name)
            assessors[version] = Assessor(
                bundle, policy, load_claims(connection, monitor, name, event.policy_id)
            )
            counts[name] = test.count(number, policy.drift_tolerance)
            if (
                counts[name] is not None
                and test.level == "ALARM"
                and DRIFT_ALARM not in state.suspensions[name]
            ):
                self._report.add(
                    f"batch {number}", f"the drift test alarms, and bundle {name} was not suspended"
                )
            timezone = ZoneInfo(event.timezone)
            conditions[name] = conditions_at(policy, timezone, state, name, test.level, bundle.period_end)
        return _ReplayedBatch(
            number, columns, assessors, Router(policy, conditions, "decision" in columns), counts
        )

    def _compare_scores(self, batch: _ReplayedBatch, records: pa.Table, rows: pa.Table) -> None:
        assessor = batch.assessors.get(None)
        if assessor and (scores := self._source.rescore(assessor.bundle, rows)) is not None:
            wrong = ~np.isclose(records["score"].to_numpy(), scores, _TOLERANCE, 0)
            name_records(self._report, batch.number, records, wrong, "its model now gives another score")

    def _compare_measures(self, batch: _ReplayedBatch, records: pa.Table, assessment: pa.Table) -> None:
        # From the stored distance, so that one within tolerance cannot move a p-value by a rank.
        distances, p_values = records["distance"].to_numpy(), np.full(len(records), np.nan)
        for bundle in (assessor.bundle for assessor in batch.assessors.values()):
            ours = pc.equal(assessment["bundle_id"], bundle.id).fill_null(False).to_numpy()
            p_values[ours] = bundle.inputs.p_values(distances[ours])
        replayed = {
            "distance": (assessment["distance"].to_numpy(), DISTANCE_TOLERANCE),
            "input_p_value": (p_values, 0),
            "priority": (assessment["priority"].to_numpy(), DISTANCE_TOLERANCE),
        }
        for name, (values, tolerance) in replayed.items():
            wrong = ~np.isclose(records[name].to_numpy(), values, tolerance, 0, equal_nan=True)
            name_records(self._report, batch.number, records, wrong, f"replay gives another {name}")

    def _compare_verdicts(self, batch: _ReplayedBatch, piece: IntactRecords, assessment: pa.Table) -> None:
        records, places = piece.records, piece.places
        findings, replayed_places = distinct_findings(assessment)
        verdicts = [vars(verdict) for verdict in batch.router.verdicts(findings)]
        digests = hashing.verdict_digests(verdicts)
        wrong = (digests[replayed_places] != piece.verdicts.digests[places]).any(axis=1)
        for index in self._report.some_of(wrong):
            stored, replayed = piece.verdicts.rows[places[index]], verdicts[replayed_places[index]]
            changes = (
                f"{name} {replayed.get(name)!r}, not {value!r}"
                for name, value in stored.items()
                if replayed.get(name) != value
            )
            place = record_place(
                batch.number, records["position"][index].as_py(), records["decision_id"][index].as_py()
            )
            self._report.add(place, f"replay gives {'; '.join(changes)}")

    def _compare_counts(self, batch: _ReplayedBatch, score: Entry[Score]) -> None:
        """Where inputs are gone, the rows that remain can only show that a count is too low."""
        whole = batch.rows == score.event.stored

        def agree(stored: np.ndarray | int, recounted: np.ndarray | int) -> bool:
            return bool(np.all(stored == recounted if whole else stored >= recounted))

        for name, counts in batch.stored_counts.items():
            if not agree(0 if counts is None else counts, batch.drift_counts[name]):
                self._report.add(
                    f"batch {batch.number}", f"its drift step for bundle {name} miscounts its records"
                )
        binned = {
            (row["bundle_id"], row["decision_date"]): np.concatenate(row["counts"])
            for row in inspection.rows(
                self._connection, bin_counts, monitor=self._monitor, batch=batch.number
            )
        }
        for name, day in sorted(binned.keys() | batch.bin_counts.keys()):
            if not agree(binned.get((name, day), 0), batch.bin_counts[name, day]):
                self._report.add(
                    f"batch {batch.number}", f"its PSI bin counts for {day} miscount its records"
                )
