"""The addresses of databases. They hold secrets, so none may reach a message."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from reliax.errors import ConfigError

if TYPE_CHECKING:
    import sqlalchemy as sa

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
