"""The views that people query. Each package declares its own in `views.py`, and each migration remakes them.

New columns go last. PostgreSQL can then replace a view in place, which keeps its grants and the
views that users have built on it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter

import sqlalchemy as sa

from reliax.warehouse.dialects import Dialect, dialect_of
from reliax.warehouse.schema import full_schema, import_from_each_package

Query = Callable[[Dialect], str]


@dataclass(frozen=True)
class ViewDoc:
    doc: str | None
    computed: dict[str, str | None]  # what its own columns mean
    inherited: dict[str, str]  # for each of the others, the table or view that it comes from
    columns: list[str]


_declared: dict[str, tuple[Query, dict[str, str]]] = {}


def view(**computed: str) -> Callable[[Query], Query]:
    """Declares a view by the function's name and docstring, and the meaning of each column that it computes.

    Any other column means what it does in the first table that the view reads it from.
    """

    def declare(query: Query) -> Query:
        _declared[query.__name__] = query, computed
        return query

    return declare


def definitions(dialect: Dialect) -> dict[str, str]:
    """Each view's query, with those that others read first."""
    import_from_each_package("views")
    queries = {name: query(dialect) for name, (query, _) in sorted(_declared.items())}
    reads = {name: re.findall(r"(?:FROM|JOIN)\s+(\w+)", query) for name, query in queries.items()}
    return {name: queries[name] for name in TopologicalSorter(reads).static_order() if name in queries}


def create_views(connection: sa.Connection) -> None:
    dialect = dialect_of(connection)
    for name, query in definitions(dialect).items():
        dialect.create_view(connection, name, query)


def describe_views() -> dict[str, ViewDoc]:
    """The columns are read from a real, empty warehouse, so they cannot fall behind."""
    known = {name: table.c.keys() for name, table in full_schema().tables.items()}
    described = {}
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
        full_schema().create_all(connection)
        create_views(connection)
        for name, query in definitions(dialect_of(connection)).items():
            function, docs = _declared[name]
            columns = known[name] = list(connection.exec_driver_sql(f"SELECT * FROM {name}").keys())
            # Subqueries that only test for a row give no column.
            sources = re.findall(r"(?<!SELECT 1 FROM)(?:(?<=FROM)|(?<=JOIN))\s+(\w+)", query)
            origins = {column: source for source in reversed(sources) for column in known.get(source, ())}
            inherited = {c: origins[c] for c in columns if c in origins and c not in docs}
            computed = {column: docs.get(column) for column in columns if column not in inherited}
            described[name] = ViewDoc(function.__doc__, computed, inherited, columns)
    return described
