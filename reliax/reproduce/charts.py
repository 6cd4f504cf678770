"""The reliability diagram and the drift chart."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from reliax.charts import BLUE, GREEN, GREY, ORANGE, RED, chart
from reliax.methods.drift import ALARM_LINE
from reliax.reproduce.protocols import Results

_MIN_BIN_ROWS = 30


def reliability_diagram(results: Results) -> Figure:
    with chart(9, 4.4) as figure:
        for axes, (name, runs) in zip(figure.subplots(1, 2), results.probabilities.items(), strict=True):
            rows = pd.concat(runs, ignore_index=True)
            axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
            for kind, colour in (("raw", ORANGE), ("temperature", GREEN), ("bracket", BLUE)):
                bins = rows.groupby(np.minimum(rows[kind] * 10 // 1, 9).to_numpy())
                means = bins.mean()[bins.size() >= _MIN_BIN_ROWS]
                axes.plot(
                    means[kind], means["bad"], "o-", color=colour, markersize=4, label=kind.capitalize()
                )
            axes.set(xlabel="Probability of default", ylabel="Default rate", xlim=(0, 1), ylim=(0, 1))
            axes.set_title(f"{name}: the test rows of {len(runs)} seeds")
            axes.legend()
    return figure


def drift_chart(results: Results) -> Figure:
    with chart(9, 4) as figure:
        axes = figure.subplots()
        for (name, streams), colour in zip(results.streams.items(), (BLUE, ORANGE), strict=True):
            evidence = np.column_stack([stream.log_evidence for stream in streams]) / np.log(10)
            lines = axes.plot(np.arange(len(evidence)) + 1, evidence, color=colour, linewidth=1.1)
            lines[0].set_label(name)
        axes.axhline(np.log10(ALARM_LINE), color=RED, linestyle="--", linewidth=1, label="ALARM")
        axes.set(title="The drift test on Taiwan", xlabel="Decisions", ylabel="Evidence for ALARM (log10)")
        axes.legend(loc="center right")
    return figure
