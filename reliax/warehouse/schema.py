"""What the tables share. A table's or column's `doc` is its entry in the data dictionary."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(naming_convention={"ix": "%(table_name)s_by_%(column_0_N_name)s"})

# The start of the name of each trigger that protects a table.
GUARD = "reliax_guard"

# SQLite numbers rows itself only for a key declared as INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Byte order on both databases, which is also the order of a batch.
Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Json = sa.JSON(none_as_null=True)


class Instant(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so it is put back on reading."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


@dataclass(frozen=True)
class Erasure:
    """The one update that an otherwise append-only table allows."""

    columns: tuple[str, ...]
    refused: str  # the condition on a NEW row that erasure never leaves


def table(
    name: str,
    doc: str,
    *items: Any,
    append_only: bool = False,
    erasure: Erasure | None = None,
    **options: Any,
) -> sa.Table:
    info = {"doc": doc, "append_only": append_only, "erasure": erasure}
    return sa.Table(name, metadata, *items, info=info, **options)


def column(name: str, kind: Any, doc: str, *, key: bool = False, null: bool = False) -> sa.Column[Any]:
    serial = key and kind is Serial
    return sa.Column(name, kind, doc=doc, primary_key=key, nullable=null, autoincrement=serial)


def monitor_column(key: bool = False) -> sa.Column[Any]:
    return column("monitor", sa.Text, "The monitor's name.", key=key)


def python_type(column: sa.Column[Any]) -> type:
    """`object` stands for JSON."""
    if isinstance(column.type, sa.JSON):
        return object
    return datetime if isinstance(column.type, Instant) else column.type.python_type


def full_schema() -> sa.MetaData:
    """With every table. Each package declares its own, in `tables.py`."""
    import_from_each_package("tables")
    return metadata


@cache
def import_from_each_package(module: str) -> None:
    for path in sorted(Path(__file__).parents[1].glob(f"*/{module}.py")):
        import_module(f"reliax.{path.parent.name}.{module}")


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
