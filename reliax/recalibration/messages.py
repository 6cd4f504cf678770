"""What is said about a candidate bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.alerts.content import Alert, Option
from reliax.config import Monitor
from reliax.formatting import named
from reliax.governance.audit_log import Entry
from reliax.governance.conditions import bundle_conditions, lapses_at
from reliax.governance.events import Gate, Propose, SideBySide
from reliax.governance.state import load_state

REVIEW_SHARE = "Review share, later rows"


@dataclass(frozen=True)
class ApprovalRequest:
    """What the approver is told, alike in an alert, in Airflow and in the terminal."""

    candidate: str
    summary: str  # its source, who may answer and when it lapses
    effect: str  # what approval changes, as the monitor stands now
    cautions: tuple[str, ...]
    gates: tuple[Gate, ...]
    comparison: tuple[SideBySide, ...]


def approval_request(
    connection: sa.Connection, monitor: Monitor, proposal: Entry[Propose]
) -> ApprovalRequest:
    candidate, approvers = proposal.event, monitor.schedule.approvers
    who = f"Only {' or '.join(approvers)} may answer. " if approvers else ""
    lapses = lapses_at(monitor, proposal).astimezone(monitor.timezone)
    summary = (
        f"{'Provisional bundle' if candidate.provisional else 'Bundle'} {proposal.subject} was fitted "
        f"on {source_of(candidate)}, and passed every gate on "
        f"{candidate.date}. {who}"
        f"Unanswered, it lapses at {lapses:%Y-%m-%d %H:%M %Z}."
    )
    comparison = candidate.comparison
    if candidate.replaces is None:
        effect = f"Approval gives model version {candidate.model_version} its first bundle."
    else:
        now = bundle_conditions(connection, monitor, load_state(connection, monitor.name), candidate.replaces)
        day = max(candidate.date, monitor.today() - timedelta(1))
        effect = f"Approval replaces bundle {candidate.replaces}, and starts the drift test afresh."
        if now.waived_on(day):
            effect += " It ends the waiver, so records carry a guarantee again."
        elif now.segments:
            effect += f" It ends the suspension of {named(now.segments)}."
        elif now.suspension_on(day):
            effect += " It ends the suspension, under which no decision is routed ALLOW."
            comparison = tuple(
                replace(row, incumbent="100% (suspended)") if row.label == REVIEW_SHARE else row
                for row in comparison
            )
    return ApprovalRequest(proposal.subject, summary, effect, candidate.cautions, candidate.gates, comparison)


def source_of(candidate: Propose) -> str:
    period = f"decisions of {candidate.fitted_from} to {candidate.fitted_until}"
    return f"{period} from {candidate.file or 'the warehouse'}"


def candidate_waits(monitor: Monitor, request: ApprovalRequest) -> Alert:
    rows = [row for row in request.comparison if row.label != "Bundle"]
    return Alert(
        severity="warning",
        title="A candidate bundle waits for approval",
        summary=" ".join([request.summary, *request.cautions]),
        details=tuple(f"{row.label}: {row.incumbent} → {row.candidate}" for row in rows),
        effect=f"Nothing changes until a named person approves it. {request.effect}",
        options=(
            Option("To promote it", monitor.command("approve", f"{request.candidate} --by NAME")),
            Option("To turn it down", monitor.command("reject", f"{request.candidate} --by NAME")),
        ),
    )


def no_candidate(monitor: Monitor, day: date, reasons: Sequence[str], suspended: bool) -> Alert:
    return Alert(
        severity="warning" if suspended else "info",
        title="The recalibration gate refused",
        summary=f"As of {day}, there is no candidate to replace the active bundle.",
        details=tuple(reasons),
        effect="The guarantee stays suspended." if suspended else "The active bundle stays.",
        next_step="The gate tries again as outcomes land. If you hold other calibration data, offer it.",
        command=monitor.command("recalibrate", f"--date {day} --data FILE"),
    )
