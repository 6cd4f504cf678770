"""Single requests to Slack. A failure is put in our own words, since the client's may quote a secret."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError, SlackClientError

from reliax.alerts.destination import Destination
from reliax.errors import DeliveryError

TIMEOUT_SECONDS = 10

# Answers that every other alert would get too.
_GENERAL = {
    *("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "missing_scope"),
    *("ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"),
}
_ADVICE = {
    "channel_not_found": "check the channel's name, and invite the app to it",
    "not_in_channel": "invite the app to the channel",
    "missing_scope": "the app needs the scopes chat:write and files:write",
}
_UNHEARD = logging.Logger("slack_sdk", logging.CRITICAL + 1)


class SlackFailure(DeliveryError):
    def __init__(self, cause: str, *, particular: bool = False, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.particular = particular  # it concerns this message or its channel, so others may pass
        self.retry_after = retry_after  # seconds, where Slack asked for the same request again


@dataclass(frozen=True)
class Posted:
    channel_id: str
    ts: str


def post_as_bot(destination: Destination, channel: str, message: Mapping[str, Any]) -> Posted:
    with _in_our_words():
        answer = _web_client(destination).chat_postMessage(channel=channel, **message)
    return Posted(answer["channel"] or channel, answer["ts"])


def post_to_webhook(destination: Destination, message: Mapping[str, Any]) -> None:
    client = WebhookClient(destination.secret, timeout=TIMEOUT_SECONDS, logger=_UNHEARD, retry_handlers=[])
    client.proxy = destination.proxy
    with _in_our_words():
        answer = client.send_dict(dict(message))
    # A proxy's page, or a redirect from a mistyped address, also comes with 200.
    if answer.status_code != 200 or not re.match(r'ok$|\{\s*"ok":\s*true', answer.body.strip()):
        raise _failure(answer.status_code, answer.body, answer.headers)


def upload_chart(destination: Destination, posted: Posted, title: str, png: bytes) -> None:
    with _in_our_words():
        _web_client(destination).files_upload_v2(
            channel=posted.channel_id, thread_ts=posted.ts, filename="chart.png", title=title, file=png
        )


def token_scopes(destination: Destination) -> set[str] | None:
    """Proves the token, and posts nothing. None if Slack does not list its scopes."""
    with _in_our_words():
        listed = _header(_web_client(destination).auth_test().headers, "x-oauth-scopes")
    return {scope.strip() for scope in listed.split(",")} if listed else None


def _web_client(destination: Destination) -> WebClient:
    # The client's own retries could post twice, or sleep for as long as the server says.
    client = WebClient(
        destination.secret,
        base_url=destination.api_url or WebClient.BASE_URL,
        timeout=TIMEOUT_SECONDS,
        logger=_UNHEARD,
        retry_handlers=[],
    )
    # With None, urllib reads the proxy variables itself. Unlike the client, it honours NO_PROXY.
    client.proxy = destination.proxy
    return client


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
        raise SlackFailure(f"Slack gave no usable answer ({name})") from None


def _failure(status: int, body: str, headers: Mapping[str, Any]) -> SlackFailure:
    # Only what looks like one of Slack's error codes is repeated.
    code = body if re.fullmatch(r"[a-z_]{1,50}", body) else ""
    cause = f"Slack answered {code or 'with an error'} (HTTP {status})"
    asked = _header(headers, "retry-after")
    return SlackFailure(
        f"{cause}: {_ADVICE[code]}" if code in _ADVICE else cause,
        particular=status in (200, 400) and bool(code) and code not in _GENERAL,
        retry_after=(int(asked) if asked.isdecimal() else 1) if status in (429, 500, 503) else None,
    )


def _header(headers: Mapping[str, Any], name: str) -> str:
    return next((str(value) for key, value in headers.items() if key.lower() == name), "")
