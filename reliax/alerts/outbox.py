"""The outbox: one alert for each change of a topic's state, slow reminders, and word of recovery."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from reliax.alerts.content import Alert, Message, Option
from reliax.alerts.tables import alerts
from reliax.config import Monitor
from reliax.dates import is_plausible

_muted = ContextVar("muted", default=False)


@dataclass(frozen=True)
class StoredAlert:
    alert_id: int
    topic: str
    kind: str
    alert_date: date
    status: str
    last_error: str | None
    alert: Alert

    def message(self, monitor: Monitor) -> Message:
        return Message(monitor, self.alert, self.kind, self.topic, self.alert_id)


@contextmanager
def muted() -> Iterator[None]:
    """Alerts written inside are kept, and no process ever sends them, as befits a replay of past days."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def is_muted() -> bool:
    return _muted.get()


def raise_alert(
    connection: sa.Connection, monitor: Monitor, topic: str, state: str, day: date, alert: Alert
) -> None:
    """Say that `topic` is in `state`, unless that was said within the reminder period."""
    if kind := due(connection, monitor, topic, state, day):
        _add(connection, Message(monitor, alert, kind, topic), state, day, _muted.get())


def due(connection: sa.Connection, monitor: Monitor, topic: str, state: str, day: date) -> str | None:
    """The kind of alert that `raise_alert` would add, for callers whose alert is costly to write."""
    last = _last(connection, monitor.name, topic)
    if last is None or last.kind == "recovered" or last.state != state:
        return "raised"
    if last.status == "muted" and not _muted.get():
        return "raised"
    old = (day - last.alert_date).days >= monitor.alerts.remind_after_days
    return "reminder" if old or not is_plausible(last.alert_date) else None


def resolve(connection: sa.Connection, monitor: Monitor, topic: str, day: date, alert: Alert) -> None:
    """Say that `topic` has recovered, if it was open."""
    if is_open(connection, monitor.name, topic):
        # Whoever was told of the problem is told of its end, and nobody else.
        told = sa.select(alerts.c.alert_id).where(
            same_problem(monitor.name, topic), alerts.c.status != "muted"
        )
        mute = connection.scalar(told.limit(1)) is None
        _add(connection, Message(monitor, alert, "recovered", topic), "ok", day, mute)


def is_open(connection: sa.Connection, monitor: str, topic: str) -> bool:
    last = _last(connection, monitor, topic)
    return last is not None and last.kind != "recovered"


def same_problem(monitor: str, topic: str, before: int | None = None) -> sa.ColumnElement[bool]:
    """The topic's alerts since it last recovered."""
    ours = (alerts.c.monitor == monitor) & (alerts.c.topic == topic)
    ours &= sa.true() if before is None else alerts.c.alert_id < before
    ended = sa.select(sa.func.max(alerts.c.alert_id)).where(ours, alerts.c.kind == "recovered")
    return ours & (alerts.c.alert_id > sa.func.coalesce(ended.correlate(None).scalar_subquery(), 0))


def notify(connection: sa.Connection, monitor: Monitor, topic: str, day: date, alert: Alert) -> None:
    """Say something once. The topic names the occasion, as `digest:2026-03-01` does."""
    if _last(connection, monitor.name, topic) is None:
        _add(connection, Message(monitor, alert, "notice", topic), "", day, _muted.get())


def pending_count(connection: sa.Connection, monitor: str) -> int:
    query = sa.select(sa.func.count()).select_from(alerts).filter_by(monitor=monitor, status="pending")
    return connection.execute(query).scalar_one()


def matching(connection: sa.Connection, monitor: str, condition: sa.ColumnElement[bool]) -> list[StoredAlert]:
    query = alerts.select().filter_by(monitor=monitor).where(condition).order_by(alerts.c.alert_id)
    return [_stored(row) for row in connection.execute(query)]


def latest(connection: sa.Connection, monitor: str, limit: int) -> list[StoredAlert]:
    """Oldest first."""
    query = alerts.select().filter_by(monitor=monitor).order_by(alerts.c.alert_id.desc()).limit(limit)
    return [_stored(row) for row in connection.execute(query)][::-1]


def find(connection: sa.Connection, monitor: str, alert_id: int) -> StoredAlert | None:
    return next(iter(matching(connection, monitor, alerts.c.alert_id == alert_id)), None)


def _last(connection: sa.Connection, monitor: str, topic: str) -> sa.Row[*tuple[Any, ...]] | None:
    query = sa.select(alerts.c.kind, alerts.c.state, alerts.c.alert_date, alerts.c.status).filter_by(
        monitor=monitor, topic=topic
    )
    return connection.execute(query.order_by(alerts.c.alert_id.desc()).limit(1)).first()


def _add(connection: sa.Connection, message: Message, state: str, day: date, mute: bool) -> None:
    body = asdict(message.alert)
    row = {name: body.pop(name) for name in ("severity", "title", "chart")}
    row |= {"monitor": message.monitor.name, "topic": message.topic, "kind": message.kind, "state": state}
    row |= {"alert_date": day, "created_at": datetime.now(UTC), "status": "muted" if mute else "pending"}
    connection.execute(alerts.insert(), row | {"body": body, "refusals": 0})


def _stored(row: sa.Row[*tuple[Any, ...]]) -> StoredAlert:
    body = row.body | {
        "details": tuple(row.body["details"]),
        "options": tuple(Option(**option) for option in row.body["options"]),
    }
    alert = Alert(severity=row.severity, title=row.title, chart=row.chart, **body)
    others = (name for name in StoredAlert.__dataclass_fields__ if name != "alert")
    return StoredAlert(alert=alert, **{name: getattr(row, name) for name in others})
