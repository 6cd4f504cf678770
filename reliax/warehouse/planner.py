"""Where PostgreSQL's estimates cannot be left to choose a plan."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa


@contextmanager
def hash_joins(connection: sa.Connection) -> Iterator[None]:
    """For joining whole batches of records to their verdicts.

    PostgreSQL takes a verdict's batch, day and bundle for independent, and so may expect one verdict
    where there are thousands. It would then read the batch's records again for each of them.
    """
    if connection.dialect.name != "postgresql":
        yield
        return
    connection.exec_driver_sql("SET LOCAL enable_nestloop = off")
    yield
    # After an error, the end of the transaction does this.
    connection.exec_driver_sql("SET LOCAL enable_nestloop = DEFAULT")
