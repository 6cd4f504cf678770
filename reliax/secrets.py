"""Named connections. Airflow's secrets backends answer inside a task, and its variables elsewhere."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from reliax.errors import ConfigError

if TYPE_CHECKING:
    import sqlalchemy as sa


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


_databases: list[Callable[[str], "sa.Engine"]] = []


def use_databases(lookup: Callable[[str], "sa.Engine"]) -> None:
    """Only orchestration may import Airflow, so it hands its hooks to the feeds here."""
    _databases[:] = [lookup]


def database_engine(connection: str) -> "sa.Engine":
    if not _databases:
        raise ConfigError(
            f"the connection {connection!r} is Airflow's; use the `reliax` command, a DAG or `url_env`"
        )
    return _databases[0](connection)


def database_url(text: str, variable: str) -> "sa.URL":
    """The SQLAlchemy URL that `variable` holds. Its host and database are safe to show."""
    import sqlalchemy as sa

    # SQLAlchemy ends a password at its first @ and takes the rest for the host, which errors then quote.
    # Here it ends at the last @ that is not in an option such as ?user=me@bank.
    found = re.fullmatch(r"([\w+]+://[^:/]*:)([^@]*(?:@(?:(?!\?\w+=)[^@])*)*)@(.*)", text)
    try:
        if found and "@" in found[3].partition("/")[0]:
            raise ValueError
        url = sa.make_url(f"{found[1]}{found[2].replace('@', '%40')}@{found[3]}" if found else text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            f"{variable} is not a SQLAlchemy URL, such as postgresql://user:password@host/database; "
            "in a password, write @ as %40 and ? as %3F"
        ) from None
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
