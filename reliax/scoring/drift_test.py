"""Runs a bundle's drift test in the warehouse, within the caller's transaction."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax import archive
from reliax.alerts import outbox
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.evidence import drift_steps
from reliax.governance import audit_log
from reliax.governance.state import DRIFT_ALARM, MonitorState
from reliax.governance.topics import drift_topic
from reliax.methods import drift
from reliax.scoring.drift_messages import DriftStory, drift_alarm


def advance(
    connection: sa.Connection,
    monitor: Monitor,
    standing: MonitorState,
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
        began = min(step.run_date for step in _since_change(connection, monitor, standing, bundle))
        details = {"cause": DRIFT_ALARM, "date": day, "batch": batch, "began": began}
        standing.apply(audit_log.append(connection, monitor.name, "suspend", bundle.id, details=details))
    if DRIFT_ALARM in standing.suspensions[bundle.id]:
        _tell(connection, monitor, standing, bundle, day)


def restart(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> None:
    _record(connection, monitor, bundle, drift.start(bundle.drift.tails), kind="restart")


def replay(connection: sa.Connection, monitor: Monitor, standing: MonitorState, bundle: Bundle) -> bool:
    """Run the test again without the voided batches, and say whether it ever alarms."""
    tails = bundle.drift.tails
    steps = drift_steps.counted_steps(connection, monitor.name, bundle.id, standing.voided)
    state, alarmed = drift.start(tails), False
    for state in _states(tails, steps):
        alarmed |= drift.weigh(tails, state).level == "ALARM"
    _record(connection, monitor, bundle, state, kind="replay")
    return alarmed


def _states(tails: drift.Tails, steps: Sequence[sa.Row[*tuple[Any, ...]]]) -> Iterator[drift.DriftState]:
    state = drift.start(tails)
    for step in steps:
        yield (state := drift.advance(tails, state, np.array(step.counts), step.tolerance))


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


def _since_change(
    connection: sa.Connection, monitor: Monitor, standing: MonitorState, bundle: Bundle
) -> list[sa.Row[*tuple[Any, ...]]]:
    """The steps from where the movement that first alarmed began. Later batches do not move that place."""
    tails = bundle.drift.tails
    steps = drift_steps.counted_steps(connection, monitor.name, bundle.id, standing.voided)
    levels = (drift.weigh(tails, state).level for state in _states(tails, steps))
    end = next((place for place, level in enumerate(levels) if level == "ALARM"), len(steps) - 1)
    counts = np.array([step.counts for step in steps[: end + 1]])
    return steps[drift.locate_change(tails, counts, steps[end].tolerance).first_batch :]


def _tell(
    connection: sa.Connection, monitor: Monitor, standing: MonitorState, bundle: Bundle, day: date
) -> None:
    alarmed = date.fromisoformat(standing.suspensions[bundle.id][DRIFT_ALARM].figures["date"])
    waiver = standing.waived_until(bundle.id)
    waived_until = waiver if waiver and waiver >= alarmed else None
    # The end of a waiver changes every route, so it is a change of state.
    state = f"ALARM after {waived_until}" if waived_until and day > waived_until else "ALARM"
    topic = drift_topic(bundle.id)
    if not outbox.due(connection, monitor, topic, state, day):
        return
    since = _since_change(connection, monitor, standing, bundle)
    # Later word describes the last week alone, which shows whether the movement goes on.
    shown = [step for step in since if day == alarmed or (day - step.run_date).days < 7]
    # A ranker's batches repeat their accounts, which would make noise look like movement.
    binned = shown[-1:] if bundle.ranker_id else shown
    days = drift_steps.bin_counts_of_batches(connection, monitor.name, bundle.id, [s.batch for s in binned])
    counts = np.sum([step.counts for step in shown], axis=0)
    story = DriftStory(
        day=day,
        began=min(step.run_date for step in since),
        alarmed=alarmed,
        batches=[step.batch for step in since],
        shown_from=min(step.run_date for step in shown),
        tested=int(counts[0, -1]),
        change=drift.locate_change(bundle.drift.tails, counts[None], monitor.policy.drift_tolerance),
        bin_counts=[np.sum(field, axis=0) for field in zip(*days, strict=True)],
        waived_until=waived_until,
    )
    outbox.raise_alert(connection, monitor, topic, state, day, drift_alarm(monitor, bundle, story))
