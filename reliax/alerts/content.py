"""What an alert says, apart from how it is shown. It holds aggregates, and all of it is plain text."""

from dataclasses import dataclass

from reliax.config.alerts import Severity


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
