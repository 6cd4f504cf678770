"""Works out where a monitor's alerts go, from the environment or an Airflow connection."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args
from urllib.parse import parse_qsl, unquote, urlsplit

from reliax.config import Monitor
from reliax.config.alerts import Severity
from reliax.errors import ConfigError
from reliax.secrets import connection_uri

_WEBHOOK_ENDPOINT = "hooks.slack.com/services"


@dataclass(frozen=True)
class Destination:
    source: str  # the setting that it came from, for messages
    secret: str = field(repr=False)  # the bot token, or the webhook's URL
    channels: Mapping[Severity, str] | None = None  # None for a webhook, which has its own channel
    api_url: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)


def find_destination(monitor: Monitor) -> Destination | None:
    """The monitor's connection, else the bot token, else the webhook. None if Slack is not set up."""
    if name := monitor.alerts.connection:
        return _from_connection(monitor, name)
    token, webhook = _variable("SLACK_BOT_TOKEN"), _variable("SLACK_WEBHOOK_URL")
    has_channel = _variable("SLACK_CHANNEL") or monitor.alerts.channels
    if token and (has_channel or not webhook):
        return _bot(monitor, "SLACK_BOT_TOKEN", token, {})
    return _webhook("SLACK_WEBHOOK_URL", webhook, {}) if webhook else None


def _from_connection(monitor: Monitor, name: str) -> Destination:
    """Read as Airflow's Slack provider does: the password is the token, the URL or the URL's path."""
    source, uri = f"the Airflow connection {name!r}", connection_uri(name)
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise ConfigError(f"{source} is not a valid URI") from None
    secret, extra = unquote(parts.password or "").strip(), dict(parse_qsl(parts.query))
    if not secret:
        raise ConfigError(f"{source} needs the bot token or the webhook's URL as its password")
    if "/" not in secret:
        return _bot(monitor, source, secret, extra)
    if "://" not in secret:
        endpoint = unquote(parts.netloc.rpartition("@")[2]) or _WEBHOOK_ENDPOINT
        scheme = "" if "://" in endpoint else f"{parts.path.strip('/') or 'https'}://"
        secret = f"{scheme}{endpoint.rstrip('/')}/{secret.lstrip('/')}"
    return _webhook(source, secret, extra)


def _bot(monitor: Monitor, source: str, token: str, extra: Mapping[str, str]) -> Destination:
    default = _variable("SLACK_CHANNEL")
    channels = {severity: monitor.alerts.channels.get(severity) or default for severity in get_args(Severity)}
    if lacking := [severity for severity, channel in channels.items() if not channel]:
        raise ConfigError(
            f"{source} has no channel for {', '.join(lacking)} alerts; set SLACK_CHANNEL or `alerts.channels`"
        )
    api_url = extra.get("base_url") or _variable("SLACK_API_URL") or None
    return Destination(source, token, channels, api_url, extra.get("proxy"))


def _webhook(source: str, url: str, extra: Mapping[str, str]) -> Destination:
    if not url.startswith(("https://", "http://")):
        raise ConfigError(f"{source} must hold a URL that starts with https://")
    return Destination(source, url, proxy=extra.get("proxy"))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
