"""Each decision with what is known of its loan on a date: its labels, its arrears and how it ended."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor, Outcomes
from reliax.errors import ConfigError
from reliax.evidence.tables import FRESH_EVIDENCE, batches, bookings, records, verdicts
from reliax.feeds.record_ids import accounts_of
from reliax.methods.labels import LATEST_SNAPSHOT_DAYS, UNKNOWN, Reports, from_labels, from_snapshots
from reliax.outcomes.tables import cohort_days, outcomes, tapes
from reliax.warehouse.bulk import fetch_by_id, fetch_table, hash_joins

EARLY_ARREARS = (30, 60, 90)
# An approval that is still missing from a whole tape after this long was not taken up.
_BOOKING_DAYS = 31
_RECORDS_PER_PIECE = 100_000
_KEY = [("batch_id", pa.int64()), ("verdict", pa.int64())]
_RECORD = pa.schema(
    [
        *_KEY,
        ("position", pa.int64()),
        ("decision_id", pa.string()),
        ("score", pa.float64()),
        ("exposure", pa.float64()),
    ]
)
_VERDICT = pa.schema(
    [*_KEY, ("decision_date", pa.date32()), ("booked", pa.bool_()), ("waived", pa.bool_())]
    + [(name, pa.string()) for name in ("bundle_id", "model_version", "segment", "lender_decision")]
    + [(name, pa.string()) for name in ("prediction_set", "answer")]
)


def outcomes_feed(monitor: Monitor) -> Outcomes:
    if monitor.outcomes is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`")
    return monitor.outcomes


def counted_horizons(feed: Outcomes) -> list[int]:
    """Labels at the score's own horizon are counted too, for the validators' tests."""
    return sorted({*feed.horizons, *(() if feed.is_tape else (feed.score_horizon,))})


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
    stored = stored_reports(connection, monitor, ids.unique(), last=last)
    if before_load is not None:
        stored = stored.filter(pc.less(stored["load_id"], before_load))
    loans = pa.table({"decision_id": ids, "loan": np.arange(len(decided))})
    stored = stored.join(loans, "decision_id", join_type="inner", use_threads=False)

    loan, age = stored["loan"].to_numpy(), stored.column(1).cast(pa.int32()).to_numpy()
    order = np.lexsort((stored["load_id"].to_numpy(), age, loan))
    is_latest = np.ones(len(order), bool)
    is_latest[:-1] = (np.diff(loan[order]) != 0) | (np.diff(age[order]) != 0)
    kept = order[is_latest]
    if feed.is_tape:
        age = age - decided[loan]
        # An account's arrears from before the decision are no outcome of it.
        kept = kept[(age[kept] >= 0) & (age[kept] <= followed_to[loan[kept]])]
    else:
        kept = kept[age[kept] <= ages[loan[kept]]]
    reports = Reports(
        loans=len(decided),
        loan=loan[kept],
        age=age[kept],
        value=stored.column(2).cast(pa.float64()).to_numpy()[kept],
        closed=stored["closed"].fill_null(False).to_numpy()[kept],
        bad_status=(stored["label"].fill_null(0).to_numpy()[kept] == 1) & feed.is_tape,
    )
    return Histories(feed, reports, decided, ages, followed_to, follow_up.whole_tapes.astype(np.int64))


def calibration_histories(
    connection: sa.Connection, monitor: Monitor, bundle: Bundle, as_of: date
) -> pa.Table:
    """For each labelled row of the bundle, its label at each horizon and its milestones."""
    ids, days = (bundle.labelled.decision_ids, bundle.labelled.days) if bundle.labelled else ((), np.empty(0))
    histories = load_histories(connection, monitor, pa.array(ids, pa.string()), days, as_of)
    labels = {f"label_{days}": histories.labels(days) for days in counted_horizons(histories.feed)}
    return pa.table(labels | histories.milestones())


def day_revisions(connection: sa.Connection, monitor: str) -> dict[date, int]:
    """Each day that has or had decisions, with a number that rises whenever its loans may have changed."""
    query = sa.select(*cohort_days.c["decision_date", "revision"]).filter_by(monitor=monitor)
    return dict(connection.execute(query).all())


def read_loans(
    connection: sa.Connection, monitor: Monitor, days: Collection[date], as_of: date
) -> Iterator[pa.Table]:
    """The days' current decisions, less repeats and retrospective ones, in order of `day`.

    Each table holds whole days. Beside a record's own columns, it has `lent`, `not_taken_up`, the
    milestones, and `label_H` and `due_H` for each horizon.
    """
    for some_days, of_batches in _in_pieces(connection, monitor.name, days):
        rows = with_late_bookings(connection, monitor.name, _records(connection, some_days, of_batches))
        starts = range(0, len(rows), _RECORDS_PER_PIECE)
        pieces = [with_histories(connection, monitor, rows.slice(at, starts.step), as_of) for at in starts]
        if pieces:
            yield pa.concat_tables(pieces).combine_chunks()


def with_late_bookings(connection: sa.Connection, monitor: str, rows: pa.Table) -> pa.Table:
    """Sets `booked` for the decisions whose flag came in a later delivery."""
    query = sa.select(bookings.c.decision_id).filter_by(monitor=monitor)
    query = query.where(bookings.c.decision_date.in_(rows["day"].unique().to_pylist()))
    later = fetch_table(connection, query, pa.schema([_RECORD.field("decision_id")]))["decision_id"]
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


def _records(connection: sa.Connection, days: list[date], of_batches: pa.Table) -> pa.Table:
    """Records are fetched narrow, and what they share once, which is twice as fast as a join."""
    keys = of_batches["batch_id"].to_pylist()
    wanted = verdicts.c.batch_id.in_(keys), verdicts.c.decision_date.in_(days), FRESH_EVIDENCE
    shared = fetch_table(connection, sa.select(*verdicts.c[*_VERDICT.names]).where(*wanted), _VERDICT)
    shared = shared.join(of_batches.drop_columns("stored"), "batch_id", use_threads=False)
    of_verdict = (verdicts.c[name] == records.c[name] for name, _ in _KEY)
    query = sa.select(*records.c[*_RECORD.names]).where(records.c.batch_id.in_(keys))
    query = query.where(sa.exists().where(*of_verdict, *wanted))
    pieces = [_RECORD.empty_table()]
    for first in range(0, pc.max(of_batches["stored"]).as_py(), _RECORDS_PER_PIECE):
        piece = records.c.position.between(first, first + _RECORDS_PER_PIECE - 1)
        with hash_joins(connection):
            pieces.append(fetch_table(connection, query.where(piece), _RECORD))
    rows = pa.concat_tables(pieces).join(shared, ["batch_id", "verdict"], use_threads=False)
    rows = rows.rename_columns({"decision_date": "day"})
    return rows.sort_by([(name, "ascending") for name in ("day", "batch_id", "position")])


def with_histories(
    connection: sa.Connection, monitor: Monitor, rows: pa.Table, as_of: date, before_load: int | None = None
) -> pa.Table:
    """Adds the columns that `read_loans` describes."""
    histories = load_histories(connection, monitor, rows["decision_id"], rows["day"], as_of, before_load)
    says_booked = rows["says_booked"].to_numpy()
    declined = pc.equal(rows["lender_decision"], "decline").fill_null(False).to_numpy()
    lent = histories.lent(rows["booked"].fill_null(False).to_numpy(), says_booked, declined)
    columns = {"lent": lent, "not_taken_up": ~(lent | says_booked | declined)} | histories.milestones()
    for horizon in counted_horizons(histories.feed):
        labels = histories.labels(horizon)
        # No outcome is awaited for a decline, but one that comes is counted.
        arrived = (labels != UNKNOWN) & (lent | ~says_booked)
        awaited = lent & (histories.ages >= horizon) & ~histories.left_in_arrears
        columns |= {
            f"label_{horizon}": np.where(arrived, labels, UNKNOWN),
            f"due_{horizon}": arrived | awaited,
        }
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)
