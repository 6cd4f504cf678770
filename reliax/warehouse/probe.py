"""Tries the warehouse without creating or changing anything."""

import os
from pathlib import Path

import sqlalchemy as sa

from reliax.errors import WarehouseError
from reliax.warehouse import migrations
from reliax.warehouse.database import URL_VARIABLE, plain_errors, warehouse_name, warehouse_url


def stored_schema() -> str | None:
    """None if the warehouse has yet to be created."""
    url = warehouse_url()
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        return None
    with plain_errors(), sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        return migrations.revision(connection)


def probe_warehouse() -> str:
    """Says what the first run will find. Raises a `ReliaxError` if it could not work."""
    url, name = warehouse_url(), warehouse_name()
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite:
        file = Path(str(url.database))
        if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
            raise WarehouseError(
                f"{name} ({URL_VARIABLE}) is read-only, or its folder is read-only or absent"
            )
        if not file.exists():
            return f"{name} will be created on first use"
    with plain_errors(), sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        found = migrations.revision(connection)
        if found == migrations.HEAD:
            return f"{name} is ready"
        if found is not None and found > migrations.HEAD:
            raise WarehouseError(f"{name} has schema {found}, from a later Reliax")
        may_create = sa.select(sa.func.has_schema_privilege(sa.func.current_schema(), "CREATE"))
        if not is_sqlite and not connection.scalar(may_create):
            raise WarehouseError(f"the user in {URL_VARIABLE} may not create tables in {name}")
    return f"{name} answers; its tables will be {'upgraded' if found else 'created'} on first use"
