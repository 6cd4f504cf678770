"""Slack, through a bot token (threads, a channel for each severity, charts) or a webhook."""

import html
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPException
from typing import Any, get_args

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError, SlackClientError

from reliax.alerts import channels
from reliax.alerts.channels import Sender, SendFailure, credentials, variable
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel, Severity
from reliax.errors import ConfigError

_WEBHOOK_ENDPOINT = "hooks.slack.com/services"
# Slack allows 150 characters in a header, 3,000 in a section and 50 blocks in a message.
_HEADER, _SECTION, _DETAIL = 150, 3_000, 700
# Answers that every other alert would get too.
_GENERAL = {
    *("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "missing_scope"),
    *("not_allowed_token_type", "team_access_not_granted", "org_login_required", "two_factor_setup_required"),
    *("accesslimited", "ekm_access_denied", "enterprise_is_restricted", "team_added_to_org"),
    *("ratelimited", "rate_limited", "message_limit_exceeded"),
    *("internal_error", "fatal_error", "service_unavailable", "request_timeout"),
}
_ADVICE = {
    "channel_not_found": "check the channel's name, and invite the app to it",
    "not_in_channel": "invite the app to the channel",
    "missing_scope": "the app needs the scopes chat:write and files:write",
}
_UNHEARD = logging.Logger("slack_sdk", logging.CRITICAL + 1)


def connect(monitor: Monitor, channel: Channel) -> Sender:
    """A connection is read as Airflow's Slack provider reads it: its password is the token, URL or path."""
    if not (channel.connection or channel.secret_env):
        channel = channel.model_copy(update={"connection": monitor.alerts.connection})
    token, webhook = variable("SLACK_BOT_TOKEN"), variable("SLACK_WEBHOOK_URL")
    if not (channel.connection or channel.secret_env or token or webhook):
        raise ConfigError(
            "Slack is not set up here; set SLACK_BOT_TOKEN and SLACK_CHANNEL, "
            "or SLACK_WEBHOOK_URL, or `alerts.connection`"
        )
    default_room = variable("SLACK_CHANNEL")
    as_bot = token and (default_room or monitor.alerts.channels or not webhook)
    found = credentials(channel, "SLACK_BOT_TOKEN" if as_bot else "SLACK_WEBHOOK_URL")
    if not found.password:
        raise ConfigError(f"{found.source} needs the bot token or the webhook's URL as its password")
    if "/" in found.password or found.source == "SLACK_WEBHOOK_URL":
        if channel.connection and "://" not in found.password:
            endpoint = (found.host or _WEBHOOK_ENDPOINT) + (f":{found.port}" if found.port else "")
            scheme = "" if "://" in endpoint else f"{found.schema or 'https'}://"
            found = replace(found, password=f"{scheme}{endpoint.rstrip('/')}/{found.password.lstrip('/')}")
        return SlackWebhook(found.of_url(), bool(monitor.alerts.channels))
    severities = filter(channel.takes, get_args(Severity))
    rooms = {severity: monitor.alerts.channels.get(severity) or default_room for severity in severities}
    if lacking := ", ".join(severity for severity, room in rooms.items() if not room):
        raise ConfigError(
            f"{found.source} has no channel for {lacking} alerts; set SLACK_CHANNEL or `alerts.channels`"
        )
    return SlackBot(found, rooms)


@dataclass(frozen=True, repr=False)
class SlackBot(Sender):
    rooms: Mapping[Severity, str]

    def send(self, message: Message) -> Receipt:
        earlier, body = message.follows or Receipt(), as_slack(message)
        # Without the outbox, only a critical alert can have come before a recovery.
        unrecorded = message.kind == "recovered" and message.alert_id is None
        severity = "critical" if unrecorded else message.alert.severity
        room = self.room(severity) or next(iter(self.rooms.values()))
        # Recovery is told where the trouble was, unless that channel has since been dropped.
        if message.kind == "recovered" and earlier.room and earlier.room in self.rooms.values():
            room = earlier.room
        thread = earlier.thread if earlier.room == room else None
        quiet = message.kind == "reminder" or (message.repeats and message.repeats.room == room)
        answer = None
        if thread:
            try:
                answer = self._call(
                    "chat_postMessage", channel=room, thread_ts=thread, reply_broadcast=not quiet, **body
                )
            except SendFailure as failure:
                # The thread may be locked or gone, and a new one can still be started.
                if not failure.particular:
                    raise
        if answer is None:
            answer = self._call("chat_postMessage", channel=room, **body)
            thread = answer["ts"]
        if png := message.alert.chart:
            place = {"channel": answer["channel"] or room, "thread_ts": thread}
            try:
                self._call("files_upload_v2", filename="chart.png", title=message.heading, file=png, **place)
            except SendFailure as failure:
                return Receipt(room, thread, f"Sent without its chart. {failure}")
        return Receipt(room, thread)

    def room(self, severity: Severity) -> str | None:
        return self.rooms.get(severity)

    def check(self) -> str:
        listed = _header(self._call("auth_test").headers, "x-oauth-scopes")
        scopes = {scope.strip() for scope in listed.split(",")}
        if listed and "chat:write" not in scopes:
            raise SendFailure("the token lacks the scope chat:write")
        charts = "; charts need the scope files:write" if listed and "files:write" not in scopes else ""
        rooms = ", ".join(dict.fromkeys(self.rooms.values()))
        return f"Slack accepts the token in {self.credentials.source}; alerts go to {rooms}{charts}"

    def _call(self, method: str, **arguments: Any) -> Any:
        # The client's own retries could post twice, or sleep for as long as the server says.
        client = WebClient(
            self.credentials.password,
            base_url=self.credentials.extra.get("base_url")
            or variable("SLACK_API_URL")
            or WebClient.BASE_URL,
            timeout=channels.TIMEOUT_SECONDS,
            logger=_UNHEARD,
            retry_handlers=[],
        )
        # With None, urllib reads the proxy variables itself. Unlike the client, it honours NO_PROXY.
        client.proxy = self.credentials.extra.get("proxy")
        with _in_our_words():
            return getattr(client, method)(**arguments)


@dataclass(frozen=True, repr=False)
class SlackWebhook(Sender):
    rooms_are_named: bool

    def send(self, message: Message) -> Receipt:
        if message.repeats:
            return Receipt()
        client = WebhookClient(
            self.credentials.password, timeout=channels.TIMEOUT_SECONDS, logger=_UNHEARD, retry_handlers=[]
        )
        client.proxy = self.credentials.extra.get("proxy")
        with _in_our_words():
            answer = client.send_dict(as_slack(message))
        # A proxy's page, or a redirect from a mistyped address, also comes with 200.
        if answer.status_code != 200 or not re.match(r'ok$|\{\s*"ok":\s*true', answer.body.strip()):
            raise _failure(answer.status_code, answer.body, answer.headers)
        return Receipt()

    def check(self) -> str:
        unused = "; `alerts.channels` needs a bot token" if self.rooms_are_named else ""
        return super().check() + unused


@contextmanager
def _in_our_words() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        answer = error.response
        code = answer.data.get("error") if isinstance(answer.data, dict) else None
        raise _failure(answer.status_code, str(code), answer.headers) from None
    except (OSError, HTTPException, ValueError, SlackClientError) as error:
        cause = getattr(error, "reason", error)
        name = type(cause if isinstance(cause, Exception) else error).__name__
        raise SendFailure(f"Slack gave no usable answer ({name})") from None


def _failure(status: int, body: str, headers: Mapping[str, Any]) -> SendFailure:
    # Only what looks like one of Slack's error codes is repeated.
    code = body if re.fullmatch(r"[a-z_]{1,50}", body) else ""
    cause = f"Slack answered {code or 'with an error'} (HTTP {status})"
    limited = code in ("ratelimited", "rate_limited")
    return SendFailure(
        f"{cause}: {_ADVICE[code]}" if code in _ADVICE else cause,
        particular=status in (200, 400) and bool(code) and code not in _GENERAL,
        retry_after=channels.retry_after(429 if limited else status, _header(headers, "retry-after")),
    )


def _header(headers: Mapping[str, Any], name: str) -> str:
    return next((str(value) for key, value in headers.items() if key.lower() == name), "")


def as_slack(message: Message) -> dict[str, Any]:
    alert, heading = message.alert, f"{message.icon} {message.heading}"
    blocks = [{"type": "header", "text": _plain(_fit(heading, _HEADER))}, *_words(alert.summary)]
    blocks += _packed([_fit(f"• {detail}", _DETAIL) for detail in message.details])
    blocks += _words(alert.effect)
    for words, command in message.steps:
        blocks += _words(words) + _code(command)
    if link := message.link:
        blocks.append(_markup(f"<{html.escape(link, quote=False)}|Open {message.monitor.name}>"))
    return {
        # What a notification shows.
        "text": _fit(f"{heading}. {alert.summary}", _SECTION),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _fit(text: str, limit: int) -> str:
    """Escaped, then cut to Slack's limit with no escape left half written."""
    escaped = html.escape(text, quote=False)
    # Slack may count a character outside the basic plane twice, as UTF-16 does.
    units = escaped.encode("utf-16-le", "replace")
    if len(units) <= 2 * limit:
        return escaped
    return re.sub(r"&\w*$", "", units[: 2 * (limit - 1)].decode("utf-16-le", "ignore")) + "…"


def _packed(lines: list[str]) -> list[dict[str, Any]]:
    per_section = _SECTION // (_DETAIL + 1)
    groups = (lines[start : start + per_section] for start in range(0, len(lines), per_section))
    return [{"type": "section", "text": _plain("\n".join(group))} for group in groups]


def _words(text: str | None) -> list[dict[str, Any]]:
    return [{"type": "section", "text": _plain(_fit(text, _SECTION))}] if text else []


def _code(command: str | None) -> list[dict[str, Any]]:
    if not command or "`" in command:
        return _words(command)
    return [_markup(f"```{_fit(command, _SECTION - 6)}```")]


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _markup(text: str) -> dict[str, Any]:
    # `verbatim` stops Slack from turning @here or #channel into mentions.
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
