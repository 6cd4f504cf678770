"""What a report reads of a monitor. It is all aggregates, so the time does not grow with the decisions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from reliax.alerts.tables import alerts
from reliax.config import Monitor
from reliax.dates import FIRST_PLAUSIBLE_DAY, last_plausible_day
from reliax.evidence.tables import batches, drift_steps, route_totals
from reliax.governance.audit_log import Entry
from reliax.governance.registry import describe_bundle
from reliax.recalibration.tables import recalibration_refusals
from reliax.reports.status import alert_conditions, read_status, state_at
from reliax.reports.timeline import cutoff_on, dated_entries

Row = sa.Row[*tuple[Any, ...]]
Rows = Sequence[Row]

_ALERTS_SHOWN = 12


@dataclass(frozen=True)
class Selection:
    """What a report is asked for. With a period it is a committee pack, and otherwise the dashboard."""

    period: tuple[date, date] | None = None
    as_of: date | None = None
    segment: str | None = None


class Facts:
    """A monitor as the selection sees it. Each part is read once, when a section first needs it."""

    def __init__(self, connection: sa.Connection, monitor: Monitor, selection: Selection) -> None:
        self.connection, self.monitor, self.name = connection, monitor, monitor.name
        self.period, self.as_of, self.segment = selection.period, selection.as_of, selection.segment
        self.cutoff = cutoff_on(connection, self.name, self.as_of) if self.as_of else None
        self.status = read_status(connection, monitor, self.cutoff)
        self.state = state_at(connection, self.name, self.cutoff)
        self.active = list(self.state.active.values())
        self.live = not (self.period or self.as_of)  # only then may the clock matter
        runs = list(filter(None, (self.status.last_day, self.status.last_outcome_check)))
        self.day = self.as_of or max(runs, default=monitor.today())
        last_day = self.status.last_day or self.day
        # The decisions that tables count: the period's, or the last week's.
        self.first, self.last = self.period or (last_day - timedelta(6), last_day)
        # Charts show what led up to a period, too.
        self.first_drawn = min(self.first, self.last - timedelta(730)) if self.period else FIRST_PLAUSIBLE_DAY
        self.last_drawn = min(self.last, self.day) if self.period else self.day
        self.smallest_group = monitor.report.smallest_group

    def dated(self, table: sa.Table, *columns: str) -> sa.Select[*tuple[Any, ...]]:
        """The rows, or those columns, of a table of checks, up to the report's date."""
        query = sa.select(*(table.c[name] for name in columns or table.c.keys())).filter_by(monitor=self.name)
        return query.where(
            table.c.check_date.between(FIRST_PLAUSIBLE_DAY, self.as_of or last_plausible_day())
        )

    def checked_on(self, table: sa.Table, day: date | None) -> Rows:
        return self.read(self.dated(table).filter_by(check_date=day).order_by(*table.primary_key))

    def read(self, query: sa.Select[*tuple[Any, ...]]) -> Rows:
        return self.connection.execute(query).all()

    def current_batches(self) -> list[sa.ColumnElement[bool]]:
        within = [batches.c.batch <= self.cutoff.batch] if self.cutoff else []
        return [batches.c.monitor == self.name, batches.c.batch.not_in(self.state.voided), *within]

    def routes(self, first: date, last: date) -> Rows:
        """Decisions by day, route, reason and guarantee, oldest first."""
        totals = route_totals.c
        keys = totals.decision_date.label("day"), totals.route, totals.reason, totals.guarantee
        query = sa.select(*keys, sa.cast(sa.func.sum(totals.decisions), sa.BigInteger).label("decisions"))
        query = query.join_from(batches, route_totals, totals.batch_id == batches.c.batch_id)
        query = query.where(*self.current_batches(), totals.decision_date.between(first, last))
        return self.read(query.group_by(*keys).order_by(*keys))

    @cached_property
    def counted_routes(self) -> Rows:
        return self.routes(self.first, self.last)

    def drift_history(self) -> Rows:
        steps = drift_steps.c
        query = sa.select(steps.bundle_id, steps.kind, steps.batch, steps.run_date)
        query = query.add_columns(steps.watch_evidence, steps.alarm_evidence).filter_by(monitor=self.name)
        query = query.where(steps.step_id <= self.cutoff.step) if self.cutoff else query
        return self.read(query.order_by(steps.step_id))

    @cached_property
    def log(self) -> list[tuple[date | None, Entry]]:
        entries = dated_entries(self.connection, self.name)
        return entries[: self.cutoff.sequence] if self.cutoff else entries

    @cached_property
    def alerts(self) -> Rows:
        """The last word on every open topic, and the news, which digests and reminders would crowd out."""
        said = alerts.c
        ours, is_open = alert_conditions(self.name, self.cutoff)
        routine = (
            said.topic.startswith("digest:") | said.topic.startswith("pack:") | (said.kind == "reminder")
        )
        news = sa.select(said.alert_id).where(ours, ~routine).order_by(said.alert_id.desc()).correlate(None)
        news = news.where(said.alert_date >= self.first) if self.period else news.limit(_ALERTS_SHOWN)
        query = sa.select(*said["kind", "severity", "alert_date", "title", "body"], is_open.label("open"))
        found = self.read(query.where(ours, is_open | said.alert_id.in_(news)).order_by(said.alert_id.desc()))
        # One promotion ends several topics in the same words.
        return list(
            {(row.alert_date, row.title, row.body["summary"], row.open): row for row in found}.values()
        )

    @cached_property
    def replayed(self) -> bool:
        """The last days were run long afterwards, with alerts muted. Such a trial has not gone silent."""
        query = sa.select(alerts.c.status, alerts.c.alert_date, alerts.c.created_at).filter_by(
            monitor=self.name
        )
        last = self.connection.execute(query.order_by(alerts.c.alert_id.desc()).limit(1)).first()
        week = timedelta(7)
        return bool(
            last and last.status == "muted" and self.day <= last.alert_date + week < last.created_at.date()
        )

    @cached_property
    def refusal(self) -> Row | None:
        """Each run rewrites a refusal's figures, so a report of a fixed date leaves it out."""
        return latest_refusal(self.connection, self.name, self.active) if self.live else None


def latest_refusal(connection: sa.Connection, monitor: str, active: Collection[str]) -> Row | None:
    """The gate's last refusal that no promotion has overtaken, given the active bundles."""
    by_version = {describe_bundle(connection, monitor, name).model_version: name for name in active}
    refusals = recalibration_refusals.c
    query = recalibration_refusals.select().filter_by(monitor=monitor)
    found = connection.execute(query.order_by(refusals.last_date.desc(), refusals.first_date.desc())).all()
    return next((row for row in found if row.replaces == by_version.get(row.model_version)), None)
