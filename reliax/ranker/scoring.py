"""A trained ranker, and the scores that it gives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from reliax.config.ranker import RankerConfig
from reliax.errors import FeedError
from reliax.methods.psi import bin_counts, bin_edges
from reliax.progress import progress
from reliax.ranker.features import Design
from reliax.ranker.models import Isotonic, Logistic, Trees

# Accounts are encoded a slice at a time, so that memory stays flat however many there are.
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Scores:
    """One entry for each account."""

    raw: np.ndarray
    """The champion's log-odds. The queue sorts on these, since calibrated probabilities tie."""
    probability: np.ndarray


def decile_edges(raw: np.ndarray) -> tuple[float, ...]:
    return tuple(np.quantile(raw, np.arange(1, 10) / 10).tolist())


@dataclass(frozen=True)
class ScoreBins:
    """Bins of the raw score for PSI, frozen from the training rows."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, raw: np.ndarray) -> Self:
        edges = bin_edges(raw)
        return cls(tuple(edges.tolist()), tuple(bin_counts(raw, edges).tolist()))

    def count(self, raw: np.ndarray) -> np.ndarray:
        return bin_counts(raw, np.array(self.edges))


@dataclass(frozen=True)
class Ranker:
    """All that is needed to score and explain. A table of accounts has the columns `config.inputs`."""

    design: Design
    seed: int
    champion: Trees
    champion_calibration: Isotonic
    challenger: Logistic
    challenger_calibration: Isotonic
    decile_edges: tuple[float, ...]
    """The nine raw scores, rising, that cut the holdout into tenths."""
    score_bins: ScoreBins
    capacity_share: float
    """The share of accounts whose queue was worth most on the calibration rows."""

    @property
    def config(self) -> RankerConfig:
        return self.design.config

    def score(self, accounts: pa.Table) -> Scores:
        if absent := [name for name in self.config.inputs if name not in accounts.column_names]:
            raise FeedError(f"the ranker {self.config.name!r} needs the column {absent[0]!r}")
        raw = np.empty(len(accounts))
        with progress("Scoring", len(accounts)) as advance:
            for rows in self._slices(len(accounts)):
                raw[rows] = self.champion.raw_scores(self.design.matrix(accounts[rows]))
                advance(rows.stop - rows.start)
        return Scores(raw, self.champion_calibration(raw))

    def shap(self, accounts: pa.Table) -> np.ndarray:
        """The champion's SHAP values, as (accounts, features)."""
        values = np.empty((len(accounts), len(self.design.encodings)))
        with progress("Explaining", len(accounts)) as advance:
            for rows in self._slices(len(accounts)):
                matrix = self.design.matrix(accounts[rows])
                values[rows] = self.design.by_feature(self.champion.shap(matrix).values)
                advance(rows.stop - rows.start)
        return values

    def deciles(self, raw: np.ndarray) -> np.ndarray:
        """1 for a score among the riskiest tenth of the holdout, down to 10 for the safest."""
        return 10 - np.searchsorted(self.decile_edges, raw, side="right")

    def _slices(self, count: int) -> list[slice]:
        step = max(_CELLS_AT_ONCE // len(self.design.constraints), 2_000)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]
