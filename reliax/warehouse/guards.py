"""Triggers by which the database itself refuses to change the record. Each migration makes them anew."""

import sqlalchemy as sa

from reliax.warehouse.dialects import dialect_of
from reliax.warehouse.schema import full_schema


def guarded_tables() -> list[sa.Table]:
    return [t for t in full_schema().sorted_tables if t.info["append_only"] or t.info["erasure"]]


def create_guards(connection: sa.Connection) -> None:
    dialect_of(connection).create_guards(connection, guarded_tables())


def drop_guards(connection: sa.Connection) -> None:
    dialect_of(connection).drop_guards(connection)


def inspect_guards(connection: sa.Connection) -> tuple[list[str], list[str]]:
    """The tables with a guard that was dropped or disabled, and those with one that was redefined."""
    dialect = dialect_of(connection)
    installed, dropped, redefined = dialect.installed_guards(connection), [], []
    for table in guarded_tables():
        ours = dialect.guards(table)
        if ours.keys() - installed.keys():
            dropped.append(table.name)
        if any(
            _words(installed.get(name, statement)) != _words(statement) for name, statement in ours.items()
        ):
            redefined.append(table.name)
    return dropped, redefined


def _words(statement: str) -> list[str]:
    return statement.lower().replace('"', "").split()
