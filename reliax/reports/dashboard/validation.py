"""Coverage by group, the reliability diagram and vintages, as the last outcome check stored them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa

from reliax import formatting
from reliax.methods.intervals import wilson_interval
from reliax.reports.dashboard.plot import Axis, Label, Plot, round_axis, stretches
from reliax.reports.dashboard.queries import Rows

_GROUPS_OF_A_KIND = 12
_WHISKER_WIDTH = 300
_KINDS = {"all": "All", "class": "Outcome", "zone": "Zone", "segment": "Segment"}


@dataclass(frozen=True)
class Group:
    kind: str
    row: sa.Row[Any]
    whisker: Plot
    finding: str | None  # `breach` or `warning`


@dataclass(frozen=True)
class GroupTable:
    """The groups of one horizon, bundle and policy."""

    overall: sa.Row[Any]
    ruler: Plot
    groups: list[Group]
    left_out: int


@dataclass(frozen=True)
class Reliability:
    plot: Plot
    first_bin: sa.Row[Any]  # says whose figures they are


@dataclass(frozen=True)
class Vintages:
    plot: Plot
    horizons: list[int]
    rates: dict[date, dict[int, float | None]]


def scope(row: sa.Row[Any]) -> tuple[int, str, str]:
    return row.horizon_days, row.bundle_id, row.policy_id


def group_table(rows: Rows, claims: Rows, has_target: bool) -> GroupTable:
    """A kind with many groups shows those with a finding, then those most surely low."""
    findings = {
        (claim.kind, claim.group_name): claim.verdict
        for claim in claims
        if scope(claim) == scope(rows[0])
        and claim.measure == "miss_rate"
        and claim.verdict != "not_disproved"
    }
    by_kind = defaultdict(list)
    for row in sorted(rows, key=lambda r: ((r.kind, r.group_name) not in findings, r.coverage_high or 1)):
        by_kind[row.kind].append(row)
    kinds = [kind for kind in _KINDS if kind in by_kind] + sorted(by_kind.keys() - _KINDS.keys())
    shown = [
        row for kind in kinds for row in sorted(by_kind[kind][:_GROUPS_OF_A_KIND], key=lambda r: r.group_name)
    ]
    # Defaulters' coverage is often far lower, and a thin group's interval wide: neither may flatten the rest.
    lows = [row.coverage_low for row in shown if row.arrived and not row.thin and row.kind != "class"]
    axis = round_axis(max(min([rows[0].target - 0.03, *lows]), 0), 1, formatting.exact_percent)
    groups = [
        Group(
            _KINDS.get(row.kind, row.kind.removeprefix("audit:")),
            row,
            _whisker(row, axis, has_target),
            findings.get((row.kind, row.group_name)),
        )
        for row in shown
    ]
    return GroupTable(shown[0], Plot.ruler("Coverage", axis, _WHISKER_WIDTH), groups, len(rows) - len(shown))


def draw_reliability(bins: Rows) -> Reliability:
    reach = round_axis(
        0, max(max(row.mean_score, row.default_rate) for row in bins), formatting.exact_percent, 5
    )
    plot = Plot("The default rate against the mean score", reach, reach, height=270, bottom=42)
    plot.caption("The model's probability of default")
    plot.line([(0, 0), (reach.high, reach.high)], "target")
    for row in bins:
        plot.band([(row.mean_score, *wilson_interval(row.defaults, row.loans))], "observed")
        tip = f"Mean score {formatting.percent(row.mean_score)}: {row.defaults:,} of {row.loans:,} went bad"
        plot.dot(row.mean_score, row.default_rate, "observed", tip)
    return Reliability(plot, bins[0])


def tabulate_vintages(rows: Rows) -> Vintages | None:
    rates: dict[date, dict[int, float | None]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.vintage):
        rates[row.vintage][row.horizon_days] = row.default_rate
    horizons = sorted({row.horizon_days for row in rows})
    reached = [row for row in rows if row.default_rate is not None]
    return Vintages(_draw_vintages(reached, horizons), horizons, rates) if reached else None


def _draw_vintages(reached: Rows, horizons: Sequence[int]) -> Plot:
    months = sorted({row.vintage for row in reached})
    ticks = {float(month.toordinal()): f"{month:%b %Y}" for month in months[:: -(1 + len(months) // 7)]}
    plot = Plot(
        "Each month's default rate at each horizon",
        Axis((months[0] - timedelta(15)).toordinal(), (months[-1] + timedelta(15)).toordinal(), ticks),
        round_axis(0, max(row.default_rate for row in reached) or 0.01, formatting.exact_percent),
        height=270,
        right=48,
        bottom=42,
    )
    plot.caption("The month of the decisions")
    for horizon in horizons:
        rates = {row.vintage: row.default_rate for row in reached if row.horizon_days == horizon}
        style = "observed" if horizon == horizons[-1] else "earlier"
        for run in stretches(sorted(rates), longest_gap=31):
            plot.line([(month.toordinal(), rates[month]) for month in run], style)
        for month, rate in rates.items():
            plot.dot(
                month.toordinal(), rate, style, f"{month:%b %Y}, {horizon} days: {formatting.percent(rate)}"
            )
        if rates:
            across, down = plot.across(max(rates).toordinal()), plot.down(rates[max(rates)])
            plot.labels.append(Label(across + 8, down + 4, f"{horizon} days", "start", f"name {style}"))
    return plot


def _whisker(row: sa.Row[Any], axis: Axis, has_target: bool) -> Plot:
    plot = Plot.strip("The coverage and its interval", axis, _WHISKER_WIDTH)
    if has_target:
        plot.line([(row.target, 0), (row.target, 1)], "target")
    if row.coverage is not None and row.coverage < axis.low:
        plot.labels.append(Label(0, 12, "← off the scale", "start"))
    elif row.coverage is not None:
        plot.line([(row.coverage_low, 0.5), (row.coverage_high, 0.5)], "observed")
        plot.dot(row.coverage, 0.5, "observed" + " hollow" * row.thin)
    return plot
