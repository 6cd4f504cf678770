"""Gathers what the last outcome check found."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import sqlalchemy as sa

from reliax.config import Monitor
from reliax.reports.dashboard import cohorts, figures, validation
from reliax.reports.dashboard.events import Event
from reliax.reports.dashboard.page import csv_address
from reliax.reports.dashboard.plot import Axis, Plot
from reliax.reports.dashboard.summary import Tile, Tone
from reliax.warehouse import dashboard as warehouse
from reliax.warehouse.dashboard import Rows
from reliax.warehouse.registry import load_policy
from reliax.warehouse.schema import outcomes as tables

_VERDICTS: dict[str, tuple[Tone, str]] = {
    "breach": ("bad", "Breach"),
    "warning": ("caution", "Warning"),
    "overdue": ("caution", "Overdue"),
    "incomplete": ("unknown", "Incomplete"),
    "held": ("good", "Held"),
    "no_reference": ("unknown", "No reference"),
    "no_claim": ("unknown", "Nothing claimed"),
    "not_due": ("unknown", "Not due yet"),
}


@dataclass(frozen=True)
class Horizon:
    check: sa.Row[Any]
    tone: Tone
    verdict: str
    arrival: Plot | None


@dataclass(frozen=True)
class Outcomes:
    coverage_tile: Tile
    arrival_tile: Tile
    check_date: date | None = None
    horizons: Sequence[Horizon] = ()
    coverage: Plot | None = None
    # Those of the label horizon and the newest bundle come first.
    groups: Sequence[validation.GroupTable] = ()
    findings: Rows = ()
    download: str = ""
    reliability: Plot | None = None
    reliability_bin: sa.Row[Any] | None = None
    figures: Rows = ()
    vintages: validation.Vintages = field(default_factory=lambda: validation.tabulate_vintages(()))


def read_outcomes(
    connection: sa.Connection,
    monitor: Monitor,
    active: Collection[str],
    calendar: Axis,
    marked: Sequence[Event],
) -> Outcomes:
    day = warehouse.last_check(connection, monitor.name, tables.outcome_checks)
    if monitor.outcomes is None:
        return Outcomes(*[Tile("No data", "This monitor has no outcomes feed.", "unknown")] * 2)
    if day is None:
        return Outcomes(*[Tile("No data", "Outcomes have not been checked yet.", "unknown")] * 2)

    def stored(table: sa.Table) -> Rows:
        return warehouse.checked_on(connection, monitor.name, table, day)

    checks, claims, groups = map(
        stored, (tables.outcome_checks, tables.outcome_claims, tables.outcome_groups)
    )
    history = warehouse.cohort_history(connection, monitor.name)
    policies = {cohort.policy_id for cohort in history}
    targets = {name: load_policy(connection, monitor.name, name).coverage for name in policies}
    weeks = {
        check.horizon_days: cohorts.weeks_of(
            [c for c in history if c.horizon_days == check.horizon_days], targets
        )
        for check in checks
    }
    last_decided = {(cohort.bundle_id, cohort.policy_id): cohort.decision_date for cohort in history}

    def newest_first(rows: Rows) -> list[Rows]:
        by_scope = defaultdict(list)
        for row in rows:
            by_scope[validation.scope(row)].append(row)
        order = sorted(by_scope, key=lambda key: (key[0], last_decided.get(key[1:], date.min)), reverse=True)
        return [by_scope[key] for key in order]

    label_horizon, completeness = checks[-1].horizon_days, monitor.policy.completeness
    group_tables = [
        validation.group_table(rows, claims, has_target=rows[0].horizon_days == label_horizon)
        for rows in newest_first(groups)
        if any(row.arrived for row in rows)
    ]
    diagrams = newest_first([row for row in stored(tables.validation_bands) if row.scale == "reliability"])
    horizons = [
        Horizon(
            check,
            *_VERDICTS[check.verdict],
            cohorts.draw_arrival(own, history[0].decision_date, history[-1].decision_date, completeness)
            if (own := weeks[check.horizon_days])
            else None,
        )
        for check in checks
    ]
    columns = tables.outcome_groups.c.keys()
    return Outcomes(
        coverage_tile=_coverage_tile(horizons[-1], group_tables, active),
        arrival_tile=_arrival_tile(checks),
        check_date=day,
        horizons=horizons,
        coverage=cohorts.draw_coverage(weeks[label_horizon], calendar, completeness, marked),
        groups=group_tables,
        findings=[
            claim for claim in claims if claim.verdict != "not_disproved" and claim.bundle_id in active
        ],
        download=csv_address(columns, groups),
        reliability=validation.draw_reliability(diagrams[0]) if diagrams else None,
        reliability_bin=diagrams[0][0] if diagrams else None,
        figures=[rows[0] for rows in newest_first(stored(tables.validation_figures))],
        vintages=validation.tabulate_vintages(stored(tables.vintages)),
    )


def _coverage_tile(horizon: Horizon, found: Sequence[validation.GroupTable], active: Collection[str]) -> Tile:
    """An earlier bundle's coverage says nothing of the guarantee that is in force now."""
    days = horizon.check.horizon_days
    rows = [t.overall for t in found if t.overall.horizon_days == days and t.overall.bundle_id in active]
    if not rows:
        return Tile(
            "Not known yet", f"The active bundle's decisions have no {days}-day outcomes yet.", "unknown"
        )
    row = rows[0]
    note = (
        f"{horizon.verdict}: {row.arrived:,} {row.population.removeprefix('all ')} at {days} days. "
        f"The target, over many decisions, is {figures.exact_percent(row.target)}."
    )
    return Tile(figures.percent(row.coverage), note, horizon.tone)


def _arrival_tile(checks: Rows) -> Tile:
    due, checked = sum(check.due for check in checks), figures.day(checks[0].check_date)
    if not due:
        return Tile(
            "Not due yet", f"No decision was {checks[0].horizon_days} days old on {checked}.", "unknown"
        )
    share = figures.percent(sum(check.arrived for check in checks) / due)
    if late := [str(check.horizon_days) for check in checks if check.overdue_cohorts]:
        return Tile(share, f"Some are overdue at {', '.join(late)} days, as of {checked}.", "caution")
    return Tile(share, f"Of those due by {checked}. None is overdue.", "good")
