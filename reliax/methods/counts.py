"""What a metric sees of one slice of one period."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reliax.methods import discrimination
from reliax.methods.discrimination import Statistic
from reliax.methods.forecast import Forecast


@dataclass(frozen=True)
class Counts:
    """Some of a book's decisions. Each count is taken when a metric first asks for it.

    The columns are (n,), in order of score: `score`, `band` (from 0), `approved` and `overridden` (1, 0, or
    -1 where the lender's decision is unknown), `exposure` (NaN where unknown), and for a metric of outcomes
    `label`. Calibration rows have a `weight`, which makes them resemble the loans that get outcomes.
    """

    columns: Mapping[str, np.ndarray]
    rows: np.ndarray  # in order
    days: int = 0  # the calendar days that they span
    forecast: Forecast | None = None  # of their default rate, while they are immature

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray) -> "Counts":
        """Those of these loans, in any order, that have a label."""
        order = np.argsort(scores)
        return cls({"score": scores[order], "label": labels[order]}, np.flatnonzero(labels[order] >= 0))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._taken:
            self._taken[name] = self.columns[name].take(self.rows)
        return self._taken[name]

    @cached_property
    def _taken(self) -> dict[str, np.ndarray]:
        return {}

    @property
    def scores(self) -> np.ndarray:
        return self["score"]

    @cached_property
    def weights(self) -> np.ndarray:
        return self["weight"] if "weight" in self.columns else np.ones(len(self.rows))

    @cached_property
    def n(self) -> float:
        return float(self.weights.sum() if "weight" in self.columns else len(self.rows))

    @cached_property
    def defaults(self) -> float:
        return self._total(self["label"])

    @cached_property
    def expected(self) -> float:
        """The defaults that the scores predict."""
        return self._total(self.scores)

    @cached_property
    def by_score(self) -> tuple[np.ndarray, np.ndarray]:
        """The repayers and the defaulters at each defaulter's score, and between each two of those."""
        return self._split(self["label"])

    @cached_property
    def gini(self) -> Statistic | None:
        return discrimination.gini(*self.by_score) if self._has_both_classes else None

    @cached_property
    def ks(self) -> Statistic | None:
        return discrimination.ks(*self.by_score) if self._has_both_classes else None

    @cached_property
    def implied_gini(self) -> float:
        """The Gini that these scores would have if each were the true default rate."""
        return discrimination.gini(*self._split(np.clip(self.scores, 1e-6, 1 - 1e-6))).value

    @cached_property
    def mean_score(self) -> Statistic:
        mean = self.expected / self.n
        return Statistic(mean, self._total((self.scores - mean) ** 2) / self.n**2)

    def by_band(self, bands: int = 0) -> np.ndarray:
        return np.pad(self._by_band, (0, max(bands - len(self._by_band), 0)))

    @cached_property
    def _by_band(self) -> np.ndarray:
        return np.bincount(self["band"], self["weight"] if "weight" in self.columns else None)

    def _total(self, values: np.ndarray) -> float:
        return float(self.weights @ values if "weight" in self.columns else values.sum())

    def share(self, flag: str, by_amount: bool = False) -> tuple[float, float]:
        """The rows with that flag, and those for which it is known.

        By amount, both are scaled to the effective sample size (Kish 1965), so that an interval fits them.
        """
        flags = self[flag]
        if flags.max(initial=-1) < 0:
            return 0.0, 0.0
        weights = self["exposure"] if by_amount else self.weights
        known = (flags >= 0) & (weights > 0)
        if not known.all():
            flags, weights = flags[known], weights[known]
        scale = weights.sum() / (weights @ weights) if by_amount and len(weights) else 1.0
        return float(scale * (weights @ flags)), float(scale * weights.sum())

    @property
    def _has_both_classes(self) -> bool:
        return min(self.defaults, self.n - self.defaults) > 0.5

    def _split(self, bad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Repayers with no defaulter between them rank alike, and joining them saves most of the work.
        cuts, of_bad = np.zeros(len(bad) + 1, bool), self.scores[bad > 0]
        cuts[0] = cuts[self.scores.searchsorted(of_bad)] = cuts[self.scores.searchsorted(of_bad, "right")] = (
            True
        )
        starts = np.flatnonzero(cuts[:-1])
        bads = np.add.reduceat(self.weights * bad, starts)
        return np.add.reduceat(self.weights, starts) - bads, bads
