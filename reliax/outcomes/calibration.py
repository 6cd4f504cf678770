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
        first, last = (
            next_snapshot(connection, monitor.name, date.min),
            last_snapshot(connection, monitor.name, day),
        )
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
        # Before the tape reaches a horizon only bad and closed loans have labels. Before it began, none left.
        first = (next_snapshot(connection, monitor.name, date.min) or day) - timedelta(LATEST_SNAPSHOT_DAYS)
        days = rows["day"].to_numpy()
        labels[
            (days < np.datetime64(first)) | (days > np.datetime64(last_mature_day(connection, monitor, day)))
        ] = UNKNOWN
        flags = rows["booked"] if "booked" in rows.column_names else pa.nulls(len(rows), pa.bool_())
        decisions = rows["decision"] if "decision" in rows.column_names else pa.nulls(len(rows), pa.string())
        booked, declined = (
            np.asarray(marks.fill_null(False)) for marks in (flags, pc.equal(decisions, "decline"))
        )
        lent = histories.lent(booked, flags.null_count < len(rows), declined)
        rows = _with_column(
            rows, "booked", pa.array((lent & ~histories.left_in_arrears) | (labels != UNKNOWN))
        )
    return _with_column(rows, "label", pa.array(labels, mask=labels == UNKNOWN))


def last_mature_day(connection: sa.Connection, monitor: Monitor, day: date) -> date:
    """The last day whose loans can all have their label."""
    reported = last_snapshot(connection, monitor.name, day) or day
    return reported - timedelta(outcomes_feed(monitor).label_horizon)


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
