"""The outbox: one alert for each change of a topic's state, slow reminders, and word of recovery."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from reliax.alerts.content import Alert, Option
from reliax.alerts.tables import alerts
from reliax.config import Monitor


@dataclass(frozen=True)
class StoredAlert:
    alert_id: int
    topic: str
    kind: str
    alert_date: date
    status: str
    claimed_at: datetime | None
    refusals: int
    last_error: str | None
    alert: Alert


@dataclass(frozen=True)
class Thread:
    channel: str
    ts: str


def raise_alert(
    connection: sa.Connection, monitor: Monitor, topic: str, state: str, day: date, alert: Alert
) -> None:
    """Say that `topic` is in `state`, unless that was said within the reminder period."""
    if kind := due(connection, monitor, topic, state, day):
        _add(connection, monitor.name, topic, kind, state, day, alert)


def due(connection: sa.Connection, monitor: Monitor, topic: str, state: str, day: date) -> str | None:
    """The kind of alert that `raise_alert` would add, for callers whose alert is costly to write."""
    last = _last(connection, monitor.name, topic)
    if last is None or last.kind == "recovered" or last.state != state:
        return "raised"
    return "reminder" if (day - last.alert_date).days >= monitor.alerts.remind_after_days else None


def resolve(connection: sa.Connection, monitor: Monitor, topic: str, day: date, alert: Alert) -> None:
    """Say that `topic` has recovered, if it was open."""
    last = _last(connection, monitor.name, topic)
    if last is not None and last.kind != "recovered":
        _add(connection, monitor.name, topic, "recovered", "ok", day, alert)


def notify(connection: sa.Connection, monitor: Monitor, topic: str, day: date, alert: Alert) -> None:
    """Say something once. The topic names the occasion, as `digest:2026-03-01` does."""
    if _last(connection, monitor.name, topic) is None:
        _add(connection, monitor.name, topic, "notice", "", day, alert)


def pending_count(connection: sa.Connection, monitor: str) -> int:
    query = sa.select(sa.func.count()).select_from(alerts).filter_by(monitor=monitor, status="pending")
    return connection.execute(query).scalar_one()


def pending(connection: sa.Connection, monitor: str) -> list[StoredAlert]:
    return [_stored(row) for row in connection.execute(_oldest_pending_first(monitor))]


def next_pending(
    connection: sa.Connection, monitor: str, after: int, held_topics: Collection[str]
) -> StoredAlert | None:
    query = _oldest_pending_first(monitor).where(
        alerts.c.alert_id > after, alerts.c.topic.not_in(held_topics)
    )
    row = connection.execute(query.limit(1)).first()
    return _stored(row) if row else None


def latest(connection: sa.Connection, monitor: str, limit: int) -> list[StoredAlert]:
    """Oldest first."""
    query = alerts.select().filter_by(monitor=monitor).order_by(alerts.c.alert_id.desc()).limit(limit)
    return [_stored(row) for row in connection.execute(query)][::-1]


def find(connection: sa.Connection, monitor: str, alert_id: int) -> StoredAlert | None:
    row = connection.execute(alerts.select().filter_by(monitor=monitor, alert_id=alert_id)).first()
    return _stored(row) if row else None


def open_thread(connection: sa.Connection, monitor: str, topic: str) -> Thread | None:
    """Where the topic was last spoken of in Slack, unless it has recovered since."""
    query = sa.select(alerts.c.kind, alerts.c.channel, alerts.c.thread)
    query = query.filter_by(monitor=monitor, topic=topic).where(alerts.c.status != "pending")
    last = connection.execute(query.order_by(alerts.c.alert_id.desc()).limit(1)).first()
    return Thread(last.channel, last.thread) if last and last.thread and last.kind != "recovered" else None


def update(connection: sa.Connection, alert_id: int, **values: object) -> None:
    connection.execute(alerts.update().filter_by(alert_id=alert_id).values(values))


def mark_delivered(
    connection: sa.Connection, monitor: str, stored: StoredAlert, status: str, thread: Thread | None = None
) -> None:
    place = {"channel": thread.channel, "thread": thread.ts} if thread else {}
    done = {"delivered_at": datetime.now(UTC), "claimed_at": None, "last_error": None}
    update(connection, stored.alert_id, status=status, **done, **place)
    # Sent any later, they would read as the topic's newest state.
    overtaken = alerts.update().filter_by(monitor=monitor, topic=stored.topic, status="pending")
    connection.execute(overtaken.where(alerts.c.alert_id < stored.alert_id).values(status="superseded"))


def _oldest_pending_first(monitor: str) -> sa.Select[*tuple[Any, ...]]:
    return alerts.select().filter_by(monitor=monitor, status="pending").order_by(alerts.c.alert_id)


def _last(connection: sa.Connection, monitor: str, topic: str) -> sa.Row[*tuple[Any, ...]] | None:
    query = sa.select(alerts.c.kind, alerts.c.state, alerts.c.alert_date).filter_by(
        monitor=monitor, topic=topic
    )
    return connection.execute(query.order_by(alerts.c.alert_id.desc()).limit(1)).first()


def _add(
    connection: sa.Connection, monitor: str, topic: str, kind: str, state: str, day: date, alert: Alert
) -> None:
    body = asdict(alert)
    columns = {name: body.pop(name) for name in ("severity", "title", "chart")}
    place = {"monitor": monitor, "topic": topic, "kind": kind, "state": state, "alert_date": day}
    connection.execute(
        alerts.insert(),
        columns | place | {"body": body, "created_at": datetime.now(UTC), "status": "pending", "refusals": 0},
    )


def _stored(row: sa.Row[*tuple[Any, ...]]) -> StoredAlert:
    body = row.body | {
        "details": tuple(row.body["details"]),
        "options": tuple(Option(**option) for option in row.body["options"]),
    }
    alert = Alert(severity=row.severity, title=row.title, chart=row.chart, **body)
    others = (name for name in StoredAlert.__dataclass_fields__ if name != "alert")
    return StoredAlert(alert=alert, **{name: getattr(row, name) for name in others})
