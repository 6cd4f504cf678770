"""Stored inputs: one Parquet value for each run of a batch's records."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from reliax.evidence.tables import inputs


def pack_inputs(rows: pa.Table) -> bytes:
    texts = [field.name for field in rows.schema if pa.types.is_string(field.type)]
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows, sink, compression="zstd", use_dictionary=texts, write_statistics=False, store_schema=False
    )
    return sink.getvalue().to_pybytes()


def unpack_inputs(content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read(
        None if columns is None else [name for name in columns if name in file.schema_arrow.names]
    )


def blanked(run: pa.Table, erased: np.ndarray) -> pa.Table:
    """The same inputs, with the salt and every value of the `erased` rows null."""
    columns = [pc.if_else(erased, pa.scalar(None, column.type), column) for column in run.columns]
    return pa.table(columns, schema=run.schema)


def inputs_by_run(
    connection: sa.Connection,
    batch_ids: np.ndarray,
    positions: np.ndarray,
    columns: Sequence[str] | None = None,
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """For each stored run that holds some of these records: which of them, and their inputs."""
    order = np.lexsort((positions, batch_ids))
    for of_batch in np.split(order, np.flatnonzero(np.diff(batch_ids[order])) + 1) if len(order) else ():
        batch_id = int(batch_ids[of_batch[0]])
        starts = sorted(connection.scalars(sa.select(inputs.c.first_position).filter_by(batch_id=batch_id)))
        for first, wanted in zip(
            starts, np.split(of_batch, np.searchsorted(positions[of_batch], starts[1:])), strict=False
        ):
            if len(wanted):
                query = sa.select(inputs.c.content).filter_by(batch_id=batch_id, first_position=first)
                run = unpack_inputs(connection.execute(query).scalar_one(), columns)
                yield wanted, run.take(positions[wanted] - first)


def load_inputs(
    connection: sa.Connection,
    batch_ids: np.ndarray,
    positions: np.ndarray,
    columns: Sequence[str] | None = None,
) -> pa.Table:
    """The inputs of one or more records, in the order asked. `salt` is null where they were erased."""
    places, runs = zip(*inputs_by_run(connection, batch_ids, positions, columns), strict=True)
    return pa.concat_tables(runs, promote_options="default").take(np.argsort(np.concatenate(places)))
