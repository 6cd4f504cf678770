"""Where PostgreSQL's estimates cannot be left to choose a plan."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa


def hash_joins(connection: sa.Connection) -> AbstractContextManager[None]:
    """For joining whole batches of records to their verdicts.

    PostgreSQL takes a verdict's batch, day and bundle for independent, and so may expect one verdict
    where there are thousands. It would then read the batch's records again for each of them.
    """
    return _without(connection, "enable_nestloop")


def index_lookups(connection: sa.Connection) -> AbstractContextManager[None]:
    """For finding many ids.

    PostgreSQL would read the whole history for each chunk of them, or copy them all to parallel workers.
    """
    return _without(connection, "enable_seqscan", "enable_bitmapscan", "max_parallel_workers_per_gather")


@contextmanager
def _without(connection: sa.Connection, *settings: str) -> Iterator[None]:
    if connection.dialect.name != "postgresql":
        yield
        return
    connection.exec_driver_sql("; ".join(f"SET LOCAL {setting} = 0" for setting in settings))
    yield
    # After an error, the end of the transaction does this.
    connection.exec_driver_sql("; ".join(f"SET LOCAL {setting} = DEFAULT" for setting in settings))
