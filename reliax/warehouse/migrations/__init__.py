"""Brings a warehouse to this release's schema."""

from pathlib import Path

import sqlalchemy as sa

from reliax.errors import WarehouseError
from reliax.warehouse.dialects import dialect_of
from reliax.warehouse.guards import create_guards, drop_guards
from reliax.warehouse.views import create_views, definitions

# From the scripts' names, so that a current warehouse opens without importing Alembic.
HEAD = max(script.name[:4] for script in Path(__file__).with_name("versions").glob("*.py"))
# Not Alembic's default, which Airflow's own tables use and which may share the database.
VERSION_TABLE = "reliax_version"


def revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))


def refuse_later(found: str | None) -> None:
    if found is not None and found > HEAD:
        raise WarehouseError(f"the warehouse has schema {found}, from a later Reliax; this one knows {HEAD}")


def migrate(connection: sa.Connection) -> None:
    """Upgrade within the caller's transaction, which holds the lock."""
    from alembic import command
    from alembic.config import Config

    found = revision(connection)
    if found == HEAD:
        return
    refuse_later(found)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    if found is not None:
        drop_guards(connection)
    dialect = dialect_of(connection)
    with dialect.migrating(connection, definitions(dialect)):
        command.upgrade(config, HEAD)
        create_views(connection)
    create_guards(connection)
