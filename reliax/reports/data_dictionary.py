"""Prints docs/data-dictionary.md, from the schema."""

from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from reliax.warehouse.guards import guarded_tables
from reliax.warehouse.schema import Instant, full_schema
from reliax.warehouse.view_docs import describe_views

COMMAND = "python -m reliax.reports.data_dictionary > docs/data-dictionary.md"
_INTRODUCTION = f"""# Data dictionary

The views and tables are the same on SQLite and PostgreSQL. Times are in UTC. SQLite holds dates, times and
JSON as text, and booleans as 0 and 1. Start with the views;
[auditing.md](auditing.md) has ready-made queries.

This page is generated from the schema by `{COMMAND}`."""
_TYPE_NAMES: dict[type, str] = {
    sa.Integer: "integer",
    sa.Double: "double",
    sa.Text: "text",
    sa.Boolean: "boolean",
    sa.Date: "date",
    Instant: "time",
    sa.JSON: "JSON",
    sa.LargeBinary: "bytes",
}


def data_dictionary() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    views, tables = describe_views(), sorted(full_schema().tables.items())
    yield _INTRODUCTION
    for kind, names in (("Views", list(views)), ("Tables", [name for name, _ in tables])):
        yield f"{kind}: " + ", ".join(f"[{name}](#{name})" for name in names) + "."
    yield "## Views"
    for name, view in views.items():
        yield f"### {name}\n\n{view.doc or ''}"
        yield _table(("Column", "Meaning"), ((f"`{column}`", doc) for column, doc in view.columns.items()))
    yield "## Tables"
    for name, table in tables:
        yield f"### {name}\n\n{table.info['doc']}{_guard(table)}"
        yield _table(("Column", "Type", "Meaning"), ((f"`{c.name}`", _type(c), c.doc) for c in table.c))


def _guard(table: sa.Table) -> str:
    if table.info["append_only"]:
        return " Append-only."
    return " Append-only, but for erasure." if table in guarded_tables() else ""


def _type(column: sa.Column) -> str:
    name = next(name for kind, name in _TYPE_NAMES.items() if isinstance(column.type, kind))
    return name + (", key" if column.primary_key else " or null" if column.nullable else "")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [" | ".join((cell or "").replace("|", "\\|") for cell in row) for row in (headings, *rows)]
    return "\n".join(
        [f"| {lines[0]} |", "|---" * len(headings) + "|", *(f"| {line} |" for line in lines[1:])]
    )


if __name__ == "__main__":
    print(data_dictionary(), end="")
