"""One look for every chart, and its export. Labels are plain text: `$` never starts mathematics.

    with chart(6, 3) as figure:
        figure.subplots().plot(days, shares, color=BLUE)
    page = to_svg(figure)

A logarithmic axis needs a formatter of its own, since matplotlib's default writes mathematics.
"""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

INK, GREY, PALE = "#1c2733", "#66727f", "#e3e7ec"
BLUE, ORANGE, GREEN, RED, PURPLE = "#1f5fa8", "#d9822b", "#2a7f62", "#b93a32", "#7a5ba6"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, RED, GREY]),
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.formatter.use_mathtext": False,
    "grid.color": PALE,
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    # The browser draws the text, so it can be searched, and is right in any script.
    "svg.fonttype": "none",
    # The same chart gives the same bytes.
    "svg.hashsalt": "reliax",
}

# matplotlib's settings are global, and a web server draws from several threads.
_drawing = threading.RLock()


@contextmanager
def _styled() -> Iterator[None]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def chart(width: float, height: float) -> Iterator[Figure]:
    """A figure of that size in inches. Draw on it inside the block."""
    with _styled():
        yield Figure(figsize=(width, height), layout="constrained")


def short(label: str, length: int = 40) -> str:
    """A name from the data on one line, cut so that it cannot crowd out the chart."""
    line = "".join(character if character.isprintable() else " " for character in label)
    return line if len(line) <= length else line[: length - 1] + "…"


def to_svg(figure: Figure) -> str:
    """An `<svg>` element with its text escaped, fit to stand in a page or in a file."""
    stream = io.StringIO()
    with _styled():
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = stream.getvalue()
    return document[document.index("<svg") :]


def to_png(figure: Figure, dpi: int = 160) -> bytes:
    stream = io.BytesIO()
    with _styled():
        figure.savefig(stream, format="png", dpi=dpi, metadata={"Software": None})
    return stream.getvalue()
