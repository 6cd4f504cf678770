"""Approving, rejecting and rolling back. Each step is one transaction, and doing it twice changes nothing."""

from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor
from reliax.dates import is_plausible
from reliax.errors import ReliaxError
from reliax.governance import audit_log
from reliax.governance.assessors import load_assessor, store_assessor
from reliax.governance.audit_log import Entry
from reliax.governance.conditions import require_bundle, staleness
from reliax.governance.events import Event, Lapse, Promote, Propose, Reject, Rollback
from reliax.governance.registry import describe_bundle
from reliax.governance.state import MonitorState, load_state
from reliax.governance.topics import announce, candidate_topic, resolve_today, topics_of
from reliax.scores import source_of
from reliax.warehouse.database import reading, writing

_NOT_PROMOTED = "The candidate was not promoted"


def approve(
    monitor: Monitor, bundle_id: str, by: str, reason: str | None = None, user: str | None = None
) -> str:
    """`user` is the id of the person whom `by` names, where the two differ."""
    check_approver(monitor, user or by)
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        if bundle_id in state.active.values():
            return f"Bundle {bundle_id} is already active."
        proposal = _waiting(monitor, state, bundle_id)
        if stale := staleness(monitor, state, proposal):
            again = monitor.command("recalibrate", f"--date {monitor.today()}")
            raise ReliaxError(f"candidate {bundle_id} is stale: {stale}. Fit another with: {again}")
        assessor = load_assessor(connection, monitor, bundle_id)
        source_of(monitor).check(assessor.bundle)
        store_assessor(connection, monitor.name, assessor)
        candidate = proposal.event
        event = Promote(
            model_version=candidate.model_version, replaces=candidate.replaces, proposal=proposal.sequence
        )
        audit_log.append(connection, monitor.name, event, bundle_id, actor=by, reason=reason)
        said = f"{by} approved bundle {bundle_id}. It is now active, and its drift test starts afresh."
        topics = [candidate_topic(bundle_id)]
        if replaced := candidate.replaces:
            topics += topics_of(replaced)
        resolve_today(connection, monitor, topics, recovery("A new bundle is active", said))
    return said


def reject(
    monitor: Monitor, bundle_id: str, by: str, reason: str | None = None, user: str | None = None
) -> str:
    check_approver(monitor, user or by)
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        withdrawn = {entry.subject for entry in audit_log.entries(connection, monitor.name, Reject, Lapse)}
        if bundle_id in withdrawn and not (state.pending and state.pending.subject == bundle_id):
            return f"Candidate {bundle_id} is no longer waiting."
        _waiting(monitor, state, bundle_id)
        audit_log.append(connection, monitor.name, Reject(), bundle_id, actor=by, reason=reason)
        said = f"{by} rejected candidate {bundle_id}. The active bundle stays."
        resolve_today(connection, monitor, [candidate_topic(bundle_id)], recovery(_NOT_PROMOTED, said))
    return said


def lapse_if_stale(monitor: Monitor, day: date | None = None) -> str | None:
    """Lapses the waiting candidate if it is stale, or has waited too long by the clock or by `day`."""
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        if (proposal := state.pending) is None:
            return None
        reason, limit = staleness(monitor, state, proposal), monitor.schedule.approval_days
        # A replay of the past keeps its own calendar. Scheduled runs, for yesterday, go by the clock.
        replayed = day and (monitor.day_of(proposal.recorded_at) - day).days > 1
        if reason is None and day and replayed and (day - proposal.event.date).days > limit:
            reason = f"nobody answered within {limit} days"
        return lapse(connection, monitor, proposal, day or monitor.today(), reason) if reason else None


def lapse(
    connection: sa.Connection, monitor: Monitor, proposal: Entry[Propose], day: date, reason: str
) -> str:
    audit_log.append(connection, monitor.name, Lapse(), proposal.subject, reason=reason)
    said = f"Candidate {proposal.subject} lapsed: {reason}."
    outbox.resolve(connection, monitor, candidate_topic(proposal.subject), day, recovery(_NOT_PROMOTED, said))
    return said


def rollback(monitor: Monitor, bundle_id: str | None, by: str, reason: str | None = None) -> str:
    """Withdraws the named active bundle, or goes back to the named earlier one."""
    with writing(monitor.name, create=False) as connection:
        state = load_state(connection, monitor.name)
        require_bundle(monitor, state)
        latest = max(state.last_change.values(), key=lambda entry: entry.sequence)
        if isinstance(latest.event, Rollback) and bundle_id in (None, latest.subject, latest.event.to):
            return f"Bundle {latest.subject} is already rolled back. To go further, name an earlier bundle."
        bundle_id = bundle_id or latest.subject
        version, lineage = next(
            ((v, names) for v, names in state.lineage.items() if bundle_id in names), (None, [])
        )
        if not lineage:
            raise ReliaxError(f"{bundle_id} is neither active nor an earlier bundle of {monitor.name}")
        # One with an impossible date must be able to go, so that the monitor can be calibrated again.
        sound = is_plausible(describe_bundle(connection, monitor.name, bundle_id).period_end.date())
        if sound and len(lineage) == 1 and len(state.active) == 1:
            raise ReliaxError(
                f"{bundle_id} is the only bundle of {monitor.name}, so there is none to go back to"
            )
        withdrawn = lineage[-1]
        target = bundle_id if bundle_id != withdrawn else lineage[-2] if len(lineage) > 1 else None
        event = Rollback(model_version=version, to=target)
        entry = audit_log.append(connection, monitor.name, event, withdrawn, actor=by, reason=reason)
        said = f"{by} rolled back bundle {withdrawn}. "
        without = f"Model version {version} has no bundle." if version else f"{monitor.name} has no bundle."
        said += f"Bundle {target} is active again." if target else without
        if target and state.suspensions[target]:
            said += " Its guarantee is still suspended."
        alert = Alert("warning", "A bundle was rolled back", said)
        resolve_today(connection, monitor, topics_of(withdrawn), alert)
        announce(connection, monitor, entry, alert)
    return said


def waiting_candidate(monitor: Monitor) -> Entry[Propose] | None:
    """Its `propose` entry. One that has gone stale or waited too long lapses here."""
    # By the clock alone: a candidate may have been fitted as of a day long past.
    lapse_if_stale(monitor)
    with reading() as connection:
        return load_state(connection, monitor.name).pending


def answer(
    monitor: Monitor, bundle_id: str, approved: bool, by: str, reason: str | None, user: str | None = None
) -> str:
    """The first decision on a candidate stands. A later answer that disagrees with it is an error."""
    proposal = waiting_candidate(monitor)
    if proposal and proposal.subject == bundle_id:
        return (approve if approved else reject)(monitor, bundle_id, by, reason, user)
    with reading() as connection:
        decisions = audit_log.entries(connection, monitor.name, Promote, Reject, Lapse)
        earlier = [entry for entry in decisions if entry.subject == bundle_id][-1]
    outcomes: dict[type[Event], str] = {
        Promote: f"was already approved by {earlier.actor}",
        Reject: f"was already rejected by {earlier.actor}",
        Lapse: f"had lapsed: {earlier.reason}",
    }
    said = f"The answer of {by} changed nothing, since candidate {bundle_id} {outcomes[type(earlier.event)]}."
    if approved != isinstance(earlier.event, Promote):
        undo = monitor.command("rollback", f"{bundle_id} --by NAME")
        raise ReliaxError(said if approved else f"{said} To undo that: {undo}")
    return said


def _waiting(monitor: Monitor, state: MonitorState, bundle_id: str) -> Entry[Propose]:
    if state.pending is None or state.pending.subject != bundle_id:
        waiting = f"the one that waits is {state.pending.subject}" if state.pending else "none is waiting"
        raise ReliaxError(
            f"{bundle_id} is not a candidate of {monitor.name} that passed the gates and waits; {waiting}"
        )
    return state.pending


def check_approver(monitor: Monitor, user: str) -> None:
    if (approvers := monitor.schedule.approvers) and user not in approvers:
        raise ReliaxError(
            f"{user!r} may not answer for {monitor.name}: `schedule.approvers` names {', '.join(approvers)}"
        )
