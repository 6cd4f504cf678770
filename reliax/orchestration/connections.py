"""Airflow's connections, for feeds and alert channels. Airflow is imported only when one is read.

Inside a task its secrets backends and its database answer; elsewhere, `AIRFLOW_CONN_<NAME>` does.
"""

import logging
import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from reliax.alerts.channels import Credentials, use_connections
from reliax.errors import ConfigError
from reliax.secrets import use_databases

if TYPE_CHECKING:
    import sqlalchemy as sa


def use_airflow_connections() -> None:
    use_connections(read_credentials)
    use_databases(database_engine)


def read_credentials(name: str) -> Credentials:
    found = _connection(name)
    parts = {part: getattr(found, part) or "" for part in ("login", "host", "schema")}
    password, source = (found.password or "").strip(), f"the Airflow connection {name!r}"
    return Credentials(source, password, port=found.port, extra=found.extra_dejson, **parts)


def database_engine(name: str) -> "sa.Engine":
    """From the provider's own hook, which knows its driver and its extras."""
    found = _connection(name)
    try:
        return found.get_hook().get_sqlalchemy_engine()
    except Exception as error:
        # Its text could quote the password.
        raise ConfigError(
            f"Airflow cannot make a database engine of the connection {name!r} ({type(error).__name__}); "
            f"check that the provider for its type, {found.conn_type!r}, and its driver are installed"
        ) from None


def _connection(name: str) -> Any:
    # In a command, Airflow's import would send every library's chatter to standard output.
    level = logging.root.level
    with redirect_stdout(sys.stderr):
        from airflow.sdk import Connection

        from reliax.orchestration.compat import AirflowNotFoundException
    logging.root.setLevel(level)
    variable = f"AIRFLOW_CONN_{name.upper()}"
    try:
        return Connection.get(name)
    except AirflowNotFoundException:
        if os.environ.get(variable):
            raise ConfigError(f"{variable} is not a connection in Airflow's URI or JSON form") from None
        raise ConfigError(
            f"the Airflow connection {name!r} is not defined; outside Airflow, set {variable}"
        ) from None
