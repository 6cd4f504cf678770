"""Runs a bundle's drift test in the warehouse, within the caller's transaction."""

from collections import defaultdict
from datetime import date

import numpy as np
import sqlalchemy as sa

from reliax import archive
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.governance import audit_log
from reliax.governance.events import Suspend
from reliax.governance.state import DRIFT_ALARM, MonitorState
from reliax.methods.drift import DriftState
from reliax.scoring.context import ScoringContext
from reliax.scoring.drift_messages import since_change
from reliax.scoring.measuring import MeasuredBatch

# The segments that an alarm suspends. None is no alarm, and no segment at all is the whole book.
AlarmScope = tuple[str, ...] | None


def advance(
    bundle: Bundle, test: DriftState, scope: AlarmScope, counts: np.ndarray, tolerance: float
) -> tuple[DriftState, AlarmScope]:
    """One batch's step. An alarm stays whatever the evidence does next, and can only widen."""
    test = bundle.drift.advance(test, counts, tolerance)
    if scope == () or bundle.drift.weigh(test).level != "ALARM":
        return test, scope
    segments = bundle.suspended_segments(test)
    return test, tuple(sorted({*segments, *(scope or ())})) if segments else ()


def count_batch(
    connection: sa.Connection,
    context: ScoringContext,
    state: MonitorState,
    measured: MeasuredBatch,
    batch: int,
    day: date,
) -> list[Bundle]:
    """Returns the bundles that counted any of it. An alarm goes on the audit log, and into `state`."""
    monitor, counted = context.monitor, [summary.drift for summary in measured.summaries]
    by_day = defaultdict(list)
    for count in (count for counts in counted for count in counts.bins):
        by_day[count.bundle_id, count.day].append(count.counts)
    for (bundle_id, decided), pieces in by_day.items():
        totals = [np.sum(field, axis=0).tolist() for field in zip(*pieces, strict=True)]
        drift_steps.add_bin_counts(connection, monitor.name, bundle_id, decided, batch, totals)

    tested = []
    for bundle in (assessor.bundle for assessor in context.assessors.values()):
        if not (tails := [counts.tails[bundle.id] for counts in counted if bundle.id in counts.tails]):
            continue
        total, before = np.sum(tails, axis=0), scope_in(state, bundle.id)
        test = latest(connection, monitor, bundle)
        test, scope = advance(bundle, test, before, total, monitor.policy.drift_tolerance)
        _record(
            connection, monitor, bundle, test, kind="batch", batch=batch, run_date=day, counts=total.tolist()
        )
        if scope is not None and scope != before:
            suspend(connection, monitor, state, bundle, scope, day, batch)
        tested.append(bundle)
    return tested


def latest(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> DriftState:
    step = drift_steps.latest_step(connection, monitor.name, bundle.id)
    return archive.load(DriftState, step.state) if step else bundle.drift.start()


def scope_in(state: MonitorState, bundle_id: str) -> AlarmScope:
    alarm = state.suspensions[bundle_id].get(DRIFT_ALARM)
    return alarm.event.segments if alarm else None


def suspend(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    bundle: Bundle,
    segments: tuple[str, ...],
    day: date,
    batch: int,
) -> None:
    steps, change = since_change(connection, monitor, state, bundle)
    began = min(step.run_date for step in steps)
    event = Suspend(
        cause=DRIFT_ALARM, date=day, batch=batch, began=began, segments=segments, feed_fault=change.feed_fault
    )
    state.apply(audit_log.append(connection, monitor.name, event, bundle.id))


def restart(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> None:
    _record(connection, monitor, bundle, bundle.drift.start(), kind="restart")


def replay(connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle) -> AlarmScope:
    """Run the test again without the voided batches."""
    test, scope = bundle.drift.start(), None
    for step in drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided):
        test, scope = advance(bundle, test, scope, np.array(step.counts), step.tolerance)
    _record(connection, monitor, bundle, test, kind="replay")
    return scope


def _record(
    connection: sa.Connection, monitor: Monitor, bundle: Bundle, test: DriftState, **step: object
) -> None:
    evidence = bundle.drift.weigh(test)
    drift_steps.add_step(
        connection,
        monitor.name,
        bundle.id,
        tolerance=monitor.policy.drift_tolerance,
        decisions=int(test.decisions[0]),
        watch_evidence=evidence.watch,
        alarm_evidence=evidence.alarm,
        level=evidence.level,
        state=archive.dump(test),
        **step,
    )
