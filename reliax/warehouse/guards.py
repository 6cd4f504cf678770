"""Triggers by which the database itself refuses to change the record. Each migration makes them anew."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from reliax.warehouse.schema import full_schema

_PREFIX = "reliax_guard"
# The tables that erasure updates: the columns that it sets, and what it never leaves in them.
_ERASABLE = {
    "quarantine": (("raw_values", "salt"), "NEW.raw_values IS NOT NULL OR NEW.salt IS NOT NULL"),
    "inputs": (("content",), "NEW.content IS NULL"),
}
_POSTGRES_FUNCTION = f"""
    CREATE FUNCTION {_PREFIX}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        RAISE EXCEPTION USING ERRCODE = 'restrict_violation',
            MESSAGE = TG_TABLE_NAME || ' is append-only: ' || TG_OP || ' is refused';
    END $$"""


def guarded_tables() -> list[sa.Table]:
    return [
        table for table in full_schema().sorted_tables if table.info["append_only"] or table.name in _ERASABLE
    ]


def create_guards(connection: sa.Connection) -> None:
    postgres = connection.dialect.name == "postgresql"
    if postgres:
        connection.exec_driver_sql(_POSTGRES_FUNCTION)
    for table in guarded_tables():
        for name, definition in _triggers(connection, table).items():
            connection.exec_driver_sql(f"CREATE TRIGGER {name} {definition}")
            if postgres:
                # Or `SET session_replication_role = replica` would switch it off.
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ENABLE ALWAYS TRIGGER {name}")


def drop_guards(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"DROP FUNCTION IF EXISTS {_PREFIX}() CASCADE")
    else:
        for name in _installed(connection):
            connection.exec_driver_sql(f"DROP TRIGGER {name}")


def unguarded_tables(connection: sa.Connection) -> list[str]:
    """Those with a guard that was dropped or disabled."""
    installed = _installed(connection)
    return [table.name for table in guarded_tables() if _triggers(connection, table).keys() - installed]


@contextmanager
def plain_inserts(connection: sa.Connection, table: sa.Table) -> Iterator[None]:
    """Spares a bulk INSERT on SQLite the guard against REPLACE, which adds over half to its cost.

    The guard is back before the caller's transaction ends, so no other connection sees it gone.
    """
    name = f"{_PREFIX}_{table.name}_replace"
    statement = connection.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = :name"), {"name": name})
    connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")
    # An error here rolls the transaction back, and the drop with it.
    yield
    if statement:
        connection.exec_driver_sql(statement)


def _installed(connection: sa.Connection) -> set[str]:
    if connection.dialect.name == "postgresql":
        query = "SELECT tgname FROM pg_trigger WHERE tgenabled = 'A' AND pg_table_is_visible(tgrelid)"
    else:
        query = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
    return {name for name in connection.scalars(sa.text(query)) if name.startswith(_PREFIX)}


def _triggers(connection: sa.Connection, table: sa.Table) -> dict[str, str]:
    define = _postgres_triggers if connection.dialect.name == "postgresql" else _sqlite_triggers
    return {f"{_PREFIX}_{table.name}_{kind}": definition for kind, definition in define(table)}


def _postgres_triggers(table: sa.Table) -> Iterator[tuple[str, str]]:
    """An upsert or a MERGE fires these too, so inserts need no trigger."""
    refuse, update = f"EXECUTE FUNCTION {_PREFIX}()", "UPDATE"
    if table.name in _ERASABLE:
        erased, not_erasure = _ERASABLE[table.name]
        update += " OF " + ", ".join(f'"{column.name}"' for column in table.c if column.name not in erased)
        yield "update", f"BEFORE UPDATE ON {table.name} FOR EACH ROW WHEN ({not_erasure}) {refuse}"
    yield "change", f"BEFORE {update} OR DELETE OR TRUNCATE ON {table.name} FOR EACH STATEMENT {refuse}"


def _sqlite_triggers(table: sa.Table) -> Iterator[tuple[str, str]]:
    rowid = ["rowid"] if table.dialect_options["sqlite"]["with_rowid"] else []
    not_erasure = "1"
    if table.name in _ERASABLE:
        erased, not_erasure = _ERASABLE[table.name]
        fixed = [name for name in table.c.keys() + rowid if name not in erased]
        not_erasure += "".join(f' OR NEW."{name}" IS NOT OLD."{name}"' for name in fixed)

    # REPLACE deletes without firing the DELETE trigger, through any of the table's unique keys.
    unique = [
        key for key in table.constraints if isinstance(key, sa.PrimaryKeyConstraint | sa.UniqueConstraint)
    ]
    keys = [key.columns.keys() for key in (*unique, *(index for index in table.indexes if index.unique))]
    matches = (" AND ".join(f'"{name}" = NEW."{name}"' for name in key) for key in (*keys, rowid) if key)
    taken = " OR ".join(f"EXISTS (SELECT 1 FROM {table.name} WHERE {match})" for match in matches)

    events = {"update": ("UPDATE", not_erasure), "delete": ("DELETE", "1"), "replace": ("INSERT", taken)}
    for kind, (event, condition) in events.items():
        refuse = f"SELECT RAISE(ABORT, '{table.name} is append-only: {kind.upper()} is refused')"
        yield kind, f"BEFORE {event} ON {table.name} WHEN {condition} BEGIN {refuse}; END"
