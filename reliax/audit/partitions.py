"""Partitions `records` by batch."""

from reliax.errors import ReliaxError
from reliax.evidence.tables import batches, records
from reliax.warehouse import guards
from reliax.warehouse.bulk import next_serial
from reliax.warehouse.database import warehouse_name, writing
from reliax.warehouse.dialects import dialect_of


def start_partition() -> str:
    """Later batches go to a new partition, whose name is returned."""
    with writing(":schema", create=False) as connection:
        guards.drop_guards(connection)
        start = next_serial(connection, batches.c.batch_id)
        name = dialect_of(connection).start_partition(connection, records.name, "batch_id", start)
        if name is None:
            raise ReliaxError(f"the warehouse {warehouse_name()} cannot be partitioned; PostgreSQL can")
        guards.create_guards(connection)
    return name
