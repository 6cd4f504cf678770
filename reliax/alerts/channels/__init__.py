"""One module for each type of channel, and what they share.

A module has `connect(monitor, channel) -> Sender`, and its name is listed in `config.alerts.ChannelType`.
A failure is put in our own words, since a library's may quote a secret.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel, Severity
from reliax.errors import ConfigError, DeliveryError

TIMEOUT_SECONDS = 10


class SendFailure(DeliveryError):
    def __init__(self, cause: str, *, particular: bool = False, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.particular = particular  # it concerns this message, so others may pass
        self.retry_after = retry_after  # seconds, where the service asked for the same request again


@dataclass(frozen=True, repr=False)
class Credentials:
    """An Airflow connection, or an environment variable as its password."""

    source: str
    password: str
    login: str = ""
    host: str = ""
    port: int | None = None
    schema: str = ""
    extra: Mapping[str, Any] = field(default_factory=dict)

    def of_url(self) -> "Credentials":
        """For a service whose secret is its address."""
        if not self.password.startswith(("https://", "http://")):
            raise ConfigError(f"{self.source} must hold a URL that starts with https://")
        return self


@dataclass(frozen=True, repr=False)
class Sender(ABC):
    credentials: Credentials

    @abstractmethod
    def send(self, message: Message) -> Receipt:
        """One try. Raises `SendFailure` unless the service took the message."""

    def check(self) -> str:
        """Tries what can be tried with no message, and says what it found. May raise `SendFailure`."""
        return f"set up from {self.credentials.source}; only `reliax alerts --test` can try it"

    def room(self, severity: Severity) -> str | None:
        """Where such alerts go, if the service has more than one place."""
        return None


def sender_for(monitor: Monitor, channel: Channel) -> Sender:
    """Raises `ConfigError` if this process lacks the channel's settings."""
    return import_module(f"{__name__}.{channel.type}").connect(monitor, channel)


def _no_connections(name: str) -> Credentials:
    raise ConfigError(f"the Airflow connection {name!r} can be read only by a DAG or the reliax command")


_read_connection: Callable[[str], Credentials] = _no_connections


def use_connections(read: Callable[[str], Credentials]) -> None:
    """Only the layers above may import Airflow."""
    global _read_connection
    _read_connection = read


def credentials(channel: Channel, usual_variable: str) -> Credentials:
    if channel.connection:
        return _read_connection(channel.connection)
    name = channel.secret_env or usual_variable
    if not variable(name):
        raise ConfigError(f"{name} is not set here")
    return Credentials(name, variable(name))


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def retry_after(status: int, asked: str) -> float | None:
    return (int(asked) if asked.isdecimal() else 1) if status in (429, 500, 503) else None


def post_json(service: str, to: Credentials, body: dict[str, Any], url: str | None = None) -> int:
    """Posts to `url`, or else to the password. Returns the status, which is 2xx."""
    import requests

    extra = to.extra
    proxies = dict.fromkeys(("http", "https"), extra["proxy"]) if extra.get("proxy") else None
    try:
        # A redirect would turn the POST into a GET, which a login page answers with 200.
        with requests.post(
            url or to.password,
            json=body,
            headers=extra.get("headers"),
            proxies=proxies,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as answer:
            status, asked = answer.status_code, answer.headers.get("Retry-After", "")
    except (OSError, ValueError) as error:
        raise SendFailure(f"{service} gave no usable answer ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise SendFailure(
            f"{service} answered HTTP {status}",
            particular=status in (413, 422),
            retry_after=retry_after(status, asked),
        )
    return status
