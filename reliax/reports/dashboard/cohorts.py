"""Arrival and coverage of outcomes, by the week in which the decisions were made."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from reliax import formatting
from reliax.methods.intervals import wilson_interval
from reliax.reports.dashboard import events
from reliax.reports.dashboard.plot import THIRD, WIDE, Axis, Label, Plot, day_axis, round_axis, stretches
from reliax.reports.dashboard.queries import Rows
from reliax.reports.dashboard.routes import MARGIN

_ROOM_FOR_A_NOTE = 140


@dataclass(frozen=True)
class Week:
    first: date
    last: date
    due: int
    arrived: int
    with_set: int
    covered: int
    target: float | None  # that of the policies which routed it

    @property
    def middle(self) -> float:
        return (self.first.toordinal() + self.last.toordinal() + 1) / 2

    @property
    def name(self) -> str:
        return f"Decided {formatting.day(self.first)} to {formatting.day(self.last)}"


def weeks_of(history: Rows, horizon: int, targets: Mapping[str, float]) -> dict[date, Week]:
    """One horizon's cohorts, oldest first, in weeks that end with the last of them."""
    cohorts = [cohort for cohort in history if cohort.horizon_days == horizon]
    sums: dict[date, Counter[str]] = defaultdict(Counter)
    for cohort in cohorts:
        end = cohort.decision_date + timedelta((cohorts[-1].decision_date - cohort.decision_date).days % 7)
        sums[end].update({name: getattr(cohort, name) for name in ("due", "arrived", "with_set", "covered")})
        sums[end]["promised"] += cohort.with_set * targets[cohort.policy_id]
    return {
        end: Week(
            first=max(end - timedelta(6), cohorts[0].decision_date),
            last=end,
            due=total["due"],
            arrived=total["arrived"],
            with_set=total["with_set"],
            covered=total["covered"],
            target=total["promised"] / total["with_set"] if total["with_set"] else None,
        )
        for end, total in sums.items()
        if total["due"]
    }


def draw_arrival(weeks: Mapping[date, Week], history: Rows) -> Plot | None:
    if not weeks:
        return None
    plot = Plot(
        "The share of due outcomes that have arrived, by week of decision",
        day_axis(history[0].decision_date, history[-1].decision_date, most_ticks=4),
        round_axis(0, 1, formatting.exact_percent, steps=2),
        width=THIRD,
        height=96,
        right=12,
    )
    for week in weeks.values():
        span, share = (week.first.toordinal(), week.last.toordinal() + 1), week.arrived / week.due
        tip = f"{week.name}: {week.arrived:,} of {week.due:,}"
        plot.boxes([(*span, 0, share)], "stable", tip)
        plot.boxes([(*span, share, 1)], "major", tip)
    return plot


def draw_coverage(
    weeks: Mapping[date, Week], calendar: Axis, completeness: float, marked: Sequence[events.Event]
) -> Plot | None:
    known = {end: week for end, week in weeks.items() if week.with_set}
    if not known:
        return None
    intervals = {end: wilson_interval(week.covered, week.with_set) for end, week in known.items()}
    targets = [(week.middle, week.target or 0) for week in known.values()]
    lowest = min(*(low for low, _ in intervals.values()), *(target - 0.02 for _, target in targets))
    plot = Plot(
        "Coverage by week of decision, with 95% intervals, against its target",
        calendar,
        round_axis(max(lowest, 0), 1, formatting.exact_percent),
        width=WIDE,
        right=MARGIN,
        top=30,
    )
    plot.line([(calendar.low, targets[0][1]), *targets, (calendar.high, targets[-1][1])], "target")
    plot.name_at_right([(targets[-1][1], f"Target {formatting.exact_percent(targets[-1][1])}", "target")])
    for ends in stretches(known, longest_gap=7):
        plot.band([(known[end].middle, *intervals[end]) for end in ends], "observed")
        plot.line([(known[end].middle, known[end].covered / known[end].with_set) for end in ends], "observed")
    for week in known.values():
        share = week.covered / week.with_set
        tip = f"{week.name}: {formatting.percent(share)} of {formatting.counted(week.with_set, 'outcome')}"
        plot.dot(week.middle, share, "observed" + " hollow" * (week.arrived < completeness * week.due), tip)
    awaited = plot.across(max(weeks).toordinal() + 1), plot.across(calendar.high)
    if awaited[1] - awaited[0] > _ROOM_FOR_A_NOTE:
        plot.labels.append(Label(sum(awaited) / 2, plot.height - plot.bottom - 8, "Outcomes not due yet"))
    events.mark(plot, marked)
    return plot
