"""PSI by field and week, and the weekly estimates that come ahead of outcomes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa

from reliax import formatting
from reliax.drift.tables import psi_checks
from reliax.drift.week import MOVED
from reliax.reports.dashboard import queries as warehouse
from reliax.reports.dashboard.page import csv_address
from reliax.reports.dashboard.plot import Axis, Plot, day_axis, round_axis, stretches
from reliax.reports.dashboard.queries import Rows

_WEEKS_DRAWN = 104
_FIELDS_DRAWN = 30
_STRIP_WIDTH = 620
# A cell's height says what its colour does.
_CELLS = {"stable": (0.34, 0.66), "moderate": (0.17, 0.83), "major": (0.0, 1.0)}
_UNJUDGED_CELL = (0.46, 0.54)

Check = sa.Row[Any]


@dataclass(frozen=True)
class Bin:
    label: str
    before: float
    after: float
    psi: float


@dataclass(frozen=True)
class Comparison:
    check: Check
    bins: list[Bin]


@dataclass(frozen=True)
class Field:
    latest: Check
    weeks: Plot
    comparisons: list[Comparison]  # the latest week's, then that of an earlier peak


@dataclass(frozen=True)
class Stability:
    check_date: date
    moved: list[str]  # in the latest week, worst first
    judged: int
    ruler: Plot
    drawn: list[Field]
    others: list[Check]
    download: str


@dataclass(frozen=True)
class Estimates:
    latest: Check
    default_rate: Plot
    coverage: Plot


def read_stability(connection: sa.Connection, monitor: str) -> Stability | None:
    """Only the fields that moved most are drawn, so that 400 of them cost little more than 30."""
    last = warehouse.last_check(connection, monitor, psi_checks)
    if last is None:
        return None
    since = last - timedelta(weeks=_WEEKS_DRAWN - 1)
    checks = warehouse.checked_on(connection, monitor, psi_checks, last)
    peaks = warehouse.psi_peaks(connection, monitor, since)
    latest = sorted(
        _worst_by(checks, _column).values(),
        key=lambda c: (c.is_score, _now_moved(c), peaks.get(c.field, 0), c.psi or 0),
        reverse=True,
    )
    drawn = latest[:_FIELDS_DRAWN]
    history = warehouse.psi_history(connection, monitor, [check.field for check in drawn], since)
    calendar = day_axis(min(history[0].check_date - timedelta(6), last - timedelta(55)), last, most_ticks=8)
    weeks = defaultdict(list)
    for week in _worst_by(history, lambda week: (_column(week), week.check_date)).values():
        weeks[_column(week)].append(week)

    fields = []
    for check in drawn:
        compared, peak = [check], max(weeks[_column(check)], key=_now_moved)
        if peak.status in MOVED and peak.check_date != last:
            compared.append(warehouse.psi_detail(connection, monitor, peak))
        comparisons = [Comparison(row, _bins(row)) for row in compared]
        fields.append(Field(check, _strip(weeks[_column(check)], calendar), comparisons))
    return Stability(
        check_date=last,
        moved=[
            check.field for check in sorted(latest, key=_now_moved, reverse=True) if check.status in MOVED
        ],
        judged=sum(check.status in _CELLS for check in latest),
        ruler=Plot.ruler("Weeks", calendar, _STRIP_WIDTH),
        drawn=fields,
        others=latest[_FIELDS_DRAWN:],
        download=_every_bin(checks),
    )


def draw_estimates(weeks: Rows, target: float) -> Estimates | None:
    known = {week.check_date: week for week in weeks if week.estimated_coverage is not None}
    if not known:
        return None
    calendar = day_axis(min(known) - timedelta(6), max(known), most_ticks=6)
    highest = max(week.estimated_default_rate_high for week in known.values())
    shares = [target, *(week.estimated_coverage for week in known.values())]
    rate_axis = round_axis(0, highest, formatting.exact_percent, 3)
    share_axis = round_axis(max(min(shares) - 0.02, 0), 1, formatting.exact_percent, 3)
    rate = Plot("The estimated default rate, by week", calendar, rate_axis, height=150)
    coverage = Plot("The estimated coverage, by week", calendar, share_axis, height=150)
    coverage.rule(target, "target")
    for days in stretches(known, longest_gap=7):
        run = [(day.toordinal() - 2.5, known[day]) for day in days]
        rate.band(
            [(x, w.estimated_default_rate_low, w.estimated_default_rate_high) for x, w in run], "estimate"
        )
        rate.line([(x, week.estimated_default_rate) for x, week in run], "estimate")
        coverage.line([(x, week.estimated_coverage) for x, week in run], "estimate")
    return Estimates(known[max(known)], rate, coverage)


def _column(check: Check) -> tuple[bool, str]:
    return check.is_score, check.field


def _now_moved(check: Check) -> float:
    """A PSI that chance could explain counts for nothing, however high."""
    return check.psi if check.status in MOVED else 0


def _worst_by(checks: Rows, key: Callable[[Check], object]) -> dict[object, Check]:
    """Where two bundles scored in one week, a field has a check against each."""
    ordered = sorted(checks, key=lambda c: (c.check_date, _now_moved(c), c.status in _CELLS, c.psi or 0))
    return {key(check): check for check in ordered}


def _strip(weeks: list[Check], calendar: Axis) -> Plot:
    plot = Plot.strip(f"The PSI of {weeks[0].field}, by week", calendar, _STRIP_WIDTH)
    # Over many weeks, a gap between cells would be under a pixel wide, and look like a pattern.
    days = 6.4 if calendar.high - calendar.low <= 365 else 7
    for week in weeks:
        end, status = week.check_date.toordinal() + 1, week.status.replace("_", " ")
        plot.boxes(
            [(end - days, end, *_CELLS.get(week.status, _UNJUDGED_CELL))],
            week.status if week.status in _CELLS else "unjudged",
            f"{formatting.day(week.check_date)}: {formatting.decimal(week.psi)}, {status}",
        )
    return plot


def _bins(check: Check) -> list[Bin]:
    labels, before, after, terms = (check.bins[name] for name in ("labels", "reference", "counts", "psi"))
    return [
        Bin(label, was / sum(before), now / sum(after), term)
        for label, was, now, term in zip(labels, before, after, terms, strict=True)
        if was or now
    ]


def _every_bin(checks: Rows) -> str:
    about = ("check_date", "bundle_id", "field", "status", "psi")
    rows = (
        (*(getattr(check, name) for name in about), *counts)
        for check in checks
        for counts in zip(*(check.bins[name] for name in ("labels", "reference", "counts")), strict=True)
    )
    return csv_address((*about, "bin", "reference", "decisions"), rows)
