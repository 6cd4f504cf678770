"""Which of a ranker's records count as evidence: an account does so once in a label horizon.

The choice rests on ids and dates alone, never on a value.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.ranker.fitted_rows import id_digests
from reliax.ranker.tables import account_turns
from reliax.warehouse.bulk import fetch_table, index_lookups, insert_table, one_of

TURNS = pa.schema([("account_id", pa.string()), ("day", pa.date32())])
DAYS_WITHOUT_OUTCOMES = 90


@dataclass(frozen=True)
class AccountSample:
    monitor: str
    gap: int  # the least days between two of an account's turns
    voided: Collection[int]
    opening: bool  # no batch has been counted yet

    def take_turns(self, connection: sa.Connection, records: pa.Table) -> tuple[np.ndarray, pa.Table]:
        """Which records count, and the turns to store. They are all that the batch has of their accounts."""
        counted, taken = np.zeros(len(records), bool), TURNS.empty_table()
        if not len(records):
            return counted, taken
        stored, days = self._stored_near(connection, records), _numbers(records)
        for day in np.unique(days):
            turns, of_day = pa.concat_tables([stored, taken]), np.flatnonzero(days == day)
            resting = turns["account_id"].filter(np.abs(_numbers(turns) - day) < self.gap)
            due = of_day[~pc.is_in(records["account_id"].take(of_day), resting).to_numpy()]
            accounts = records["account_id"].take(due)
            # If a whole book counted on its first day, the tests would hear nothing for a horizon.
            # So its accounts start part of the way through their rest, and some come due every day.
            rested = (id_digests(accounts) % (self.gap if self.opening else 1)).astype(np.int32)
            counted[due] = rested == 0
            taken = pa.concat_tables([taken, pa.table([accounts, pa.array(day - rested)], schema=TURNS)])
        return counted, taken.combine_chunks()

    def clashes(self, connection: sa.Connection, taken: pa.Table, staggered: bool) -> bool:
        """Whether turns that another run has since stored would have changed these."""
        if staggered:
            return has_turns(connection, self.monitor, self.voided)
        if not len(taken):
            return False
        stored = self._stored_near(connection, taken).rename_columns({"day": "other"})
        both = taken.join(stored, "account_id", join_type="inner", use_threads=False)
        return bool((np.abs(_numbers(both) - _numbers(both, "other")) < self.gap).any())

    def _stored_near(self, connection: sa.Connection, records: pa.Table) -> pa.Table:
        span, reach = pc.min_max(records["day"]).as_py(), timedelta(self.gap - 1)
        turns, accounts = account_turns.c, records["account_id"].unique().to_pylist()
        query = _turns(self.monitor, self.voided).where(one_of(connection, turns.account_id, accounts))
        query = query.where(turns.day.between(span["min"] - reach, span["max"] + reach))
        with index_lookups(connection):
            return fetch_table(connection, query, TURNS)


def has_turns(connection: sa.Connection, monitor: str, voided: Collection[int]) -> bool:
    return connection.scalar(_turns(monitor, voided).limit(1)) is not None


def add_turns(connection: sa.Connection, monitor: str, batch: int, turns: pa.Table) -> None:
    turns = turns.append_column("monitor", pa.repeat(monitor, len(turns)))
    insert_table(connection, account_turns, turns, batch=batch)


def _turns(monitor: str, voided: Collection[int]) -> sa.Select[Any]:
    turns = account_turns.c
    return sa.select(turns.account_id, turns.day).filter_by(monitor=monitor).where(turns.batch.not_in(voided))


def _numbers(rows: pa.Table, column: str = "day") -> np.ndarray:
    return rows[column].cast(pa.int32()).to_numpy()
