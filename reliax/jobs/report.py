"""The dashboard, as a file or as a page for Airflow. It reads aggregates and changes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.jobs.headline import drift_tile, headline
from reliax.jobs.status import Status, read_status
from reliax.reports.dashboard import events, routes
from reliax.reports.dashboard.drift import draw_drift
from reliax.reports.dashboard.outcomes import read_outcomes
from reliax.reports.dashboard.page import render
from reliax.reports.dashboard.plot import day_axis
from reliax.reports.dashboard.stability import draw_estimates, read_stability
from reliax.reports.dashboard.summary import Headline, Tile
from reliax.warehouse import audit, dashboard
from reliax.warehouse.database import reading
from reliax.warehouse.overrides import count_overrides
from reliax.warehouse.registry import describe_bundle
from reliax.warehouse.standing import load_standing

_ALERTS_SHOWN = 12
_WORST_FIRST = ("bad", "caution", "unknown", "good")


@dataclass(frozen=True)
class _Listed:
    status: Status
    headline: Headline
    drift: Tile


def write_report(monitor: Monitor, out: Path) -> None:
    # Also keeps a slip of the shell's completion from overwriting the warehouse or the monitor file.
    if out.suffix.lower() not in (".html", ".htm"):
        raise ReliaxError(f"--out must end in .html, unlike {out}")
    page = render_report(monitor)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ReliaxError(f"cannot write {out}: {error.strerror}") from None


def render_report(monitor: Monitor, listed: bool = False) -> str:
    """`listed` adds a link to the list of monitors, which only Airflow serves."""
    with reading() as connection:
        content = _read(connection, monitor)
    return render("dashboard.html", listed=listed, written=datetime.now(monitor.timezone), **content)


def render_monitors(monitors: Iterable[Monitor]) -> str:
    rows = []
    with reading() as connection:
        for monitor in monitors:
            status, standing = read_status(connection, monitor), load_standing(connection, monitor.name)
            totals = dashboard.routes_by_day(
                connection, monitor.name, _a_week_before(status.last_day or monitor.today())
            )
            rows.append(
                _Listed(status, headline(monitor, status, standing, totals), drift_tile(monitor, status))
            )
    rows.sort(key=lambda row: (_WORST_FIRST.index(row.headline.tone), row.status.monitor))
    return render("monitors.html", rows=rows)


def _a_week_before(last_day: date) -> date:
    return last_day - timedelta(routes.RECENT_DAYS - 1)


def _read(connection: sa.Connection, monitor: Monitor) -> dict[str, object]:
    name = monitor.name
    status, standing = read_status(connection, monitor), load_standing(connection, name)
    active = list(standing.active.values())
    totals = dashboard.routes_by_day(connection, name)
    last_day = status.last_day or monitor.today()
    calendar = day_axis(totals[0].day if totals else last_day, last_day)
    recently = _a_week_before(last_day)

    happened = events.events_in(audit.entries(connection, name, *events.ACTIONS))
    steps, weeks = dashboard.drift_history(connection, name), dashboard.weekly_history(connection, name)
    alerts = dashboard.latest_alerts(connection, name, _ALERTS_SHOWN)
    return {
        "monitor": monitor,
        "status": status,
        "headline": headline(monitor, status, standing, totals),
        "tiles": {
            "drift": drift_tile(monitor, status),
            "review": routes.review_tile(totals, status.last_day),
        },
        "routes": routes.draw_routes(totals, calendar, last_day, happened) if totals else None,
        "quarantined": dashboard.quarantined_since(connection, name, recently),
        "overrides": count_overrides(connection, name, first=recently),
        "drift": draw_drift(steps, calendar, happened) if steps else None,
        "events": happened,
        "weeks": weeks,
        "stability": read_stability(connection, name),
        "estimates": draw_estimates(weeks, monitor.policy.coverage),
        "outcomes": read_outcomes(connection, monitor, active, calendar, happened),
        "active": active,
        "bundles": [describe_bundle(connection, name, bundle) for bundle in active],
        "candidate": standing.pending,
        "refusal": dashboard.latest_refusal(connection, name, active),
        "alerts": alerts,
        "open_alerts": [alert for alert in alerts if alert.open and alert.severity != "info"],
    }
