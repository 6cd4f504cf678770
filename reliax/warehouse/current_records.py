"""The current records of given decisions, as a table."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.warehouse.bulk import fetch_table, one_of
from reliax.warehouse.records import of_monitor
from reliax.warehouse.schema.evidence import batches, records, verdicts


def current_records(
    connection: sa.Connection, monitor: str, ids: pa.ChunkedArray, voided: Collection[int], schema: pa.Schema
) -> pa.Table:
    """One row for each of `ids`, all null where it has no record. `schema` names columns of `evidence`."""
    own = {name: records.c[name] for name in schema.names if name in records.c}
    own |= {"decided_at": records.c.decided_us}
    # No join here: it would tempt a planner away from the index of ids.
    query = sa.select(records.c.batch_id * 2**32 + records.c.verdict, *own.values())
    query = query.where(one_of(connection, records.c.decision_id, ids.drop_null().to_pylist()))
    found = fetch_table(connection, query, _keyed(schema, own))

    names = [name for name in schema.names if name not in own]
    query = sa.select(
        verdicts.c.batch_id * 2**32 + verdicts.c.verdict,
        *(verdicts.c[name] if name in verdicts.c else batches.c[name] for name in names),
    ).join(batches, batches.c.batch_id == verdicts.c.batch_id)
    batch_ids = pc.shift_right(found["key"], 32).unique().to_pylist()
    query = query.where(
        of_monitor(monitor), batches.c.batch_id.in_(batch_ids), batches.c.batch.not_in(voided)
    )
    shared = fetch_table(connection, query, _keyed(schema, names))

    found = found.filter(pc.is_in(found["key"], shared["key"]))
    found = found.take(pc.index_in(ids, found["decision_id"]))
    shared = shared.take(pc.index_in(found["key"], shared["key"]))
    return pa.table([(found if name in own else shared)[name] for name in schema.names], schema=schema)


def _keyed(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    return pa.schema([("key", pa.int64()), *(schema.field(name) for name in names)])
