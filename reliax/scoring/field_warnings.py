"""The warning about fields that moved or broke. The day's scoring and the weekly check share one topic."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.content import Alert, Option, recovery
from reliax.alerts.tables import alerts
from reliax.config import Monitor
from reliax.formatting import named
from reliax.governance import audit_log
from reliax.governance.events import Event
from reliax.scoring.investigation import investigate, worst_few

TOPIC = "psi"
# A movement that was told or acknowledged is news again when its PSI has grown by this factor.
GROWTH = 1.5
_REMINDER_DAYS = 91


class Acknowledge(Event):
    """The subject is the field."""

    action = "acknowledge"

    bundle_id: str
    psi: float


@dataclass(frozen=True)
class Movement:
    bundle_id: str
    field: str
    psi: float
    broken: bool
    words: str


def warn(
    connection: sa.Connection,
    monitor: Monitor,
    first: date,
    last: date,
    moved: Sequence[Movement],
    voided: Collection[int],
) -> None:
    """A broken field gets the usual reminders, and others one a quarter."""
    silenced = acknowledged(connection, monitor.name)
    moved = [
        m
        for m in sorted(moved, key=lambda m: -m.psi)
        if m.psi > GROWTH * silenced.get((m.bundle_id, m.field), 0)
    ]
    told_on, told = open_warning(connection, monitor.name)
    news = {m.field: round(m.psi, 3) for m in moved if m.psi > GROWTH * told.get(m.field, 0)}
    broken = [movement.field for movement in moved if movement.broken]
    if not (news or broken or (moved and told_on and (last - told_on).days >= _REMINDER_DAYS)):
        return
    level = json.dumps(told | news, sort_keys=True)
    if not outbox.due(connection, monitor, TOPIC, level, last):
        return
    days = f"On {last}" if first == last else f"From {first} to {last}"
    details, cause = worst_few([movement.words for movement in moved]), ""
    for found in investigate(connection, monitor, first, last, list(voided), moved[0].bundle_id):
        if found.fields:
            cause = f" {found.headline}"
            # A fault in one segment looks small over the whole book.
            details = found.lines if found.segments else [*details, found.lines[-1]]
    alert = Alert(
        severity="warning",
        title=f"The feed looks broken in {named(broken, 3)}"
        if broken
        else f"The score has moved: {named([movement.field for movement in moved], 3)}",
        summary=f"{days}, these differ from the reference by more than chance allows. "
        f"No drift alarm is in force.{cause}",
        details=tuple(details),
        effect="This warning changes no route and suspends nothing."
        + " As always, a row with an unusual value goes to REVIEW, until the feed is mended." * bool(broken),
        options=(
            Option("To see more", monitor.command("investigate", f"--date {first} --until {last}")),
            Option(
                "If it is known and right, silence it until it grows",
                monitor.command("acknowledge", '--by NAME --reason "WHY"'),
            ),
        ),
    )
    outbox.raise_alert(connection, monitor, TOPIC, level, last, alert)


def end_warning(connection: sa.Connection, monitor: Monitor, day: date, title: str, summary: str) -> None:
    outbox.resolve(connection, monitor, TOPIC, day, recovery(title, summary))


def open_warning(connection: sa.Connection, monitor: str) -> tuple[date | None, dict[str, float]]:
    """When it was last said, and each field's PSI as it was told."""
    query = sa.select(alerts.c.kind, alerts.c.state, alerts.c.alert_date).filter_by(
        monitor=monitor, topic=TOPIC
    )
    last = connection.execute(query.order_by(alerts.c.alert_id.desc()).limit(1)).first()
    if last is None or last.kind == "recovered":
        return None, {}
    # Release 0.2.0 stored only the worst status.
    return last.alert_date, json.loads(last.state) if last.state.startswith("{") else {}


def acknowledged(connection: sa.Connection, monitor: str) -> Mapping[tuple[str, str], float]:
    """The PSI that a person last accepted, by bundle and field."""
    entries = audit_log.entries(connection, monitor, Acknowledge)
    return {(entry.event.bundle_id, entry.subject): entry.event.psi for entry in entries}
