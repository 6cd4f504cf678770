"""The model card's charts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from reliax.charts import BLUE, GREEN, GREY, INK, ORANGE, chart, short
from reliax.methods.fairness import PRIORITY_SHARE, Audit
from reliax.methods.intervals import wilson_interval
from reliax.ranker.evaluation import Driver, Evaluation

WIDTH = 8.4
MAX_BARS = 15


def lift(evaluation: Evaluation) -> Figure:
    holdout = evaluation.holdout
    models = (("Champion", evaluation.champion, BLUE), ("Challenger", evaluation.challenger, ORANGE))
    with chart(WIDTH, 3) as figure:
        bars, gains = figure.subplots(1, 2)
        for offset, (name, model, colour) in zip((-0.2, 0.2), models, strict=True):
            lifts = [each.default_rate * holdout.rows / holdout.defaults for each in model.deciles]
            bars.bar(np.arange(1, 11) + offset, lifts, 0.4, color=colour, label=name)
            gains.plot([100 * each.defaults / holdout.defaults for each in model.capacities], color=colour)
        bars.axhline(1, color=GREY, linewidth=1, linestyle="--", label="Random order")
        bars.set(title="Lift", xlabel="Decile (1 is the riskiest)", xticks=range(1, 11))
        bars.grid(axis="x", visible=False)
        bars.legend()
        gains.plot([0, 100], [0, 100], color=GREY, linewidth=1, linestyle="--")
        gains.set(title="Defaults reached", xlabel="Accounts worked", xlim=(0, 100), ylim=(0, 100))
        _in_percent(gains, 100)
    return figure


def queue_value(evaluation: Evaluation) -> Figure:
    champion, chosen = evaluation.champion, evaluation.champion.chosen_capacity
    with chart(WIDTH, 3) as figure:
        axes = figure.subplots()
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.plot([each.value for each in champion.capacities], color=BLUE, label="Champion")
        expected = [each.expected_value for each in champion.capacities]
        axes.plot(expected, color=BLUE, linewidth=1, linestyle="--", label="Champion, expected")
        axes.plot([each.value for each in evaluation.challenger.capacities], color=ORANGE, label="Challenger")
        percent = 100 * chosen.accounts / evaluation.holdout.rows
        axes.plot(percent, chosen.value, "o", color=INK, clip_on=False, label="Chosen capacity")
        axes.set(xlabel="Accounts worked", ylabel="Value of the queue", xlim=(0, 100))
        axes.xaxis.set_major_formatter(PercentFormatter())
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        figure.legend(loc="outside upper right", ncols=4)
    return figure


def reliability(evaluation: Evaluation) -> Figure:
    models = (("Champion", evaluation.champion, BLUE), ("Challenger", evaluation.challenger, ORANGE))
    with chart(WIDTH, 3.3) as figure:
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for axes, (name, model, colour) in zip(panels, models, strict=True):
            observed = [each.default_rate for each in model.deciles]
            before = [each.uncalibrated_probability for each in model.deciles]
            after = [each.probability for each in model.deciles]
            axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--", label="Perfect")
            axes.plot(before, observed, "o", color=GREY, fillstyle="none", label="Before calibration")
            axes.plot(after, observed, "o-", color=colour, markersize=4, linewidth=1.2, label="After")
            axes.set(title=name, xlabel="Mean probability")
            _in_percent(axes, 1)
            axes.legend(loc="upper left")
        panels[0].set(ylabel="Default rate", xlim=(0, None), ylim=(0, None))
    return figure


def drivers(each_driver: tuple[Driver, ...]) -> Figure:
    strongest = sorted(each_driver, key=lambda driver: -driver.champion)[:MAX_BARS]
    places = np.arange(len(strongest))
    with chart(WIDTH, 0.8 + 0.3 * len(strongest)) as figure:
        axes = figure.subplots()
        axes.barh(places - 0.19, [each.champion for each in strongest], 0.38, color=BLUE, label="Champion")
        rival = [each.challenger for each in strongest]
        axes.barh(places + 0.19, rival, 0.38, color=ORANGE, label="Challenger")
        axes.set_xlabel("Mean absolute SHAP value (log-odds)")
        _name_rows(axes, [each.name for each in strongest])
        axes.legend(loc="lower right")
    return figure


def group_rates(audit: Audit) -> Figure:
    counted = [each for each in audit.slices if each.counts]
    series = (
        ("FPR", [(each.false_positive_rate, each.accounts - each.defaults) for each in counted], "s", ORANGE),
        ("Priority rate", [(each.priority_rate, each.accounts) for each in counted], "o", BLUE),
        ("TPR", [(each.true_positive_rate, each.defaults) for each in counted], "D", GREEN),
    )
    with chart(WIDTH, 0.7 + 0.25 * len(counted)) as figure:
        axes = figure.subplots()
        for name, rates, marker, colour in series:
            axes.plot(np.array(rates, float)[:, 0], range(len(counted)), marker, color=colour, label=name)
            for place, (rate, among) in enumerate(rates):
                if rate is not None:
                    low, high = wilson_interval(round(rate * among), among)
                    axes.hlines(place, low, high, color=colour, linewidth=1.2)
        axes.axvline(PRIORITY_SHARE, color=GREY, linewidth=1, linestyle="--", label="Overall priority rate")
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        _name_rows(axes, [each.group for each in counted])
        axes.grid(axis="y", visible=True)
        figure.legend(loc="outside upper right", ncols=4)
    return figure


def score_shares(evaluation: Evaluation) -> Figure:
    parts = (
        ("Training", evaluation.training, GREY),
        ("Calibration", evaluation.calibration, GREEN),
        ("Holdout", evaluation.holdout, BLUE),
    )
    bins = np.arange(1, len(evaluation.training.score_counts) + 1)
    with chart(WIDTH, 2.4) as figure:
        axes = figure.subplots()
        for offset, (name, part, colour) in zip((-0.26, 0, 0.26), parts, strict=True):
            shares = np.array(part.score_counts[::-1]) / part.rows
            axes.bar(bins + offset, shares, 0.26, color=colour, label=name)
        axes.set(xlabel="Score bin of the training rows (1 is the riskiest)", ylabel="Rows", xticks=bins)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(axis="x", visible=False)
        figure.legend(loc="outside upper right", ncols=3)
    return figure


def _in_percent(axes: Axes, whole: float) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(whole))


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
