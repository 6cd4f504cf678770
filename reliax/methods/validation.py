"""A model validator's figures, from sums that add up over days."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reliax.methods.calibration import BINS, equal_bins
from reliax.methods.cells import quantile_edges

_RANKS = 100
# The rows of an array of sums. The fourth is the squared error.
LOANS, DEFAULTS, PREDICTED = range(3)


@dataclass(frozen=True)
class Scales:
    """The ways in which scores are cut. Their bins lie side by side in one array of sums."""

    bands: np.ndarray  # inner edges
    ranks: np.ndarray

    @cached_property
    def places(self) -> dict[str, slice]:
        sizes = {
            "band": len(self.bands) + 1,
            "reliability": BINS,
            "bracket": BINS,
            "rank": len(self.ranks) + 1,
        }
        ends = np.cumsum(list(sizes.values()))
        return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}

    def edges(self, scale: str) -> np.ndarray:
        return np.concatenate([[0], self.bands, [1]]) if scale == "band" else np.linspace(0, 1, BINS + 1)

    def sums(self, scores: np.ndarray, brackets: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(4, bins), from each loan's score, its bracket as one number, and its label."""
        cuts = {
            "band": (np.searchsorted(self.bands, scores), scores),
            "reliability": (equal_bins(scores, BINS), scores),
            "bracket": (equal_bins(brackets, BINS), brackets),
            "rank": (np.searchsorted(self.ranks, scores), scores),
        }
        sums = np.zeros((4, self.places["rank"].stop))
        for name, (bins, predicted) in cuts.items():
            part = sums[:, self.places[name]]
            for row, weights in enumerate((None, labels, predicted, (predicted - labels) ** 2)):
                part[row] = np.bincount(bins, weights, part.shape[1])
        return sums


@dataclass(frozen=True)
class Auc:
    value: float
    variance: float


def fit_scales(calibration_scores: np.ndarray, bands: np.ndarray) -> Scales:
    return Scales(bands, quantile_edges(calibration_scores, _RANKS))


def jeffreys(defaults: np.ndarray, loans: np.ndarray, mean_scores: np.ndarray) -> np.ndarray:
    """The p-value of the claim that the true default rate is at most the mean score.

    >>> print(jeffreys(defaults=30, loans=1_000, mean_scores=0.02).round(5))
    0.01624
    """
    from scipy.special import betainc

    return betainc(defaults + 0.5, loans - defaults + 0.5, mean_scores)


def binned_error(sums: np.ndarray) -> float:
    """ECE over the bins of `sums`."""
    return float(np.abs(sums[DEFAULTS] - sums[PREDICTED]).sum() / sums[LOANS].sum())


def binned_auc(sums: np.ndarray) -> Auc | None:
    """With DeLong's variance. Scores in one bin count as tied. None with one class."""
    defaults, repayers = sums[DEFAULTS], sums[LOANS] - sums[DEFAULTS]
    bad, good = defaults.sum(), repayers.sum()
    if not bad or not good:
        return None
    outscored = (np.cumsum(repayers) - repayers / 2) / good
    outscoring = 1 - (np.cumsum(defaults) - defaults / 2) / bad
    value = defaults @ outscored / bad
    spread = defaults @ (outscored - value) ** 2 / bad**2 + repayers @ (outscoring - value) ** 2 / good**2
    return Auc(float(value), float(spread))


def fall_p_value(before: Auc, now: Auc) -> float | None:
    from scipy.special import ndtr

    spread = np.sqrt(before.variance + now.variance)
    return float(ndtr((now.value - before.value) / spread)) if spread else None
