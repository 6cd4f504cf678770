"""Labels for the rows that a bundle is fitted on."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import FeedError
from reliax.feeds.outcomes import label_values
from reliax.feeds.sources import Source
from reliax.governance import audit_log
from reliax.methods.labels import LATEST_SNAPSHOT_DAYS, UNKNOWN
from reliax.outcomes.events import LabelValues
from reliax.outcomes.loading import load_outcomes
from reliax.outcomes.loans import last_snapshot, load_histories, next_snapshot, outcomes_feed
from reliax.warehouse.database import writing


def with_outcomes(monitor: Monitor, rows: pa.Table, source: Source, day: date) -> pa.Table:
    """Calibration rows with no labels take them from the tape. Those with labels settle what labels mean."""
    if monitor.outcomes is None:
        return rows
    if rows["label"].null_count < len(rows):
        _record_label_values(monitor, source)
        return rows
    if not monitor.outcomes.is_tape:
        return rows
    loaded = load_outcomes(monitor, day)
    if faults := loaded.refused + loaded.arriving:
        raise FeedError(f"the labels of {source.name} come from the loan tape, but {'; '.join(faults)}")
    with writing(monitor.name) as connection:
        first = next_snapshot(connection, monitor.name, date.min)
        last = last_snapshot(connection, monitor.name, day)
        if first is None or last is None:
            return rows
        rows = with_labels(connection, monitor, rows, day)
    if rows["label"].null_count == len(rows):
        span = pc.min_max(rows["day"]).as_py()
        raise FeedError(
            f"{source.name} has no labels, and the loan tape gives none. Its decisions are from "
            f"{span['min']} to {span['max']}, and the tape runs from {first} to {last}. It must list them "
            f"under the same ids, from their first three months until they are "
            f"{monitor.outcomes.label_horizon} days old"
        )
    return rows


def with_labels(connection: sa.Connection, monitor: Monitor, rows: pa.Table, day: date) -> pa.Table:
    """Sets `label` from the stored outcomes. From a tape it also sets `booked`: whether one is awaited."""
    feed = outcomes_feed(monitor)
    histories = load_histories(connection, monitor, rows["decision_id"], rows["day"], day)
    labels = histories.labels(feed.label_horizon)
    if feed.is_tape:
        # Of older loans the tape shows only the survivors, and of younger ones only the bad and the closed.
        first = (next_snapshot(connection, monitor.name, date.min) or day) - timedelta(LATEST_SNAPSHOT_DAYS)
        days, last = rows["day"].to_numpy(), last_mature_day(connection, monitor, day)
        labels[(days < np.datetime64(first)) | (days > np.datetime64(last))] = UNKNOWN
        says_booked = "booked" in rows.column_names and rows["booked"].null_count < len(rows)
        lent = histories.lent(
            _equals(rows, "booked", True), says_booked, _equals(rows, "decision", "decline")
        )
        awaited = (lent & ~histories.left_in_arrears) | (labels != UNKNOWN)
        rows = _with_column(rows, "booked", pa.array(awaited))
    return _with_column(rows, "label", pa.array(labels, mask=labels == UNKNOWN))


def last_mature_day(connection: sa.Connection, monitor: Monitor, day: date) -> date:
    """The last day whose loans can all have their label."""
    reported = last_snapshot(connection, monitor.name, day) or day
    return reported - timedelta(outcomes_feed(monitor).label_horizon)


def _equals(rows: pa.Table, name: str, value: object) -> np.ndarray:
    if name not in rows.column_names:
        return np.zeros(len(rows), bool)
    return pc.equal(rows[name], value).fill_null(False).to_numpy()


def _with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.drop_columns([name] if name in rows.column_names else []).append_column(name, values)


def _record_label_values(monitor: Monitor, source: Source) -> None:
    """Where the monitor file names only the bad values or only the good, the feed is held to the others."""
    feed = outcomes_feed(monitor)
    if feed.is_tape or not feed.label or bool(feed.bad_value) == bool(feed.good_value):
        return
    bad, good = label_values(monitor, source)
    event = LabelValues(bad=feed.bad_value or bad, good=feed.good_value or good)
    with writing(monitor.name) as connection:
        earlier = [entry.event for entry in audit_log.entries(connection, monitor.name, LabelValues)]
        if bad and good and earlier[-1:] != [event]:
            audit_log.append(connection, monitor.name, event, feed.label)
