"""Scores each batch again, with the code that scored it, from what the warehouse holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.audit import inspection
from reliax.audit.drift_replay import DriftReplay
from reliax.audit.findings import Report, record_place
from reliax.audit.records import Piece, name_records
from reliax.evidence import hashing
from reliax.evidence.assessing import FROM_THE_FEED, Assessor, distinct_findings
from reliax.evidence.routing import Router
from reliax.evidence.tables import bin_counts, drift_steps
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import load_bundle, load_claims
from reliax.governance.conditions import conditions_at
from reliax.governance.registry import load_policy
from reliax.governance.state import DRIFT_ALARM, load_state
from reliax.scoring.measuring import assess_rows
from reliax.scoring.parts import Tally

if TYPE_CHECKING:
    from reliax.ranker.scoring import Ranker

# Relative. Another processor may choose differently between neighbours that tie in single precision.
DISTANCE_TOLERANCE = 1e-5
_SCORE_TOLERANCE = 1e-9


@dataclass
class _Batch:
    """A batch as it was scored, and what replay has counted of it so far."""

    number: int
    columns: list[str]
    assessors: dict[str | None, Assessor]
    router: Router
    stored_counts: dict[str, np.ndarray | None]  # by bundle
    rows: int = 0
    drift_counts: dict[str, np.ndarray | int] = field(default_factory=lambda: defaultdict(int))
    bin_counts: dict[tuple[str, date], np.ndarray | int] = field(default_factory=lambda: defaultdict(int))


class Replay:
    def __init__(self, connection: sa.Connection, report: Report) -> None:
        self._connection, self._report, self._monitor = connection, report, report.monitor
        self._tests: dict[str, DriftReplay] = {}
        self._rankers: dict[str, Ranker] = {}
        self._batch: _Batch | None = None

    def follow(self, entry: Entry) -> None:
        """Call it with each `score`, `void` and `clear` entry, in order."""
        self._batch = None
        if entry.action == "score":
            self._batch = self._as_scored(entry)
        elif entry.action == "clear":
            self._test(entry.subject).clear()
        else:
            lineage = load_state(self._connection, self._monitor, before=entry.sequence).lineage
            for test in self._tests.values():
                test.void(int(entry.subject), [name for names in lineage.values() for name in names])

    def compared(self, score: Entry, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if self._batch:
                self._compare_piece(self._batch, piece)
            yield piece
        if self._batch:
            self._compare_counts(self._batch, score)

    def finish(self) -> None:
        steps = inspection.rows(self._connection, drift_steps, "bundle_id", monitor=self._monitor)
        for test in map(self._test, sorted({step["bundle_id"] for step in steps})):
            while step := test.next_step():
                test.pass_over(step)

    def _test(self, bundle_id: str) -> DriftReplay:
        if bundle_id not in self._tests:
            tails = load_bundle(self._connection, self._monitor, bundle_id).drift.tails
            self._tests[bundle_id] = DriftReplay(self._connection, self._report, bundle_id, tails)
        return self._tests[bundle_id]

    def _as_scored(self, score: Entry) -> _Batch:
        connection, monitor, figures, number = (
            self._connection,
            self._monitor,
            score.figures,
            int(score.subject),
        )
        state = load_state(connection, monitor, before=score.sequence)
        policy, columns = load_policy(connection, monitor, figures["policy_id"]), figures["column_names"]
        assessors, conditions, counts = {}, {}, {}
        for version, name in state.serving("model_version" in columns).items():
            bundle, test = load_bundle(connection, monitor, name), self._test(name)
            assessors[version] = Assessor(
                bundle, policy, load_claims(connection, monitor, name, figures["policy_id"])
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
            timezone = ZoneInfo(figures["timezone"])
            conditions[name] = conditions_at(policy, timezone, state, name, test.level, bundle.period_end)
        return _Batch(number, columns, assessors, Router(policy, conditions, "decision" in columns), counts)

    def _compare_piece(self, batch: _Batch, piece: Piece) -> None:
        kept = piece.inputs["salt"].is_valid().to_numpy()
        if not kept.any():
            return
        records, places = piece.records.filter(kept), piece.places[kept]
        rows = records.select(["decision_id", "score"])
        rows = rows.append_column("decided_at", records["decided_us"].cast(pa.timestamp("us", "UTC")))
        for name in FROM_THE_FEED.keys() & batch.columns:
            rows = rows.append_column(name, piece.verdicts.table[FROM_THE_FEED[name]].take(places))
        for name in piece.inputs.column_names[1:]:
            rows = rows.append_column(name, piece.inputs[name].filter(kept))

        self._compare_scores(batch, records, rows)
        tally = Tally([], (), {}, [])
        assessment = assess_rows(batch.assessors, rows, tally)
        self._compare_measures(batch, records, assessment)
        self._compare_verdicts(batch, piece, records, places, assessment)
        self._report.checked["records replayed"] += len(rows)
        batch.rows += len(rows)
        for name, counts in tally.drift_counts.items():
            batch.drift_counts[name] += counts
        for count in tally.bin_counts:
            batch.bin_counts[count.bundle_id, count.day] += np.concatenate(count.counts)

    def _compare_scores(self, batch: _Batch, records: pa.Table, rows: pa.Table) -> None:
        """Only a ranker's scores can be made again."""
        if None in batch.assessors and (ranker_id := batch.assessors[None].bundle.ranker_id):
            from reliax.ranker.monitoring import inputs_of
            from reliax.ranker.store import load_ranker

            if ranker_id not in self._rankers:
                self._rankers[ranker_id] = load_ranker(ranker_id).ranker
            ranker = self._rankers[ranker_id]
            scores = ranker.score(inputs_of(ranker, rows)).probability
            wrong = ~np.isclose(records["score"].to_numpy(), scores, _SCORE_TOLERANCE, 0)
            name_records(self._report, batch.number, records, wrong, "its ranker gives another score")

    def _compare_measures(self, batch: _Batch, records: pa.Table, assessment: pa.Table) -> None:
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

    def _compare_verdicts(
        self, batch: _Batch, piece: Piece, records: pa.Table, places: np.ndarray, assessment: pa.Table
    ) -> None:
        findings, replayed_places = distinct_findings(assessment)
        verdicts = [batch.router.verdict(finding) for finding in findings.to_pylist()]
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

    def _compare_counts(self, batch: _Batch, score: Entry) -> None:
        """Where inputs are gone, the rows that remain can only show that a count is too low."""
        whole = batch.rows == score.figures["stored"]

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
