"""Runs a bundle's drift test in the warehouse, within the caller's transaction."""

from datetime import date

import numpy as np
import sqlalchemy as sa

from reliax import archive
from reliax.alerts.drift import DriftStory, drift_alarm, drift_topic
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.methods import drift
from reliax.warehouse import audit, drift_steps, outbox
from reliax.warehouse.standing import DRIFT_ALARM, Standing


def advance(
    connection: sa.Connection,
    monitor: Monitor,
    standing: Standing,
    bundle: Bundle,
    batch: int,
    day: date,
    counts: np.ndarray,
) -> None:
    """Count a batch. An alarm suspends the guarantee, in the log and in `standing`."""
    tails, tolerance = bundle.drift.tails, monitor.policy.drift_tolerance
    last = drift_steps.latest_step(connection, monitor.name, bundle.id)
    state = archive.load(drift.DriftState, last.state) if last else drift.start(tails)
    state = drift.advance(tails, state, counts, tolerance)
    evidence = _record(
        connection, monitor, bundle, state, kind="batch", batch=batch, run_date=day, counts=counts.tolist()
    )
    if evidence.level == "ALARM" and DRIFT_ALARM not in standing.suspensions[bundle.id]:
        details = {"cause": DRIFT_ALARM, "date": day, "batch": batch}
        details["began"] = _story(connection, monitor, standing, bundle).began
        standing.apply(audit.append(connection, monitor.name, "suspend", bundle.id, details=details))
    if alarm := standing.suspensions[bundle.id].get(DRIFT_ALARM):
        story = _story(connection, monitor, standing, bundle)
        alert = drift_alarm(monitor, bundle, story, alarm.figures, standing.waived_until(bundle.id))
        outbox.raise_alert(connection, monitor, drift_topic(bundle.id), "ALARM", day, alert)


def restart(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> None:
    _record(connection, monitor, bundle, drift.start(bundle.drift.tails), kind="restart")


def replay(connection: sa.Connection, monitor: Monitor, standing: Standing, bundle: Bundle) -> bool:
    """Run the test again without the voided batches, and say whether it ever alarms."""
    tails = bundle.drift.tails
    state, alarmed = drift.start(tails), False
    for step in drift_steps.counted_steps(connection, monitor.name, bundle.id, standing.voided):
        state = drift.advance(tails, state, np.array(step.counts), step.tolerance)
        alarmed |= drift.weigh(tails, state).level == "ALARM"
    _record(connection, monitor, bundle, state, kind="replay")
    return alarmed


def _record(
    connection: sa.Connection, monitor: Monitor, bundle: Bundle, state: drift.DriftState, **step: object
) -> drift.DriftEvidence:
    evidence = drift.weigh(bundle.drift.tails, state)
    drift_steps.add_step(
        connection,
        monitor.name,
        bundle.id,
        tolerance=monitor.policy.drift_tolerance,
        decisions=int(state.decisions[0]),
        watch_evidence=evidence.watch,
        alarm_evidence=evidence.alarm,
        level=evidence.level,
        state=archive.dump(state),
        **step,
    )
    return evidence


def _story(connection: sa.Connection, monitor: Monitor, standing: Standing, bundle: Bundle) -> DriftStory:
    steps = drift_steps.counted_steps(connection, monitor.name, bundle.id, standing.voided)
    counts = np.array([step.counts for step in steps])
    change = drift.locate_change(bundle.drift.tails, counts, monitor.policy.drift_tolerance)
    since = steps[change.first_batch :]
    days = drift_steps.bin_counts_of_batches(
        connection, monitor.name, bundle.id, [step.batch for step in since]
    )
    return DriftStory(
        change=change,
        began=min(step.run_date for step in since),
        first_batch=since[0].batch,
        bin_counts=[np.sum(field, axis=0) for field in zip(*days, strict=True)],
    )
