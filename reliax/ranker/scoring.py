"""A trained ranker, and the scores that it gives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from reliax.config.ranker import RankerConfig
from reliax.methods.psi import bin_counts, bin_edges
from reliax.ranker.features import Design
from reliax.ranker.models import Isotonic, Logistic, Trees


@dataclass(frozen=True)
class Scores:
    """One entry for each account."""

    raw: np.ndarray
    """The champion's log-odds. The queue sorts on these, since calibrated probabilities tie."""
    probability: np.ndarray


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
        raw = self.design.raw_scores(self.champion, accounts)
        return Scores(raw, self.champion_calibration(raw))

    def deciles(self, raw: np.ndarray) -> np.ndarray:
        """1 for a score among the riskiest tenth of the holdout, down to 10 for the safest."""
        return 10 - np.searchsorted(self.decile_edges, raw, side="right")
