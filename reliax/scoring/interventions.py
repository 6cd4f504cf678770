"""Clearing, waiving and voiding. Each step is one transaction, and doing it twice changes nothing."""

from datetime import date

import sqlalchemy as sa

from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.evidence import drift_steps, records
from reliax.governance import audit_log
from reliax.governance.bundles import load_bundle
from reliax.governance.conditions import require_bundle
from reliax.governance.state import DRIFT_ALARM, OUTCOME_BREACH, MonitorState, load_state
from reliax.governance.topics import (
    announce,
    breach_topic,
    drift_topic,
    resolve_today,
)
from reliax.scoring import drift_test, intake
from reliax.warehouse.database import writing


def clear_alarm(monitor: Monitor, bundle_id: str | None, by: str, reason: str) -> str:
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        suspended = [name for name in _active(monitor, state, bundle_id) if state.suspensions[name]]
        for name in suspended:
            scored_until = max(intake.day_states(connection, monitor.name), default=None)
            _clear(connection, monitor, name, list(state.suspensions[name]), by, reason, scored_until)
            drift_test.restart(connection, monitor, load_bundle(connection, monitor.name, name))
    if not suspended:
        return "No drift alarm or outcome breach is in force."
    return f"{by} cleared the suspension of bundle {', '.join(suspended)}. The drift test starts afresh."


def waive(monitor: Monitor, bundle_id: str | None, until: date, by: str, reason: str) -> str:
    """A later waiver replaces an earlier one, so a past date ends it."""
    said = f"Decisions up to {until} are routed as usual, and their records carry no guarantee."
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        for name in _active(monitor, state, bundle_id):
            if state.waived_until(name) != until:
                entry = audit_log.append(
                    connection, monitor.name, "waive", name, actor=by, reason=reason, details={"until": until}
                )
                alert = Alert(
                    "warning", "The guarantee is waived", f"{by} granted a waiver: {reason}", effect=said
                )
                announce(connection, monitor, entry, alert)
    return said


def void(monitor: Monitor, batch: int | date, by: str, reason: str) -> str:
    """Takes a batch, by its number or its day, out of the evidence and of every test."""
    with writing(monitor.name) as connection:
        state = load_state(connection, monitor.name)
        number = _batch_number(connection, monitor, batch)
        if number in state.voided:
            return f"Batch {number} is already void."
        counted = [
            name
            for lineage in state.lineage.values()
            for name in lineage
            if any(
                step.batch == number for step in drift_steps.counted_steps(connection, monitor.name, name, ())
            )
        ]
        state.apply(audit_log.append(connection, monitor.name, "void", str(number), actor=by, reason=reason))
        decisions = records.decisions_by_day(connection, monitor.name, [number])
        intake.reopen_after(connection, monitor.name, number, [day for _, day in decisions])
        said = f"{by} voided batch {number}, of {sum(decisions.values()):,} decisions. "
        said += "Score the resend to replace them."
        for name in counted:
            alarmed = drift_test.replay(
                connection, monitor, state, load_bundle(connection, monitor.name, name)
            )
            if not alarmed and DRIFT_ALARM in state.suspensions[name]:
                why = f"without voided batch {number}, the test does not alarm"
                _clear(connection, monitor, name, [DRIFT_ALARM], by, why)
                said += " Without it the drift test does not alarm, so the alarm is cleared."
    return said


def _active(monitor: Monitor, state: MonitorState, bundle_id: str | None) -> list[str]:
    require_bundle(monitor, state)
    active = list(state.active.values())
    if bundle_id is not None and bundle_id not in active:
        raise ReliaxError(
            f"{bundle_id} is not an active bundle of {monitor.name}; active: {', '.join(active)}"
        )
    return [bundle_id] if bundle_id else active


def _batch_number(connection: sa.Connection, monitor: Monitor, batch: int | date) -> int:
    if isinstance(batch, int):
        if not 1 <= batch <= records.last_batch(connection, monitor.name):
            raise ReliaxError(f"{monitor.name} has no batch {batch}")
        return batch
    numbers = records.batches_run_on(connection, monitor.name, batch)
    if len(numbers) != 1:
        raise ReliaxError(
            f"{batch} has batches {numbers}; name one by its number" if numbers else f"{batch} has no batch"
        )
    return numbers[0]


def _clear(
    connection: sa.Connection,
    monitor: Monitor,
    bundle_id: str,
    causes: list[str],
    by: str,
    reason: str,
    scored_until: date | None = None,
) -> None:
    """`scored_until` ends the alarm's episode, whose decisions no candidate is fitted on."""
    details = {"causes": causes, "scored_until": scored_until}
    audit_log.append(connection, monitor.name, "clear", bundle_id, actor=by, reason=reason, details=details)
    topics = {DRIFT_ALARM: drift_topic(bundle_id), OUTCOME_BREACH: breach_topic(bundle_id)}
    alert = recovery("The suspension is cleared", f"{by} cleared it for bundle {bundle_id}: {reason}")
    resolve_today(connection, monitor, [topics[cause] for cause in causes], alert)
