"""Prints docs/data-dictionary.md, from the schema."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import sqlalchemy as sa

from reliax.warehouse.guards import guarded_tables
from reliax.warehouse.schema import Instant, full_schema
from reliax.warehouse.views import ViewDoc, describe_views

COMMAND = "python -m reliax.reports.data_dictionary > docs/data-dictionary.md"
_INTRODUCTION = f"""# Data dictionary

The views and tables are the same on SQLite and PostgreSQL. Times are in UTC. SQLite holds dates, times and
JSON as text, and booleans as 0 and 1. Start with the views;
[auditing.md](auditing.md) has ready-made queries.

This page is generated from the schema by `{COMMAND}`."""
# The jobs' own bookkeeping, which nobody needs to query. The page names these without their columns.
_WORKING_TABLES = {
    "account_turns",
    "bin_counts",
    "calibration_loans",
    "cohort_days",
    "cohort_loans",
    "cohort_tallies",
    "deliveries",
    "investigations",
    "metric_history",
    "outcome_runs",
    "raw_score_counts",
    "scored_days",
    "staged_parts",
}
_SHARED_BY = 3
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
    views, everything = describe_views(), sorted(full_schema().tables.items())
    tables = [(name, table) for name, table in everything if name not in _WORKING_TABLES]
    yield _INTRODUCTION
    for kind, names in (("Views", list(views)), ("Tables", [name for name, _ in tables])):
        yield f"{kind}: " + ", ".join(f"[{name}](#{name})" for name in names) + "."
    yield "## Views"
    for name, view in views.items():
        yield f"### {name}\n\n{view.doc or ''}"
        yield "\n".join(_view_columns(view))
    shared = _shared_columns(table for _, table in tables)
    yield "## Tables\n\nThese columns mean the same in each table that lists them as shared."
    yield _columns(shared.values(), lambda column: "")
    for name, table in tables:
        yield f"### {name}\n\n{table.info['doc']}{_guard(table)}"
        own = [column for column in table.c if (column.name, column.doc) not in shared]
        if common := [column for column in table.c if (column.name, column.doc) in shared]:
            yield "Shared columns: " + ", ".join(f"`{c.name}`{_marks(c)}" for c in common) + "."
        yield _columns(own, _marks)
    yield "## Working tables\n\nThe jobs keep these for themselves."
    yield "\n".join(
        f"- `{name}`: {table.info['doc']}{_guard(table)}"
        for name, table in everything
        if name in _WORKING_TABLES
    )


def _view_columns(view: ViewDoc) -> Iterator[str]:
    for source in dict.fromkeys(view.inherited.values()):
        names = ", ".join(f"`{name}`" for name, origin in view.inherited.items() if origin == source)
        yield f"- As in [{source}](#{source}): {names}."
    for name, doc in view.computed.items():
        yield f"- `{name}`: {doc or ''}"


def _shared_columns(tables: Iterable[sa.Table]) -> dict[tuple[str, str | None], sa.Column]:
    """Those that have the same name and meaning in several tables."""
    columns = [column for table in tables for column in table.c]
    uses = Counter((column.name, column.doc) for column in columns)
    return {
        (c.name, c.doc): c for c in columns if uses[c.name, c.doc] >= _SHARED_BY and c.doc == _usual(c, uses)
    }


def _usual(column: sa.Column, uses: Counter[tuple[str, str | None]]) -> str | None:
    return next(doc for (name, doc), _ in uses.most_common() if name == column.name)


def _guard(table: sa.Table) -> str:
    if table.info["append_only"]:
        return " Append-only."
    return " Append-only, but for erasure." if table in guarded_tables() else ""


def _marks(column: sa.Column) -> str:
    return " (key)" if column.primary_key else " (or null)" if column.nullable else ""


def _columns(columns: Iterable[sa.Column], marks: Callable[[sa.Column], str]) -> str:
    lines = ["| Column | Type | Meaning |", "|---|---|---|"]
    for column in columns:
        kind = next(name for kind, name in _TYPE_NAMES.items() if isinstance(column.type, kind))
        meaning = (column.doc or "").replace("|", "\\|")
        lines.append(f"| `{column.name}` | {kind}{marks(column)} | {meaning} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(data_dictionary(), end="")
