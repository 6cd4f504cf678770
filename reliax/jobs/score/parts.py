"""A measured piece of a batch, waiting to be sealed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from tempfile import SpooledTemporaryFile
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from reliax import archive
from reliax.errors import ReliaxError

_KEPT_IN_MEMORY = 2**27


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


@dataclass(frozen=True)
class Measured:
    records: pa.Table
    findings: pa.Table
    places: np.ndarray  # each record's index into `findings`
    commitments: bytes
    packed_inputs: bytes


@dataclass(frozen=True)
class Part:
    measured: Measured | None
    quarantine: pa.Table


class Stage(Protocol):
    """A batch's parts, in order."""

    @property
    def tallies(self) -> list[Tally]: ...

    def parts(self) -> Iterator[Part]: ...


class LocalStage:
    """The stage of a batch that one process measures. A large one waits in a nameless temporary file."""

    def __init__(self) -> None:
        self.tallies: list[Tally] = []
        self._sizes: list[int] = []
        self._file = SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, tally: Tally, part: Part) -> None:
        self.tallies.append(tally)
        try:
            self._sizes.append(self._file.write(archive.dump(part)))
        except OSError as error:
            raise ReliaxError(f"staging the batch needs more room in TMPDIR: {error.strerror}") from None

    def parts(self) -> Iterator[Part]:
        self._file.seek(0)
        return (archive.load(Part, self._file.read(size)) for size in self._sizes)
