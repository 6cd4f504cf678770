"""What the dashboard reads. All of it is aggregates, so the time does not grow with the decisions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.alerts.tables import alerts
from reliax.drift.tables import psi_checks, weekly_checks
from reliax.drift.week import MOVED
from reliax.evidence.tables import batches, drift_steps, route_totals
from reliax.governance.registry import describe_bundle
from reliax.outcomes.tables import outcome_cohorts
from reliax.recalibration.tables import recalibration_refusals

Rows = Sequence[sa.Row[*tuple[Any, ...]]]

_current_batches = sa.table("current_batches", *(sa.column(c.name, c.type) for c in batches.c))


@dataclass(frozen=True)
class RouteTotal:
    day: date
    route: str
    reason: str
    guarantee: str
    decisions: int


def routes_by_day(connection: sa.Connection, monitor: str, first: date) -> list[RouteTotal]:
    """Oldest first, without voided batches."""
    totals, current = route_totals.c, _current_batches.c
    keys = totals.decision_date, totals.route, totals.reason, totals.guarantee
    query = sa.select(*keys, sa.cast(sa.func.sum(totals.decisions), sa.BigInteger))
    query = query.join_from(_current_batches, route_totals, totals.batch_id == current.batch_id)
    query = query.where(current.monitor == monitor, totals.decision_date >= first)
    query = query.group_by(*keys).order_by(*keys)
    return [RouteTotal(*row) for row in connection.execute(query)]


def quarantined_since(connection: sa.Connection, monitor: str, first: date) -> int:
    current = _current_batches.c
    query = sa.select(sa.func.sum(current.quarantined))
    return int(connection.scalar(query.where(current.monitor == monitor, current.run_date >= first)) or 0)


def drift_history(connection: sa.Connection, monitor: str) -> Rows:
    steps = drift_steps.c
    query = sa.select(steps.bundle_id, steps.kind, steps.run_date, steps.watch_evidence, steps.alarm_evidence)
    return connection.execute(query.where(steps.monitor == monitor).order_by(steps.step_id)).all()


def weekly_history(connection: sa.Connection, monitor: str) -> Rows:
    query = weekly_checks.select().filter_by(monitor=monitor)
    return connection.execute(query.order_by(weekly_checks.c.check_date)).all()


def last_check(connection: sa.Connection, monitor: str, table: sa.Table) -> date | None:
    return connection.scalar(sa.select(sa.func.max(table.c.check_date)).filter_by(monitor=monitor))


def checked_on(connection: sa.Connection, monitor: str, table: sa.Table, day: date | None) -> Rows:
    query = table.select().filter_by(monitor=monitor, check_date=day)
    return connection.execute(query.order_by(*table.primary_key)).all()


def psi_peaks(connection: sa.Connection, monitor: str, first: date) -> dict[str, float]:
    """The highest PSI of each field that has moved since then."""
    checks = psi_checks.c
    query = sa.select(checks.field, sa.func.max(checks.psi)).group_by(checks.field)
    query = query.where(checks.monitor == monitor, checks.check_date >= first, checks.status.in_(MOVED))
    return {field: peak for field, peak in connection.execute(query)}  # noqa: C416


def psi_history(connection: sa.Connection, monitor: str, fields: Collection[str], first: date) -> Rows:
    checks = psi_checks.c
    query = sa.select(checks.check_date, checks.field, checks.is_score, checks.bundle_id)
    query = query.add_columns(checks.psi, checks.status)
    query = query.where(checks.monitor == monitor, checks.check_date >= first, checks.field.in_(fields))
    return connection.execute(query.order_by(checks.check_date)).all()


def psi_detail(connection: sa.Connection, monitor: str, week: sa.Row[Any]) -> sa.Row[Any]:
    """The whole row behind one of `psi_history`."""
    key = {name: getattr(week, name) for name in ("check_date", "bundle_id", "is_score", "field")}
    return connection.execute(psi_checks.select().filter_by(monitor=monitor, **key)).one()


def cohort_history(connection: sa.Connection, monitor: str) -> Rows:
    query = outcome_cohorts.select().filter_by(monitor=monitor)
    return connection.execute(query.order_by(outcome_cohorts.c.decision_date)).all()


def latest_refusal(connection: sa.Connection, monitor: str, active: Collection[str]) -> sa.Row[Any] | None:
    """The gate's last refusal that no promotion has overtaken, given the active bundles."""
    by_version = {describe_bundle(connection, monitor, name).model_version: name for name in active}
    refusals = recalibration_refusals.c
    query = recalibration_refusals.select().filter_by(monitor=monitor)
    found = connection.execute(query.order_by(refusals.last_date.desc(), refusals.first_date.desc())).all()
    return next((row for row in found if row.replaces == by_version.get(row.model_version)), None)


def latest_alerts(connection: sa.Connection, monitor: str, limit: int) -> Rows:
    """The last word on every open topic, and the latest news, which digests and reminders would crowd out."""
    said, ours = alerts.c, alerts.c.monitor == monitor
    last_words = sa.select(sa.func.max(said.alert_id)).where(ours).group_by(said.topic).correlate(None)
    is_open = said.alert_id.in_(last_words) & said.kind.in_(("raised", "reminder"))
    news = sa.select(said.alert_id).where(ours, said.kind != "reminder", ~said.topic.startswith("digest:"))
    news = news.order_by(said.alert_id.desc()).limit(limit).correlate(None)
    query = sa.select(said.kind, said.severity, said.alert_date, said.title, said.body, is_open.label("open"))
    query = query.where(ours, is_open | said.alert_id.in_(news))
    found = connection.execute(query.order_by(said.alert_id.desc()))
    # One promotion ends several topics in the same words.
    return list({(row.alert_date, row.title, row.body["summary"], row.open): row for row in found}.values())
