"""A model validator's figures, from sums that add up over days."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reliax.methods.calibration import BINS, equal_bins
from reliax.methods.cells import quantile_edges

_PERCENTILES = 100
# Scores that leave the calibration's range are still told apart, by steps of an eighth in log odds.
_LOG_ODDS = np.arange(-12, 6, 0.125)
# The rows of an array of sums. The last holds squared errors, but for `rank` the squared scores.
LOANS, DEFAULTS, PREDICTED, SQUARES = range(4)


@dataclass(frozen=True)
class Scales:
    """The ways in which scores are cut. Their bins lie side by side in one array of sums."""

    bands: np.ndarray  # inner edges
    ranks: np.ndarray

    @cached_property
    def places(self) -> dict[str, slice]:
        sizes = {
            "band": len(self.bands) + 1,
            "score": BINS,
            "bracket": BINS,
            "rank": len(self.ranks) + 1,
        }
        ends = np.cumsum(list(sizes.values()))
        return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}

    def edges(self, scale: str) -> np.ndarray:
        return np.concatenate([[0], self.bands if scale == "band" else self.ranks, [1]])

    def sums(self, scores: np.ndarray, brackets: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(4, bins), from each loan's score, its bracket as one number, and its label."""
        cuts = {
            "band": (np.searchsorted(self.bands, scores), scores),
            "score": (equal_bins(scores, BINS), scores),
            "bracket": (equal_bins(brackets, BINS), brackets),
            "rank": (np.searchsorted(self.ranks, scores), scores),
        }
        sums = np.zeros((4, self.places["rank"].stop))
        for name, (bins, predicted) in cuts.items():
            part = sums[:, self.places[name]]
            squares = (predicted if name == "rank" else predicted - labels) ** 2
            for row, weights in enumerate((None, labels, predicted, squares)):
                part[row] = np.bincount(bins, weights, part.shape[1])
        return sums


@dataclass(frozen=True)
class Auc:
    value: float
    variance: float


def fit_scales(calibration_scores: np.ndarray, bands: np.ndarray) -> Scales:
    percentiles, grid = quantile_edges(calibration_scores, _PERCENTILES), 1 / (1 + np.exp(-_LOG_ODDS))
    return Scales(
        bands,
        np.union1d(
            percentiles, grid[(grid < percentiles.min(initial=1)) | (grid > percentiles.max(initial=0))]
        ),
    )


def equal_count_starts(loans: np.ndarray) -> np.ndarray:
    """Where to cut a row of bins, so as to join them into at most `BINS` of about equal count."""
    parts = np.floor((np.cumsum(loans) - loans / 2) * BINS / loans.sum())
    held = np.flatnonzero(loans)
    return np.append(0, held[1:][np.diff(parts[held]) > 0])


def tie_error(sums: np.ndarray) -> float:
    """The most that `binned_auc` can be wrong by: half of the pairs that share a bin of unequal scores."""
    loans, defaults = sums[LOANS], sums[DEFAULTS]
    unequal = ~np.isclose(sums[SQUARES] * loans, sums[PREDICTED] ** 2, rtol=1e-11, atol=0)
    pairs = defaults.sum() * (loans - defaults).sum()
    return float((defaults * (loans - defaults))[unequal].sum() / 2 / pairs) if pairs else 0.0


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
