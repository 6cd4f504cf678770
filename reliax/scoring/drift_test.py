"""Runs a bundle's drift test in the warehouse, within the caller's transaction."""

from collections import defaultdict
from datetime import date
from itertools import takewhile

import numpy as np
import sqlalchemy as sa

from reliax import archive
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.evidence.routing import Conditions
from reliax.governance import audit_log
from reliax.governance.conditions import bundle_conditions, with_suspensions
from reliax.governance.events import Clear, Suspend
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MonitorState
from reliax.methods.drift import DriftState, locate_loss
from reliax.scoring.context import ScoringContext
from reliax.scoring.drift_messages import since_change
from reliax.scoring.measuring import MeasuredBatch

# The segments that an alarm suspends. None is no alarm, and no segment at all is the whole book.
AlarmScope = tuple[str, ...] | None
# The state takes several kilobytes, which would be much of a small lender's day, and follows from the counts.
_STEPS_A_STATE = 10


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
    """Returns the bundles that counted any of it. A suspension goes on the audit log, and into `state`."""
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
        total, (test, unsaved) = np.sum(tails, axis=0), _resume(connection, monitor, bundle)
        test, scopes = _after_batch(monitor, state, bundle, test, total)
        step = {"kind": "batch", "batch": batch, "run_date": day, "counts": total.tolist()}
        _record(connection, monitor, bundle, test, unsaved + 1 == _STEPS_A_STATE, **step)
        before = state.scopes(bundle.id)
        for cause, segments in scopes.items():
            if segments != before.get(cause):
                event = _suspension(connection, monitor, state, bundle, test, cause, day)
                event = event.model_copy(update={"batch": batch, "segments": segments})
                state.apply(audit_log.append(connection, monitor.name, event, bundle.id))
        if COVERAGE_LOSS in before.keys() - scopes.keys():
            why = "a drift alarm took its place" if DRIFT_ALARM in scopes else "the expected misses fell back"
            lifted = Clear(causes=(COVERAGE_LOSS,), scored_until=None)
            state.apply(audit_log.append(connection, monitor.name, lifted, bundle.id, reason=why))
        tested.append(bundle)
    return tested


def conditions_after(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle, counts: np.ndarray
) -> Conditions:
    """How the bundle would stand if this batch were counted. Nothing is stored."""
    test, scopes = _after_batch(monitor, state, bundle, _resume(connection, monitor, bundle)[0], counts)
    before = bundle_conditions(connection, monitor, state, bundle.id)
    return with_suspensions(before, bundle.drift.weigh(test).level, scopes)


def restart(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> None:
    _record(connection, monitor, bundle, bundle.drift.start(), True, kind="restart")


def replay(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, bundle: Bundle
) -> tuple[str, ...]:
    """Runs the test again without the voided batches. Gives the causes in force that it no longer shows."""
    test, scope = bundle.drift.start(), None
    for step in drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided):
        test, scope = advance(bundle, test, scope, np.array(step.counts), step.tolerance)
    _record(connection, monitor, bundle, test, True, kind="replay")
    shown = {DRIFT_ALARM: scope, COVERAGE_LOSS: bundle.coverage_lost_in(test)}
    return tuple(cause for cause in state.suspensions[bundle.id] if shown.get(cause, ()) is None)


def _resume(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> tuple[DriftState, int]:
    """The test as it stands, and the steps since its state was stored."""
    steps = drift_steps.latest_steps(connection, monitor.name, bundle.id, _STEPS_A_STATE)
    unsaved = list(takewhile(lambda step: not step.state, steps))
    saved = steps[len(unsaved) :]
    test = archive.load(DriftState, saved[0].state) if saved else bundle.drift.start()
    for step in reversed(unsaved):
        test = bundle.drift.advance(test, np.array(step.counts), step.tolerance)
    return test, len(unsaved)


def _after_batch(
    monitor: Monitor, state: MonitorState, bundle: Bundle, test: DriftState, counts: np.ndarray
) -> tuple[DriftState, dict[str, tuple[str, ...]]]:
    """The test, and all that then suspends the bundle, as `MonitorState.scopes` gives it."""
    scopes = state.scopes(bundle.id)
    test, alarm = advance(bundle, test, scopes.get(DRIFT_ALARM), counts, monitor.policy.drift_tolerance)
    found = {DRIFT_ALARM: alarm, COVERAGE_LOSS: None if alarm == () else bundle.coverage_lost_in(test)}
    return test, {cause: scope for cause, scope in {**scopes, **found}.items() if scope is not None}


def _suspension(
    connection: sa.Connection,
    monitor: Monitor,
    state: MonitorState,
    bundle: Bundle,
    test: DriftState,
    cause: str,
    day: date,
) -> Suspend:
    if cause == DRIFT_ALARM:
        steps, change = since_change(connection, monitor, state, bundle)
    else:
        assert test.lost is not None
        steps = drift_steps.counted_steps(connection, monitor.name, bundle.id, state.voided)
        change = locate_loss(np.array([step.counts for step in steps]), test.lost, steps[-1].tolerance)
        steps = steps[change.first_batch :]
    began = min(step.run_date for step in steps)
    return Suspend(cause=cause, date=day, began=began, feed_fault=change.feed_fault)


def _record(
    connection: sa.Connection, monitor: Monitor, bundle: Bundle, test: DriftState, save: bool, **step: object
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
        state=archive.dump(test) if save else b"",
        **step,
    )
