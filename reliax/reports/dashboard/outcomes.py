"""Gathers what the last outcome check found."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import sqlalchemy as sa

from reliax import formatting
from reliax.config import Monitor
from reliax.governance.registry import load_policy
from reliax.outcomes import tables
from reliax.reports.dashboard import cohorts, validation
from reliax.reports.dashboard import queries as warehouse
from reliax.reports.dashboard.events import Event
from reliax.reports.dashboard.page import csv_address
from reliax.reports.dashboard.plot import Axis, Plot
from reliax.reports.dashboard.queries import Rows
from reliax.reports.dashboard.summary import Tile, Tone

_VERDICTS: dict[str, tuple[Tone, str]] = {
    "breach": ("bad", "Breach"),
    "warning": ("caution", "Warning"),
    "overdue": ("caution", "Overdue"),
    "incomplete": ("unknown", "Incomplete"),
    "held": ("good", "Held"),
    "cleared": ("unknown", "Breach cleared"),
    "no_reference": ("unknown", "No reference"),
    "no_claim": ("unknown", "Nothing claimed"),
    "not_due": ("unknown", "Not due yet"),
}
# The check is daily. One that has fallen further behind the scoring vouches for nothing.
_STALE_DAYS = 7


@dataclass(frozen=True)
class Horizon:
    check: sa.Row[Any]
    tone: Tone
    verdict: str
    judged: sa.Row[Any] | None
    arrival: Plot | None


@dataclass(frozen=True)
class Outcomes:
    coverage_tile: Tile
    arrival_tile: Tile
    horizons: Sequence[Horizon] = ()
    coverage: Plot | None = None
    groups: Sequence[validation.GroupTable] = ()
    findings: Rows = ()
    download: str = ""
    reliability: validation.Reliability | None = None
    validated: Rows = ()
    vintages: validation.Vintages | None = None


def read_outcomes(
    connection: sa.Connection,
    monitor: Monitor,
    active: Collection[str],
    calendar: Axis,
    marked: Sequence[Event],
) -> Outcomes:
    day = warehouse.last_check(connection, monitor.name, tables.outcome_checks)
    if monitor.outcomes is None or day is None:
        why = (
            "Outcomes have not been checked yet."
            if monitor.outcomes
            else "This monitor has no outcomes feed."
        )
        return Outcomes(Tile("No data", why, "unknown"), Tile("No data", why, "unknown"))

    stored = partial(warehouse.checked_on, connection, monitor.name, day=day)
    checks, claims, groups = (
        stored(tables.outcome_checks),
        stored(tables.outcome_claims),
        stored(tables.outcome_groups),
    )
    history = warehouse.cohort_history(connection, monitor.name)
    policies = {cohort.policy_id for cohort in history}
    targets = {name: load_policy(connection, monitor.name, name).coverage for name in policies}
    label_horizon = checks[-1].horizon_days

    findings = [claim for claim in claims if claim.began and claim.bundle_id in active]
    findings.sort(key=lambda claim: (claim.binding, claim.evidence), reverse=True)
    group_tables = [
        validation.group_table(rows, claims, has_target=rows[0].horizon_days == label_horizon)
        for rows in _by_scope(groups, history, findings)
        if any(row.arrived for row in rows)
    ]
    # A check adds up every bundle, but its verdict is on the one that comes first here.
    judged = {table.overall.horizon_days: table.overall for table in reversed(group_tables)}
    weeks = {check.horizon_days: cohorts.weeks_of(history, check.horizon_days, targets) for check in checks}
    horizons = [
        Horizon(
            check,
            *_VERDICTS[check.verdict],
            judged=judged.get(check.horizon_days),
            arrival=cohorts.draw_arrival(weeks[check.horizon_days], history),
        )
        for check in checks
    ]
    diagrams = _by_scope(
        [row for row in stored(tables.validation_bands) if row.scale == "reliability"], history
    )
    validated = _by_scope(stored(tables.validation_figures), history)
    stale = calendar.high - 1 - day.toordinal() > _STALE_DAYS
    return Outcomes(
        coverage_tile=_coverage_tile(horizons[-1], active, stale),
        arrival_tile=_arrival_tile(checks, stale),
        horizons=horizons,
        coverage=cohorts.draw_coverage(weeks[label_horizon], calendar, monitor.policy.completeness, marked),
        groups=group_tables,
        findings=findings,
        download=csv_address(tables.outcome_groups.c.keys(), groups),
        reliability=validation.draw_reliability(diagrams[0]) if diagrams else None,
        validated=[rows[0] for rows in validated if rows[0].horizon_days == label_horizon],
        vintages=validation.tabulate_vintages(stored(tables.vintages)),
    )


def _by_scope(rows: Rows, history: Rows, findings: Rows = ()) -> list[Rows]:
    """Split by horizon, bundle and policy: longest horizon first, then worst finding, then newest."""
    last_decided = {validation.scope(cohort): cohort.decision_date for cohort in history}
    gravity = {validation.scope(claim): rank for rank, claim in enumerate(reversed(findings), start=1)}
    found = defaultdict(list)
    for row in rows:
        found[validation.scope(row)].append(row)
    order = sorted(
        found, key=lambda scope: (scope[0], gravity.get(scope, 0), last_decided.get(scope, date.min))
    )
    return [found[scope] for scope in reversed(order)]


def _coverage_tile(horizon: Horizon, active: Collection[str], stale: bool) -> Tile:
    """A replaced bundle's coverage says nothing of the guarantee that is in force now."""
    row, days = horizon.judged, horizon.check.horizon_days
    if horizon.check.verdict == "no_claim":
        return Tile("None", "The decisions that are due had no set.", "unknown")
    if row is None or row.bundle_id not in active:
        return Tile("Not yet", f"The active bundle's decisions have no {days}-day outcomes yet.", "unknown")
    note = (
        f"{horizon.verdict} at {days} days, on {row.arrived:,} {row.population.removeprefix('all ')}. "
        f"The target is {formatting.exact_percent(row.target)} over many decisions."
    )
    return Tile(
        formatting.percent(row.coverage),
        note,
        "unknown" if stale and horizon.tone == "good" else horizon.tone,
    )


def _arrival_tile(checks: Rows, stale: bool) -> Tile:
    due, checked = sum(check.due for check in checks), formatting.day(checks[0].check_date)
    if stale:
        return Tile("Not known", f"Outcomes were last checked on {checked}.", "caution")
    if not due:
        return Tile(
            "Not due yet", f"No decision was {checks[0].horizon_days} days old on {checked}.", "unknown"
        )
    share = formatting.percent(sum(check.arrived for check in checks) / due)
    if late := [str(check.horizon_days) for check in checks if check.overdue_cohorts]:
        return Tile(share, f"Some are overdue at {', '.join(late)} days, as of {checked}.", "caution")
    return Tile(share, f"Of those due by {checked}. None is overdue.", "good")
