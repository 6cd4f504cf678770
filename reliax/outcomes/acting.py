"""What follows from a check: a suspension, and alerts."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.governance import audit_log
from reliax.governance.state import OUTCOME_BREACH, MonitorState
from reliax.governance.topics import breach_topic
from reliax.outcomes import messages as said
from reliax.outcomes import stored_checks
from reliax.outcomes.messages import Finding, Overdue


def cleared_cohorts(connection: sa.Connection, monitor: str, horizon: int) -> dict[str, date]:
    """For each bundle, the last cohort that had been checked when a person last cleared its breach."""
    proven_at, cleared = {}, {}
    for entry in audit_log.entries(connection, monitor, "suspend", "clear"):
        if entry.figures.get("cause") == OUTCOME_BREACH:
            proven_at[entry.subject] = entry.figures.get("horizon_days", horizon)
        elif OUTCOME_BREACH in entry.figures.get("causes", ()):
            seen = stored_checks.checked_before(connection, monitor, entry.sequence)
            if seen.last_decision_date:
                # Cohorts that proved it at an early horizon must not prove it again at the later ones.
                last_due = seen.check_date - timedelta(min(horizon, proven_at[entry.subject]))
                cleared[entry.subject] = min(last_due, seen.last_decision_date)
    return cleared


def suspend_breached(
    connection: sa.Connection,
    monitor: Monitor,
    standing: MonitorState,
    day: date,
    findings: Sequence[Finding],
) -> list[str]:
    """Suspends each bundle whose breach is newly proven, and names them."""
    suspended = []
    for bundle_id in dict.fromkeys(finding.bundle_id for finding in findings if finding.verdict == "breach"):
        if OUTCOME_BREACH in standing.suspensions[bundle_id]:
            continue
        proofs = _proofs(findings, bundle_id)
        details = {
            "cause": OUTCOME_BREACH,
            "date": day,
            "began": proofs[0].began,
            "horizon_days": min(proof.horizon_days for proof in proofs),
            "proof": asdict(proofs[0]),
        }
        standing.apply(audit_log.append(connection, monitor.name, "suspend", bundle_id, details=details))
        if bundle_id in standing.active.values():
            _alert_on_breach(connection, monitor, standing, day, bundle_id, proofs)
        else:
            alert = said.past_breach(day, bundle_id, proofs)
            outbox.notify(connection, monitor, f"past_{breach_topic(bundle_id)}", day, alert)
        suspended.append(bundle_id)
    return suspended


def alert_on_claims(
    connection: sa.Connection,
    monitor: Monitor,
    standing: MonitorState,
    day: date,
    findings: Sequence[Finding],
) -> None:
    breached = [name for name in standing.active.values() if OUTCOME_BREACH in standing.suspensions[name]]
    for bundle_id in breached:
        _alert_on_breach(connection, monitor, standing, day, bundle_id, _proofs(findings, bundle_id))
    warnings = [f for f in findings if f.verdict == "warning" and f.bundle_id in standing.active.values()]
    # A breach says all that a warning about the same bundle would.
    if unsaid := [finding for finding in warnings if finding.bundle_id not in breached]:
        state = f"{max(finding.horizon_days for finding in unsaid)} days"
        alert = said.early_warning(monitor, day, unsaid)
        outbox.raise_alert(connection, monitor, said.WARNING_TOPIC, state, day, alert)
    elif not warnings and not breached:
        outbox.resolve(connection, monitor, said.WARNING_TOPIC, day, said.no_warning(day))


def alert_on_arrival(connection: sa.Connection, monitor: Monitor, day: date, late: Sequence[Overdue]) -> None:
    if late:
        state = ", ".join(str(overdue.horizon_days) for overdue in late)
        alert = said.overdue(monitor, day, late)
        outbox.raise_alert(connection, monitor, said.OVERDUE_TOPIC, f"{state} days", day, alert)
    else:
        outbox.resolve(connection, monitor, said.OVERDUE_TOPIC, day, said.arrived(day))


def _proofs(findings: Sequence[Finding], bundle_id: str) -> list[Finding]:
    """The strongest first."""
    proofs = (found for found in findings if found.verdict == "breach" and found.bundle_id == bundle_id)
    return sorted(proofs, key=lambda proof: -proof.evidence)


def _alert_on_breach(
    connection: sa.Connection,
    monitor: Monitor,
    standing: MonitorState,
    day: date,
    bundle_id: str,
    proofs: Sequence[Finding],
) -> None:
    suspension = standing.suspensions[bundle_id][OUTCOME_BREACH].figures
    waived_until = standing.waived_until(bundle_id)
    alert = said.breach(monitor, day, bundle_id, suspension["date"], proofs, waived_until)
    state = "breach" if proofs else "unproven"
    outbox.raise_alert(connection, monitor, breach_topic(bundle_id), state, day, alert)
