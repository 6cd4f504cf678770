"""Takes pending alerts to their channels. Each channel works alone: claim one alert, send it, mark it.

No lock is held while a service is asked.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.alerts.channels import Sender, SendFailure, sender_for, variable
from reliax.alerts.content import Alert, Message, Receipt
from reliax.alerts.tables import alert_deliveries as deliveries
from reliax.alerts.tables import alerts
from reliax.config import Monitor
from reliax.config.alerts import Channel, Severity
from reliax.errors import ConfigError, DeliveryError
from reliax.warehouse.database import NoWarehouse, reading, upgrade, writing

_TRIES, _LONGEST_WAIT_SECONDS = 3, 20
# Longer than every try and wait together. An older claim belongs to a process that died.
CLAIM_LIFE = timedelta(seconds=150)
_LOOK_AGAIN_SECONDS = 0.5
# Slack allows about one message a second, after a short burst, and the others little more.
_BURST = 5
# After this many refusals, an alert no longer holds back later word on its topic.
_PATIENCE = 3
# A monitor's first channel also gets what was only printed this recently, perhaps by a shell that lacked it.
_STILL_NEWS = timedelta(days=7)

_SLACK = (Channel(type="slack"),)
_WITH_ALERTS = deliveries.join(alerts, deliveries.c.alert_id == alerts.c.alert_id)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivered:
    sent: int  # counted once for each channel
    printed: list[str]  # as text, the alerts that no channel takes


def configured_channels(monitor: Monitor) -> Sequence[Channel]:
    """Those that the monitor file names, or else Slack if this process has settings for it."""
    if monitor.alerts.send_to is not None:
        return monitor.alerts.send_to
    in_file = monitor.alerts.connection or monitor.alerts.channels
    return _SLACK if in_file or variable("SLACK_BOT_TOKEN") or variable("SLACK_WEBHOOK_URL") else ()


def deliver(monitor: Monitor) -> Delivered:
    """Raises `DeliveryError` if any alert stays pending."""
    upgrade()
    try:
        with reading() as connection:
            if not (outbox.pending_count(connection, monitor.name) or configured_channels(monitor)):
                return Delivered(0, [])
    except NoWarehouse:
        return Delivered(0, [])
    with _outbox(monitor) as connection:
        channels, printed = _assign(connection, monitor)
        waiting = sa.select(deliveries.c.channel).filter_by(monitor=monitor.name, status="pending")
        busy = set(connection.scalars(waiting))
    senders, causes = {}, []
    for channel in (channel for channel in channels if channel.key in busy):
        try:
            senders[channel.key] = sender_for(monitor, channel)
        except ConfigError as error:
            causes.append(str(error))
    # Side by side, so that a channel that is down delays no other.
    with ThreadPoolExecutor(len(senders) or 1) as pool:
        results = list(pool.map(lambda key: _drain(monitor, key, senders[key]), senders))
    causes += [cause for _, cause in results if cause]
    with _outbox(monitor) as connection:
        _settle(connection, monitor, [channel.key for channel in channels])
        pending = outbox.pending_count(connection, monitor.name)
    if causes and pending:
        raise DeliveryError(
            f"{'. '.join(causes)}. Alerts still pending: {pending}. "
            f"They go with the next run, or with: {monitor.command('deliver')}"
        )
    sent = sum(sent for sent, _ in results)
    # Any that are left were written meanwhile.
    later = deliver(monitor) if pending and sent else Delivered(0, [])
    return Delivered(sent + later.sent, printed + later.printed)


def check_channels(monitor: Monitor) -> str:
    """Says how alerts will go out, and sends nothing. Raises `DeliveryError` if a channel cannot be used."""
    channels = configured_channels(monitor)
    found = _on_each(monitor, lambda channel, sender: f"{channel.key}: {sender.check()}", channels)
    return ". ".join(found) or "no channel is set up, so alerts are printed"


def send_test(monitor: Monitor) -> list[str]:
    """Sends a test message to each channel, past the outbox, and names where it went."""

    def send(channel: Channel, sender: Sender) -> str:
        rooms: dict[str | None, Severity] = {}
        for severity in filter(channel.takes, get_args(Severity)):
            rooms.setdefault(sender.room(severity), severity)
        said = "This monitor's alerts will appear here. Nothing has happened."
        tests = (Message(monitor, Alert(severity, "Test message", said)) for severity in rooms.values())
        return ", ".join(dict.fromkeys(_send(sender, test).room or channel.key for test in tests))

    return _on_each(monitor, send, configured_channels(monitor) or _SLACK)


def send_now(monitor: Monitor, alert: Alert, kind: str = "raised") -> None:
    """Sends without the warehouse, for when that is what failed."""
    message = Message(monitor, alert, kind, "warehouse")
    channels = [channel for channel in configured_channels(monitor) if channel.takes("critical")]
    _on_each(monitor, lambda _, sender: str(_send(sender, message)), channels)


def _on_each(
    monitor: Monitor, act: Callable[[Channel, Sender], str], channels: Sequence[Channel]
) -> list[str]:
    """A channel that fails stops no other."""
    results, causes = [], []
    for channel in channels:
        try:
            sender = sender_for(monitor, channel)
            results.append(act(channel, sender))
        except ConfigError as error:
            causes.append(str(error))
        except SendFailure as failure:
            causes.append(f"{failure}, through {sender.credentials.source}")
    if causes:
        raise DeliveryError(". ".join(causes))
    return results


def _assign(connection: sa.Connection, monitor: Monitor) -> tuple[Sequence[Channel], list[str]]:
    """Gives each pending alert a delivery for each channel that takes it, and prints those with none."""
    channels, owed = configured_channels(monitor), alerts.c.status == "pending"
    if monitor.alerts.send_to is None:
        if connection.scalar(sa.select(deliveries.c.alert_id).filter_by(monitor=monitor.name).limit(1)):
            # The monitor has a channel, whether or not this shell has its settings.
            channels = _SLACK
        elif channels:
            owed |= (alerts.c.status == "printed") & (alerts.c.created_at > datetime.now(UTC) - _STILL_NEWS)
    printed = []
    for stored in outbox.matching(connection, monitor.name, owed):
        takers = {channel.key for channel in channels if channel.takes(stored.alert.severity)}
        if stored.kind == "recovered":
            problem = outbox.same_problem(monitor.name, stored.topic, stored.alert_id)
            told = connection.scalars(
                sa.select(deliveries.c.channel).select_from(_WITH_ALERTS).where(problem)
            )
            takers = set(told) & {channel.key for channel in channels} or takers
        ours = deliveries.c.alert_id == stored.alert_id
        for key in sorted(takers - set(connection.scalars(sa.select(deliveries.c.channel).where(ours)))):
            row = {"alert_id": stored.alert_id, "channel": key, "monitor": monitor.name, "refusals": 0}
            connection.execute(deliveries.insert().values(status="pending", **row))
        if not takers:
            printed.append(stored.message(monitor).text)
            _close(connection, stored.alert_id, "printed")
        elif stored.status != "pending":
            _update(connection, stored.alert_id, status="pending", delivered_at=None)
    # One event, such as an approval, may end several problems in the same words.
    return channels, list(dict.fromkeys(printed))


def _drain(monitor: Monitor, channel: str, sender: Sender) -> tuple[int, str | None]:
    """Oldest first. Returns how many went, and the last failure."""
    sent, alert_id, held_topics, cause = 0, 0, set[str](), None
    while claimed := _claim_next(monitor, channel, alert_id, held_topics):
        alert_id = claimed.alert_id
        with _outbox(monitor) as connection:
            message = _in_context(connection, monitor, channel, alert_id)
        time.sleep(1 if sent >= _BURST else 0)
        delivery = deliveries.update().filter_by(alert_id=alert_id, channel=channel).values(claimed_at=None)
        try:
            receipt = _send(sender, message)
        except SendFailure as failure:
            cause, refusals = (
                f"{failure}, through {sender.credentials.source}",
                claimed.refusals + failure.particular,
            )
            with _outbox(monitor) as connection:
                connection.execute(delivery.values(refusals=refusals, last_error=cause))
            if not failure.particular:
                break
            if refusals < _PATIENCE:
                held_topics.add(message.topic)
            continue
        sent += 1
        if receipt.note:
            _log.warning("Alert %s: %s", alert_id, receipt.note)
        place = {"room": receipt.room, "thread": receipt.thread, "last_error": receipt.note}
        # Sent any later, these would read as the topic's newest state.
        topic = sa.select(alerts.c.alert_id).filter_by(monitor=monitor.name, topic=message.topic)
        overtaken = deliveries.update().filter_by(monitor=monitor.name, channel=channel, status="pending")
        overtaken = overtaken.where(deliveries.c.alert_id < alert_id, deliveries.c.alert_id.in_(topic))
        with _outbox(monitor) as connection:
            connection.execute(delivery.values(status="sent", delivered_at=datetime.now(UTC), **place))
            connection.execute(overtaken.values(status="superseded"))
    return sent, cause


def _claim_next(monitor: Monitor, channel: str, after: int, held_topics: set[str]) -> sa.Row[Any] | None:
    """The oldest delivery that may go. If another process is sending it, wait: that keeps the order."""
    query = sa.select(deliveries).filter_by(monitor=monitor.name, channel=channel, status="pending")
    query = query.select_from(_WITH_ALERTS).where(
        deliveries.c.alert_id > after, alerts.c.topic.not_in(held_topics) | (alerts.c.severity == "critical")
    )
    lapsed = None
    while True:
        with _outbox(monitor) as connection:
            row = connection.execute(query.order_by(deliveries.c.alert_id).limit(1)).first()
            if row is None:
                return None
            now = datetime.now(UTC)
            if row.claimed_at in (None, lapsed):
                claim = deliveries.update().filter_by(alert_id=row.alert_id, channel=channel)
                connection.execute(claim.values(claimed_at=now))
                return row
        # A lapsed claim gets one more look: its owner may only be queueing behind a long write.
        if now - row.claimed_at > CLAIM_LIFE:
            lapsed = row.claimed_at
        time.sleep(_LOOK_AGAIN_SECONDS)


def _in_context(connection: sa.Connection, monitor: Monitor, channel: str, alert_id: int) -> Message:
    """The message, with what this channel was told before it."""
    (stored,) = outbox.matching(connection, monitor.name, alerts.c.alert_id == alert_id)
    sent = sa.select(deliveries).filter_by(monitor=monitor.name, channel=channel, status="sent")
    sent = sent.select_from(_WITH_ALERTS).order_by(deliveries.c.alert_id.desc()).limit(1)
    message = stored.message(monitor)
    if last := connection.execute(
        sent.where(outbox.same_problem(monitor.name, stored.topic, alert_id))
    ).first():
        message = replace(message, follows=Receipt(last.room, last.thread))
    if stored.kind == "recovered" and (last := connection.execute(sent).first()):
        (before,) = outbox.matching(connection, monitor.name, alerts.c.alert_id == last.alert_id)
        if (before.alert, before.alert_date) == (stored.alert, stored.alert_date):
            message = replace(message, repeats=Receipt(last.room, last.thread))
    return message


def _send(sender: Sender, message: Message) -> Receipt:
    for _ in range(_TRIES - 1):
        try:
            return sender.send(message)
        except SendFailure as failure:
            if failure.retry_after is None or failure.retry_after > _LONGEST_WAIT_SECONDS:
                raise
            time.sleep(failure.retry_after)
    return sender.send(message)


def _settle(connection: sa.Connection, monitor: Monitor, channels: list[str]) -> None:
    """Sums each pending alert's deliveries up in its own row."""
    pending = sa.select(alerts.c.alert_id).filter_by(monitor=monitor.name, status="pending")
    for alert_id in connection.scalars(pending).all():
        ours = deliveries.c.alert_id == alert_id
        rows = connection.execute(deliveries.select().where(ours, deliveries.c.channel.in_(channels))).all()
        states, errors = {row.status for row in rows}, [row.last_error for row in rows if row.last_error]
        _update(connection, alert_id, last_error=". ".join(errors) or None)
        if rows and "pending" not in states:
            _close(connection, alert_id, "sent" if "sent" in states else "superseded")


def _close(connection: sa.Connection, alert_id: int, status: str) -> None:
    """A delivery that is still pending is for a channel that has left the monitor file."""
    _update(connection, alert_id, status=status, delivered_at=datetime.now(UTC))
    connection.execute(
        deliveries.update().filter_by(alert_id=alert_id, status="pending").values(status="dropped")
    )


def _update(connection: sa.Connection, alert_id: int, **values: object) -> None:
    connection.execute(alerts.update().filter_by(alert_id=alert_id).values(values))


def _outbox(monitor: Monitor) -> AbstractContextManager[sa.Connection]:
    """A lock of its own, so that on PostgreSQL alerts do not wait for a batch that is being written."""
    return writing(f"{monitor.name}:outbox")
