"""How each month's loans have gone so far, and where they are heading."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import sqlalchemy as sa

from reliax.charts import Chart, Point, Series, lines
from reliax.drift.tables import weekly_checks
from reliax.outcomes.tables import vintage_curves, vintages
from reliax.reports import periods
from reliax.reports.document import Block, Download, ReportSection, Table
from reliax.reports.model import ModelFindings
from reliax.reports.queries import Facts, Row


def vintage_section(model: ModelFindings) -> ReportSection:
    blocks = model.blocks("forecast")
    blocks += [*_curves(model.facts), *_vintages(model.facts)] if model.facts.segment is None else []
    blocks += filter(None, [model.health.forecast_needs])
    nothing = "No whole month has reached a horizon yet."
    return ReportSection("vintages", "Vintages and forecast", blocks or [nothing])


def estimates_section(model: ModelFindings) -> ReportSection | None:
    """Estimates from the scores alone, until early outcomes know more."""
    facts = model.facts
    query = facts.dated(weekly_checks).where(weekly_checks.c.estimated_coverage.is_not(None))
    weeks = facts.read(query.order_by(weekly_checks.c.check_date)) if facts.live else ()
    if not weeks or model.health.forecast_basis == "early_outcomes":
        return None
    rate = attrgetter(*(f"estimated_default_rate{end}" for end in ("", "_low", "_high")))
    rates = Series("Estimate", [Point(week.check_date, *rate(week)) for week in weeks], colour="orange")
    shares = replace(rates, points=[Point(week.check_date, week.estimated_coverage) for week in weeks])
    target = {"Target": facts.monitor.policy.coverage}
    blocks: list[Block] = [
        "For all of a week's applicants. These are not measurements: "
        "they assume that a score still means what it did.",
        Chart("Estimated default rate", [rates], "percent"),
        Chart("Estimated coverage", [shares], "percent", levels=target, from_zero=False),
    ]
    return ReportSection("estimates", "Estimates, ahead of outcomes", blocks)


def _curves(facts: Facts) -> Iterator[Chart | Download]:
    """Each recent quarter's loans, as far as all of its months have aged."""
    stored = vintage_curves.c
    latest = facts.dated(vintage_curves, "vintage").add_columns(sa.func.max(stored.check_date))
    latest = latest.where(stored.vintage <= facts.last_drawn).group_by(stored.vintage).correlate(None)
    query = facts.dated(vintage_curves).where(sa.tuple_(stored.vintage, stored.check_date).in_(latest))
    query = query.where(stored.loans >= max(facts.smallest_group, 1))
    rows = facts.read(query.order_by(stored.vintage, stored.months_on_book))
    quarters: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        quarters[periods.in_words(periods.whole(row.vintage, 3))][row.months_on_book].append(row)
    if not rows:
        return
    for count, title in (("late_30", "Ever 30 days late"), ("bad", "Gone bad")):
        series = lines((name, _curve(ages, count)) for name, ages in reversed(quarters.items()))
        yield Chart(f"{title}, by quarter of decision", series[::-1], "percent", "Months on book", "count")
    names = ["vintage", "months_on_book", "loans", "late_30", "late_60", "late_90", "bad", "closed"]
    yield Download.of("vintages", "Each month's curve", names, rows)


def _curve(ages: dict[int, list[Row]], count: str) -> list[Point]:
    months = max(map(len, ages.values()))
    return [
        Point(age, sum(getattr(row, count) for row in rows) / sum(row.loans for row in rows))
        for age, rows in sorted(ages.items())
        if len(rows) == months
    ]


def _vintages(facts: Facts) -> Iterator[Block]:
    rows = facts.checked_on(vintages, facts.status.last_outcome_check)
    rows = [row for row in rows if row.vintage <= facts.last_drawn]
    shown = (row for row in rows if row.arrived >= facts.smallest_group)
    rates = {(row.vintage, row.horizon_days): row.default_rate for row in shown}
    months, horizons = sorted({row.vintage for row in rows}), sorted({row.horizon_days for row in rows})
    if all(rate is None for rate in rates.values()):
        return
    series = lines(
        (f"At {days} days", [Point(month, rates.get((month, days))) for month in months])
        for days in reversed(horizons)
    )
    yield Chart("Default rate of each vintage", series, "percent", x_unit="month")
    yield Table(
        f"Vintages, {rows[0].population}",
        {"Month": "month", **{f"{days} days": "percent" for days in horizons}},
        [(month, *(rates.get((month, days)) for days in horizons)) for month in months],
        folded=True,
    )
