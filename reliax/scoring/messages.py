"""What is said about the decisions feed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date

from reliax.alerts.content import Alert
from reliax.config import Monitor
from reliax.formatting import counted


def refused(monitor: Monitor, day: date, faults: Sequence[str]) -> Alert:
    return Alert(
        severity="critical",
        title="Decisions were refused",
        summary=f"As of {day}, the feed holds data that cannot be scored.",
        details=tuple(faults),
        effect="Those decisions have no record and no route until they are sent again.",
        next_step="Mend or remove the file, then score its day again. The next daily run also picks it up.",
        command=monitor.command("score", f"--date {day}"),
    )


def no_data(monitor: Monitor, first: date, last: date) -> Alert:
    return Alert(
        severity="warning",
        title="No decisions have arrived",
        summary=f"The feed holds no decisions from {first} to {last}, so nothing is known about drift.",
        effect="Nothing was routed on those days.",
        next_step="Check the export. The rows are scored when they come.",
        command=monitor.command("score", f"--date {first} --until {last}"),
    )


def quarantined(monitor: Monitor, day: date, batch: int, reasons: Counter[str], rows_read: int) -> Alert:
    return Alert(
        severity="warning",
        title="Many rows went to quarantine",
        summary=f"Batch {batch}, of {day}, sent {reasons.total():,} of {rows_read:,} rows to quarantine.",
        details=tuple(f"{counted(rows, 'row')}: {reason}" for reason, rows in reasons.most_common()),
        effect="Those rows have no record and are never released without a person.",
        next_step="See the `quarantine` table. Resend mended rows; to replace stored ones, void their batch.",
        command=monitor.command("status"),
    )


def no_bundle(monitor: Monitor, day: date, versions: Mapping[str | None, int]) -> Alert:
    return Alert(
        severity="critical",
        title="A model version has no bundle",
        summary=f"On {day}, decisions came from a model version that is not calibrated.",
        details=tuple(
            f"{version or '(blank)'}: {counted(rows, 'decision')}" for version, rows in versions.items()
        ),
        effect="Its decisions are routed BLOCK.",
        next_step="Fit a candidate from that version's calibration data, and approve it.",
        command=monitor.command("recalibrate", f"--date {day} --data FILE"),
    )


def expired(monitor: Monitor, day: date, bundle_id: str, last_valid_day: date) -> Alert:
    return Alert(
        severity="critical",
        title="The bundle has expired: the guarantee is suspended",
        summary=f"Under `policy.bundle_max_age_days`, bundle {bundle_id} was valid until {last_valid_day}.",
        effect="Its decisions are routed BLOCK, unless a waiver is in force.",
        next_step="Recalibrate, and approve the candidate.",
        command=monitor.command("recalibrate", f"--date {day}"),
    )
