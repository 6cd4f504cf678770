"""Sorts valid rows into new decisions, repeats and conflicts, and tells a resend from a voided day reread."""

from collections import defaultdict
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
from reliax.governance.state import MonitorState
from reliax.governance.tables import audit_log
from reliax.warehouse.database import reading

CONFLICT_WITH_STORED = "conflict: this id is already stored with different content"
CONFLICT_IN_BATCH = "conflict: this id appears more than once with different content"
DECISION_REVERSED = "conflict: this id is already stored with the opposite decision"


@dataclass(frozen=True)
class VoidDay:
    """One day's records in a voided batch, while no later batch has any of that day."""

    batch: int
    day: date
    rows: int
    own_day: date | None  # the batch's, if that is void too: its resend brings the late rows back
    sound: bool  # the void itself says that they may be stored again as they are
    follows_resend: bool  # `own_day` has been sent again


@dataclass(frozen=True)
class Voids:
    batches: frozenset[int]
    days: tuple[VoidDay, ...]


@dataclass(frozen=True)
class NewRows:
    day: date
    repeats_batch: int  # the voided batch that holds the very same rows, or 0
    rows: int


@dataclass(frozen=True)
class Screened:
    """Rows that are in none of these are repeats."""

    new: pa.Table
    revisions: np.ndarray
    counts: list[NewRows]
    conflicts: pa.Table  # with `problem` set
    booked: pa.Table  # the `decision_id` and `day` of stored decisions that have since been booked


def screen(
    monitor: str, rows: pa.Table, voided: Collection[int], still_void: Collection[VoidDay]
) -> Screened:
    """`rows` are in order of id."""
    rows = _booked_if_any_copy_is(rows)
    stored = _compare(monitor, rows)
    current = (stored.revision > 0) & ~np.isin(stored.batch, list(voided))
    conflicting = current & ~stored.same

    as_voided = ~current & stored.same & stored.same_booking
    wanted = ~current
    for void in still_void:
        wanted &= ~(as_voided & (stored.batch == void.batch) & pc.equal(rows["day"], void.day).to_numpy())
    if as_voided.any():
        # The bad file may still lie beside its resend.
        corrected = rows["decision_id"].filter(~as_voided)
        wanted &= ~(as_voided & pc.is_in(rows["decision_id"], corrected).to_numpy())
    candidates = _only(rows, wanted)
    first, differing = _copies(candidates)
    new = np.flatnonzero(wanted)[first & ~differing]

    conflicts = [
        _with_problem(rows.filter(conflicting & stored.reversed), DECISION_REVERSED),
        _with_problem(rows.filter(conflicting & ~stored.reversed), CONFLICT_WITH_STORED),
        _with_problem(candidates.filter(differing), CONFLICT_IN_BATCH),
    ]
    counts = pa.table({"day": rows["day"].take(new), "repeats_batch": (stored.batch * as_voided)[new]})
    counts = counts.group_by(counts.column_names, use_threads=False).aggregate([([], "count_all")])
    booked = current & stored.same & ~stored.same_booking & _is_booked(rows)
    return Screened(
        _only(candidates, first & ~differing),
        stored.revision[new] + 1,
        [NewRows(**count) for count in counts.rename_columns({"count_all": "rows"}).to_pylist()],
        pa.concat_tables(conflicts),
        rows.select(["decision_id", "day"]).filter(booked),
    )


def load_voids(connection: sa.Connection, monitor: str, state: MonitorState) -> Voids:
    if not state.voided:
        return Voids(frozenset(), ())
    counts = records.decisions_by_day(connection, monitor, state.voided)
    run_dates = records.run_dates(connection, monitor, state.voided)
    last_batches = records.last_batch_by_day(connection, monitor, {day for _, day in counts})
    scored = sa.select(audit_log.c.subject, audit_log.c.sequence).filter_by(monitor=monitor, action="score")
    scored = scored.where(audit_log.c.subject.in_([str(batch) for batch in last_batches.values()]))
    sequences = {int(batch): sequence for batch, sequence in connection.execute(scored)}
    resent = {
        (batch, day) for batch, day in counts if sequences[last_batches[day]] > state.voided[batch].sequence
    }
    days = []
    for batch, day in sorted(counts.keys() - resent):
        sound = state.voided[batch].event.rescored
        own_day = None if run_dates[batch] in sound else run_dates[batch]
        days.append(
            VoidDay(batch, day, counts[batch, day], own_day, day in sound, (batch, own_day) in resent)
        )
    return Voids(frozenset(state.voided), tuple(days))


def find_still_void(voids: Voids, new: Iterable[NewRows], delivered: Collection[date | None]) -> set[VoidDay]:
    """The voided days that were only read again, as they are from a table or a growing file.

    A resend repeats most of its rows too, so only the whole day can tell. It is a resend if it has a new
    or changed row, or if it was `delivered` anew with some left out. All of its rows are then stored.
    """
    by_day: dict[date, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for count in new:
        by_day[count.day][count.repeats_batch] += count.rows
    known = {(void.batch, void.day): void for void in voids.days}
    unchanged = {
        known[batch, day]
        for day, batches in by_day.items()
        if all(
            (batch, day) in known and (rows == known[batch, day].rows or day not in delivered)
            for batch, rows in batches.items()
        )
        for batch in batches
    }
    resent = {(void.batch, void.day) for void in voids.days if void.day in by_day}
    resent -= {(void.batch, void.day) for void in unchanged}
    return {
        void
        for void in unchanged
        if not (void.sound or void.follows_resend or (void.batch, void.own_day) in resent)
    }


class _Stored:
    """For each row, its id's latest record. Revision 0 is none."""

    def __init__(self, rows: int) -> None:
        self.revision, self.batch = np.zeros((2, rows), np.int64)
        # `same` leaves `booked` out, since a loan is booked days after its decision.
        self.same, self.same_booking, self.reversed = np.zeros((3, rows), bool)


def _compare(monitor: str, rows: pa.Table) -> _Stored:
    """By the columns that the monitor read both then and now. Erased inputs cannot differ."""
    stored = _Stored(len(rows))
    with reading() as connection:
        latest = records.latest_revisions(connection, monitor, rows["decision_id"])
        if not len(latest):
            return stored
        found = pc.index_in(rows["decision_id"], latest["decision_id"])
        known, latest = np.flatnonzero(found.is_valid()), latest.take(found.drop_null())
        stored.revision[known], stored.batch[known] = latest["revision"], latest["batch"]
        batch_ids = latest["batch_id"].to_numpy()
        for places, inputs in inputs_by_run(connection, batch_ids, latest["position"].to_numpy()):
            shared = set(records.batch_columns(connection, int(batch_ids[places[0]]))) & set(
                rows.column_names
            )
            at, erased = known[places], inputs["salt"].is_null().to_numpy()
            sent, record = rows.take(at), latest.take(places)
            stored.same[at] = _equal(sent, record, (shared & set(record.column_names)) - {"booked"}) & (
                erased | _equal(sent, inputs, input_columns(list(shared)))
            )
            stored.same_booking[at] = _equal(sent, record, shared & {"booked"})
            stored.reversed[at] = ~_equal(sent, record, shared & {"decision"})
    return stored


def _is_booked(rows: pa.Table) -> np.ndarray:
    if "booked" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return rows["booked"].fill_null(False).to_numpy()


def _booked_if_any_copy_is(rows: pa.Table) -> pa.Table:
    if not (booked := _is_booked(rows)).any():
        return rows
    groups = np.cumsum(_firsts(rows))
    merged = pc.if_else(np.bincount(groups, booked)[groups] > 0, True, rows["booked"])
    return rows.set_column(rows.schema.get_field_index("booked"), "booked", merged)


def _firsts(rows: pa.Table) -> np.ndarray:
    first = np.ones(len(rows), bool)
    first[1:] = ~_equal(rows[1:], rows[:-1], ["decision_id"])
    return first


def _copies(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are the first with their id, and which have an id whose copies differ."""
    first = _firsts(rows)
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
