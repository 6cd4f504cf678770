"""Each decision with what is known of its loan on a date: its labels, its arrears and how it ended."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.fields import places_in
from reliax.config import Monitor, Outcomes
from reliax.digests import canonical, content_id
from reliax.errors import ConfigError
from reliax.evidence.rules import ANSWERS
from reliax.evidence.tables import FRESH_EVIDENCE, batches, bookings, records, verdicts
from reliax.feeds.record_ids import accounts_of
from reliax.methods.conformal import SET_NAMES
from reliax.methods.labels import LATEST_SNAPSHOT_DAYS, UNKNOWN, Reports, from_labels, from_snapshots
from reliax.outcomes.tables import cohort_days, outcomes, tapes
from reliax.warehouse.bulk import fetch_by_id, fetch_table, hash_joins

EARLY_ARREARS = (30, 60, 90)
# An approval that is still missing from a whole tape after this long was not taken up.
_BOOKING_DAYS = 31
_RECORDS_PER_PIECE = 100_000
_RECORD = pa.schema(
    {"key": pa.int64(), "position": pa.int64(), "decision_id": pa.string()}
    | {"score": pa.float64(), "exposure": pa.float64()}
)
_VERDICT = pa.schema(
    {"batch_id": pa.int64(), "decision_date": pa.date32(), "booked": pa.bool_(), "waived": pa.bool_()}
    | dict.fromkeys(("bundle_id", "model_version", "segment"), pa.string())
    | dict.fromkeys(("lender_decision", "prediction_set", "answer"), pa.string())
)


class Origin(NamedTuple):
    """What scored and routed a decision, and its segment."""

    bundle_id: str | None
    policy_id: str
    model_version: str | None
    segment: str | None


@dataclass(frozen=True)
class DayLoans:
    """One day's current decisions, less repeats and retrospective ones.

    Beside a record's own columns, `rows` has those of `with_histories`. `origin` is an index into `origins`,
    `set` into `SET_NAMES` and `answer` into `ANSWERS`. With no rows, it has no columns.
    """

    day: date
    rows: pa.Table
    origins: list[Origin]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy()


def outcomes_feed(monitor: Monitor) -> Outcomes:
    if monitor.outcomes is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`")
    return monitor.outcomes


def counted_horizons(feed: Outcomes) -> list[int]:
    """Labels at the score's own horizon are counted too, for the validators' tests."""
    return sorted({*feed.horizons, *(() if feed.is_tape else (feed.score_horizon,))})


def label_settings(monitor: Monitor) -> str:
    """A digest of the settings that turn reports into labels."""
    feed = outcomes_feed(monitor)
    return content_id(
        canonical([counted_horizons(feed), feed.horizons, feed.bad_from, feed.is_tape, feed.left_in_arrears])
    )


def curve_months(feed: Outcomes) -> int:
    return round(feed.label_horizon / 30.4)


@dataclass(frozen=True)
class FollowUp:
    """A loan is followed to the first whole tape past its last horizon, so a tape's cost stays flat."""

    feed: Outcomes
    whole_tapes: np.ndarray  # their dates, in order

    @classmethod
    def load(cls, connection: sa.Connection, monitor: Monitor, as_of: date = date.max) -> "FollowUp":
        query = sa.select(tapes.c.as_of).filter_by(monitor=monitor.name, whole=True)
        whole = sorted(connection.scalars(query.where(tapes.c.as_of <= as_of)))
        return cls(outcomes_feed(monitor), np.array(whole, "datetime64[D]"))

    def until(self, decided: np.ndarray) -> np.ndarray:
        """The date of the last snapshot that can count, for decisions of these dates."""
        place = np.searchsorted(self.whole_tapes, decided + self._least)
        return np.fmin(np.append(self.whole_tapes, np.datetime64("NaT"))[place], decided + self._most)

    def oldest(self, snapshot: date) -> date:
        """The first day whose decisions a snapshot of that date can bear on."""
        before = self.whole_tapes[self.whole_tapes < np.datetime64(snapshot)]
        return max([snapshot - timedelta(self._most), *(before[-1:] - self._least + 1).tolist()])

    @property
    def _least(self) -> int:
        # The curves need their last month whole.
        return max(self.feed.label_horizon, 31 * curve_months(self.feed))

    @property
    def _most(self) -> int:
        return self.feed.label_horizon + LATEST_SNAPSHOT_DAYS


def reported_by_account(monitor: Monitor) -> bool:
    """A snapshot of an account speaks for all of the account's records."""
    return monitor.decisions.by_account and outcomes_feed(monitor).is_tape


def report_schema(feed: Outcomes) -> pa.Schema:
    """A report's decision, the point that it speaks of, and what it says."""
    closed, label = ("closed", pa.bool_()), ("label", pa.int8())
    if feed.is_tape:
        shape = [("as_of", pa.date32()), ("days_past_due", pa.int32()), closed, label]
    else:
        shape = [("horizon_days", pa.int32()), label, closed]
    return pa.schema([("decision_id", pa.string()), *shape])


def report_keys(loan: np.ndarray, point: np.ndarray) -> np.ndarray:
    """A loan's number and a horizon or day number, as one integer that sorts as the pair does."""
    return loan.astype(np.int64) * 2**23 + point + 2**20


def stored_reports(
    connection: sa.Connection,
    monitor: Monitor,
    ids: pa.Array | pa.ChunkedArray,
    first: date = date.min,
    last: date = date.max,
) -> pa.Table:
    """Every version of these decisions' reports, with its `load_id`. The dates limit snapshots."""
    feed = outcomes_feed(monitor)
    schema = report_schema(feed).append(pa.field("load_id", pa.int64()))
    wanted = outcomes.c.as_of.between(first, last) if feed.is_tape else outcomes.c.horizon_days.is_not(None)
    # The empty text keeps the planner from the index of dates, which would read every loan's rows.
    query = sa.select(*outcomes.c[*schema.names]).where(outcomes.c.monitor + "" == monitor.name, wanted)
    return fetch_by_id(connection, query, outcomes.c.decision_id, ids, schema)


def last_snapshot(connection: sa.Connection, monitor: str, up_to: date) -> date | None:
    query = sa.select(sa.func.max(outcomes.c.as_of)).filter_by(monitor=monitor)
    return connection.scalar(query.where(outcomes.c.as_of <= up_to))


def next_snapshot(connection: sa.Connection, monitor: str, after: date) -> date | None:
    query = sa.select(sa.func.min(outcomes.c.as_of)).filter_by(monitor=monitor)
    return connection.scalar(query.where(outcomes.c.as_of > after))


@dataclass(frozen=True)
class Histories:
    """What was known of some decisions on a date. Ages are in days, and NaN stands for never so far."""

    feed: Outcomes
    reports: Reports
    decided: np.ndarray  # as day numbers
    ages: np.ndarray  # on that date
    followed_to: np.ndarray  # the age after which no snapshot counts
    whole_tapes: np.ndarray  # their day numbers, up to that date

    def labels(self, horizon: int) -> np.ndarray:
        """-1 where it is unknown, and where it is not due, since bad labels come first."""
        if self.feed.is_tape:
            labels = from_snapshots(self.reports, horizon, self.feed.bad_from.get(horizon, self._default))
            open_ = (labels == UNKNOWN) & (self.last_seen < horizon)
            labels[open_ & ~np.isnan(self._left_at)] = 0
            meaning = {"unknown": UNKNOWN, "good": 0, "bad": 1}[self.feed.left_in_arrears]
            labels[open_ & self.left_in_arrears] = meaning
        else:
            labels = from_labels(self.reports, horizon)
        labels[self.ages < horizon] = UNKNOWN
        return labels

    def milestones(self) -> dict[str, np.ndarray]:
        reports, feed = self.reports, self.feed
        never = np.full(reports.loans, np.nan)
        late = {
            f"late_{days}": reports.first_age(reports.reaching(days)) if feed.is_tape else never
            for days in EARLY_ARREARS
        }
        bad = self._went_bad
        if feed.left_in_arrears == "bad":
            bad = np.where(self.left_in_arrears & (self.last_seen < feed.label_horizon), self._left_at, bad)
        return late | {
            "bad": bad,
            "closed": np.fmin(reports.first_age(reports.closed), self._left_at),
            "first_seen": reports.first_age(np.ones(len(reports.age), bool)),
            "last_seen": self.last_seen,
            "left_in_arrears": self.left_in_arrears,
        }

    def lent(self, booked: np.ndarray, says_booked: np.ndarray | bool, declined: np.ndarray) -> np.ndarray:
        """Which decisions became loans, by the feed's flag or else its decision, and by the tape."""
        on_tape = ~np.isnan(self.last_seen) & self.feed.is_tape
        not_taken_up = ~on_tape & ~np.isnan(self._next_whole_tape(np.full(len(booked), _BOOKING_DAYS)))
        return np.where(says_booked, booked | on_tape, ~declined & ~not_taken_up)

    @cached_property
    def last_seen(self) -> np.ndarray:
        return self.reports.last_of(self.reports.age, np.ones(len(self.reports.age), bool))

    @cached_property
    def left_in_arrears(self) -> np.ndarray:
        """It left the tape while it was late, and before it was bad."""
        arrears = self.reports.last_of(self.reports.value, ~np.isnan(self.reports.value))
        return ~np.isnan(self._left_at) & ~(arrears <= 0) & np.isnan(self._went_bad)

    @property
    def _default(self) -> int:
        return self.feed.bad_from[self.feed.label_horizon]

    @cached_property
    def _went_bad(self) -> np.ndarray:
        reports, horizon = self.reports, self.feed.label_horizon
        if self.feed.is_tape:
            return reports.first_age(reports.reaching(self._default, horizon))
        return reports.first_age((reports.value == 1) & (reports.age <= horizon))

    @cached_property
    def _left_at(self) -> np.ndarray:
        """The age at which an open loan was first missing from a whole tape."""
        ended = self.reports.any_of(self.reports.closed | self.reports.bad_status)
        return np.where(ended, np.nan, self._next_whole_tape(self.last_seen))

    def _next_whole_tape(self, after: np.ndarray) -> np.ndarray:
        """Each loan's age at the first whole tape after that age, unless too much could happen between."""
        place = np.searchsorted(self.whole_tapes, self.decided + after, side="right")
        ages = np.append(self.whole_tapes, np.nan)[place] - self.decided
        return np.where(ages <= np.fmin(after + LATEST_SNAPSHOT_DAYS, self.followed_to), ages, np.nan)


def load_histories(
    connection: sa.Connection,
    monitor: Monitor,
    decision_ids: pa.Array | pa.ChunkedArray,
    days: np.ndarray | pa.Array | pa.ChunkedArray,
    as_of: date,
    before_load: int | None = None,
) -> Histories:
    """`days` holds the decisions' business days. With `before_load`, that load and later ones are unknown."""
    feed, dates = outcomes_feed(monitor), np.asarray(days, "datetime64[D]")
    decided, ages = dates.astype(np.int64), (np.datetime64(as_of) - dates).astype(np.int64)
    ids = accounts_of(decision_ids) if reported_by_account(monitor) else decision_ids
    follow_up = FollowUp.load(connection, monitor, as_of)
    until = follow_up.until(dates)
    last, followed_to = min(as_of, until.max().item()) if len(dates) else as_of, (until - dates).astype(int)
    distinct = pa.table([ids], ["id"])["id"].combine_chunks().dictionary_encode()
    stored = stored_reports(connection, monitor, distinct.dictionary, last=last)
    if before_load is not None:
        stored = stored.filter(pc.less(stored["load_id"], before_load))
    whose = pc.index_in(stored["decision_id"], distinct.dictionary).to_numpy()
    point = stored.column(1).cast(pa.int32()).to_numpy()
    order = np.lexsort((stored["load_id"].to_numpy(), report_keys(whose, point)))
    latest = order[np.diff(report_keys(whose, point)[order], append=-1) != 0]

    # The decisions of one account each get all of its reports.
    codes, sizes = distinct.indices.to_numpy(), np.bincount(whose[latest], minlength=len(distinct.dictionary))
    loan = np.repeat(np.arange(len(codes)), sizes[codes])
    kept = latest[np.arange(len(loan)) + (np.cumsum(sizes)[codes] - np.cumsum(sizes[codes]))[loan]]
    age = point[kept]
    if feed.is_tape:
        age = age - decided[loan]
        # An account's arrears from before the decision are no outcome of it.
        counts = (age >= 0) & (age <= followed_to[loan])
    else:
        counts = age <= ages[loan]
    kept = kept[counts]
    reports = Reports(
        loans=len(decided),
        loan=loan[counts],
        age=age[counts],
        value=stored.column(2).cast(pa.float64()).to_numpy()[kept],
        closed=stored["closed"].fill_null(False).to_numpy()[kept],
        bad_status=(stored["label"].fill_null(0).to_numpy()[kept] == 1) & feed.is_tape,
    )
    return Histories(feed, reports, decided, ages, followed_to, follow_up.whole_tapes.astype(np.int64))


def read_loans(
    connection: sa.Connection, monitor: Monitor, days: Collection[date], as_of: date
) -> Iterator[DayLoans]:
    """Each of these days of `cohort_days`, with what was known of its loans on `as_of`."""
    empty = set(days)
    for some_days, of_batches in _in_pieces(connection, monitor.name, days):
        rows, origins = _records(connection, some_days, of_batches)
        rows = with_histories(connection, monitor, with_late_bookings(connection, monitor.name, rows), as_of)
        starts = np.flatnonzero(np.diff(rows["day"].cast(pa.int32()).to_numpy(), prepend=-(2**30)))
        for start, end in pairwise([*starts, len(rows)]):
            of_day = rows.slice(start, end - start)
            own = of_day["origin"].combine_chunks().dictionary_encode()
            of_day = of_day.drop_columns("origin").append_column("origin", own.indices)
            empty.remove(day := of_day["day"][0].as_py())
            yield DayLoans(day, of_day, [origins[code] for code in own.dictionary.to_pylist()])
    for day in empty:
        yield DayLoans(day, pa.table({}), [])


def with_late_bookings(connection: sa.Connection, monitor: str, rows: pa.Table) -> pa.Table:
    """Sets `booked` for the decisions whose flag came in a later delivery."""
    query = sa.select(bookings.c.decision_id).filter_by(monitor=monitor)
    query = query.where(bookings.c.decision_date.in_(rows["day"].unique().to_pylist()))
    later = fetch_table(connection, query, pa.schema([_RECORD.field("decision_id")]))["decision_id"]
    if not len(later):
        return rows
    booked = pc.if_else(pc.is_in(rows["decision_id"], later.combine_chunks()), True, rows["booked"])
    return rows.set_column(rows.column_names.index("booked"), "booked", booked)


def _in_pieces(
    connection: sa.Connection, monitor: str, days: Collection[date]
) -> Iterator[tuple[list[date], pa.Table]]:
    """Runs of days with their batches. A tape touches hundreds of days, which are best read together."""
    query = sa.select(*cohort_days.c["decision_date", "batches"]).filter_by(monitor=monitor)
    query = query.where(cohort_days.c.decision_date.in_(days))
    numbers: dict[date, list[int]] = dict(connection.execute(query).all()) if days else {}
    listed = sa.select(*batches.c["batch", "batch_id", "policy_id", "stored", "column_names"])
    listed = listed.filter_by(monitor=monitor).where(batches.c.batch.in_(set().union(*numbers.values())))
    found = {
        number: {"batch_id": key, "policy_id": policy, "stored": stored, "says_booked": "booked" in columns}
        for number, key, policy, stored, columns in connection.execute(listed)
    }
    runs: list[tuple[list[date], set[int]]] = []
    size = 0
    for day in sorted(day for day in numbers if numbers[day]):
        more = sum(found[number]["stored"] for number in numbers[day])
        if not runs or size + more > _RECORDS_PER_PIECE:
            runs, size = [*runs, ([], set())], 0
        runs[-1][0].append(day)
        runs[-1][1].update(numbers[day])
        size += more
    for run, held in runs:
        yield run, pa.Table.from_pylist([found[number] for number in held])


def _records(
    connection: sa.Connection, days: list[date], of_batches: pa.Table
) -> tuple[pa.Table, list[Origin]]:
    """In order of day, batch and position.

    Records are fetched narrow, and what they share once, which is twice as fast as a join.
    """
    batch_ids = of_batches["batch_id"].to_pylist()
    verdict_key, record_key = (table.c.batch_id * 2**32 + table.c.verdict for table in (verdicts, records))
    wanted = sa.select(verdict_key).where(
        verdicts.c.batch_id.in_(batch_ids), verdicts.c.decision_date.in_(days), FRESH_EVIDENCE
    )
    query = wanted.add_columns(*verdicts.c[*_VERDICT.names])
    found = fetch_table(connection, query, _VERDICT.insert(0, _RECORD.field("key")))
    of_batch = of_batches.take(pc.index_in(found["batch_id"], of_batches["batch_id"]))
    origin, origins = _origins(found.append_column("policy_id", of_batch["policy_id"]))
    shared = pa.table(
        {name: found[name] for name in ("batch_id", "booked", "waived", "lender_decision")}
        | {"day": found["decision_date"], "says_booked": of_batch["says_booked"], "origin": origin}
        | {"set": places_in(SET_NAMES, found, "prediction_set")}
        | {"answer": pc.index_in(found["answer"], pa.array(ANSWERS))}
    )

    query = sa.select(record_key, *records.c[*_RECORD.names[1:]])
    query = query.where(records.c.batch_id.in_(batch_ids), record_key.in_(wanted))
    pieces = [_RECORD.empty_table()]
    for first in range(0, pc.max(of_batches["stored"]).as_py(), _RECORDS_PER_PIECE):
        piece = records.c.position.between(first, first + _RECORDS_PER_PIECE - 1)
        with hash_joins(connection):
            pieces.append(fetch_table(connection, query.where(piece), _RECORD))
    own = pa.concat_tables(pieces)
    places = pc.index_in(own["key"], found["key"]).to_numpy()
    keys = (shared[name].to_numpy()[places] for name in ("batch_id", "day"))
    order = np.lexsort((own["position"].to_numpy(), *keys))
    return _side_by_side(own.take(order), shared.take(places[order])), origins


def _origins(rows: pa.Table) -> tuple[np.ndarray, list[Origin]]:
    """The distinct ones, and each row's index into them."""
    columns = [
        rows[name].combine_chunks().dictionary_encode(null_encoding="encode") for name in Origin._fields
    ]
    shape = [max(len(column.dictionary), 1) for column in columns]
    codes = np.ravel_multi_index([column.indices.to_numpy() for column in columns], shape)
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return places, [Origin(**row) for row in rows.select(Origin._fields).take(firsts).to_pylist()]


def with_histories(
    connection: sa.Connection, monitor: Monitor, rows: pa.Table, as_of: date, before_load: int | None = None
) -> pa.Table:
    """Adds `lent`, `not_taken_up`, the milestones, and `label_H` and `due_H` for each horizon."""
    pieces = []
    for start in range(0, max(len(rows), 1), _RECORDS_PER_PIECE):
        piece = rows.slice(start, _RECORDS_PER_PIECE)
        histories = load_histories(
            connection, monitor, piece["decision_id"], piece["day"], as_of, before_load
        )
        says_booked = piece["says_booked"].to_numpy()
        declined = pc.equal(piece["lender_decision"], "decline").fill_null(False).to_numpy()
        lent = histories.lent(piece["booked"].fill_null(False).to_numpy(), says_booked, declined)
        columns = {"lent": lent, "not_taken_up": ~(lent | says_booked | declined)} | histories.milestones()
        for horizon in counted_horizons(histories.feed):
            labels = histories.labels(horizon)
            # No outcome is awaited for a decline, but one that comes is counted.
            arrived = (labels != UNKNOWN) & (lent | ~says_booked)
            awaited = lent & (histories.ages >= horizon) & ~histories.left_in_arrears
            columns[f"label_{horizon}"] = np.where(arrived, labels, UNKNOWN)
            columns[f"due_{horizon}"] = arrived | awaited
        pieces.append(pa.table(columns))
    return _side_by_side(rows, pa.concat_tables(pieces))


def _side_by_side(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, left.column_names + right.column_names)
