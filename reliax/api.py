"""Records for a decision engine, in its own process and from the code that the DAG runs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor, load_monitor
from reliax.dates import check_days
from reliax.errors import FeedError, ReliaxError
from reliax.evidence import records
from reliax.evidence.assessing import FINDINGS, MEASURES, distinct_findings, unassessed_one
from reliax.evidence.routing import Router, Verdict
from reliax.feeds.decisions import parse_frame
from reliax.feeds.one_row import RowParser
from reliax.feeds.rules import validate
from reliax.feeds.spool import chunk_rows, whole_ids
from reliax.governance import audit_log
from reliax.governance.conditions import load_router
from reliax.governance.events import Promote, Rollback
from reliax.governance.registry import policy_id
from reliax.governance.state import MonitorState, load_state
from reliax.governance.tables import audit_log as log
from reliax.scoring import drift_test
from reliax.scoring.context import ATTEMPTS, ContextChanged, ScoringContext, load_context
from reliax.scoring.daily import score_batch
from reliax.scoring.intake import BatchPlan, DayRefused, FeedDay
from reliax.scoring.measuring import DriftCounts, measure_rows
from reliax.scratch import Scratch
from reliax.warehouse.database import KeptQuery, reading

if TYPE_CHECKING:
    import pandas as pd

_VERDICT = pa.schema(
    [(name, pa.string()) for name in ("route", "answer", "reason", "guarantee", "drift")]
    + [("waived", pa.bool_())]
    + [field for field in FINDINGS if field.name in Verdict.__dataclass_fields__]
)
_OWN = pa.schema(
    [("decision_id", pa.string()), ("decided_at", pa.timestamp("us", "UTC")), ("score", pa.float64())]
)
_IF_SENT = pa.schema([("exposure", pa.float64()), ("points", pa.float64()), ("grade", pa.string())])
_PLACE = pa.schema([("policy_id", pa.string()), ("batch", pa.int64()), ("revision", pa.int64())])
# What the caller gets, named as in the `evidence` view.
RECORD = pa.schema([*_OWN, *_VERDICT, *MEASURES, *_PLACE, *_IF_SENT])
QUARANTINE = "QUARANTINE"
_BLANK = dict.fromkeys(RECORD.names)
_FROM_THE_ROW = (*_OWN.names, *_IF_SENT.names)


@dataclass(frozen=True)
class _Routing:
    """All that routing needs, as of one entry of the audit log."""

    head: str
    context: ScoringContext
    state: MonitorState
    router: Router


class Engine:
    """One monitor, on the warehouse that `RELIAX_WAREHOUSE_URL` names. Threads may share it.

    The monitor file is read once. Promotions, suspensions and waivers count from the next call.
    """

    def __init__(self, monitor: str | Path | Monitor) -> None:
        self.monitor = monitor if isinstance(monitor, Monitor) else load_monitor(monitor)
        if self.monitor.decisions.by_account:
            daily = self.monitor.command("score", "--date D")
            raise ReliaxError(f"{self.monitor.name} scores whole books of accounts, a day at a time: {daily}")
        hashes = sa.select(log.c.hash).filter_by(monitor=self.monitor.name)
        self._head = KeptQuery(hashes.order_by(log.c.sequence.desc()).limit(1))
        self._parser, self._policy_id = RowParser(self.monitor), policy_id(self.monitor.policy)
        self._routing: _Routing | None = None

    def score(self, frame: "pd.DataFrame", day: date | str | None = None) -> "pd.DataFrame":
        """Store the rows as one batch, and return their records in the frame's order and with its index.

        `day` is the business day of the run, by default that of the latest row. A row that was stored
        before keeps the record that it has.
        """
        rows, day = parse_frame(self.monitor, frame), _as_day(day)
        if not len(rows):
            return _like(frame, RECORD.empty_table())
        latest = pc.max(rows["day"]).as_py()
        check_days(day := day or latest or self.monitor.today())
        if latest and latest > day:
            raise FeedError(f"the frame has decisions of {latest}, which is after the day to score, {day}")
        for _ in range(ATTEMPTS):
            try:
                return _like(frame, _store(load_context(self.monitor), rows, day))
            except ContextChanged:
                continue
            except DayRefused as refusal:
                raise FeedError(f"nothing was stored: {'; '.join(refusal.faults.values())}") from None
        raise ReliaxError("the bundle kept changing while the frame was scored; score it again")

    def assess(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The records that the rows would get as a new batch. Nothing is written."""
        rows = validate(self.monitor, parse_frame(self.monitor, frame), None).rows
        routing, sound = _load_routing(self.monitor), rows.filter(rows["problem"].is_null())
        found: dict[str, Any] = {}
        if len(sound):
            sound, _ = routing.context.source.score(sound)
            assessment, counts = measure_rows(routing.context.assessors, sound)
            findings, places = distinct_findings(assessment)
            routed = _with_batch_counted(routing, counts).verdicts(findings)
            verdicts = pa.Table.from_pylist([vars(verdict) for verdict in routed], _VERDICT)
            found |= {name: verdicts[name].take(places) for name in _VERDICT.names}
            found |= {name: assessment[name] for name in MEASURES.names}
            found |= {name: sound[name] for name in _FROM_THE_ROW if name in sound.column_names}
            found["policy_id"] = pa.repeat(self._policy_id, len(sound))
        columns = [found.get(field.name, pa.nulls(len(sound), field.type)) for field in RECORD]
        return _like(frame, _with_quarantine(pa.table(columns, schema=RECORD), rows, rows["problem"]))

    def assess_one(self, decision: Mapping[str, Any]) -> dict[str, Any]:
        """One decision's record, under the drift state as it stands. Nothing is written."""
        routing = self._routing
        if routing is None or routing.head != self._head.scalar():
            routing = self._routing = _load_routing(self.monitor)
        row = self._parser.parse(decision)
        if row["problem"]:
            return _BLANK | {"decision_id": row["decision_id"], "route": QUARANTINE, "reason": row["problem"]}
        row["score"] = routing.context.source.score_one(row)
        assessor = routing.context.assessors.get(row.get("model_version"))
        assessment, measures = assessor.assess_one(row) if assessor else (unassessed_one(row), {})
        own = {name: row.get(name) for name in _FROM_THE_ROW}
        return (
            _BLANK | own | measures | vars(routing.router.route(assessment)) | {"policy_id": self._policy_id}
        )


def _load_routing(monitor: Monitor) -> _Routing:
    for _ in range(ATTEMPTS):
        context = load_context(monitor)
        with reading() as connection:
            if audit_log.entries(connection, monitor.name, Promote, Rollback, after=context.sequence):
                continue
            head, state = audit_log.head(connection, monitor.name), load_state(connection, monitor.name)
            assert head is not None
            return _Routing(
                head.hash, context, state, load_router(connection, monitor, state, context.bundle_ids)
            )
    raise ReliaxError("the bundle kept changing while it was loaded; try again")


def _store(context: ScoringContext, rows: pa.Table, day: date) -> pa.Table:
    name, ordered = (
        context.monitor.name,
        rows.sort_by([("decision_id", "ascending"), ("source_row", "ascending")]),
    )

    def read() -> Iterator[pa.Table]:
        size = chunk_rows(ordered.schema)
        return whole_ids(ordered.slice(start, size) for start in range(0, len(ordered), size))

    origin, earlier = rows["source_file"][0].as_py(), Counter[date | None]()
    sent = [
        FeedDay(origin, days["values"], days["counts"]) for days in pc.value_counts(rows["day"]).to_pylist()
    ]
    with reading() as connection:
        batches = records.batches_run_on(connection, name, day, day)
        for (_, decided), stored in records.decisions_by_day(connection, name, batches).items():
            earlier[decided] += stored
    with Scratch() as scratch:
        _, measured = score_batch(context, BatchPlan(day, sent, read, earlier), scratch)
        quarantine = pa.concat_tables(
            chunk.quarantine.select(["source_row", "reason"]) for chunk in measured.chunks()
        )
    problems = quarantine["reason"].take(pc.index_in(rows["source_row"], quarantine["source_row"]))
    # Records are append-only, so these are the ones that were just stored, whatever happened since.
    with reading() as connection:
        ids = rows["decision_id"].filter(problems.is_null())
        found = records.current_records(connection, name, ids, context.voids.batches, RECORD)
    return _with_quarantine(found, rows, problems)


def _with_batch_counted(routing: _Routing, counts: DriftCounts) -> Router:
    """A batch that would trip the alarm is suspended, as it is when it is stored."""
    monitor, conditions = routing.context.monitor, dict(routing.router.conditions)
    with reading() as connection:
        for bundle in (assessor.bundle for assessor in routing.context.assessors.values()):
            if (tails := counts.tails.get(bundle.id)) is not None:
                conditions[bundle.id] = drift_test.conditions_after(
                    connection, monitor, routing.state, bundle, tails
                )
    return replace(routing.router, conditions=conditions)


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


def _as_day(day: date | str | None) -> date | None:
    if isinstance(day, str):
        try:
            return date.fromisoformat(day)
        except ValueError:
            raise ReliaxError(f"`day` is {day!r}, which is not a date such as 2026-03-31") from None
    return day.date() if isinstance(day, datetime) else day


def _like(frame: "pd.DataFrame", records: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    # NumPy's integers and booleans cannot hold a null, and would change type when one came.
    found = records.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get)
    return found.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else found
