"""The SQL of a monitor that names a ranker: its queue and its raw scores' counts."""

from collections.abc import Collection
from datetime import date

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from reliax.evidence.tables import batches, quarantine, records
from reliax.feeds.record_ids import SEPARATOR, SUFFIX_LENGTH
from reliax.ranker.tables import REASON_COLUMNS, queued_accounts, raw_score_counts
from reliax.warehouse.bulk import insert_table


def add_queued(connection: sa.Connection, monitor: str, batch: int, capacity: int, rows: pa.Table) -> None:
    rows = rows.append_column("monitor", pa.repeat(monitor, len(rows)))
    insert_table(connection, queued_accounts, rows, batch=batch, capacity=capacity)


def blank_reasons(connection: sa.Connection, monitor: str, batch: int, positions: np.ndarray) -> None:
    """A reason such as "In arrears" gives an input away, so it goes when the inputs go."""
    key, place = {"monitor": monitor, "batch": batch}, queued_accounts.c.position
    explained = sa.select(place).filter_by(**key).where(queued_accounts.c.reason_1.is_not(None))
    queued = np.fromiter(connection.scalars(explained), np.int64)
    if len(queued) and (wanted := queued[np.isin(queued, positions)].tolist()):
        blank = queued_accounts.update().filter_by(**key).values(dict.fromkeys(REASON_COLUMNS))
        connection.execute(blank.where(place == sa.bindparam("place")), [{"place": at} for at in wanted])


def queued(connection: sa.Connection, monitor: str, day: date, decision_id: str) -> sa.RowMapping | None:
    query = "SELECT * FROM work_queue WHERE monitor = :monitor AND queue_date = :day AND decision_id = :name"
    bound = sa.text(query).bindparams(sa.bindparam("day", day, sa.Date), monitor=monitor, name=decision_id)
    return connection.execute(bound).mappings().first()


def ids_of_account(connection: sa.Connection, monitor: str, account: str) -> list[str]:
    """Of its records and its quarantined rows, on every day."""
    start = account + SEPARATOR

    def is_ours(name: sa.Column[str]) -> sa.ColumnElement[bool]:
        return (name > start) & (name < f"{start}~") & (sa.func.length(name) == len(account) + SUFFIX_LENGTH)

    stored = sa.select(records.c.decision_id).join(batches, batches.c.batch_id == records.c.batch_id)
    # The empty text keeps a planner on the index of ids.
    stored = stored.where(batches.c.monitor + "" == monitor, is_ours(records.c.decision_id))
    held = sa.select(quarantine.c.decision_id)
    held = held.where(quarantine.c.monitor + "" == monitor, is_ours(quarantine.c.decision_id))
    return sorted(connection.scalars(sa.union(stored, held)))


def add_score_counts(
    connection: sa.Connection, monitor: str, batch: int, day: date, counts: list[int]
) -> None:
    row = {"monitor": monitor, "decision_date": day, "batch": batch, "counts": counts}
    connection.execute(raw_score_counts.insert(), row)


def score_counts(connection: sa.Connection, monitor: str, day: date, numbers: Collection[int]) -> np.ndarray:
    """The day's counts, summed over those batches."""
    query = sa.select(raw_score_counts.c.counts).filter_by(monitor=monitor, decision_date=day)
    return np.sum(connection.scalars(query.where(raw_score_counts.c.batch.in_(numbers))).all(), axis=0)
