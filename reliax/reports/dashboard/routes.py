"""Where the decisions went, day by day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate, pairwise

from reliax import formatting
from reliax.reports.dashboard import events
from reliax.reports.dashboard.page import csv_address
from reliax.reports.dashboard.plot import WIDE, Axis, Plot, round_axis
from reliax.reports.dashboard.queries import RouteTotal
from reliax.reports.dashboard.summary import Tile

ROUTES = ("ALLOW", "REVIEW", "BLOCK")
RECENT_DAYS = 7
MARGIN = 104  # the charts that share the calendar share their right margin too
_MOST_DAILY_BARS = 400


@dataclass(frozen=True)
class Reason:
    route: str
    reason: str
    decisions: int
    share: float


@dataclass(frozen=True)
class Routes:
    period: str  # what one bar stands for
    shares: Plot
    volume: Plot
    decisions: int
    recent: list[Reason]
    download: str


@dataclass(frozen=True)
class _Bar:
    first: date
    last: date
    routes: Counter[str]

    @property
    def span(self) -> tuple[float, float]:
        return self.first.toordinal(), self.last.toordinal() + 1

    @property
    def per_day(self) -> float:
        return self.routes.total() / ((self.last - self.first).days + 1)


def recent_reasons(totals: Sequence[RouteTotal], last_day: date) -> list[Reason]:
    counts: Counter[tuple[str, str]] = Counter()
    for total in totals:
        if (last_day - total.day).days < RECENT_DAYS:
            counts[total.route, total.reason] += total.decisions
    reasons = [Reason(*key, decisions, decisions / counts.total()) for key, decisions in counts.most_common()]
    return sorted(reasons, key=lambda reason: ROUTES.index(reason.route))


def review_tile(totals: Sequence[RouteTotal], last_day: date | None) -> Tile:
    recent = recent_reasons(totals, last_day) if last_day else []
    if not recent:
        return Tile("No data", f"No decisions in the last {RECENT_DAYS} days.", "unknown")
    decisions = sum(reason.decisions for reason in recent)
    referred = sum(reason.decisions for reason in recent if reason.route != "ALLOW")
    period = f"the {RECENT_DAYS} days to {formatting.day(last_day)}"
    return Tile(
        formatting.percent(referred / decisions),
        f"Of {formatting.counted(decisions, 'decision')} in {period}.",
    )


def draw_routes(
    totals: Sequence[RouteTotal], calendar: Axis, last_day: date, marked: Sequence[events.Event]
) -> Routes:
    weekly = calendar.high - calendar.low > _MOST_DAILY_BARS
    bars = _bars(totals, last_day, 7 if weekly else 1)
    shares = _shares(bars, calendar)
    events.mark(shares, marked)
    return Routes(
        period="week" if weekly else "day",
        shares=shares,
        volume=_volume(bars, calendar),
        decisions=sum(total.decisions for total in totals),
        recent=recent_reasons(totals, last_day),
        download=csv_address(
            ("day", "route", "reason", "guarantee", "decisions"),
            ((total.day, total.route, total.reason, total.guarantee, total.decisions) for total in totals),
        ),
    )


def _bars(totals: Sequence[RouteTotal], last_day: date, days: int) -> list[_Bar]:
    by_end: dict[date, Counter[str]] = defaultdict(Counter)
    for total in totals:
        by_end[total.day + timedelta((last_day - total.day).days % days)][total.route] += total.decisions
    return [_Bar(max(end - timedelta(days - 1), totals[0].day), end, by_end[end]) for end in by_end]


def _shares(bars: Sequence[_Bar], calendar: Axis) -> Plot:
    plot = Plot(
        "The share of decisions on each route, over time",
        Axis(calendar.low, calendar.high),
        round_axis(0, 1, formatting.exact_percent, steps=2),
        width=WIDE,
        height=170,
        right=MARGIN,
        top=26,
        bottom=8,
    )
    stacks = [
        list(pairwise(accumulate((bar.routes[route] / bar.routes.total() for route in ROUTES), initial=0.0)))
        for bar in bars
    ]
    for place, route in enumerate(ROUTES):
        plot.boxes(
            ((*bar.span, *stack[place]) for bar, stack in zip(bars, stacks, strict=True)), route.lower()
        )
    for bar in bars:
        when = formatting.day(bar.last) if bar.first == bar.last else f"Week to {formatting.day(bar.last)}"
        counts = ", ".join(f"{route} {bar.routes[route]:,}" for route in ROUTES)
        plot.boxes([(*bar.span, 0, 1)], "hover", f"{when}: {counts}")
    plot.name_at_right(
        ((low + high) / 2, f"{route} {formatting.percent(high - low)}", route.lower())
        for route, (low, high) in zip(ROUTES, stacks[-1], strict=True)
        if high > low
    )
    return plot


def _volume(bars: Sequence[_Bar], calendar: Axis) -> Plot:
    height = round_axis(0, max(1, *(bar.per_day for bar in bars)), formatting.compact, steps=1)
    plot = Plot("Decisions a day", calendar, height, width=WIDE, height=76, right=MARGIN)
    plot.boxes(((*bar.span, 0, bar.per_day) for bar in bars), "volume")
    plot.name_at_right([(height.high / 2, "Decisions a day", "quiet")])
    return plot
