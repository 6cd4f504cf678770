"""Sends a monitor's pending alerts: claim one, post it, mark it. No lock is held while Slack is asked."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import sqlalchemy as sa

from reliax.alerts import outbox, slack
from reliax.alerts.content import Alert
from reliax.alerts.destination import Destination, find_destination
from reliax.alerts.outbox import StoredAlert, Thread
from reliax.alerts.rendering import as_slack, as_text
from reliax.config import Monitor
from reliax.errors import ConfigError, DeliveryError
from reliax.warehouse.database import reading, writing

_TRIES, _LONGEST_WAIT_SECONDS = 3, 20
# Longer than every try and wait together. An older claim belongs to a process that died.
CLAIM_LIFE = timedelta(seconds=150)
_LOOK_AGAIN_SECONDS = 0.5
# Slack allows about one message a second, after a short burst.
_BURST = 5
# After this many refusals, an alert no longer holds back later word on its topic.
_PATIENCE = 3

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivered:
    sent: int
    printed: list[str]  # the alerts as text, where Slack is not set up


def deliver(monitor: Monitor) -> Delivered:
    """Raises `DeliveryError` if any alert stays pending."""
    if not _pending_count(monitor):
        return Delivered(0, [])
    try:
        destination = find_destination(monitor)
    except ConfigError as error:
        raise _undelivered(monitor, str(error)) from None
    if destination is None:
        return Delivered(0, _print(monitor))

    sent, last_id, held_topics, cause = 0, 0, set[str](), None
    while stored := _claim_next(monitor, last_id, held_topics):
        last_id = stored.alert_id
        time.sleep(1 if sent >= _BURST else 0)
        try:
            _send(monitor, destination, stored)
            sent += 1
        except slack.SlackFailure as failure:
            cause, refusals = f"{failure}, through {destination.source}", stored.refusals + failure.particular
            with _outbox(monitor) as connection:
                outbox.update(connection, last_id, claimed_at=None, refusals=refusals, last_error=cause)
            if not failure.particular:
                break
            if refusals < _PATIENCE:
                held_topics.add(stored.topic)
    if cause and _pending_count(monitor):
        raise _undelivered(monitor, cause)
    return Delivered(sent, [])


def check_slack(monitor: Monitor) -> str:
    """Says how alerts will go out, and posts nothing. Raises a `ReliaxError` if they cannot."""
    destination = find_destination(monitor)
    if destination is None:
        return "not set up, so alerts are printed"
    if destination.channels is None:
        unused = "; `alerts.channels` needs a bot token" if monitor.alerts.channels else ""
        test = monitor.command("alerts", "--test")
        return f"a webhook from {destination.source}{unused}; only a post can try it: {test}"
    try:
        scopes = slack.token_scopes(destination)
    except slack.SlackFailure as failure:
        raise DeliveryError(f"{failure}, through {destination.source}") from None
    if scopes is not None and "chat:write" not in scopes:
        raise DeliveryError(f"the token in {destination.source} lacks the scope chat:write")
    charts = "; charts need the scope files:write" if scopes and "files:write" not in scopes else ""
    channels = ", ".join(dict.fromkeys(destination.channels.values()))
    return f"Slack accepts the token in {destination.source}; alerts go to {channels}{charts}"


def send_test(monitor: Monitor) -> list[str]:
    """Posts a test message to each of the monitor's channels, past the outbox, and names them."""
    destination = find_destination(monitor)
    if destination is None:
        raise ConfigError(
            "Slack is not set up; set SLACK_BOT_TOKEN and SLACK_CHANNEL, "
            "or SLACK_WEBHOOK_URL, or `alerts.connection`"
        )
    alert = Alert("info", "Test message", "This monitor's alerts will appear here. Nothing has happened.")
    channels = list(dict.fromkeys(destination.channels.values())) if destination.channels else [None]
    for channel in channels:
        _post_unrecorded(monitor, destination, channel, alert)
    return [channel or "the webhook's channel" for channel in channels]


def send_now(monitor: Monitor, alert: Alert) -> None:
    """Posts without the warehouse, for when that is what failed. It does nothing without Slack."""
    try:
        destination = find_destination(monitor)
    except ConfigError as error:
        raise DeliveryError(str(error)) from None
    if destination:
        channel = destination.channels[alert.severity] if destination.channels else None
        _post_unrecorded(monitor, destination, channel, alert)


def _post_unrecorded(monitor: Monitor, destination: Destination, channel: str | None, alert: Alert) -> None:
    try:
        _post(destination, channel, as_slack(monitor, alert, "notice"))
    except slack.SlackFailure as failure:
        where = f" for {channel}" if channel else ""
        raise DeliveryError(f"{failure}, through {destination.source}{where}") from None


def _print(monitor: Monitor) -> list[str]:
    with _outbox(monitor) as connection:
        waiting = outbox.pending(connection, monitor.name)
        for stored in waiting:
            outbox.mark_delivered(connection, monitor.name, stored, "printed")
    return [as_text(monitor, stored.alert, stored.kind) for stored in waiting]


def _claim_next(monitor: Monitor, after: int, held_topics: set[str]) -> StoredAlert | None:
    """The oldest alert that may go. If another process is sending it, wait: that keeps the order."""
    lapsed = None
    while True:
        with _outbox(monitor) as connection:
            stored = outbox.next_pending(connection, monitor.name, after, held_topics)
            if stored is None:
                return None
            now = datetime.now(UTC)
            if stored.claimed_at in (None, lapsed):
                outbox.update(connection, stored.alert_id, claimed_at=now)
                return stored
        # A lapsed claim gets one more look: its owner may only be queueing behind a long write.
        if stored.claimed_at and now - stored.claimed_at > CLAIM_LIFE:
            lapsed = stored.claimed_at
        time.sleep(_LOOK_AGAIN_SECONDS)


def _send(monitor: Monitor, destination: Destination, stored: StoredAlert) -> None:
    alert, channel, thread = stored.alert, None, None
    message = as_slack(monitor, alert, stored.kind)
    if destination.channels:
        with reading() as connection:
            thread = outbox.open_thread(connection, monitor.name, stored.topic)
        channel = destination.channels[alert.severity]
        # Recovery is told where the trouble was, unless that channel has since been dropped.
        if stored.kind == "recovered" and thread and thread.channel in destination.channels.values():
            channel = thread.channel
        if thread and thread.channel == channel:
            message |= {"thread_ts": thread.ts, "reply_broadcast": stored.kind != "reminder"}
        else:
            thread = None
    posted = _post(destination, channel, message)
    if channel and posted:
        thread = thread or Thread(channel, posted.ts)
    with _outbox(monitor) as connection:
        outbox.mark_delivered(connection, monitor.name, stored, "sent", thread)
    if alert.chart and posted and thread:
        _attach_chart(monitor, destination, stored, slack.Posted(posted.channel_id, thread.ts), alert.chart)


def _post(destination: Destination, channel: str | None, message: dict[str, object]) -> slack.Posted | None:
    if channel:
        return _with_retries(lambda: slack.post_as_bot(destination, channel, message))
    _with_retries(lambda: slack.post_to_webhook(destination, message))
    return None


def _attach_chart(
    monitor: Monitor, destination: Destination, stored: StoredAlert, under: slack.Posted, png: bytes
) -> None:
    """The words are already out and marked, so a failure here is only noted."""
    try:
        _with_retries(
            lambda: slack.upload_chart(destination, under, f"{monitor.name} {stored.alert_date}", png)
        )
    except slack.SlackFailure as failure:
        _log.warning("Alert %s was sent without its chart. %s", stored.alert_id, failure)
        with _outbox(monitor) as connection:
            outbox.update(connection, stored.alert_id, last_error=f"Sent without its chart. {failure}")


def _with_retries(request: Callable[[], _Result]) -> _Result:
    for _ in range(_TRIES - 1):
        try:
            return request()
        except slack.SlackFailure as failure:
            if failure.retry_after is None or failure.retry_after > _LONGEST_WAIT_SECONDS:
                raise
            time.sleep(failure.retry_after)
    return request()


def _outbox(monitor: Monitor) -> AbstractContextManager[sa.Connection]:
    """A lock of its own, so that on PostgreSQL alerts do not wait for a batch that is being written."""
    return writing(f"{monitor.name}:outbox")


def _pending_count(monitor: Monitor) -> int:
    with reading() as connection:
        return outbox.pending_count(connection, monitor.name)


def _undelivered(monitor: Monitor, cause: str) -> DeliveryError:
    return DeliveryError(
        f"{cause}. Alerts still pending: {_pending_count(monitor)}. "
        f"They go with the next run, or with: {monitor.command('deliver')}"
    )
