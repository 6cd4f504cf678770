"""Scoring for a caller who holds the rows: a batch to store, a batch to look at, or one decision."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax import archive
from reliax.config import Monitor
from reliax.errors import FeedError, ReliaxError
from reliax.evidence import drift_steps, records
from reliax.evidence.assessing import FINDINGS, MEASURES, distinct_findings, unassessed_one
from reliax.evidence.routing import Router
from reliax.feeds.spool import chunk_rows, whole_ids
from reliax.feeds.validation import validate
from reliax.governance import audit_log
from reliax.governance.conditions import load_router
from reliax.governance.registry import policy_id
from reliax.governance.state import DRIFT_ALARM, load_state
from reliax.methods import drift
from reliax.scoring import intake
from reliax.scoring.context import ATTEMPTS, ScoringContext, Stale, load_context
from reliax.scoring.intake import Delivery
from reliax.scoring.measuring import assess_rows, measure_chunk
from reliax.scoring.parts import LocalStage, Tally, rows_by_file_and_day
from reliax.scoring.planning import Plan, Survey
from reliax.scoring.refusing import Broken, check_mostly_sound
from reliax.scoring.screening import find_not_resent, voided_days
from reliax.scoring.sealing import seal
from reliax.warehouse.database import reading, writing

_VERDICT = pa.schema(
    [(name, pa.string()) for name in ("route", "answer", "reason", "guarantee", "drift")]
    + [("waived", pa.bool_())]
    + [field for field in FINDINGS if field.name not in ("unguaranteed", "settled")]
)
_OWN = pa.schema(
    [("decision_id", pa.string()), ("decided_at", pa.timestamp("us", "UTC")), ("score", pa.float64())]
)
# What the caller gets, named as in the `evidence` view.
RECORD = pa.schema(
    [*_OWN, *_VERDICT, *MEASURES, ("policy_id", pa.string()), ("batch", pa.int64()), ("revision", pa.int64())]
)
QUARANTINE = "QUARANTINE"
_BLANK = dict.fromkeys(RECORD.names)


@dataclass(frozen=True)
class Snapshot:
    """All that routing needs, as of one entry of the audit log."""

    head: str
    context: ScoringContext
    router: Router
    policy_id: str


def score_frame(monitor: Monitor, rows: pa.Table, day: date | None) -> pa.Table:
    """Each row's record once the batch is sealed. A row that was stored before keeps the one it has."""
    if not len(rows):
        return RECORD.empty_table()
    latest = pc.max(rows["day"]).as_py()
    day = day or latest or monitor.today()
    if latest and latest > day:
        raise FeedError(f"the frame has decisions of {latest}, which is after the day to score, {day}")
    ordered = rows.sort_by([("decision_id", "ascending"), ("source_row", "ascending")])
    for _ in range(ATTEMPTS):
        try:
            return _store(monitor, load_context(monitor), rows, ordered, day)
        except Stale:
            continue
    raise ReliaxError("the bundle kept changing while the frame was scored; score it again")


def assess_frame(monitor: Monitor, rows: pa.Table) -> pa.Table:
    snapshot, rows = load_snapshot(monitor), validate(monitor, rows, None).rows
    sound = rows["problem"].is_null().to_numpy()
    found: dict[str, Any] = {}
    if sound.any():
        tally = Tally([], (), {}, [])
        assessment = assess_rows(snapshot.context.assessors, rows.filter(sound), tally)
        router = _with_batch_counted(monitor, snapshot, tally)
        findings, places = distinct_findings(assessment)
        verdicts = pa.Table.from_pylist([router.verdict(row) for row in findings.to_pylist()], _VERDICT)
        found |= {name: verdicts[name].take(places) for name in _VERDICT.names}
        found |= {name: assessment[name] for name in MEASURES.names}
        found |= {name: rows[name].filter(sound) for name in _OWN.names}
        found["policy_id"] = pa.repeat(snapshot.policy_id, len(assessment))
    columns = [found.get(field.name, pa.nulls(int(sound.sum()), field.type)) for field in RECORD]
    return _with_quarantine(pa.table(columns, schema=RECORD), rows, rows["problem"])


def assess_row(snapshot: Snapshot, row: Mapping[str, Any]) -> dict[str, Any]:
    if row["problem"]:
        return _BLANK | {"decision_id": row["decision_id"], "route": QUARANTINE, "reason": row["problem"]}
    assessor = snapshot.context.assessors.get(row.get("model_version"))
    verdict = snapshot.router.verdict(assessor.assess_one(row) if assessor else unassessed_one(row))
    own = {"decision_id": row["decision_id"], "decided_at": row["decided_at"], "score": row["score"]}
    return _BLANK | own | verdict | {"policy_id": snapshot.policy_id}


def load_snapshot(monitor: Monitor) -> Snapshot:
    for _ in range(ATTEMPTS):
        context = load_context(monitor)
        with reading() as connection:
            if audit_log.entries(connection, monitor.name, "promote", "rollback", after=context.sequence):
                continue
            head, standing = audit_log.head(connection, monitor.name), load_state(connection, monitor.name)
            router = load_router(connection, monitor, standing, context.bundle_ids)
        assert head is not None
        return Snapshot(head.hash, context, router, policy_id(monitor.policy))
    raise ReliaxError("the bundle kept changing while it was loaded; try again")


def _store(
    monitor: Monitor, context: ScoringContext, rows: pa.Table, ordered: pa.Table, day: date
) -> pa.Table:
    _refuse_if_voided(monitor, context, ordered)
    with LocalStage() as stage:
        rejected = []
        for chunk in _chunks(ordered):
            tally, part = measure_chunk(monitor, context, chunk)
            stage.add(tally, part)
            rejected.append(part.quarantine.select(["source_row", "reason"]))
        _refuse_if_broken(monitor, day, stage.tallies)
        with writing(monitor.name) as connection:
            seal(connection, monitor, context, day, stage)
            for taken in rows["day"].drop_null().unique().to_pylist():
                intake.set_day_state(connection, monitor.name, taken, "scored")
    quarantine = pa.concat_tables(rejected)
    problems = quarantine["reason"].take(pc.index_in(rows["source_row"], quarantine["source_row"]))
    # Records are append-only, so these are the ones that were just sealed, whatever happened since.
    with reading() as connection:
        ids = rows["decision_id"].filter(problems.is_null())
        stored = records.current_records(connection, monitor.name, ids, context.voided, RECORD)
    return _with_quarantine(stored, rows, problems)


def _chunks(ordered: pa.Table) -> Iterator[pa.Table]:
    size = chunk_rows(ordered.schema)
    return whole_ids(ordered.slice(start, size) for start in range(0, len(ordered), size))


def _refuse_if_voided(monitor: Monitor, context: ScoringContext, ordered: pa.Table) -> None:
    """A retry must not undo a void."""
    voided = voided_days(monitor.name, context.voided, ordered["day"].unique().to_pylist())
    if voided and (unchanged := find_not_resent(monitor.name, _chunks(ordered), voided)):
        raise FeedError(f"the frame repeats voided batch {min(unchanged)[0]} unchanged; send corrected rows")


def _refuse_if_broken(monitor: Monitor, day: date, tallies: list[Tally]) -> None:
    if not any(count.problem for tally in tallies for count in tally.rows):
        return
    sent = rows_by_file_and_day(tallies)
    taken: Counter[date | None] = Counter()
    with reading() as connection:
        earlier = records.batches_run_on(connection, monitor.name, day)
        for (_, decided), stored in records.decisions_by_day(connection, monitor.name, earlier).items():
            taken[decided] += stored
    deliveries = [Delivery(source, decided, size) for (source, decided), size in sent.items()]
    try:
        check_mostly_sound(Plan(day, Survey({}), deliveries, taken, []), tallies)
    except Broken as broken:
        raise FeedError(f"nothing was stored: {'; '.join(broken.faults.values())}") from None


def _with_batch_counted(monitor: Monitor, snapshot: Snapshot, tally: Tally) -> Router:
    """A batch that would trip the alarm is suspended, as it is when it is stored."""
    conditions = dict(snapshot.router.conditions)
    for bundle in (assessor.bundle for assessor in snapshot.context.assessors.values()):
        before, tails = conditions[bundle.id], bundle.drift.tails
        if bundle.id not in tally.drift_counts or before.drift == "ALARM":
            continue
        with reading() as connection:
            last = drift_steps.latest_step(connection, monitor.name, bundle.id)
        state = archive.load(drift.DriftState, last.state) if last else drift.start(tails)
        state = drift.advance(tails, state, tally.drift_counts[bundle.id], monitor.policy.drift_tolerance)
        level = drift.weigh(tails, state).level
        suspension = before.suspension or (DRIFT_ALARM if level == "ALARM" else None)
        conditions[bundle.id] = replace(before, drift=level, suspension=suspension)
    return replace(snapshot.router, conditions=conditions)


def _with_quarantine(found: pa.Table, rows: pa.Table, problems: pa.ChunkedArray) -> pa.Table:
    """`found` has a record for each of `rows` that has no problem."""
    bad = problems.is_valid().to_numpy()
    if not bad.any():
        return found
    found = found.take(pa.array(np.cumsum(~bad) - 1, mask=bad))
    marks = {
        "decision_id": rows["decision_id"],
        "route": pc.if_else(bad, QUARANTINE, found["route"]),
        "reason": pc.coalesce(problems, found["reason"]),
    }
    return pa.table([marks.get(name, found[name]) for name in RECORD.names], schema=RECORD)
