"""A measured piece of a batch, waiting to be sealed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import numpy as np
import pyarrow as pa

from reliax import archive
from reliax.scratch import Scratch, Slot


@dataclass(frozen=True)
class RowCount:
    source_file: str
    day: date | None
    problem: str | None
    rows: int


@dataclass(frozen=True)
class BinCount:
    bundle_id: str
    day: date
    counts: list[list[int]]


@dataclass(frozen=True)
class Tally:
    """A part's aggregates: all that must be known before any row of the batch is routed."""

    rows: list[RowCount]
    notices: tuple[str, ...]
    drift_counts: dict[str, np.ndarray]  # by bundle
    bin_counts: list[BinCount]


def rows_by_file_and_day(tallies: Iterable[Tally]) -> Counter[tuple[str, date | None]]:
    rows: Counter[tuple[str, date | None]] = Counter()
    for count in (count for tally in tallies for count in tally.rows):
        rows[count.source_file, count.day] += count.rows
    return rows


@dataclass(frozen=True)
class Ranked:
    """What a ranker adds to a part."""

    contenders: pa.Table  # each day's riskiest, with their inputs
    turns: pa.Table
    staggered: bool  # the turns were taken as those of the monitor's first batch
    score_counts: dict[str, list[int]]  # by ISO day


@dataclass(frozen=True)
class Measured:
    records: pa.Table
    findings: pa.Table
    places: np.ndarray  # each record's index into `findings`
    commitments: bytes
    packed_inputs: bytes
    ranked: Ranked | None = None


@dataclass(frozen=True)
class Part:
    measured: Measured | None
    quarantine: pa.Table


class Stage(Protocol):
    """A batch's parts, in order."""

    @property
    def tallies(self) -> list[Tally]: ...

    def parts(self) -> Iterator[Part]: ...


class LocalStage(Scratch):
    """The stage of a batch that one process measures."""

    def __init__(self) -> None:
        super().__init__()
        self.tallies: list[Tally] = []
        self._slots: list[Slot] = []

    def add(self, tally: Tally, part: Part) -> None:
        self.tallies.append(tally)
        self._slots.append(self.put(archive.dump(part)))

    def parts(self) -> Iterator[Part]:
        return (archive.load(Part, self.get(slot)) for slot in self._slots)
