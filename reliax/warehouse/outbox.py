"""The outbox: one alert for each change of a topic's state, slow reminders, and word of recovery."""

from dataclasses import asdict
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from reliax.alerts.content import Alert
from reliax.config import Monitor
from reliax.warehouse.schema.alerts import alerts


def raise_alert(
    connection: sa.Connection, monitor: Monitor, topic: str, state: str, day: date, alert: Alert
) -> None:
    """Say that `topic` is in `state`, unless that was said within the reminder period."""
    last = _last(connection, monitor.name, topic)
    if last is None or last.kind == "recovered" or last.state != state:
        _add(connection, monitor.name, topic, "raised", state, day, alert)
    elif (day - last.alert_date).days >= monitor.alerts.remind_after_days:
        _add(connection, monitor.name, topic, "reminder", state, day, alert)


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


def _last(connection: sa.Connection, monitor: str, topic: str) -> sa.Row[Any] | None:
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
        columns | place | {"body": body, "created_at": datetime.now(UTC), "status": "pending"},
    )
