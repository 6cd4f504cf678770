"""Alarms and people's decisions, from the audit log, placed on the calendar of the decisions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from reliax import formatting
from reliax.governance.audit_log import Entry
from reliax.governance.state import DRIFT_ALARM
from reliax.reports.dashboard.plot import Label, Plot, Shape

ACTIONS = ("score", "suspend", "clear", "promote", "rollback", "waive", "void", "policy")


@dataclass(frozen=True)
class Event:
    day: date | None  # None before the first day was scored
    name: str
    text: str
    entry: Entry

    @property
    def style(self) -> str:
        return "alarm" if self.entry.action == "suspend" else "change"


def events_in(entries: Iterable[Entry]) -> list[Event]:
    """Newest first. A change is put after the last day scored, since in a backfill the clock misleads."""
    events = []
    scored = None
    for entry in entries:
        if entry.action == "score":
            scored = max(scored or date.min, date.fromisoformat(entry.figures["run_date"]))
        elif entry.action != "policy" or scored:
            day = date.fromisoformat(entry.figures["date"]) if entry.action == "suspend" else scored
            events.append(Event(day, *_in_words(entry), entry))
    return events[::-1]


def mark(plot: Plot, events: Sequence[Event]) -> None:
    """A line for each event, and a flag to its right or left where there is room."""
    taken: list[tuple[float, float]] = []
    for event in events:
        if event.day is None:
            continue
        across = plot.across(event.day.toordinal() + (0.5 if event.style == "alarm" else 1))
        tip, width = f"{formatting.day(event.day)}: {event.text}", 12 + 7 * len(event.name)
        plot.shapes.append(Shape(f"M{across} 2V{plot.height - plot.bottom}", f"marker {event.style}", tip))
        for start in (across, round(across - width, 1)):
            if start >= 0 and all(start + width < left or start > right for left, right in taken):
                taken.append((start, start + width))
                plot.shapes.append(Shape(f"M{start} 2h{width}v17h-{width}z", f"flag {event.style}", tip))
                plot.labels.append(Label(round(start + width / 2, 1), 15, event.name, style="on-flag"))
                break


def _in_words(entry: Entry) -> tuple[str, str]:
    subject, details = entry.subject, entry.figures
    match entry.action:
        case "suspend" if details["cause"] == DRIFT_ALARM:
            return "Drift ALARM", f"The drift test suspended the guarantee of bundle {subject}."
        case "suspend":
            return "Breach", f"Outcomes proved a breach of the guarantee of bundle {subject}."
        case "clear":
            return "Cleared", f"The suspension of bundle {subject} was cleared."
        case "promote":
            return "New bundle", f"Bundle {subject} became active."
        case "rollback":
            return "Rollback", f"Bundle {subject} was rolled back."
        case "waive":
            return (
                "Waiver",
                f"The guarantee was waived until {formatting.day(date.fromisoformat(details['until']))}.",
            )
        case "void":
            return "Voided", f"Batch {subject} was voided."
        case _:
            return "New policy", f"The policy changed to {subject}."
