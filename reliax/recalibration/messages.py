"""What is said about a candidate bundle."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from reliax.alerts.content import Alert, Option
from reliax.config import Monitor


def candidate_waits(monitor: Monitor, bundle_id: str, proposal: Mapping[str, Any]) -> Alert:
    """`proposal` is the details of the `propose` entry."""
    last_day = date.fromisoformat(proposal["date"]) + timedelta(monitor.schedule.approval_days)
    summary = (
        f"Bundle {bundle_id} passed every gate on {proposal['date']}. Unanswered, it lapses after {last_day}."
    )
    rows = [row for row in proposal["comparison"] if row["label"] != "Bundle"]
    return Alert(
        severity="warning",
        title="A candidate bundle waits for approval",
        summary=" ".join([summary, *proposal["cautions"]]),
        details=tuple(f"{row['label']}: {row['incumbent']} → {row['candidate']}" for row in rows),
        effect="Nothing changes until a named person approves it.",
        options=(
            Option("To promote it", monitor.command("approve", f"{bundle_id} --by NAME")),
            Option("To turn it down", monitor.command("reject", f"{bundle_id} --by NAME")),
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
