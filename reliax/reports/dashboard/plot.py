"""The geometry of small charts. A template turns it into SVG, so that every label is escaped.

A `style` is a class in the page's style sheet. matplotlib would take longer to import than the
whole page takes to write.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

WIDE, HALF, THIRD = 1040, 500, 333
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Mapping[float, str] = field(default_factory=dict)

    def fraction(self, value: float) -> float:
        """How far along the axis a value lies. One beyond an end is drawn at that end."""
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


def day_axis(first: date, last: date, most_ticks: int = 10) -> Axis:
    """In ordinals: day D runs from D to D + 1. It spans a week at least, so one day is not a wall."""
    first = min(first, last - timedelta(6))
    days = [first + timedelta(offset) for offset in range((last - first).days + 1)]
    if len(days) <= 14 * most_ticks:
        every = next(size for size in (1, 2, 7, 14) if len(days) <= size * most_ticks)
        ticks = {day.toordinal() + 0.5: f"{day.day} {day:%b}" for day in days[::-every]}
    else:
        starts = [day for day in days if day.day == 1]
        every = next((size for size in (1, 2, 3, 6, 12, 24) if len(starts) <= size * most_ticks), 120)
        chosen = [day for day in starts if (12 * day.year + day.month - 1) % every == 0]
        ticks = {day.toordinal(): f"{day:%b %Y}" for day in chosen}
    return Axis(first.toordinal(), last.toordinal() + 1, ticks)


def stretches(days: Iterable[date], longest_gap: int) -> list[list[date]]:
    """Splits rising days where data is missing, so that no line is drawn across the gap."""
    found: list[list[date]] = []
    for day in days:
        if not found or (day - found[-1][-1]).days > longest_gap:
            found.append([])
        found[-1].append(day)
    return found


@dataclass(frozen=True)
class Shape:
    outline: str  # an SVG path
    style: str
    tip: str = ""


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str = "middle"
    style: str = ""


@dataclass
class Plot:
    """Methods take values on the axes; shapes and labels hold pixels."""

    description: str  # for a screen reader
    x: Axis
    y: Axis
    width: int = HALF
    height: int = 230
    left: int = 46
    right: int = 24
    top: int = 12
    bottom: int = 26
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def __post_init__(self) -> None:
        for value, text in self.y.ticks.items():
            self.line([(self.x.low, value), (self.x.high, value)], "grid")
            self.labels.append(Label(self.left - 7, self.down(value) + 4, text, "end"))
        floor = self.height - self.bottom
        for value, text in self.x.ticks.items():
            self.shapes.append(Shape(f"M{self.across(value)} {floor}v4", "tick"))
            self.labels.append(Label(self.across(value), floor + 18, text))

    @classmethod
    def strip(cls, description: str, x: Axis, width: int) -> "Plot":
        """A chart one line high, with no margins, to stand in a row of a table."""
        return cls(description, Axis(x.low, x.high), Axis(0, 1), width, 16, left=0, right=0, top=0, bottom=0)

    @classmethod
    def ruler(cls, description: str, x: Axis, width: int) -> "Plot":
        """The labelled axis that heads a column of strips."""
        plot = cls.strip(description, x, width)
        plot.labels += [Label(plot.across(value), 12, text) for value, text in x.ticks.items()]
        return plot

    def across(self, value: float) -> float:
        return round(self.left + self.x.fraction(value) * (self.width - self.left - self.right), 1)

    def down(self, value: float) -> float:
        return round(self.top + (1 - self.y.fraction(value)) * (self.height - self.top - self.bottom), 1)

    def line(self, points: Sequence[Point], style: str, tip: str = "") -> None:
        """A single point is drawn as a dot."""
        if len(points) == 1:
            self.dot(*points[0], style, tip)
        elif points:
            self.shapes.append(Shape(self._through(points), f"line {style}", tip))

    def band(self, ranges: Sequence[tuple[float, float, float]], style: str) -> None:
        """Shades from low to high along (x, low, high). A single range is drawn as a whisker."""
        edge = [(x, low) for x, low, _ in ranges] + [(x, high) for x, _, high in reversed(ranges)]
        if len(ranges) == 1:
            self.line(edge, f"whisker {style}")
        elif ranges:
            self.shapes.append(Shape(self._through(edge) + "z", f"band {style}"))

    def boxes(self, boxes: Iterable[tuple[float, float, float, float]], style: str, tip: str = "") -> None:
        """Each is (from x, to x, from y, to y)."""
        corners = (
            (self.across(start), self.across(end), self.down(low), self.down(high))
            for start, end, low, high in boxes
            if high > low
        )
        outline = "".join(f"M{left} {low}H{right}V{high}H{left}z" for left, right, low, high in corners)
        if outline:
            self.shapes.append(Shape(outline, f"area {style}", tip))

    def dot(self, x: float, y: float, style: str, tip: str = "") -> None:
        outline = f"M{self.across(x)} {self.down(y)}m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0"
        self.shapes.append(Shape(outline, f"dot {style}", tip))

    def rule(self, y: float, style: str) -> None:
        self.line([(self.x.low, y), (self.x.high, y)], f"rule {style}")

    def name_at_right(self, names: Iterable[tuple[float, str, str]]) -> None:
        """Writes each (y, text, style) in the right margin, nudged so that none overlap."""
        limit = float(self.height - self.bottom)
        ordered = sorted(names)
        for place, (y, text, style) in enumerate(ordered):
            room_above = 14 * (len(ordered) - place) - 4
            limit = min(max(self.down(y) + 4, room_above), limit)
            self.labels.append(Label(self.width - self.right + 7, limit, text, "start", f"name {style}"))
            limit -= 14

    def caption(self, text: str) -> None:
        """Names the horizontal axis, in the bottom margin."""
        self.labels.append(Label((self.left + self.width - self.right) / 2, self.height - 4, text))

    def _through(self, points: Sequence[Point]) -> str:
        return "M" + "L".join(f"{self.across(x)} {self.down(y)}" for x, y in points)
