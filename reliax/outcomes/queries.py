"""Reading stored outcomes."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor, Outcomes
from reliax.errors import ConfigError
from reliax.feeds.record_ids import accounts_of
from reliax.methods.labels import UNKNOWN, Reports, from_labels, from_snapshots
from reliax.outcomes.tables import outcomes
from reliax.warehouse.bulk import fetch_by_id


@dataclass(frozen=True)
class Histories:
    """What was known of some decisions on a date."""

    feed: Outcomes
    reports: Reports
    ages: np.ndarray  # of the decisions, on that date
    last_snapshot: date | None
    next_snapshot: date | None  # the first that was left out for lying after that date

    def labels(self, horizon: int) -> np.ndarray:
        """-1 where it is unknown, and where it is not due, since bad labels come first."""
        if self.feed.days_past_due:
            labels = from_snapshots(self.reports, horizon, self.feed.bad_from)
        else:
            labels = from_labels(self.reports, horizon)
        labels[self.ages < horizon] = UNKNOWN
        return labels


def outcomes_feed(monitor: Monitor) -> Outcomes:
    if monitor.outcomes is None:
        raise ConfigError(f"{monitor.file} has no `outcomes`")
    return monitor.outcomes


def reported_by_account(monitor: Monitor) -> bool:
    """A snapshot of a ranker's account speaks for all of the account's records."""
    return bool(monitor.decisions.ranker and outcomes_feed(monitor).days_past_due)


def report_schema(feed: Outcomes) -> pa.Schema:
    """A report's decision, the point that it speaks of, and what it says."""
    if feed.days_past_due:
        shape = [("as_of", pa.date32()), ("days_past_due", pa.int32())]
    else:
        shape = [("horizon_days", pa.int32()), ("label", pa.int8())]
    return pa.schema([("decision_id", pa.string()), *shape, ("closed", pa.bool_())])


def stored_reports(connection: sa.Connection, monitor: Monitor, ids: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Every version of these decisions' reports, with its `load_id`."""
    schema = report_schema(outcomes_feed(monitor)).append(pa.field("load_id", pa.int64()))
    query = sa.select(*(outcomes.c[name] for name in schema.names))
    query = query.where(outcomes.c.monitor == monitor.name, outcomes.c[schema.names[1]].is_not(None))
    return fetch_by_id(connection, query, outcomes.c.decision_id, ids, schema)


def load_histories(
    connection: sa.Connection,
    monitor: Monitor,
    decision_ids: pa.Array | pa.ChunkedArray,
    days: np.ndarray | pa.Array | pa.ChunkedArray,
    as_of: date,
) -> Histories:
    """The ids are distinct, and `days` holds their business days."""
    feed, decided, today = outcomes_feed(monitor), np.asarray(days, "datetime64[D]"), np.datetime64(as_of)
    if reported_by_account(monitor):
        loans = pa.table({"decision_id": accounts_of(decision_ids), "loan": np.arange(len(decided))})
        stored = stored_reports(connection, monitor, loans["decision_id"].unique())
        stored = stored.join(loans, "decision_id", join_type="inner", use_threads=False)
        loan = stored["loan"].to_numpy()
    else:
        stored = stored_reports(connection, monitor, decision_ids)
        loan = pc.index_in(stored["decision_id"], decision_ids).to_numpy()
    point = stored.column(1).to_numpy()
    order = np.lexsort((stored["load_id"].to_numpy(), point, loan))
    is_latest = np.ones(len(order), bool)
    is_latest[:-1] = (loan[order][1:] != loan[order][:-1]) | (point[order][1:] != point[order][:-1])
    kept = order[is_latest]

    last_snapshot = next_snapshot = None
    if feed.days_past_due:
        later, kept = point[point > today], kept[point[kept] <= today]
        last_snapshot = point[kept].max().item() if len(kept) else None
        next_snapshot = later.min().item() if len(later) else None
        point = (point - decided[loan]).astype(np.int64)
        # An account's arrears from before the decision are no outcome of it.
        kept = kept[point[kept] >= 0]
    values = stored.column(2).cast(pa.float64()).to_numpy()
    closed = stored["closed"].fill_null(False).to_numpy()
    reports = Reports(len(decided), loan[kept], point[kept], values[kept], closed[kept])
    return Histories(feed, reports, (today - decided).astype(np.int64), last_snapshot, next_snapshot)


def labels_for(
    connection: sa.Connection,
    monitor: Monitor,
    decision_ids: pa.Array | pa.ChunkedArray,
    days: np.ndarray | pa.Array | pa.ChunkedArray,
    horizon: int,
    as_of: date,
) -> np.ndarray:
    """Each decision's latest label at the horizon, as int8: -1 where it is unknown or not due."""
    return load_histories(connection, monitor, decision_ids, days, as_of).labels(horizon)
