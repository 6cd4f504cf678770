"""Alarms and people's decisions, from the audit log, placed on the calendar of the decisions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from reliax.reports.dashboard import figures
from reliax.reports.dashboard.plot import Label, Plot, Shape
from reliax.warehouse.audit import Entry
from reliax.warehouse.standing import DRIFT_ALARM

ACTIONS = ("score", "suspend", "clear", "promote", "rollback", "reject", "waive", "void", "policy")
_FLAG_WIDTH = 34


@dataclass(frozen=True)
class Event:
    number: int
    day: date | None  # None before the first day was scored
    text: str
    alarm: bool
    entry: Entry


def events_in(entries: Iterable[Entry]) -> list[Event]:
    """A decision is placed after the last day scored by then: in a backfill the clock says nothing."""
    events: list[Event] = []
    scored = None
    for entry in entries:
        if entry.action == "score":
            scored = max(scored or date.min, date.fromisoformat(entry.figures["run_date"]))
        elif entry.action != "policy" or scored:
            alarm = entry.action == "suspend"
            day = date.fromisoformat(entry.figures["date"]) if alarm else scored
            events.append(Event(len(events) + 1, day, _in_words(entry), alarm, entry))
    return events


def mark(plot: Plot, events: Sequence[Event]) -> None:
    """A numbered flag for each event. Those too close to tell apart share one."""
    placed = [
        (plot.across(event.day.toordinal() + (0.5 if event.alarm else 1)), event)
        for event in events
        if event.day
    ]
    flags: dict[float, list[Event]] = defaultdict(list)
    for across, event in sorted(placed, key=lambda pair: pair[0]):
        style = "alarm" if event.alarm else "change"
        plot.shapes.append(Shape(f"M{across} 18V{plot.height - plot.bottom}", f"marker {style}"))
        last = max(flags, default=-_FLAG_WIDTH)
        flags[last if across - last < _FLAG_WIDTH else across].append(event)
    for across, together in flags.items():
        text = str(together[0].number) + (f"–{together[-1].number}" if len(together) > 1 else "")
        style = "alarm" if any(event.alarm for event in together) else "change"
        width = 10 + 7 * len(text)
        tip = "\n".join(f"{event.number}. {event.text}" for event in together)
        plot.shapes.append(Shape(f"M{across - 8:g} 2h{width}v17h-{width}z", f"flag {style}", tip))
        plot.labels.append(Label(round(across - 8 + width / 2, 1), 15, text, style="on-flag"))


def _in_words(entry: Entry) -> str:
    subject, details = entry.subject, entry.figures
    match entry.action:
        case "suspend":
            cause = "Drift ALARM" if details["cause"] == DRIFT_ALARM else "Outcomes proved a breach"
            return f"{cause}: the guarantee of bundle {subject} was suspended."
        case "clear":
            return f"The suspension of bundle {subject} was cleared."
        case "promote":
            return f"Bundle {subject} became active."
        case "rollback":
            return f"Bundle {subject} was rolled back."
        case "reject":
            return f"Candidate {subject} was rejected."
        case "waive":
            return f"The guarantee was waived until {figures.day(date.fromisoformat(details['until']))}."
        case "void":
            return f"Batch {subject} was voided."
        case _:
            return f"The policy changed to {subject}."
