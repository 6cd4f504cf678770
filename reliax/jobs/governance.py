"""What a named person decides. Each step is one transaction, and doing it twice changes nothing."""

from datetime import date

import sqlalchemy as sa

from reliax.alerts.content import Alert, recovery
from reliax.alerts.drift import drift_topic
from reliax.alerts.feed import expiry_topic
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.jobs import drift_test
from reliax.jobs.assessors import load_assessor, store_assessor
from reliax.jobs.conditions import require_bundle, staleness
from reliax.warehouse import audit, drift_steps, intake, outbox, records
from reliax.warehouse.audit import Entry
from reliax.warehouse.bundles import load_bundle
from reliax.warehouse.database import writing
from reliax.warehouse.standing import DRIFT_ALARM, OUTCOME_BREACH, Standing, load_standing

_NOT_PROMOTED = "The candidate was not promoted"


def breach_topic(bundle_id: str) -> str:
    return f"breach:{bundle_id}"


def candidate_topic(bundle_id: str) -> str:
    return f"candidate:{bundle_id}"


def approve(monitor: Monitor, bundle_id: str, by: str, reason: str | None = None) -> str:
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        if bundle_id in standing.active.values():
            return f"Bundle {bundle_id} is already active."
        proposal = _waiting(monitor, standing, bundle_id)
        if stale := staleness(monitor, standing, proposal):
            again = monitor.command("recalibrate", f"--date {monitor.today()}")
            raise ReliaxError(f"candidate {bundle_id} is stale: {stale}. Fit another with: {again}")
        store_assessor(connection, monitor.name, load_assessor(connection, monitor, bundle_id))
        details = {name: proposal.figures[name] for name in ("model_version", "replaces")}
        details["proposal"] = proposal.sequence
        audit.append(connection, monitor.name, "promote", bundle_id, actor=by, reason=reason, details=details)
        said = f"{by} approved bundle {bundle_id}. It is now active, and its drift test starts afresh."
        topics = [candidate_topic(bundle_id)]
        if replaced := details["replaces"]:
            topics += _topics_of(replaced)
        _resolve(connection, monitor, topics, recovery("A new bundle is active", said))
    return said


def reject(monitor: Monitor, bundle_id: str, by: str, reason: str | None = None) -> str:
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        withdrawn = {entry.subject for entry in audit.entries(connection, monitor.name, "reject", "lapse")}
        if bundle_id in withdrawn and not (standing.pending and standing.pending.subject == bundle_id):
            return f"Candidate {bundle_id} is no longer waiting."
        _waiting(monitor, standing, bundle_id)
        audit.append(connection, monitor.name, "reject", bundle_id, actor=by, reason=reason)
        said = f"{by} rejected candidate {bundle_id}. The active bundle stays."
        _resolve(connection, monitor, [candidate_topic(bundle_id)], recovery(_NOT_PROMOTED, said))
    return said


def lapse_if_stale(monitor: Monitor, day: date | None = None) -> str | None:
    """Lapses the waiting candidate if it is stale, or has waited too long by the clock or by `day`."""
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        if (proposal := standing.pending) is None:
            return None
        reason, limit = staleness(monitor, standing, proposal), monitor.schedule.approval_days
        if reason is None and day and (day - date.fromisoformat(proposal.figures["date"])).days > limit:
            reason = f"nobody answered within {limit} days"
        if reason is None:
            return None
        audit.append(connection, monitor.name, "lapse", proposal.subject, reason=reason)
        said = f"Candidate {proposal.subject} lapsed: {reason}."
        topic = candidate_topic(proposal.subject)
        outbox.resolve(connection, monitor, topic, day or monitor.today(), recovery(_NOT_PROMOTED, said))
    return said


def rollback(monitor: Monitor, bundle_id: str | None, by: str, reason: str | None = None) -> str:
    """Withdraws the named active bundle, or goes back to the named earlier one."""
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        require_bundle(monitor, standing)
        latest = max(standing.last_change.values(), key=lambda entry: entry.sequence)
        if latest.action == "rollback" and bundle_id in (None, latest.subject, latest.figures["to"]):
            return f"Bundle {latest.subject} is already rolled back. To go further, name an earlier bundle."
        bundle_id = bundle_id or latest.subject
        version, lineage = next(
            ((v, names) for v, names in standing.lineage.items() if bundle_id in names), (None, [])
        )
        if not lineage:
            raise ReliaxError(f"{bundle_id} is neither active nor an earlier bundle of {monitor.name}")
        if len(lineage) == 1 and len(standing.active) == 1:
            raise ReliaxError(
                f"{bundle_id} is the only bundle of {monitor.name}, so there is none to go back to"
            )
        withdrawn = lineage[-1]
        target = bundle_id if bundle_id != withdrawn else lineage[-2] if len(lineage) > 1 else None
        details = {"model_version": version, "to": target}
        entry = audit.append(
            connection, monitor.name, "rollback", withdrawn, actor=by, reason=reason, details=details
        )
        said = f"{by} rolled back bundle {withdrawn}. "
        said += f"Bundle {target} is active again." if target else f"Model version {version} has no bundle."
        if target and standing.suspensions[target]:
            said += " Its guarantee is still suspended."
        alert = Alert("warning", "A bundle was rolled back", said)
        _resolve(connection, monitor, _topics_of(withdrawn), alert)
        _announce(connection, monitor, entry, alert)
    return said


def clear_alarm(monitor: Monitor, bundle_id: str | None, by: str, reason: str) -> str:
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        suspended = [name for name in _active(monitor, standing, bundle_id) if standing.suspensions[name]]
        for name in suspended:
            scored_until = max(intake.day_states(connection, monitor.name), default=None)
            _clear(connection, monitor, name, list(standing.suspensions[name]), by, reason, scored_until)
            drift_test.restart(connection, monitor, load_bundle(connection, monitor.name, name))
    if not suspended:
        return "No drift alarm or outcome breach is in force."
    return f"{by} cleared the suspension of bundle {', '.join(suspended)}. The drift test starts afresh."


def waive(monitor: Monitor, bundle_id: str | None, until: date, by: str, reason: str) -> str:
    """A later waiver replaces an earlier one, so a past date ends it."""
    said = f"Decisions up to {until} are routed as usual, and their records carry no guarantee."
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        for name in _active(monitor, standing, bundle_id):
            if standing.waived_until(name) != until:
                entry = audit.append(
                    connection, monitor.name, "waive", name, actor=by, reason=reason, details={"until": until}
                )
                alert = Alert(
                    "warning", "The guarantee is waived", f"{by} granted a waiver: {reason}", effect=said
                )
                _announce(connection, monitor, entry, alert)
    return said


def void(monitor: Monitor, batch: int | date, by: str, reason: str) -> str:
    """Takes a batch, by its number or its day, out of the evidence and of every test."""
    with writing(monitor.name) as connection:
        standing = load_standing(connection, monitor.name)
        number = _batch_number(connection, monitor, batch)
        if number in standing.voided:
            return f"Batch {number} is already void."
        counted = [
            name
            for lineage in standing.lineage.values()
            for name in lineage
            if any(
                step.batch == number for step in drift_steps.counted_steps(connection, monitor.name, name, ())
            )
        ]
        standing.apply(audit.append(connection, monitor.name, "void", str(number), actor=by, reason=reason))
        decisions = records.decisions_by_day(connection, monitor.name, [number])
        intake.reopen_after(connection, monitor.name, number, [day for _, day in decisions])
        said = f"{by} voided batch {number}, of {sum(decisions.values()):,} decisions. "
        said += "Score the resend to replace them."
        for name in counted:
            alarmed = drift_test.replay(
                connection, monitor, standing, load_bundle(connection, monitor.name, name)
            )
            if not alarmed and DRIFT_ALARM in standing.suspensions[name]:
                why = f"without voided batch {number}, the test does not alarm"
                _clear(connection, monitor, name, [DRIFT_ALARM], by, why)
                said += " Without it the drift test does not alarm, so the alarm is cleared."
    return said


def _waiting(monitor: Monitor, standing: Standing, bundle_id: str) -> Entry:
    if standing.pending is None or standing.pending.subject != bundle_id:
        waiting = (
            f"the one that waits is {standing.pending.subject}" if standing.pending else "none is waiting"
        )
        raise ReliaxError(
            f"{bundle_id} is not a candidate of {monitor.name} that passed the gates and waits; {waiting}"
        )
    return standing.pending


def _active(monitor: Monitor, standing: Standing, bundle_id: str | None) -> list[str]:
    require_bundle(monitor, standing)
    active = list(standing.active.values())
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
    audit.append(connection, monitor.name, "clear", bundle_id, actor=by, reason=reason, details=details)
    topics = {DRIFT_ALARM: drift_topic(bundle_id), OUTCOME_BREACH: breach_topic(bundle_id)}
    alert = recovery("The suspension is cleared", f"{by} cleared it for bundle {bundle_id}: {reason}")
    _resolve(connection, monitor, [topics[cause] for cause in causes], alert)


def _topics_of(bundle_id: str) -> list[str]:
    """Those that end when the bundle stops serving."""
    return [drift_topic(bundle_id), breach_topic(bundle_id), expiry_topic(bundle_id)]


def _resolve(connection: sa.Connection, monitor: Monitor, topics: list[str], alert: Alert) -> None:
    """Dated today, even between replayed days: it tells when a person acted, as the audit log does."""
    for topic in topics:
        outbox.resolve(connection, monitor, topic, monitor.today(), alert)


def _announce(connection: sa.Connection, monitor: Monitor, entry: Entry, alert: Alert) -> None:
    outbox.notify(connection, monitor, f"{entry.action}:{entry.sequence}", monitor.today(), alert)
