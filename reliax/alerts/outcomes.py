"""What is said about outcomes."""

from collections.abc import Sequence
from datetime import date

from reliax.alerts.content import Alert, recovery
from reliax.config import Monitor

FEED_TOPIC = "outcomes_feed"


def refused(monitor: Monitor, day: date, faults: Sequence[str]) -> Alert:
    return Alert(
        severity="critical",
        title="Outcomes were refused",
        summary=f"As of {day}, the outcomes feed holds data that cannot be loaded.",
        details=tuple(faults),
        effect="Routes do not change. Those outcomes count as missing, so a breach could go unseen.",
        next_step="Mend or remove the file, and run the check again. The other files were loaded.",
        command=monitor.command("outcomes", f"--date {day}"),
    )


def readable(day: date) -> Alert:
    return recovery("The outcomes feed can be read again", f"On {day}, no file was refused.")
