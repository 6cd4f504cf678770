"""Makes a private Airflow wait for its SQLite database. It is loaded as Airflow's local settings.

Airflow opens some transactions with a savepoint, reads, and then writes. SQLite fails such a write at once,
whatever its timeout, if another process has written meanwhile: a backfill is refused, or the scheduler stops.
"""

import sqlalchemy as sa


@sa.event.listens_for(sa.Engine, "savepoint")
def _begin_as_a_writer(connection: sa.Connection, name: str | None) -> None:
    if not getattr(connection.connection.driver_connection, "in_transaction", True):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
