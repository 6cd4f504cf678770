"""Every chart. A `Chart` holds figures only, so it can be drawn, downloaded or rebuilt in a workbook.

    Chart("Default rate", [Series("Actual", [Point(month, rate, low, high), ...])], unit="percent")

It is drawn here as SVG, which a page restyles for its dark theme and Typst turns into PNG or PDF.
A plotting library would take longer to import than a whole dashboard takes to write.
"""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from reliax import formatting
from reliax.errors import writing_to
from reliax.formatting import Unit

COLOURS = {
    "blue": "#1f5fa8",
    "orange": "#d9822b",
    "green": "#2a7f62",
    "purple": "#7a5ba6",
    "red": "#b93a32",
    "grey": "#7d8894",
    "pale": "#a9c6e8",
    "ink": "#1c2733",
    "grid": "#e1e6eb",
}
_LINE_COLOURS = ("blue", "orange", "green", "purple", "red", "grey", "pale")
FONTS = ("Liberation Sans", "Arial", "Helvetica", "DejaVu Sans")
_LETTER, _LINE = 6.6, 16  # the room that text takes, in pixels
_MOST_DOTS = 40  # a longer line is drawn without them
_LONG_WEEKEND = 4


class Point(NamedTuple):
    x: Any  # a date, a number, or a name; names are drawn as rows
    y: float | None  # None breaks a line
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    mark: Literal["line", "dashes", "dots", "bars", "stack"] = "line"
    colour: str = "blue"


def lines(named: Iterable[tuple[str, Sequence[Point]]]) -> list[Series]:
    """A line for each, the main one first, for as long as there are colours to tell them apart."""
    return [Series(*line, "line", colour) for line, colour in zip(named, _LINE_COLOURS, strict=False)]


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    unit: Unit = "decimal"
    x_title: str = ""
    x_unit: Unit = "day"
    levels: Mapping[str, float] = field(default_factory=dict)  # named lines, such as a target
    flags: Sequence[tuple[date, str, str]] = ()  # events: the day, a word or two, and a colour
    from_zero: bool = True
    log_range: tuple[float, float] | None = None  # values beyond it are drawn at its ends

    @property
    def xs(self) -> list[Any]:
        found = list(dict.fromkeys(point.x for series in self.series for point in series.points))
        return found if self.x_unit == "text" else sorted(found)

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """Headings, and a row for each x."""
        headings, columns = [self.x_title or {"text": "Name"}.get(self.x_unit, self.x_unit.capitalize())], []
        for series in self.series:
            ranged = any(point.low is not None for point in series.points)
            for place, suffix in enumerate(("", ", low", ", high") if ranged else ("",), start=1):
                headings.append(series.name + suffix)
                columns.append({point.x: point[place] for point in series.points})
        headings[0] += "_" * (headings[0] in headings[1:])  # a field may be called Day
        return headings, [[x, *(column.get(x) for column in columns)] for x in self.xs]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Mapping[float, str]

    def fraction(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


def round_axis(low: float, high: float, write: Callable[[float], str], steps: int = 4) -> Axis:
    """An axis that holds both values, in about that many round steps."""
    rough = (high - low or 1) / steps
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    ticks = [round(place * step, 12) for place in range(first, last + 1)]
    return Axis(ticks[0], ticks[-1], {tick: write(tick) for tick in ticks})


def day_axis(first: date, last: date, most_ticks: int, months: bool = False) -> Axis:
    """In ordinals. It spans a week at least, so that one day is not a wall."""
    first = min(first, last - timedelta(6))
    days = [first + timedelta(offset) for offset in range((last - first).days + 1)]
    if len(days) <= 14 * most_ticks and not months:
        every = next(size for size in (1, 2, 7, 14) if len(days) <= size * most_ticks)
        ticks = {float(day.toordinal()): f"{day.day} {day:%b}" for day in days[::-every]}
    else:
        starts = [day for day in days if day.day == 1]
        every = next((size for size in (1, 2, 3, 6, 12, 24) if len(starts) <= size * most_ticks), 120)
        ticks = {float(day.toordinal()): f"{day:%b %Y}" for day in starts[::-every]}
    return Axis(first.toordinal() - 0.5, last.toordinal() + 0.5, ticks)


def short(label: str, length: int = 40) -> str:
    """A name from the data on one line, cut so that it cannot crowd out the chart."""
    line = "".join(character if character.isprintable() else " " for character in label)
    return line if len(line) <= length else line[: length - 1] + "…"


def to_svg(rows: Sequence[Sequence[Chart]], width: int = 840) -> str:
    """Rows of charts as one `<svg>` element with its text escaped, fit for a page or a file."""
    titles = "; ".join(short(chart.title, 200) for row in rows for chart in row)
    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img", "aria-label": titles})
    root.attrib |= {"font-family": ", ".join((*FONTS, "sans-serif")), "font-size": "12"}
    height, each = 0.0, width // max(map(len, rows))
    for row in rows:
        places = [SubElement(root, "g", transform=f"translate({each * n} {height})") for n in range(len(row))]
        height += max(_Drawing(chart, place, each).height for chart, place in zip(row, places, strict=True))
    root.set("viewBox", f"0 0 {width} {height}")
    return tostring(root, encoding="unicode")


def to_png(rows: Sequence[Sequence[Chart]], width: int = 840) -> bytes:
    import typst

    page = (
        f"#set page(width: {width}pt, height: auto, margin: 12pt)\n#image(bytes(sys.inputs.svg), width: 100%)"
    )
    png = typst.compile(page.encode(), format="png", ppi=108, sys_inputs={"svg": to_svg(rows, width)})
    assert isinstance(png, bytes), "a page of free height never breaks"
    return png


def save_charts(rows: Sequence[Sequence[Chart]], path: Path, width: int = 840) -> None:
    content = to_svg(rows, width).encode() if path.suffix.lower() == ".svg" else to_png(rows, width)
    with writing_to(path):
        path.write_bytes(content)


class _Drawing:
    """Draws one chart into an SVG group, from the top down."""

    def __init__(self, chart: Chart, group: Element, width: int) -> None:
        self.chart, self.group, self.width = chart, group, width
        self.sideways = chart.x_unit == "text"
        self.places = {x: n if self.sideways else _number(x) for n, x in enumerate(chart.xs)}
        gaps = [after - before for before, after in pairwise(self.places.values())]
        self.step = median_low(gaps) if gaps else 30 if chart.x_unit == "month" else 1
        self.bars = [series for series in chart.series if series.mark == "bars"]
        self.x, self.y = self._x_axis(), self._y_axis()

        self.top = self._heading() + (22 if chart.flags else 6)
        labels = (self.x if self.sideways else self.y).ticks.values()
        self.left, self.right = 10 + _LETTER * max(map(len, labels), default=0), width - 26
        rows_height = len(self.places) * (14 + 7 * max(len(self.bars), 1))
        self.floor = self.top + (rows_height if self.sideways else 160)
        self.height = self.floor + (46 if chart.x_title and not self.sideways else 30)
        self._axes()
        stacked: dict[Any, float] = defaultdict(float)
        for series in chart.series:
            self._series(series, stacked)
        for level in chart.levels.values():
            self._path([(self.x.low, level), (self.x.high, level)], "ink", 1, dashes="2 3")
        self._flags()

    def _x_axis(self) -> Axis:
        chart, xs = self.chart, self.chart.xs
        if self.sideways:
            most = min(int(0.42 * self.width / _LETTER), 40)
            return Axis(-0.5, len(xs) - 0.5, {n: short(name, most) for n, name in enumerate(xs)})
        if chart.x_unit in ("day", "month"):
            margin = timedelta(self.step // 2)
            last = max([xs[-1] + margin, *(day for day, _, _ in chart.flags)])
            return day_axis(xs[0] - margin, last, self.width // 85, chart.x_unit == "month")
        if self.bars:
            return Axis(xs[0] - self.step / 2, xs[-1] + self.step / 2, {x: f"{x:g}" for x in xs})
        return round_axis(min(xs[0], 0), xs[-1], _tick_writer(chart.x_unit), 5)

    def _y_axis(self) -> Axis:
        chart, totals = self.chart, defaultdict[Any, float](float)
        if chart.log_range:
            low, high = (round(math.log10(end)) for end in chart.log_range)
            return Axis(low, high, {power: formatting.compact(10**power) for power in range(low, high + 1)})
        values = [*chart.levels.values(), *[0.0] * chart.from_zero]
        for series in chart.series:
            for point in series.points:
                values += [value for value in point[1:] if value is not None]
                totals[point.x] += (point.y or 0) * (series.mark == "stack")
        highest = max([*values, *filter(None, totals.values())], default=1)
        return round_axis(min(values, default=0), highest, _tick_writer(chart.unit))

    def _heading(self) -> float:
        """The title and the keys. Returns where they end."""
        down = 0.0
        for line in textwrap.wrap(short(self.chart.title, 200), int(self.width / 7.4)):
            down += _LINE
            self._text(0, down, line, "start", bold=True)
        keys = {series.name: (series.mark, series.colour) for series in self.chart.series}
        keys = keys if len(keys) > 1 else {}
        across = float(self.width)
        for name, (mark, colour) in (keys | dict.fromkeys(self.chart.levels, ("dashes", "ink"))).items():
            label = short(name, 44)
            if across + 24 + _LETTER * len(label) > self.width:
                across, down = 0, down + _LINE + 1
            thick, length = {"line": (2, 16), "dashes": (1.5, 16), "dots": (7, 7)}.get(mark, (10, 12))
            outline = f"M{across + 16 - length:.1f} {down - 4}h{length}"
            self._stroke(outline, colour, thick, "3 2" if mark == "dashes" else "")
            self._text(across + 20, down, label, "start")
            across += 34 + (8 if label.isupper() else 6) * len(label)
        return down + 8

    def _axes(self) -> None:
        for value, text in self.y.ticks.items():
            level = 10**value if self.chart.log_range else value
            self._path([(self.x.low, level), (self.x.high, level)], "grid", 1)
            self._tick(*self._pixel(self.x.low, level), text, below=self.sideways)
        for value, text in self.x.ticks.items():
            self._tick(*self._pixel(value, 1), text, below=not self.sideways)
        if not self.sideways:
            self._text((self.left + self.right) / 2, self.floor + 34, short(self.chart.x_title, 60))

    def _tick(self, across: float, down: float, text: str, below: bool) -> None:
        if below:
            self._stroke(f"M{across:.1f} {self.floor}v4", "grey", 1)
            self._text(across, self.floor + 17, text)
        else:
            self._text(self.left - 6, down + 4, text, "end")

    def _series(self, series: Series, stacked: dict[Any, float]) -> None:
        chart, colour, runs = self.chart, series.colour, self._runs(series)
        if series.mark in ("line", "dashes"):
            for run in runs:
                line = [(self.places[point.x], point.y or 0) for point in run]
                self._path(line, colour, *((1.3, "5 3") if series.mark == "dashes" else (2, "")))
                ranged = [(self.places[x], low, high) for x, _, low, high in run if low is not None]
                edge = [(x, low) for x, low, _ in ranged] + [(x, high) for x, _, high in ranged[::-1]]
                self._fill(self._outline(edge), colour).set("opacity", "0.16")
        for run in runs:
            for point in run:
                x, y = self.places[point.x], point.y or 0
                if series.mark in ("bars", "stack"):
                    shape = self._bar(series, x, stacked[x], y)
                    stacked[x] += y * (series.mark == "stack")
                elif len(run) <= {"dots": math.inf, "line": _MOST_DOTS, "dashes": 1}[series.mark]:
                    across, down = self._pixel(x, y)
                    shape = self._fill(f"M{across - 3:.1f} {down:.1f}a3 3 0 1 0 6 0a3 3 0 1 0-6 0", colour)
                else:
                    continue
                banded = series.mark == "line" and len(run) > 1
                if point.low is not None and point.high is not None and not banded:
                    self._path([(x, point.low), (x, point.high)], colour, 1.2)
                where, value = formatting.write(point.x, chart.x_unit), formatting.write(y, chart.unit)
                SubElement(shape, "title").text = short(f"{series.name}, {where}: {value}", 120)

    def _runs(self, series: Series) -> list[list[Point]]:
        """No line is drawn across missing data."""
        dated = self.chart.x_unit in ("day", "month")
        longest = max(1.5 * self.step, _LONG_WEEKEND) if dated else math.inf
        runs: list[list[Point]] = [[]]
        for point in series.points:
            if point.y is None or (runs[-1] and self.places[point.x] - self.places[runs[-1][-1].x] > longest):
                runs.append([])
            runs[-1] += [point] * (point.y is not None)
        return [run for run in runs if run]

    def _bar(self, series: Series, x: float, base: float, value: float) -> Element:
        room = self.step * (1 if len(self.places) > _MOST_DOTS else 0.8)
        wide = room / len(self.bars) if series.mark == "bars" else room
        start = x - room / 2 + (wide * self.bars.index(series) if series.mark == "bars" else 0)
        corners = [(start, base), (start + wide, base), (start + wide, base + value), (start, base + value)]
        bar = self._fill(self._outline(corners), series.colour)
        bar.set("shape-rendering", "crispEdges")
        return bar

    def _flags(self) -> None:
        """A line for each event, and its name above it where there is room. Alarms go first."""
        taken: list[tuple[float, float]] = []
        for day, name, colour in sorted(self.chart.flags, key=lambda flag: flag[2] != "red"):
            if day.toordinal() < self.x.low:
                continue
            across, wide = self._pixel(day.toordinal(), 1)[0], 8 + 7 * len(name)
            self._stroke(f"M{across:.1f} {self.top - 3}V{self.floor}", colour, 1.2)
            for start in (across - wide / 2, across - 4, across + 4 - wide):
                free = all(start + wide < left or start > right for left, right in taken)
                if free and 0 <= start <= self.width - wide:
                    taken.append((start, start + wide))
                    self._text(start + wide / 2, self.top - 7, name, colour=colour, bold=True)
                    break

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        along = self.x.fraction(x)
        up = self.y.fraction(math.log10(max(y, 1e-300)) if self.chart.log_range else y)
        across, down = (up, along) if self.sideways else (along, 1 - up)
        return self.left + across * (self.right - self.left), self.top + down * (self.floor - self.top)

    def _outline(self, points: Iterable[tuple[float, Any]]) -> str:
        pixels = "L".join("{:.1f} {:.1f}".format(*self._pixel(x, y)) for x, y in points)
        return pixels and f"M{pixels}"

    def _path(
        self, points: Iterable[tuple[float, float]], colour: str, width: float, dashes: str = ""
    ) -> None:
        self._stroke(self._outline(points), colour, width, dashes)

    def _stroke(self, outline: str, colour: str, width: float, dashes: str = "") -> None:
        style = {"fill": "none", "stroke": "currentColor", "stroke-width": str(width)}
        self._add("path", colour, {"d": outline, **style, "stroke-dasharray": dashes or "none"})

    def _fill(self, outline: str, colour: str) -> Element:
        return self._add("path", colour, {"d": outline})

    def _text(
        self, x: float, y: float, text: str, anchor: str = "middle", colour: str = "ink", bold: bool = False
    ) -> None:
        style = {"text-anchor": anchor, "font-weight": "bold" if bold else "normal"}
        self._add("text", colour, {"x": f"{x:.1f}", "y": f"{y:.1f}", **style}).text = text

    def _add(self, tag: str, colour: str, attributes: dict[str, str]) -> Element:
        # A page's style sheet may override the colour by its class.
        painted = {"class": colour, "color": COLOURS[colour], "fill": "currentColor"}
        return SubElement(self.group, tag, painted | attributes)


def _number(x: date | float) -> float:
    return x.toordinal() if isinstance(x, date) else x


def _tick_writer(unit: Unit) -> Callable[[float], str]:
    return formatting.exact_percent if unit == "percent" else formatting.compact
