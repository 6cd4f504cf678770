"""What a report says, apart from its format. HTML, the workbook and the PDF are all written from this."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Literal, TypeVar

from reliax import formatting
from reliax.alerts.content import Option
from reliax.charts import Chart
from reliax.formatting import Unit

# Each has its own icon as well as its own colour.
Tone = Literal["good", "caution", "bad", "unknown"]
_WORST_FIRST = ("bad", "caution", "unknown", "good")

_T = TypeVar("_T")


@dataclass(frozen=True)
class Badge:
    tone: Tone
    text: str


@dataclass(frozen=True)
class Number:
    """A value whose unit is not its column's."""

    value: float | None
    unit: Unit


@dataclass(frozen=True)
class Trend:
    """Ratings over time, oldest first."""

    steps: Sequence[Badge]


@dataclass(frozen=True)
class Link:
    text: str
    address: str


@dataclass(frozen=True)
class Detail:
    """A line that opens to more."""

    text: str
    lines: Sequence[str]


Cell = str | float | date | Badge | Number | Trend | Link | Detail | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Mapping[str, Unit]
    rows: Sequence[Sequence[Cell]]  # a short one is filled out with blanks
    note: str = ""
    folded: bool = False  # on the dashboard only

    def __post_init__(self) -> None:
        filled = [[*row, *[None] * (len(self.columns) - len(row))] for row in self.rows]
        object.__setattr__(self, "rows", filled)


@dataclass(frozen=True)
class Download:
    """Rows too many to print. A page links to them, and a workbook holds them."""

    name: str
    table: Table

    @classmethod
    def of(cls, name: str, title: str, columns: Sequence[str], items: Iterable[object]) -> "Download":
        """Those attributes of each item, under their own names."""
        rows = [[getattr(item, column) for column in columns] for item in items]
        return cls(name, Table(title, dict.fromkeys(columns, "text"), rows))


@dataclass(frozen=True)
class Headline:
    """An answer, its reasons, and what there is to do."""

    id: str
    tone: Tone
    state: str  # a word or two, for the portfolio
    title: str
    why: Sequence[str]
    steps: Sequence[Option] = ()


@dataclass(frozen=True)
class Tile:
    section: str  # the id of the one that says more
    title: str
    value: str | Number
    note: str
    tone: Tone | None = None  # None for a figure that is neither good nor bad


Block = str | Headline | Tile | Chart | Table | Download


@dataclass(frozen=True)
class ReportSection:
    id: str
    title: str
    blocks: Sequence[Block]

    def runs(self) -> Iterator[tuple[str, list[Block]]]:
        """Neighbours of one kind, with its name. Tiles and charts stand side by side."""
        drawn = (block for block in self.blocks if not isinstance(block, Chart) or block.xs)
        return ((kind.__name__.lower(), list(run)) for kind, run in groupby(drawn, type))


@dataclass(frozen=True)
class Chapter:
    """One monitor's sections. The portfolio's has no name."""

    name: str
    sections: Sequence[ReportSection]


@dataclass(frozen=True)
class Report:
    title: str
    dateline: Sequence[str]
    chapters: Sequence[Chapter]
    state: str = ""  # for the browser's tab
    segments: Sequence[Link] = ()
    unfolded: bool = False


def worst_first(*tones: Tone) -> list[int]:
    """A sort key."""
    return sorted(map(_WORST_FIRST.index, tones))


def in_words(cell: Cell, unit: Unit = "text") -> str:
    match cell:
        case Number():
            return formatting.write(cell.value, cell.unit)
        case Badge() | Link() | Detail():
            return cell.text
        case Trend():
            return "; ".join(step.text for step in cell.steps)
        case None if unit == "text":
            return ""
    return formatting.write(cell, unit)


def split_small(groups: Sequence[_T], size: Callable[[_T], int], least: int) -> tuple[list[_T], list[_T]]:
    """Those to show, in their order, and those to pool.

    The next smallest join the pool until it holds `least`, or the total would give a small group away.

    >>> split_small([40, 3, 25, 0], int, 10)
    ([40, 0], [3, 25])
    """
    pooled, total = set(), 0
    for place in sorted(range(len(groups)), key=lambda place: size(groups[place])):
        if 0 < size(groups[place]) < least or 0 < total < least:
            pooled.add(place)
            total += size(groups[place])
    shown = [group for place, group in enumerate(groups) if place not in pooled]
    return shown, [groups[place] for place in sorted(pooled)]
