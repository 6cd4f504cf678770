"""Sorts valid rows into new decisions, repeats and conflicts."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.columns import PROVENANCE
from reliax.evidence import records
from reliax.evidence.hashing import input_columns
from reliax.evidence.inputs import inputs_by_run
from reliax.warehouse.database import reading

CONFLICT_WITH_STORED = "conflict: this id is already stored with different content"
CONFLICT_IN_BATCH = "conflict: this id appears more than once with different content"

VoidedDay = tuple[int, date]  # a voided batch's number, and one of its business days


@dataclass(frozen=True)
class Screened:
    new: pa.Table
    revisions: np.ndarray
    conflicts: pa.Table  # with `problem` set


@dataclass(frozen=True)
class _Stored:
    """For each row, its id's latest record. Revision 0 is none."""

    revision: np.ndarray
    batch: np.ndarray
    same: np.ndarray


def screen(
    monitor: str, rows: pa.Table, voided: Collection[int], not_resent: Collection[VoidedDay]
) -> Screened:
    """`rows` are in order of id. Those in neither result are repeats."""
    stored = _compare(monitor, rows)
    current = (stored.revision > 0) & ~np.isin(stored.batch, list(voided))
    repeat = current & stored.same
    for batch, day in not_resent:
        repeat |= stored.same & (stored.batch == batch) & (rows["day"].to_numpy() == np.datetime64(day))
    unstored = ~current & ~repeat
    candidates = _only(rows, unstored)
    first, conflicted = _copies(candidates)
    conflicts = [
        _with_problem(_only(rows, current & ~stored.same), CONFLICT_WITH_STORED),
        _with_problem(_only(candidates, conflicted), CONFLICT_IN_BATCH),
    ]
    new = first & ~conflicted
    return Screened(_only(candidates, new), stored.revision[unstored][new] + 1, pa.concat_tables(conflicts))


def voided_days(monitor: str, voided: Collection[int], days: Collection[date | None]) -> dict[VoidedDay, int]:
    """How many records the voided batches have for those days."""
    if not voided:
        return {}
    with reading() as connection:
        found = records.decisions_by_day(connection, monitor, voided)
    return {(batch, day): rows for (batch, day), rows in found.items() if day in days}


def find_not_resent(monitor: str, chunks: Iterable[pa.Table], voided: dict[VoidedDay, int]) -> set[VoidedDay]:
    """The voided days that come back whole and unchanged, as they do from a table or a growing file.

    A true resend repeats most of its rows too, so no single row can tell the two apart.
    """
    unchanged: Counter[VoidedDay] = Counter()
    for chunk in chunks:
        rows = chunk.filter(pc.and_(chunk["problem"].is_null(), chunk["decision_id"].is_valid()))
        stored = _compare(monitor, rows)
        same = pa.table({"batch": stored.batch, "day": rows["day"], "id": rows["decision_id"]}).filter(
            stored.same
        )
        for group in same.group_by(["batch", "day"]).aggregate([("id", "count_distinct")]).to_pylist():
            unchanged[group["batch"], group["day"]] += group["id_count_distinct"]
    return {key for key, rows in voided.items() if unchanged[key] == rows}


def _compare(monitor: str, rows: pa.Table) -> _Stored:
    stored = _Stored(np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64), np.zeros(len(rows), bool))
    with reading() as connection:
        latest = records.latest_revisions(connection, monitor, rows["decision_id"])
        if len(latest):
            places = pc.index_in(rows["decision_id"], latest["decision_id"])
            known, latest = places.is_valid().to_numpy(), latest.take(places.drop_null())
            stored.revision[known], stored.batch[known] = latest["revision"], latest["batch"]
            stored.same[known] = _same_as_stored(connection, _only(rows, known), latest)
    return stored


def _same_as_stored(connection: sa.Connection, rows: pa.Table, latest: pa.Table) -> np.ndarray:
    """Compares the columns that the monitor read both then and now. Erased inputs cannot differ."""
    same, batch_ids = np.zeros(len(rows), bool), latest["batch_id"].to_numpy()
    for places, inputs in inputs_by_run(connection, batch_ids, latest["position"].to_numpy()):
        shared = set(records.batch_columns(connection, int(batch_ids[places[0]]))) & set(rows.column_names)
        sent, erased = rows.take(places), inputs["salt"].is_null().to_numpy()
        same[places] = _equal(sent, latest.take(places), shared & set(latest.column_names)) & (
            erased | _equal(sent, inputs, input_columns(list(shared)))
        )
    return same


def _copies(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are the first with their id, and which have an id whose copies differ."""
    first = np.ones(len(rows), bool)
    first[1:] = ~_equal(rows[1:], rows[:-1], ["decision_id"])
    copies, groups = np.flatnonzero(~first), np.cumsum(first)
    content = [name for name in rows.column_names if name not in PROVENANCE]
    differing = copies[~_equal(rows.take(copies), rows.take(copies - 1), content)] if len(copies) else copies
    return first, np.isin(groups, groups[differing])


def _equal(left: pa.Table, right: pa.Table, names: Iterable[str]) -> np.ndarray:
    equal = np.ones(len(left), bool)
    for name in names:
        both_null = pc.and_(left[name].is_null(), right[name].is_null())
        equal &= pc.coalesce(pc.equal(left[name], right[name].cast(left[name].type)), both_null).to_numpy()
    return equal


def _only(rows: pa.Table, wanted: np.ndarray) -> pa.Table:
    return rows if wanted.all() else rows.filter(wanted)


def _with_problem(rows: pa.Table, problem: str) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("problem"), "problem", pa.repeat(problem, len(rows)))
