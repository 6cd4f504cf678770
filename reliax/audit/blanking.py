"""The only updates that the record allows: blanking stored inputs, queued reasons and raw values."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.errors import WarehouseError
from reliax.evidence.inputs import pack_inputs, unpack_inputs
from reliax.evidence.records import with_ids
from reliax.evidence.tables import batches, inputs, quarantine, records, verdicts
from reliax.governance.tables import audit_log
from reliax.outcomes.tables import rejected_outcomes
from reliax.ranker.work_queue import blank_reasons
from reliax.warehouse.bulk import hash_joins, one_of


def records_of(
    connection: sa.Connection, monitor: str, ids: Sequence[str]
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """The decision_id, batch and position of every revision."""
    query = with_ids(connection, monitor, ids, ("decision_id", "batch", "position"))
    return connection.execute(query.order_by(batches.c.batch)).all()


def quarantined_of(
    connection: sa.Connection, monitor: str, ids: Sequence[str]
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """The same for their quarantined rows."""
    held = quarantine.c
    query = sa.select(held.decision_id, held.batch, held.position)
    # The empty text keeps a planner on the index of ids.
    query = query.where(held.monitor + "" == monitor, one_of(connection, held.decision_id, ids))
    return connection.execute(query.order_by(held.batch, held.position)).all()


def erased_ids_in(connection: sa.Connection, monitor: str, batch: int) -> list[str]:
    """The ids that were erased before, and that this batch holds again."""
    log, held = audit_log.c, quarantine.c
    erased = list(connection.scalars(sa.select(log.subject).filter_by(monitor=monitor, action="erase")))
    if not erased:
        return []
    stored = sa.select(records.c.decision_id).where(
        records.c.batch_id == _batch_id(connection, monitor, batch),
        one_of(connection, records.c.decision_id, erased),
    )
    refused = sa.select(held.decision_id).filter_by(monitor=monitor, batch=batch)
    return sorted(
        connection.scalars(sa.union(stored, refused.where(one_of(connection, held.decision_id, erased))))
    )


def positions_through(connection: sa.Connection, monitor: str, batch: int, last_day: date) -> np.ndarray:
    """The batch's records that were decided on or before that day."""
    batch_id = _batch_id(connection, monitor, batch)
    old = (
        sa.select(verdicts.c.verdict).filter_by(batch_id=batch_id).where(verdicts.c.decision_date <= last_day)
    )
    query = sa.select(records.c.position).filter_by(batch_id=batch_id).where(records.c.verdict.in_(old))
    with hash_joins(connection):
        return np.fromiter(connection.scalars(query, execution_options={"yield_per": 50_000}), np.int64)


def blank_inputs(connection: sa.Connection, monitor: str, batch: int, positions: np.ndarray) -> int:
    """Returns how many of these records still had inputs."""
    blank_reasons(connection, monitor, batch, positions)
    batch_id, blanked = _batch_id(connection, monitor, batch), 0
    starts = sorted(connection.scalars(sa.select(inputs.c.first_position).filter_by(batch_id=batch_id)))
    runs = np.searchsorted(starts, positions, "right") - 1
    for index in np.unique(runs):
        key = {"batch_id": batch_id, "first_position": starts[index]}
        try:
            run = unpack_inputs(connection.execute(sa.select(inputs.c.content).filter_by(**key)).scalar_one())
        except (pa.ArrowException, OSError):
            raise WarehouseError(
                f"the stored inputs of batch {batch} of {monitor} are damaged; run `reliax verify`"
            ) from None
        wanted = np.zeros(len(run), bool)
        wanted[positions[runs == index] - starts[index]] = True
        if count := int((wanted & run["salt"].is_valid().to_numpy()).sum()):
            blank = [pc.if_else(wanted, pa.scalar(None, column.type), column) for column in run.columns]
            content = pack_inputs(pa.table(blank, schema=run.schema))
            connection.execute(inputs.update().filter_by(**key).values(content=content))
            blanked += count
    return blanked


def blank_quarantined(connection: sa.Connection, monitor: str, ids: Collection[str]) -> int:
    return _blank(connection, monitor, one_of(connection, quarantine.c.decision_id, list(ids)))


def blank_rejected_outcomes(connection: sa.Connection, monitor: str, ids: Sequence[str]) -> None:
    rejected = rejected_outcomes.update().filter_by(monitor=monitor)
    connection.execute(
        rejected.where(one_of(connection, rejected_outcomes.c.decision_id, ids)).values(raw_values=None)
    )


def blank_quarantined_through(
    connection: sa.Connection, monitor: str, batch: int, run_date: date, last_day: date
) -> int:
    """A row is as old as its own date says, and at least as old as its batch."""
    old = sa.true() if run_date <= last_day else quarantine.c.decision_date <= last_day
    return _blank(connection, monitor, (quarantine.c.batch == batch) & old)


def _blank(connection: sa.Connection, monitor: str, which: sa.ColumnElement[bool]) -> int:
    held = quarantine.update().filter_by(monitor=monitor).where(which, quarantine.c.raw_values.is_not(None))
    return connection.execute(held.values(raw_values=None, salt=None)).rowcount


def _batch_id(connection: sa.Connection, monitor: str, batch: int) -> int:
    return connection.execute(
        sa.select(batches.c.batch_id).filter_by(monitor=monitor, batch=batch)
    ).scalar_one()
