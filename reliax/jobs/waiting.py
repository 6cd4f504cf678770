"""The candidate that waits for a person, for an approval step that runs beside the CLI."""

from datetime import UTC, datetime, timedelta

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.jobs import governance
from reliax.warehouse import audit
from reliax.warehouse.audit import Entry
from reliax.warehouse.database import reading
from reliax.warehouse.standing import load_standing


def waiting_candidate(monitor: Monitor) -> Entry | None:
    """Its `propose` entry. One that has gone stale or waited too long lapses here."""
    # By the clock alone: a candidate may have been fitted as of a day long past.
    governance.lapse_if_stale(monitor)
    with reading() as connection:
        return load_standing(connection, monitor.name).pending


def time_left(monitor: Monitor, proposal: Entry) -> timedelta:
    return proposal.recorded_at + timedelta(monitor.schedule.approval_days) - datetime.now(UTC)


def answer(monitor: Monitor, bundle_id: str, approved: bool, by: str, reason: str | None) -> str:
    """The first decision on a candidate stands. A later answer that disagrees with it is an error."""
    proposal = waiting_candidate(monitor)
    if proposal and proposal.subject == bundle_id:
        return (governance.approve if approved else governance.reject)(monitor, bundle_id, by, reason)
    with reading() as connection:
        decisions = audit.entries(connection, monitor.name, "promote", "reject", "lapse")
        earlier = [entry for entry in decisions if entry.subject == bundle_id][-1]
    outcomes = {
        "promote": f"was already approved by {earlier.actor}",
        "reject": f"was already rejected by {earlier.actor}",
        "lapse": f"had lapsed: {earlier.reason}",
    }
    said = f"The answer of {by} changed nothing, since candidate {bundle_id} {outcomes[earlier.action]}."
    if approved != (earlier.action == "promote"):
        undo = monitor.command("rollback", f"{bundle_id} --by NAME")
        raise ReliaxError(said if approved else f"{said} To undo that: {undo}")
    return said
