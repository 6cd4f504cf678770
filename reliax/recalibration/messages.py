"""What is said about a candidate bundle."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta

import sqlalchemy as sa

from reliax.alerts.content import Alert, Option
from reliax.config import Monitor
from reliax.formatting import counted, named
from reliax.governance.audit_log import Entry
from reliax.governance.conditions import bundle_conditions, lapses_at
from reliax.governance.events import Gate, Propose, SideBySide
from reliax.governance.state import COVERAGE_LOSS, load_state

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
    lapses = f"at {lapses_at(monitor, proposal).astimezone(monitor.timezone):%Y-%m-%d %H:%M %Z}"
    if (monitor.day_of(proposal.recorded_at) - candidate.date).days > 1:
        # A replay of the past counts the days by its own calendar.
        lapses = f"after {counted(monitor.schedule.approval_days, 'day')}"
    summary = (
        f"{'Provisional bundle' if candidate.provisional else 'Bundle'} {proposal.subject} was fitted "
        f"on {fitted_on(candidate)}, and passed every gate on {candidate.date}. {who}"
        f"Unanswered, it lapses {lapses}."
    )
    comparison = candidate.comparison
    if candidate.replaces is None:
        effect = f"Approval gives model version {candidate.model_version} its first bundle."
    else:
        state = load_state(connection, monitor.name)
        now = bundle_conditions(connection, monitor, state, candidate.replaces)
        day = max(candidate.date, monitor.today() - timedelta(1))
        effect = f"Approval replaces bundle {candidate.replaces}, and starts the drift test afresh."
        if now.waived_on(day):
            effect += " It ends the waiver, so records carry a guarantee again."
        elif list(state.suspensions[candidate.replaces]) == [COVERAGE_LOSS]:
            effect += " Records claim no guarantee now, and would again carry one."
        elif now.segments:
            effect += f" It ends the suspension of {named(now.segments)}."
        elif now.suspension_on(day):
            effect += " It ends the suspension, under which no decision is routed ALLOW."
            comparison = tuple(
                replace(row, incumbent="100% (suspended)") if row.label == REVIEW_SHARE else row
                for row in comparison
            )
    return ApprovalRequest(proposal.subject, summary, effect, candidate.cautions, candidate.gates, comparison)


def fitted_on(candidate: Propose) -> str:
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


def no_candidate(monitor: Monitor, day: date, reason: str, causes: Collection[str]) -> Alert:
    """`causes` are those of the active bundle's suspensions."""
    effect = "The active bundle stays."
    if causes:
        mild = list(causes) == [COVERAGE_LOSS]
        effect = "Records still claim no guarantee." if mild else "The guarantee stays suspended."
    return Alert(
        severity="warning" if causes else "info",
        title="No new bundle yet",
        summary=f"On {day}, Reliax tried to fit a bundle to replace the active one. {reason}",
        effect=effect,
        next_step="The gate tries again as outcomes land. If you hold other calibration data, offer it.",
        command=monitor.command("recalibrate", f"--date {day} --data FILE"),
    )
