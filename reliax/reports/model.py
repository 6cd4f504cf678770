"""Whether the model still works. Each metric in `METRICS` gets a chart and its rows, in its own section."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from reliax import formatting
from reliax.charts import Chart, Point, Series, lines
from reliax.errors import ReliaxError
from reliax.health import messages
from reliax.health.results import (
    TRAILING,
    Figure,
    ModelHealth,
    read_colours,
    read_figures,
    read_health,
    worst,
)
from reliax.methods.metrics import METRIC, METRICS, Metric
from reliax.outcomes.tables import validation_figures
from reliax.reports import periods
from reliax.reports.document import (
    Badge,
    Block,
    Cell,
    Download,
    Headline,
    Number,
    ReportSection,
    Table,
    Tile,
    Tone,
    Trend,
    split_small,
)
from reliax.reports.queries import Facts

if TYPE_CHECKING:
    from reliax.methods.scales import Scale

_TONES: dict[str, Tone] = {"green": "good", "amber": "caution", "red": "bad", "unknown": "unknown"}
# The first screen's metrics, each with the section that says more.
_HEADLINE = {
    "gini": "discrimination",
    "actual_to_expected": "calibration",
    "forecast_default_rate": "vintages",
}
_BY_GROUP = ("volume", "approval_rate", "default_rate", "actual_to_expected", "gini", "forecast_default_rate")
_MONTHS_DRAWN, _MONTHS_IN_TREND, _DRIVERS_SHOWN = 36, 12, 3


def rating(colour: str) -> Badge:
    return Badge(_TONES[colour], colour.capitalize())


class ModelFindings:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.outcomes = facts, facts.monitor.outcomes
        self.health = read_health(facts.connection, facts.name, facts.as_of)
        self.period = periods.name_of(facts.period) if facts.period else None
        self.months = periods.months_of(
            (periods.month_start(facts.last_drawn, 1 - _MONTHS_DRAWN), facts.last_drawn)
        )

    @cached_property
    def figures(self) -> list[Figure]:
        """Without those of small groups, so that no section can show one."""
        facts, named = self.facts, [TRAILING, *self.months]
        if facts.period:
            named += filter(None, (self.period, periods.name_of(periods.before(facts.period))))
        peers = defaultdict(list)
        for figure in read_figures(facts.connection, facts.name, facts.as_of, named):
            peers[figure.metric, figure.period, figure.horizon_days, figure.kind].append(figure)
        return [
            each
            for group in peers.values()
            for each in split_small(group, lambda f: f.n, facts.smallest_group)[0]
        ]

    @cached_property
    def segments(self) -> list[str]:
        return sorted({figure.group for figure in self.figures if figure.kind == "segment"})

    @cached_property
    def selected(self) -> dict[tuple[str, str], list[Figure]]:
        """The book's or the segment's, by metric and period, shortest horizon first."""
        segment = self.facts.segment
        if segment is not None and segment not in self.segments:
            known = formatting.named(self.segments) or "none"
            raise ReliaxError(
                f"{self.facts.name} has no figures for the segment {segment!r}; it has: {known}"
            )
        found = defaultdict(list)
        for figure in sorted(self.figures, key=lambda figure: figure.horizon_days or 0):
            if (figure.kind, figure.group) == (("all", "") if segment is None else ("segment", segment)):
                found[figure.metric, figure.period].append(figure)
        return dict(found)

    def find(self, metric: str, period: str | None) -> Figure | None:
        """At the longest horizon that has one."""
        return self.selected.get((metric, period or ""), [None])[-1]

    def headline(self) -> Headline:
        health, state = self.health, rating(self.health.colour)
        if health.colour == "unknown":
            why = ["Its outcomes do not yet say enough." if health.check_date else self._nothing()]
            return Headline("model", "unknown", state.text, "Whether the model works is not known", why)
        first = {(figure.metric, figure.slice): figure for figure in reversed(health.drivers)}
        drivers = [f for f in health.drivers if f in first.values() and f.n >= self.facts.smallest_group]
        why = [formatting.sentence(messages.describe(figure)) for figure in drivers[:_DRIVERS_SHOWN]]
        why += filter(None, [messages.mending(health)])
        if health.colour == "green":
            why = ["No metric is proven past a threshold."]
        tone = state.tone
        if self.facts.status.outcome_check_late:
            tone = "unknown" if tone == "good" else tone
            why.append(f"That was on {formatting.day(health.check_date)}. It has not been judged since.")
        title = f"The model is {health.colour}, since {formatting.day(health.since)}"
        return Headline("model", tone, state.text, title, why)

    def tiles(self) -> Iterator[Tile]:
        for name, figure in self._headline_figures(self.health).items():
            section, title, unit = _HEADLINE[name], METRIC[name].title, METRIC[name].unit
            if figure and METRIC[name].basis == "forecast":
                figure = self.find(name, self.period) or figure
            if figure and self.facts.segment is not None:
                figure = self.find(name, figure.period)
            if figure is None:
                yield Tile(section, title, "Not yet", self._nothing(), "unknown")
                continue
            low, high, reference = (
                formatting.write(v, unit) for v in (figure.low, figure.high, figure.reference)
            )
            note = f"{_period(figure)}, at {figure.horizon_days} days: {low} to {high}"
            note += f", against {reference}." if figure.reference is not None else "."
            yield Tile(section, title, Number(figure.value, unit), note, _TONES[figure.status])

    def sets_colour(self, metric: Metric) -> bool:
        return metric.alerts or metric.name in self.facts.monitor.thresholds

    def trend(self) -> Trend:
        """The colour at the end of each recent month."""
        changes, steps = read_colours(self.facts.connection, self.facts.name, self.facts.as_of), []
        for back in range(_MONTHS_IN_TREND - 1, -1, -1):
            first, last = periods.whole(periods.month_start(self.facts.day, -back), 1)
            if colours := [colour for day, colour in changes if day <= last]:
                steps.append(Badge(_TONES[colours[-1]], f"{first:%b %Y}: {colours[-1]}"))
        return Trend(steps)

    def changes(self, period: periods.Period) -> Table:
        """The trailing figures against those known a period ago, and the period's against the last's."""
        before, then = periods.before(period), periods.earlier(self.facts.day, period)
        colours, pairs = self.then_and_now(period)
        for metric in METRICS:
            if metric.basis == "decisions":
                pairs[metric.name] = [
                    self.find(metric.name, periods.name_of(each)) for each in (before, period)
                ]
        rows: list[list[Cell]] = [["The model's colour", None, None, *colours]]
        rows += [_change(METRIC[name], both) for name, both in pairs.items() if any(both)]
        note = (
            f"The colour and the figures of outcomes are as known on {formatting.day(then)} and on "
            f"{formatting.day(self.facts.day)}."
        )
        if self.period:
            note += f" The others are for the decisions of {periods.in_words(before)} and {self.period}."
        columns = {"Figure": "text", "Last period": "decimal", "This period": "decimal"}
        return Table(
            "What changed since the last period", columns | {"Was": "text", "Now": "text"}, rows, note
        )

    def then_and_now(self, period: periods.Period) -> tuple[list[Badge], dict[str, list[Figure | None]]]:
        """The colour, and each of the first screen's figures, as known a period ago and now."""
        was = read_health(self.facts.connection, self.facts.name, periods.earlier(self.facts.day, period))
        then, now = self._headline_figures(was), self._headline_figures(self.health)
        return [rating(was.colour), rating(self.health.colour)], {
            name: [then[name], now[name]] for name in now
        }

    def blocks(self, section: str) -> list[Block]:
        """A chart for each of the section's metrics, then one table of them all."""
        metrics = [metric for metric in METRICS if metric.section == section]
        rows = [self._row(figure) for metric in metrics for figure in self._tabled(metric)]
        if not rows:
            return []
        table = Table(
            "",
            {"Metric": "text", "Decisions of": "text", "Value": "decimal", "Colour": "text", "Low": "decimal"}
            | {"High": "decimal", "Reference": "decimal", "Count": "count"},
            rows,
        )
        return [*map(self._chart, metrics), table]

    def discrimination_section(self) -> ReportSection:
        return ReportSection("discrimination", "Gini and KS", self._blocks_or_why_not("discrimination"))

    def business_section(self) -> ReportSection:
        blocks = self._blocks_or_why_not("business")
        if not self.facts.monitor.decisions.decision:
            blocks.append("Approval and override rates need decisions.decision in the monitor file.")
        elif self.facts.monitor.cutoff is None:
            blocks.append(
                "With no cutoff in the monitor file, overrides are counted from the one that fits best."
            )
        return ReportSection("business", "Approvals and overrides", blocks)

    def calibration_section(self) -> ReportSection:
        blocks = self._blocks_or_why_not("calibration")
        if self.facts.segment is None:
            blocks += [*self._grades(), *self._errors()]
        if self.outcomes and (days := self.outcomes.score_horizon) not in self.outcomes.horizons:
            blocks.insert(0, f"The score speaks of {days} days, and no outcomes come at that horizon.")
        return ReportSection("calibration", "Predicted against actual", blocks)

    def group_blocks(self) -> Iterator[Block]:
        facts, shown = self.facts, self.figures
        if facts.segment is None:
            for period in filter(None, (self.period, TRAILING)):
                yield from self._groups("segment", "Segment", period)
                yield from self._groups("version", "Model version", period)
        else:
            shown = [figure for found in self.selected.values() for figure in found]
        if facts.period:
            shown = [
                f for f in shown if f.period in (TRAILING, self.period, *periods.months_of(facts.period))
            ]
        elif facts.segment is None:
            shown = [f for f in shown if f.period == TRAILING or f.kind == "all"]
        if shown:
            names = [field.name for field in fields(Figure) if field.name not in ("kind", "group")]
            yield Download.of("metrics", "Every metric", names, shown)

    def _groups(self, kind: str, title: str, period: str) -> Iterator[Table]:
        groups: dict[str, dict[str, Figure]] = defaultdict(dict)
        for figure in (f for f in self.figures if (f.kind, f.period) == (kind, period)):
            if (book := self.find(figure.metric, period)) and figure.horizon_days == book.horizon_days:
                groups[figure.group][figure.metric] = figure
        books = list(filter(None, (self.find(name, period) for name in _BY_GROUP)))
        if not groups or not books:
            return
        rows: list[list[Cell]] = []
        for name, found in sorted(groups.items()):
            values = (found[book.metric].value if book.metric in found else None for book in books)
            rows.append([name, *values, self._colour_of(found.values())])
        if books[0].metric == "volume":
            rest = books[0].n - sum(found["volume"].n for found in groups.values() if "volume" in found)
            rows += [["(suppressed)", rest]] if rest > 0 else []
        rows.append(["Whole book", *(book.value for book in books)])
        columns = {_title(book): METRIC[book.metric].unit for book in books}
        yield Table(
            f"By {title.lower()}: {_period(books[0]).lower() if period == TRAILING else period}",
            {title: "text", **columns, "Colour": "text"},
            rows,
        )

    def _colour_of(self, figures: Iterable[Figure]) -> Badge:
        """Green only if no figure that counts is unknown."""
        colours = {figure.status for figure in figures if self.sets_colour(METRIC[figure.metric])}
        return rating(worst(colours - {"green"} or colours))

    def _tabled(self, metric: Metric) -> list[Figure]:
        """A pack gives its months and its quarter, the dashboard the last month, and both the year."""
        months = [month for month in self.months if self.find(metric.name, month)][-1:]
        if self.facts.period:
            months = periods.months_of(self.facts.period)
        found = (self.find(metric.name, period) for period in dict.fromkeys([*months, self.period, TRAILING]))
        return list(filter(None, found))

    def _row(self, figure: Figure) -> list[Cell]:
        values = figure.value, figure.low, figure.high, figure.reference
        numbers = [Number(value, METRIC[figure.metric].unit) for value in values]
        return [_title(figure), _period(figure), numbers[0], rating(figure.status), *numbers[1:], figure.n]

    def _headline_figures(self, health: ModelHealth) -> dict[str, Figure | None]:
        figures = zip(_HEADLINE, (health.gini, health.actual_to_expected, health.forecast), strict=True)
        return {name: f if f and f.n >= self.facts.smallest_group else None for name, f in figures}

    def _chart(self, metric: Metric) -> Chart:
        """Each month at the longest horizon that it has reached. Only the longest of all has intervals."""
        by_horizon: dict[int, list[Point]] = defaultdict(list)
        found = {date.fromisoformat(f"{m}-01"): f for m in self.months if (f := self.find(metric.name, m))}
        longest, reference = max((f.horizon_days or 0 for f in found.values()), default=0), []
        for month, figure in found.items():
            main = (figure.horizon_days or 0) == longest
            interval = (figure.low, figure.high) if main else ()
            by_horizon[figure.horizon_days or 0].append(Point(month, figure.value, *interval))
            reference += [Point(month, figure.reference)] if main else []
        horizons = sorted(by_horizon, reverse=True)
        series = lines((f"At {days} days" if days else metric.title, by_horizon[days]) for days in horizons)
        if any(point.y for point in reference):
            series.insert(1, Series("Reference", reference, "dashes", "grey"))
        return Chart(f"{metric.title}, by month of decision", series, metric.unit, x_unit="month")

    def _grades(self) -> Iterator[Block]:
        """The period's own, once all of it has reached the score's horizon."""
        bands = [f for f in self.figures if f.kind == "band" and f.metric == "actual_to_expected"]
        age = (self.facts.day - self.facts.last).days
        mature = any(band.period == self.period and (band.horizon_days or 0) <= age for band in bands)
        period = self.period if mature else TRAILING
        if not (bands := [band for band in bands if band.period == period]):
            return
        rows: list[list[Cell]] = []
        points, scale = [], self._scale(bands[0])
        for band in bands:
            rate, predicted = (band.defaults or 0) / band.n, (band.expected or 0) / band.n
            points.append(Point(predicted, rate, band.low * predicted, band.high * predicted))
            edges = band.score_from, band.score_to
            own = (
                [" to ".join(str(scale.label(pd)) if pd and pd < 1 else "…" for pd in edges)] if scale else []
            )
            rows.append([band.group, *own, *edges, band.n, band.defaults, predicted, rate, band.p_value])
            rows[-1].append(rating(band.status))
        reach = max(point.x for point in points)
        series = [
            Series("Actual", points, "dots"),
            Series("As predicted", [Point(0, 0), Point(reach, reach)], "dashes", "grey"),
        ]
        kind = "Grade" if bands[0].slice.startswith("grade") else "Band"
        whose = f"at {bands[0].horizon_days} days, by {kind.lower()} ({_period(bands[0])})"
        yield Chart(f"Default rate {whose}", series, "percent", "Predicted default rate", "percent")
        book = self.find("actual_to_expected", period)
        columns = {kind: "text"} | ({scale.unit.capitalize(): "text"} if scale else {})
        columns |= {"PD from": "percent", "PD to": "percent"}
        if book and (hidden := book.n - sum(band.n for band in bands)) > 0:
            rows.append(["(suppressed)", *[None] * (len(columns) - 1), hidden])
        columns |= {"Loans": "count", "Defaults": "count", "Predicted": "percent", "Actual": "percent"}
        columns |= {"Jeffreys p": "fine", "Colour": "text"}
        note = "A small p-value means that the score understates the risk."
        yield Table(f"Predicted against actual {whose}", columns, rows, note)

    def _scale(self, band: Figure) -> "Scale | None":
        """Where the lender's scores are points. Grades name themselves."""
        if not (self.facts.monitor.decisions.scale and band.model) or band.slice.startswith("grade"):
            return None
        from reliax.governance.bundles import load_bundle

        return load_bundle(self.facts.connection, self.facts.name, band.model).scale

    def _errors(self) -> Iterator[Table]:
        rows = self.facts.checked_on(validation_figures, self.facts.status.last_outcome_check)
        if rows := [row for row in rows if row.brier is not None and row.loans >= self.facts.smallest_group]:
            yield Table(
                "Error of the scores over the last year, by bundle",
                {"Bundle": "text", "Loans": "count", "Defaults": "count"}
                | {"Brier score": "fine", "Calibration error": "fine"},
                [(row.bundle_id, row.loans, row.defaults, row.brier, row.calibration_error) for row in rows],
                folded=True,
            )

    def _blocks_or_why_not(self, section: str) -> list[Block]:
        return self.blocks(section) or [self._nothing()]

    def _nothing(self) -> str:
        if not self.outcomes:
            return "This monitor has no outcomes feed."
        if not self.health.check_date:
            return "The model has not been checked yet."
        return "Too few outcomes have arrived."


def _change(metric: Metric, both: Sequence[Figure | None]) -> list[Cell]:
    title = metric.title + ", latest month" * (metric.basis == "forecast")
    values = [Number(figure.value, metric.unit) if figure else None for figure in both]
    return [title, *values, *(rating(figure.status) if figure else None for figure in both)]


def _title(figure: Figure) -> str:
    return METRIC[figure.metric].title + f" at {figure.horizon_days} days" * bool(figure.horizon_days)


def _period(figure: Figure) -> str:
    if figure.period != TRAILING:
        return figure.period
    return "Immature loans" if METRIC[figure.metric].basis == "forecast" else "Trailing year"
