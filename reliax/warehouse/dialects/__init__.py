"""What differs between databases. Each has one file here, and one line in `DIALECTS`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

import sqlalchemy as sa

from reliax.warehouse.dialects.postgresql import PostgreSQL
from reliax.warehouse.dialects.sqlite import SQLite

if TYPE_CHECKING:
    import pyarrow as pa


class Dialect(Protocol):
    name: str  # SQLAlchemy's name for it
    has_schemas: bool
    stays_connected: bool  # between transactions, even outside `kept_connections`
    # How to read the driver's value for a Python type that the database lacks. `object` stands for JSON.
    decoders: Mapping[type, Callable[[Any], object]]

    # Connections and locks

    def address(self, url: sa.URL) -> sa.URL | None:
        """The URL to connect with, or None if it names no database of this kind."""

    def describe(self, url: sa.URL) -> str:
        """The address for people, with no secret in it."""

    def exists(self, url: sa.URL) -> bool:
        """False if there is nothing to connect to before the first write."""

    def may_write(self, url: sa.URL) -> bool:
        """False if it is known, without connecting, that writes would fail."""

    def may_create(self, connection: sa.Connection, schema: str | None) -> bool: ...

    def engine(self, url: sa.URL, schema: str | None, time_limit: int, writes: bool) -> sa.Engine:
        """No statement runs or waits for more than `time_limit` seconds. Only a writer creates anything."""

    def begin_snapshot(self, connection: sa.Connection) -> None: ...

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Begins a transaction once no other holds this name."""

    def private_copy(self, connection: sa.Connection) -> sa.Engine | None:
        """A copy that lasts for one connection, if the database can make one."""

    def keep_open(self, driver: Any) -> None:
        """Readies a driver's connection to run queries outside any transaction."""

    def tolerate_damage(self, connection: sa.Connection) -> None:
        """Has a value that does not fit its column come back as it is, rather than fail its query."""

    def explain_error(self, error: BaseException) -> Literal["full", "slow"] | None:
        """Whether the driver's error means a full disk, or that the time limit passed."""

    # Many rows

    def insert(
        self, connection: sa.Connection, table: sa.Table, rows: "pa.Table", shared: Mapping[str, int]
    ) -> None: ...

    def one_of(self, column: Any, values: Sequence[str] | Sequence[int]) -> sa.ColumnElement[bool]: ...

    def next_serial(self, connection: sa.Connection, column: sa.Column[Any]) -> int:
        """The key for a row that this transaction will insert later."""

    def planning(
        self, connection: sa.Connection, goal: Literal["hash_joins", "index_lookups"]
    ) -> AbstractContextManager[None]: ...

    def purge(self, connection: sa.Connection) -> bool:
        """Overwrites the old bytes of erased values, as far as we can. False if a reader held that back."""

    def start_partition(self, connection: sa.Connection, table: str, key: str, start: int) -> str | None:
        """Sends rows whose key is `start` or more to a new partition, and names it. None if it has none."""

    # Guards

    def guards(self, table: sa.Table) -> dict[str, str]:
        """By name, the statements that create the triggers which protect this table."""

    def create_guards(self, connection: sa.Connection, tables: Sequence[sa.Table]) -> None: ...

    def drop_guards(self, connection: sa.Connection) -> None: ...

    def installed_guards(self, connection: sa.Connection) -> dict[str, str]:
        """The same as `guards` gives, but for case, quotes and spaces, for those that are in force."""

    # Views, and their SQL

    def migrating(self, connection: sa.Connection, views: Collection[str]) -> AbstractContextManager[None]:
        """Within it, tables can change and these views can be created. Users' own views are kept."""

    def create_view(self, connection: sa.Connection, name: str, query: str) -> None: ...

    def is_view_of(self, connection: sa.Connection, name: str, query: str) -> bool: ...

    def time_of(self, microseconds: str) -> str:
        """The time that many microseconds after 1970 began."""

    def day_of(self, time: str) -> str:
        """Its date in UTC."""

    def json_number(self, text: str, key: str) -> str: ...

    def look_up(self, table: str, alias: str, condition: str) -> str:
        """An inner join that finds its row by key for each row on its left, and never runs the other way."""


DIALECTS: list[Dialect] = [SQLite(), PostgreSQL()]


def dialect_of(connection: sa.Connection) -> Dialect:
    return next(dialect for dialect in DIALECTS if dialect.name == connection.dialect.name)
