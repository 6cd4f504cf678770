"""What an alert says. It holds aggregates, and all of it is plain text that no channel may read as markup."""

import os
from dataclasses import dataclass

from reliax.config import Monitor
from reliax.config.alerts import Severity

_DETAILS_SHOWN, _OPTIONS_SHOWN = 20, 8
_ICONS = {"critical": "🔴", "warning": "🟠", "info": "🔵"}
# The topic of a monitor file that cannot be loaded.
FILE_TOPIC = "monitor_file"


@dataclass(frozen=True)
class Option:
    """One of several next steps, and the case that calls for it."""

    when: str
    command: str


@dataclass(frozen=True)
class Alert:
    severity: Severity
    title: str
    summary: str  # what happened, and since when
    details: tuple[str, ...] = ()
    effect: str | None = None  # what it does to routes
    next_step: str | None = None
    command: str | None = None
    chart: bytes | None = None  # PNG
    options: tuple[Option, ...] = ()


def recovery(title: str, summary: str) -> Alert:
    return Alert(severity="info", title=title, summary=summary)


@dataclass(frozen=True)
class Receipt:
    """Where a channel put a message."""

    room: str | None = None  # the Slack channel
    thread: str | None = None
    note: str | None = None  # what did not go with it


@dataclass(frozen=True)
class Message:
    """An alert on its way to one channel, in the parts that channels lay out."""

    monitor: Monitor
    alert: Alert
    kind: str = "notice"
    topic: str = "test"
    alert_id: int | None = None  # None if it bypasses the outbox
    follows: Receipt | None = None  # the last message of this problem
    repeats: Receipt | None = None  # the message just before, if it ended another problem in the same words

    @property
    def icon(self) -> str:
        return "🟢" if self.kind == "recovered" else _ICONS[self.alert.severity]

    @property
    def heading(self) -> str:
        title = " ".join(self.alert.title.split())
        return f"{self.monitor.name}{' (reminder)' * (self.kind == 'reminder')}: {title}"

    @property
    def details(self) -> list[str]:
        # One line each, so that a name with a line break cannot pose as another part of the message.
        shown = [" ".join(detail.split()) for detail in self.alert.details[:_DETAILS_SHOWN]]
        more = len(self.alert.details) - len(shown)
        return [*shown, f"and {more:,} more"] if more else shown

    @property
    def steps(self) -> list[tuple[str | None, str | None]]:
        """Words, and the command that goes with them."""
        alert = self.alert
        options = [(f"{option.when}:", option.command) for option in alert.options[:_OPTIONS_SHOWN]]
        first = f"Next: {alert.next_step}" if alert.next_step else alert.command and "Next:"
        return [(first, alert.command), *options]

    @property
    def link(self) -> str | None:
        airflow = os.environ.get("AIRFLOW__API__BASE_URL", "").rstrip("/")
        page = "" if self.topic == FILE_TOPIC else self.monitor.name
        return self.monitor.alerts.link or (f"{airflow}/reliax/{page}" if airflow else None)

    @property
    def text(self) -> str:
        lines = [f"[{self.alert.severity}] {self.heading}", self.alert.summary]
        lines += [f"  - {detail}" for detail in self.details]
        lines += [self.alert.effect] if self.alert.effect else []
        for words, command in self.steps:
            lines += filter(None, (words, command and f"  {command}"))
        return "\n".join(filter(None, (*lines, self.link)))
