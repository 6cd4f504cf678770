"""The drift test's evidence, as it stood after each day's run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date

from reliax.methods.drift import ALARM_LINE, WATCH_LINE
from reliax.reports.dashboard import events
from reliax.reports.dashboard.plot import WIDE, Axis, Plot, stretches
from reliax.reports.dashboard.queries import Rows
from reliax.reports.dashboard.routes import MARGIN

_SCALE = {0.01: "0.01", 0.1: "0.1", 1: "1", 10: "10", 100: "100", 1e3: "1k", 1e4: "≥ 10k"}
# The line breaks where no decisions came for longer than a long weekend.
_LONGEST_GAP_DAYS = 4

_Run = dict[date, tuple[float, float]]


def draw_drift(steps: Rows, calendar: Axis, marked: Sequence[events.Event]) -> Plot:
    ticks = {math.log(value): text for value, text in _SCALE.items()}
    plot = Plot(
        "The evidence for drift over time, on a logarithmic scale",
        calendar,
        Axis(min(ticks), max(ticks), ticks),
        width=WIDE,
        height=220,
        right=MARGIN,
        top=30,
    )
    lines = [(math.log(WATCH_LINE), f"WATCH at {WATCH_LINE:g}", "watch")]
    lines += [(math.log(ALARM_LINE), f"ALARM at {ALARM_LINE:g}", "alarm")]
    for height, _, style in lines:
        plot.rule(height, style)
    for place, style in enumerate(("watch", "observed")):
        for run in _runs(steps):
            for days in stretches(run, _LONGEST_GAP_DAYS):
                plot.line([(day.toordinal() + 0.5, run[day][place]) for day in days], style)
    plot.name_at_right(lines)
    events.mark(plot, marked)
    return plot


def _runs(steps: Rows) -> list[_Run]:
    """Each bundle's test between restarts. Late batches and replays count on the latest day so far."""
    by_bundle: dict[str, list[_Run]] = defaultdict(lambda: [{}])
    day = date.min
    for step in steps:
        runs = by_bundle[step.bundle_id]
        day = max(day, step.run_date or day)
        if step.kind == "restart":
            runs.append({})
        else:
            runs[-1][day] = step.watch_evidence, step.alarm_evidence
    return [run for runs in by_bundle.values() for run in runs]
