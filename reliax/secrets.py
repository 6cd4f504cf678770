"""Named connections. Airflow's secrets backends answer inside a task, and its variables elsewhere."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from reliax.errors import ConfigError


def _from_environment(name: str) -> str | None:
    return os.environ.get(f"AIRFLOW_CONN_{name.upper()}")


_lookup: ContextVar[Callable[[str], str | None]] = ContextVar("lookup", default=_from_environment)


@contextmanager
def connections_from(lookup: Callable[[str], str | None]) -> Iterator[None]:
    token = _lookup.set(lookup)
    try:
        yield
    finally:
        _lookup.reset(token)


def connection_uri(name: str) -> str:
    """The connection in Airflow's URI form. It holds a secret, so it must reach no message."""
    uri = _lookup.get()(name)
    if not uri:
        raise ConfigError(
            f"the Airflow connection {name!r} is not defined; "
            f"outside Airflow, set AIRFLOW_CONN_{name.upper()}"
        )
    return uri
