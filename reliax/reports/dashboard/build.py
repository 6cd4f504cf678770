"""The dashboard, as a file or as a page for Airflow. It reads aggregates and changes nothing."""

from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.drift.week import week_start
from reliax.errors import ReliaxError, writing_to
from reliax.governance import audit_log
from reliax.governance.registry import describe_bundle
from reliax.governance.state import load_state
from reliax.reports.dashboard import events, routes
from reliax.reports.dashboard import queries as dashboard
from reliax.reports.dashboard.drift import draw_drift
from reliax.reports.dashboard.headline import Situation
from reliax.reports.dashboard.outcomes import read_outcomes
from reliax.reports.dashboard.page import render
from reliax.reports.dashboard.plot import day_axis
from reliax.reports.dashboard.stability import draw_estimates, read_stability
from reliax.reports.status import read_status
from reliax.review.overrides import count_overrides
from reliax.warehouse.database import reading

_ALERTS_SHOWN = 12
_WORST_FIRST = ("bad", "caution", "unknown", "good")


def write_report(monitor: Monitor, out: Path) -> None:
    # Also keeps a slip of the shell's completion from overwriting the warehouse or the monitor file.
    if out.suffix.lower() not in (".html", ".htm"):
        raise ReliaxError(f"--out must end in .html, unlike {out}")
    page = render_report(monitor)
    with writing_to(out):
        out.write_text(page, encoding="utf-8")


def render_report(monitor: Monitor, listed: bool = False) -> str:
    """`listed` adds a link to the list of monitors, which only Airflow serves."""
    with reading() as connection:
        content = _read(connection, monitor)
    return render("dashboard.html", listed=listed, written=datetime.now(monitor.timezone), **content)


def render_monitors(monitors: Iterable[Monitor]) -> str:
    with reading() as connection:
        situations = [_situation(connection, monitor, whole_history=False) for monitor in monitors]
    situations.sort(key=lambda s: (_WORST_FIRST.index(s.headline().tone), not s.open_alerts, s.monitor.name))
    return render("monitors.html", situations=situations)


def _situation(connection: sa.Connection, monitor: Monitor, whole_history: bool) -> Situation:
    status = read_status(connection, monitor)
    first = date.min if whole_history else week_start(status.last_day or monitor.today())
    totals = dashboard.routes_by_day(connection, monitor.name, first)
    alerts = dashboard.latest_alerts(connection, monitor.name, _ALERTS_SHOWN)
    return Situation(monitor, status, load_state(connection, monitor.name), totals, alerts)


def _read(connection: sa.Connection, monitor: Monitor) -> dict[str, object]:
    name, situation = monitor.name, _situation(connection, monitor, whole_history=True)
    status, state, totals = situation.status, situation.standing, situation.totals
    active, last_day = list(state.active.values()), status.last_day or monitor.today()
    calendar = day_axis(totals[0].day if totals else last_day, last_day)

    happened = events.events_in(audit_log.entries(connection, name, *events.ACTIONS))
    steps, weeks = dashboard.drift_history(connection, name), dashboard.weekly_history(connection, name)
    stability = read_stability(connection, name)
    return {
        "monitor": monitor,
        "status": status,
        "headline": situation.headline(),
        "drift_tile": situation.drift_tile(stability),
        "review_tile": routes.review_tile(totals, status.last_day),
        "routes": routes.draw_routes(totals, calendar, last_day, happened) if totals else None,
        "quarantined": dashboard.quarantined_since(connection, name, week_start(last_day)),
        "overrides": count_overrides(connection, name, first=week_start(last_day)),
        "drift": draw_drift(steps, calendar, happened) if steps else None,
        "events": happened,
        "weeks": weeks,
        "stability": stability,
        "estimates": draw_estimates(weeks, monitor.policy.coverage),
        "outcomes": read_outcomes(connection, monitor, active, calendar, happened),
        "active": active,
        "bundles": [describe_bundle(connection, name, bundle) for bundle in active],
        "candidate": state.pending,
        "refusal": dashboard.latest_refusal(connection, name, active),
        "alerts": situation.alerts,
        "open_alerts": situation.open_alerts,
    }
