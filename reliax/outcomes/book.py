"""Loans as plain arrays with no ids, stored by day, so that a check need not read old records."""

import json
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.methods.labels import UNKNOWN, is_complete
from reliax.outcomes.loans import (
    DayLoans,
    FollowUp,
    Origin,
    counted_horizons,
    label_settings,
    load_histories,
    outcomes_feed,
)
from reliax.outcomes.tables import calibration_loans, cohort_loans, outcome_loads

NEVER = -1  # an age
NOT_DUE = -2  # a label
LONG_AGO = -(10**6)  # a day or month number
_EPOCH = date(1970, 1, 1)
# A loan that first shows on the tape later than this may have been late and cured unseen.
_FIRST_REPORT_DAYS = 75
_CODEC = pa.Codec("zstd")


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_of(number: int) -> date:
    return _EPOCH + timedelta(int(number))


def month_numbers(days: np.ndarray) -> np.ndarray:
    """Months since January 1970, from day numbers."""
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int32)


@dataclass(frozen=True)
class RecentLoans:
    """The columns are (n,), in order of score. `label_H` is -1 until the loan's cohort is complete.

    `late`, `bad` and `seen` are ages in days: when it was first 30 days late, when it went bad, and its last
    report. `origin` is an index into `origins`.
    """

    columns: dict[str, np.ndarray]
    origins: list[Origin]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["day"])

    @cached_property
    def last_report(self) -> int:
        """The day number of the latest outcome or snapshot."""
        return int((self["day"] + self["seen"])[self["seen"] != NEVER].max(initial=LONG_AGO))


def _history_type(monitor: Monitor) -> np.dtype:
    labels = [(f"label_{horizon}", "i1") for horizon in counted_horizons(outcomes_feed(monitor))]
    return np.dtype([("late", "<i2"), ("bad", "<i2"), ("seen", "<i2"), ("ended", "?"), *labels])


def _loan_type(monitor: Monitor) -> np.dtype:
    own = [("score", "<f8"), ("exposure", "<f8"), ("origin", "<i4"), ("approved", "i1"), ("lent", "?")]
    return np.dtype(own + _history_type(monitor).descr)


def _with_ages(monitor: Monitor, row_type: np.dtype, milestones: Any) -> np.ndarray:
    """An array of that type, with only the ages and `ended` filled in."""
    late, bad, closed, first_seen, seen = (
        np.asarray(milestones[name]) for name in ("late_30", "bad", "closed", "first_seen", "last_seen")
    )
    if outcomes_feed(monitor).is_tape:
        seen = np.where(first_seen <= _FIRST_REPORT_DAYS, seen, np.nan)
    loans = np.empty(len(bad), row_type)
    for name, ages in (("late", np.fmin(late, bad)), ("bad", bad), ("seen", seen)):
        loans[name] = np.minimum(np.fmax(ages, NEVER), np.iinfo(np.int16).max)
    loans["ended"] = ~np.isnan(np.fmin(bad, closed))
    return loans


def _packed(loans: np.ndarray) -> dict[str, Any]:
    return {"loans": len(loans), "content": _CODEC.compress(loans.view(np.uint8), asbytes=True)}


def _unpacked(row: sa.Row[Any], row_type: np.dtype) -> np.ndarray:
    return np.frombuffer(_CODEC.decompress(row.content, row.loans * row_type.itemsize), row_type)


def _day_array(monitor: Monitor, day: DayLoans) -> np.ndarray:
    if not len(rows := day.rows):
        return np.empty(0, _loan_type(monitor))
    loans = _with_ages(monitor, _loan_type(monitor), rows)
    for horizon in counted_horizons(outcomes_feed(monitor)):
        loans[f"label_{horizon}"] = np.where(day[f"due_{horizon}"], day[f"label_{horizon}"], NOT_DUE)
    for name in ("score", "exposure", "origin", "lent"):
        loans[name] = day[name]
    loans["approved"] = pc.equal(rows["lender_decision"], "approve").cast(pa.int8()).fill_null(UNKNOWN)
    return loans


def day_row(monitor: Monitor, day: DayLoans) -> dict[str, Any]:
    """Its row of `cohort_loans`."""
    place = {"monitor": monitor.name, "decision_date": day.day, "settings": label_settings(monitor)}
    return place | {"origins": json.dumps(day.origins)} | _packed(_day_array(monitor, day))


def is_stored(connection: sa.Connection, monitor: Monitor, day: DayLoans, horizons: list[int]) -> bool:
    """Whether `cohort_loans` holds the day's scores, and its labels at these horizons."""
    query = cohort_loans.select().filter_by(monitor=monitor.name, decision_date=day.day)
    row, loans = connection.execute(query).first(), _day_array(monitor, day)
    if row is None or row.loans != len(loans) or row.origins != json.dumps(day.origins):
        return False
    try:
        stored = _unpacked(row, loans.dtype)
    except (OSError, TypeError):
        return False
    names = ["score", "exposure", "origin", "approved", *(f"label_{horizon}" for horizon in horizons)]
    return all(np.array_equal(stored[name], loans[name], equal_nan=True) for name in names)


def load_book(
    connection: sa.Connection, monitor: Monitor, first: date, as_of: date, ages: bool = True
) -> RecentLoans:
    """The decisions from `first`, with what was known of them on `as_of`.

    Without `ages`, it has only `day`, `month`, `score`, `origin` and the labels.
    """
    day, row_type = cohort_loans.c.decision_date, _loan_type(monitor)
    query = cohort_loans.select().filter_by(monitor=monitor.name, settings=label_settings(monitor))
    stored = connection.execute(query.where(day.between(first, as_of)).order_by(day)).all()
    origins: dict[Origin, int] = {}
    codes = {
        listed: np.array(
            [origins.setdefault(Origin(*each), len(origins)) for each in json.loads(listed)], int
        )
        for listed in dict.fromkeys(row.origins for row in stored)
    }
    loans, start = np.empty(sum(row.loans for row in stored), row_type), 0
    for row in stored:
        of_day, start = loans[start : start + row.loans], start + row.loans
        of_day.view(np.uint8)[:] = _unpacked(row, row_type).view(np.uint8)
        of_day["origin"] = codes[row.origins][of_day["origin"]]

    numbers = np.array([day_number(row.decision_date) for row in stored], np.int32)
    order = np.argsort(loans["score"])
    place = np.repeat(np.arange(len(stored)), [row.loans for row in stored])[order]
    names = [name for name in row_type.names or () if ages or name.startswith(("score", "origin", "label"))]
    columns = {name: np.ascontiguousarray(loans[name])[order] for name in names}
    columns["day"], columns["month"] = numbers[place], month_numbers(numbers)[place]

    # A day may have been read at a later check than this one.
    age = day_number(as_of) - columns["day"]
    for horizon in counted_horizons(outcomes_feed(monitor)):
        labels = np.where(age >= horizon, columns[f"label_{horizon}"], NOT_DUE)
        columns[f"label_{horizon}"] = complete_labels(labels, place, numbers, monitor.policy.completeness)
    if ages:
        for name in ("late", "bad"):
            columns[name][columns[name] > age] = NEVER
        columns["seen"] = np.minimum(columns["seen"], age)
    return RecentLoans(columns, list(origins))


def complete_labels(
    labels: np.ndarray, place: np.ndarray, days: np.ndarray, completeness: float
) -> np.ndarray:
    """Bad labels come first, so a day's are -1 until it, or its month so far, has its outcomes.

    `place` is each loan's index into `days`.
    """
    arrived, due = (np.bincount(place, chosen, len(days)) for chosen in (labels >= 0, labels != NOT_DUE))
    _, month = np.unique(month_numbers(days), return_inverse=True)
    of_month = is_complete(np.bincount(month, arrived), np.bincount(month, due), completeness)[month]
    # One day without its good labels can hide in a month that is nearly complete.
    complete = is_complete(arrived, due, completeness) | (of_month & (2 * arrived >= due))
    return np.where(complete[place], np.maximum(labels, UNKNOWN), UNKNOWN)


def read_calibration_loans(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> np.ndarray:
    """The ages and labels of the bundle's labelled rows.

    Their last labels are in the bundle already, so their whole history is no look into the future.
    """
    ids, days = (bundle.labelled.decision_ids, bundle.labelled.days) if bundle.labelled else ((), np.empty(0))
    histories = load_histories(connection, monitor, pa.array(ids, pa.string()), days, date.max)
    loans = _with_ages(monitor, _history_type(monitor), histories.milestones())
    for horizon in counted_horizons(histories.feed):
        loans[f"label_{horizon}"] = histories.labels(horizon)
    return loans


def stored_calibration_loans(connection: sa.Connection, monitor: Monitor, bundle: Bundle) -> np.ndarray:
    """The same, read again only after a load or an erasure. The connection comes from `writing`."""
    loads = sa.select(sa.func.max(outcome_loads.c.load_id)).filter_by(monitor=monitor.name)
    last_load = connection.scalar(loads.where(outcome_loads.c.stored > 0))
    tapes = FollowUp.load(connection, monitor).whole_tapes.tolist()
    erased = bundle.labelled.decision_ids.count("") if bundle.labelled else 0
    revision = content_id(canonical([label_settings(monitor), last_load, tapes, erased]))
    place = {"monitor": monitor.name, "bundle_id": bundle.id}
    if row := connection.execute(calibration_loans.select().filter_by(**place, revision=revision)).first():
        return _unpacked(row, _history_type(monitor))
    loans = read_calibration_loans(connection, monitor, bundle)
    connection.execute(calibration_loans.delete().filter_by(**place))
    connection.execute(calibration_loans.insert(), place | {"revision": revision} | _packed(loans))
    return loans
