"""A simulation's chart: where each policy sends applications, and what that costs or earns."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reliax.charts import BLUE, GREEN, GREY, INK, ORANGE, chart, short, to_png, to_svg
from reliax.errors import writing_to
from reliax.evidence.simulation import Simulation


def simulation_chart(simulations: Mapping[str, Simulation]) -> Figure:
    """One row of panels for each simulation, under its title."""
    heights = [1.6 + 0.36 * len(simulation.effects) for simulation in simulations.values()]
    with chart(12, sum(heights)) as figure:
        parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for part, (title, simulation) in zip(parts, simulations.items(), strict=True):
            measures = {"bad_approvals": "Bad approvals", "wrong_rejections": "Wrong rejections"}
            if simulation.lender_alone.margin is not None:
                measures["margin"] = "Margin, before reviews"
            routes, *others = part.subplots(1, 1 + len(measures), sharey=True)
            _routes(routes, simulation)
            for axes, (measure, heading) in zip(others, measures.items(), strict=True):
                _measure(axes, simulation, measure, heading)
            handles = [*routes.get_legend_handles_labels()[0], *others[0].get_legend_handles_labels()[0]]
            part.legend(handles=handles, loc="outside lower center", ncols=len(handles))
            part.suptitle(short(title, 130), x=0.005, ha="left")
    return figure


def save_chart(figure: Figure, path: Path) -> None:
    with writing_to(path):
        path.write_bytes(to_svg(figure).encode() if path.suffix.lower() == ".svg" else to_png(figure))


def _routes(axes: Axes, simulation: Simulation) -> None:
    books = [simulation.lender_alone, *(effect.book for effect in simulation.effects)]
    names = ["lender alone", *(effect.name for effect in simulation.effects)]
    left = np.zeros(len(books))
    for route, colour in (("approved", GREEN), ("reviewed", ORANGE), ("declined", GREY)):
        widths = np.array([getattr(book, route) for book in books])
        bars = axes.barh(names, widths, 0.7, left, color=colour, label=route.capitalize())
        labels = [f"{width:,.0f}" if width > 90 else "" for width in widths]
        axes.bar_label(bars, labels, label_type="center", color="white", fontsize=8)
        left += widths
    axes.set(title="Routes per 1,000 applications", xlim=(0, 1_000))
    axes.invert_yaxis()
    axes.grid(False)


def _measure(axes: Axes, simulation: Simulation, measure: str, heading: str) -> None:
    books = [simulation.lender_alone, *(effect.book for effect in simulation.effects)]
    axes.barh(
        range(len(books)), [getattr(book, measure) for book in books], 0.7, color=BLUE, label="The rule"
    )
    cuts = [getattr(effect.confidence_cut, measure) for effect in simulation.effects]
    label = "A confidence cut that reviews as many"
    axes.plot(cuts, range(1, len(books)), "D", color=INK, mfc="white", ms=5, label=label, clip_on=False)
    axes.set_title(heading)
    axes.xaxis.set_major_formatter("{x:,.6g}")
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
