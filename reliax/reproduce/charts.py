"""The reliability diagram and the drift chart."""

from pathlib import Path

import numpy as np
import pandas as pd

from reliax.charts import Chart, Point, Series, save_charts
from reliax.methods.drift import ALARM_LINE
from reliax.reproduce.protocols import Results

_MIN_BIN_ROWS = 30


def save_results(results: Results, folder: Path) -> None:
    diagrams = [_reliability(name, runs) for name, runs in results.probabilities.items()]
    save_charts([diagrams], folder / "reliability.png")
    save_charts([[_drift(results)]], folder / "drift.png")


def _reliability(name: str, runs: list[pd.DataFrame]) -> Chart:
    rows = pd.concat(runs, ignore_index=True)
    series = [Series("Perfect", [Point(0, 0), Point(1, 1)], "dashes", "grey")]
    for kind, colour in (("raw", "orange"), ("temperature", "green"), ("bracket", "blue")):
        bins = rows.groupby(np.minimum(rows[kind] * 10 // 1, 9).to_numpy())
        means = bins.mean()[bins.size() >= _MIN_BIN_ROWS]
        series.append(Series(kind.capitalize(), list(map(Point, means[kind], means["bad"])), "line", colour))
    title = f"{name}: default rate in the test rows of {len(runs)} seeds"
    return Chart(title, series, "percent", "Probability of default", "percent")


def _drift(results: Results) -> Chart:
    series = [
        Series(
            name, [Point(*pair) for pair in enumerate(stream.log_evidence / np.log(10), 1)], "line", colour
        )
        for (name, streams), colour in zip(results.streams.items(), ("blue", "orange"), strict=True)
        for stream in streams
    ]
    title = "The drift test on Taiwan: evidence for ALARM (log10)"
    return Chart(title, series, "decimal", "Decisions", "count", {"ALARM": np.log10(ALARM_LINE)})
