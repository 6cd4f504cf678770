"""The recent decisions and their outcomes as arrays. A day's records are read again only when it changes."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.health.tables import health_days
from reliax.methods.labels import UNKNOWN, is_complete
from reliax.outcomes.loans import counted_horizons, day_revisions, outcomes_feed, read_loans

NEVER = -1  # an age
NOT_DUE = -2  # a label
_EPOCH = date(1970, 1, 1)
# A loan that first shows on the tape later than this may have been late and cured unseen.
_FIRST_REPORT_DAYS = 75


class Kind(NamedTuple):
    bundle_id: str | None
    model_version: str | None
    segment: str | None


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
    report. `kind` is an index into `kinds`.
    """

    columns: dict[str, np.ndarray]
    kinds: list[Kind]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["day"])

    @cached_property
    def last_report(self) -> int:
        """The day number of the latest outcome or snapshot."""
        return int((self["day"] + self["seen"])[self["seen"] != NEVER].max(initial=-(10**6)))


def history_type(monitor: Monitor) -> np.dtype:
    labels = [(f"label_{horizon}", "i1") for horizon in counted_horizons(outcomes_feed(monitor))]
    return np.dtype([("late", "<i2"), ("bad", "<i2"), ("seen", "<i2"), ("ended", "?"), *labels])


def _loan_type(monitor: Monitor) -> np.dtype:
    own = [("score", "<f8"), ("exposure", "<f8"), ("kind", "<i4"), ("approved", "i1"), ("lent", "?")]
    return np.dtype(own + history_type(monitor).descr)


def fill_histories(monitor: Monitor, loans: np.ndarray, rows: pa.Table) -> None:
    """Copies the labels and milestones of `rows` into the fields of `history_type`."""
    feed = outcomes_feed(monitor)
    bad, seen = rows["bad"].to_numpy(), rows["last_seen"].to_numpy()
    if feed.is_tape:
        seen = np.where(rows["first_seen"].to_numpy() <= _FIRST_REPORT_DAYS, seen, np.nan)
    for name, ages in (("late", np.fmin(rows["late_30"].to_numpy(), bad)), ("bad", bad), ("seen", seen)):
        loans[name] = np.nan_to_num(ages, nan=NEVER).clip(max=np.iinfo(np.int16).max)
    loans["ended"] = ~np.isnan(np.fmin(bad, rows["closed"].to_numpy()))
    for horizon in counted_horizons(feed):
        loans[f"label_{horizon}"] = rows[f"label_{horizon}"].to_numpy()


def refresh_days(connection: sa.Connection, monitor: Monitor, as_of: date) -> list[date]:
    """Reads the days that have changed. Returns every day with decisions up to that date."""
    revisions = {day: mark for day, mark in _revisions(connection, monitor).items() if day <= as_of}
    query = sa.select(*health_days.c["decision_date", "revision"]).filter_by(monitor=monitor.name)
    stored = {row.decision_date: row.revision for row in connection.execute(query)}
    if unread := {day for day, revision in revisions.items() if stored.get(day) != revision}:
        for rows in read_loans(connection, monitor, sorted(unread), as_of):
            keep_loans(monitor, connection, rows)
            unread.difference_update(rows["day"].unique().to_pylist())
        # What is left was voided.
        _store(connection, monitor, dict.fromkeys(unread, ([], b"")))
    return sorted(revisions)


def keep_loans(monitor: Monitor, connection: sa.Connection, rows: pa.Table) -> None:
    """Stores whole days from `read_loans`."""
    _store(connection, monitor, _by_day(monitor, rows, _loan_type(monitor)))


def first_unmeasured_day(connection: sa.Connection, monitor: str) -> date | None:
    query = sa.select(sa.func.min(health_days.c.decision_date)).filter_by(monitor=monitor, measured=False)
    return connection.scalar(query)


def mark_measured(connection: sa.Connection, monitor: str, as_of: date) -> None:
    days = health_days.update().filter_by(monitor=monitor, measured=False)
    connection.execute(days.where(health_days.c.decision_date <= as_of).values(measured=True))


def _revisions(connection: sa.Connection, monitor: Monitor) -> dict[date, str]:
    layout = zlib.crc32(str(_loan_type(monitor)).encode())
    return {day: f"{number}:{layout}" for day, number in day_revisions(connection, monitor.name).items()}


def _store(
    connection: sa.Connection, monitor: Monitor, contents: Mapping[date, tuple[list[Kind], bytes]]
) -> None:
    if not contents:
        return
    revisions = _revisions(connection, monitor)
    rows = [
        {
            "decision_date": day,
            "revision": revisions[day],
            "kinds": json.dumps(kinds),
            "loans": zlib.compress(loans, 1),
        }
        for day, (kinds, loans) in contents.items()
    ]
    replaced = health_days.delete().filter_by(monitor=monitor.name)
    connection.execute(replaced.where(health_days.c.decision_date.in_(contents)))
    connection.execute(health_days.insert().values(monitor=monitor.name, measured=False), rows)


def _by_day(monitor: Monitor, rows: pa.Table, row_type: np.dtype) -> dict[date, tuple[list[Kind], bytes]]:
    loans = np.empty(len(rows), row_type)
    fill_histories(monitor, loans, rows)
    for horizon in counted_horizons(outcomes_feed(monitor)):
        loans[f"label_{horizon}"][~rows[f"due_{horizon}"].to_numpy()] = NOT_DUE
    for name in ("score", "exposure", "lent"):
        loans[name] = rows[name].to_numpy()
    loans["approved"] = pc.equal(rows["lender_decision"], "approve").cast(pa.int8()).fill_null(UNKNOWN)

    encoded = [rows[name].combine_chunks().dictionary_encode(null_encoding="encode") for name in Kind._fields]
    names = [column.dictionary.to_pylist() for column in encoded]
    shape = [len(values) for values in names]
    codes = np.ravel_multi_index([column.indices.to_numpy() for column in encoded], shape)
    days, starts = np.unique(rows["day"].to_numpy(), return_index=True)
    contents = {}
    for day, of_day, its_codes in zip(
        days, np.split(loans, starts[1:]), np.split(codes, starts[1:]), strict=True
    ):
        distinct, of_day["kind"] = np.unique(its_codes, return_inverse=True)
        places = zip(*(place.tolist() for place in np.unravel_index(distinct, shape)), strict=True)
        kinds = [Kind(*(values[at] for values, at in zip(names, place, strict=True))) for place in places]
        contents[day.item()] = kinds, of_day.tobytes()
    return contents


def load_book(connection: sa.Connection, monitor: Monitor, first: date, as_of: date) -> RecentLoans:
    """The decisions from `first`, with what was known of them on `as_of`."""
    query = sa.select(*health_days.c["decision_date", "kinds", "loans"]).filter_by(monitor=monitor.name)
    stored = connection.execute(query.where(health_days.c.decision_date.between(first, as_of))).all()
    days, listed, packed = zip(*sorted(stored), strict=True) if stored else ((), (), ())
    row_type, contents = _loan_type(monitor), list(map(zlib.decompress, packed))
    sizes = np.array([len(content) // row_type.itemsize for content in contents], int)
    loans = np.frombuffer(b"".join(contents), row_type)
    del contents

    kinds: dict[Kind, int] = {}
    codes: list[int] = []
    offsets = {}
    for text in dict.fromkeys(listed):
        offsets[text] = len(codes)
        codes += (kinds.setdefault(Kind(*kind), len(kinds)) for kind in json.loads(text))
    numbers = np.array([day_number(day) for day in days], np.int32)
    order = np.argsort(loans["score"])
    place = np.repeat(np.arange(len(days), dtype=np.int32), sizes)[order]
    columns = {name: np.ascontiguousarray(loans[name])[order] for name in row_type.names or ()}
    columns["kind"] = np.array(codes, np.int32)[
        np.array([offsets[text] for text in listed], int)[place] + columns["kind"]
    ]
    columns["day"], columns["month"] = numbers[place], month_numbers(numbers)[place]

    # A day may have been read at a later check than this one.
    ages = day_number(as_of) - columns["day"]
    for name in ("late", "bad"):
        columns[name][columns[name] > ages] = NEVER
    columns["seen"] = np.minimum(columns["seen"], ages)
    for horizon in counted_horizons(outcomes_feed(monitor)):
        labels = np.where(ages >= horizon, columns[f"label_{horizon}"], NOT_DUE)
        columns[f"label_{horizon}"] = complete_labels(labels, place, numbers, monitor.policy.completeness)
    return RecentLoans(columns, list(kinds))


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
