"""Whether the model still works. Each metric in `METRICS` gets a chart and its rows, in its own section."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from reliax import formatting
from reliax.charts import Chart, Point, Series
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
HORIZON_COLOURS = ("blue", "orange", "green", "purple", "grey")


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
            why = "Its outcomes do not yet say enough." if health.check_date else self._nothing()
            return Headline("model", "unknown", state.text, "Whether the model works is not known", [why])
        first = {(figure.metric, figure.slice): figure for figure in reversed(health.drivers)}
        drivers = [f for f in health.drivers if f in first.values() and f.n >= self.facts.smallest_group]
        lines = [formatting.sentence(messages.describe(figure)) for figure in drivers[:_DRIVERS_SHOWN]]
        lines += filter(None, [messages.mending(health)])
        if health.colour == "green":
            lines = ["No metric is proven past a threshold."]
        tone = state.tone
        if self.facts.status.outcome_check_late:
            tone = "unknown" if tone == "good" else tone
            lines.append(f"That was on {formatting.day(health.check_date)}. It has not been judged since.")
        title = f"The model is {health.colour}, since {formatting.day(health.since)}"
        return Headline("model", tone, state.text, title, lines)

    def tiles(self) -> Iterator[Tile]:
        for (name, section), figure in zip(
            _HEADLINE.items(), self._headline_figures(self.health), strict=True
        ):
            title, unit = METRIC[name].title, METRIC[name].unit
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

    def changes(self) -> Table:
        """The trailing figures against those known a period ago, and the period's against the last's."""
        facts = self.facts
        assert facts.period
        earlier = periods.before(facts.period)
        then = periods.earlier(facts.day, facts.period)
        was, now = read_health(facts.connection, facts.name, then), self.health
        pairs = zip(_HEADLINE, self._headline_figures(was), self._headline_figures(now), strict=True)
        rows = [row for name, before, after in pairs for row in _change(METRIC[name], before, after)]
        for metric in METRICS:
            if metric.basis == "decisions":
                rows += _change(
                    metric,
                    self.find(metric.name, periods.name_of(earlier)),
                    self.find(metric.name, self.period),
                )
        return Table(
            "What changed since the last period",
            {
                "Figure": "text",
                "Last period": "decimal",
                "This period": "decimal",
                "Was": "text",
                "Now": "text",
            },
            [("The model's colour", None, None, rating(was.colour), rating(now.colour)), *rows],
            f"The colour and the figures of outcomes are as known on {formatting.day(then)} and on "
            f"{formatting.day(facts.day)}."
            + f" The others are for the decisions of {periods.in_words(earlier)} and {self.period}."
            * bool(self.period),
        )

    def then_and_now(self) -> list[Cell]:
        """The colour and the first screen's figures, each as known a period ago and now."""
        facts = self.facts
        assert facts.period
        was = read_health(facts.connection, facts.name, periods.earlier(facts.day, facts.period))
        pairs = zip(self._headline_figures(was), self._headline_figures(self.health), strict=True)
        values = (figure.value if figure else None for pair in pairs for figure in pair)
        return [rating(was.colour), rating(self.health.colour), *values]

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
        return ReportSection(
            "discrimination", "Gini and KS", self.blocks("discrimination") or [self._nothing()]
        )

    def business_section(self) -> ReportSection:
        blocks = self.blocks("business") or [self._nothing()]
        if not (self.facts.monitor.decisions.decision and self.facts.monitor.cutoff is not None):
            blocks.append("An override rate needs both decisions.decision and cutoff in the monitor file.")
        return ReportSection("business", "Approvals and overrides", blocks)

    def calibration_section(self) -> ReportSection:
        blocks = self.blocks("calibration") or [self._nothing()]
        if self.facts.segment is None:
            blocks += [*self._grades(), *self._errors()]
        if self.outcomes and self.outcomes.score_horizon not in self.outcomes.horizons:
            blocks.insert(
                0,
                f"The score speaks of {self.outcomes.score_horizon} days, "
                "and no outcomes come at that horizon.",
            )
        return ReportSection("calibration", "Predicted against actual", blocks)

    def group_blocks(self) -> Iterator[Block]:
        for period in dict.fromkeys(filter(None, (self.period, TRAILING))):
            for kind, title in (("segment", "Segment"), ("version", "Model version")):
                yield from self._groups(kind, title, period)
        names = [field.name for field in fields(Figure) if field.name not in ("kind", "group")]
        shown = (
            self.figures
            if self.facts.segment is None
            else [f for found in self.selected.values() for f in found]
        )
        if self.facts.period:
            shown = [
                f for f in shown if f.period in (TRAILING, self.period, *periods.months_of(self.facts.period))
            ]
        else:
            shown = [
                f for f in shown if f.period == TRAILING or f.kind == "all" or self.facts.segment is not None
            ]
        if shown:
            rows = [[getattr(figure, name) for name in names] for figure in shown]
            yield Download("metrics", Table("Every metric", dict.fromkeys(names, "text"), rows))

    def _groups(self, kind: str, title: str, period: str) -> Iterator[Table]:
        groups: dict[str, dict[str, Figure]] = defaultdict(dict)
        for figure in self.figures:
            book = self.find(figure.metric, period)
            if (
                (figure.kind, figure.period) == (kind, period)
                and book
                and figure.horizon_days == book.horizon_days
            ):
                groups[figure.group][figure.metric] = figure
        books = list(filter(None, (self.find(name, period) for name in _BY_GROUP)))
        if not groups or not books or self.facts.segment is not None:
            return
        rows: list[list[Cell]] = [
            [
                name,
                *(found[book.metric].value if book.metric in found else None for book in books),
                self._colour_of(found.values()),
            ]
            for name, found in sorted(groups.items())
        ]
        if books[0].metric == "volume":
            rest = books[0].n - sum(found["volume"].n for found in groups.values() if "volume" in found)
            rows += [["(suppressed)", rest, *[None] * len(books)]] * (rest > 0)
        rows.append(["Whole book", *(book.value for book in books), None])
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

    def _headline_figures(self, health: ModelHealth) -> list[Figure | None]:
        figures = health.gini, health.actual_to_expected, health.forecast
        return [figure if figure and figure.n >= self.facts.smallest_group else None for figure in figures]

    def _chart(self, metric: Metric) -> Chart:
        """Each month at the longest horizon that it has reached."""
        by_horizon: dict[int, dict[date, Figure]] = defaultdict(dict)
        for month in self.months:
            if figure := self.find(metric.name, month):
                by_horizon[figure.horizon_days or 0][date.fromisoformat(f"{month}-01")] = figure
        series = []
        for days, colour in zip(sorted(by_horizon, reverse=True), HORIZON_COLOURS, strict=False):
            figures, main = by_horizon[days].items(), colour == "blue"
            points = [Point(month, f.value, *((f.low, f.high) if main else ())) for month, f in figures]
            series.append(Series(f"At {days} days" if days else metric.title, points, "line", colour))
            if main and any(figure.reference for _, figure in figures):
                series.append(
                    Series("Reference", [Point(month, f.reference) for month, f in figures], "dashes", "grey")
                )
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
            rows.append(["(suppressed)", *[None] * (len(columns) - 1), hidden, *[None] * 5])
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
                {
                    "Bundle": "text",
                    "Loans": "count",
                    "Defaults": "count",
                    "Brier score": "fine",
                    "Calibration error": "fine",
                },
                [(row.bundle_id, row.loans, row.defaults, row.brier, row.calibration_error) for row in rows],
                folded=True,
            )

    def _nothing(self) -> str:
        if not self.outcomes:
            return "This monitor has no outcomes feed."
        return (
            "Too few outcomes have arrived."
            if self.health.check_date
            else "The model has not been checked yet."
        )


def _change(metric: Metric, *both: Figure | None) -> list[Sequence[Cell]]:
    title = metric.title + ", latest month" * (metric.basis == "forecast")
    values = [Number(figure.value, metric.unit) if figure else None for figure in both]
    return [[title, *values, *(rating(figure.status) if figure else None for figure in both)]] * any(both)


def _title(figure: Figure) -> str:
    return METRIC[figure.metric].title + f" at {figure.horizon_days} days" * bool(figure.horizon_days)


def _period(figure: Figure) -> str:
    if figure.period != TRAILING:
        return figure.period
    return "Immature loans" if METRIC[figure.metric].basis == "forecast" else "Trailing year"
