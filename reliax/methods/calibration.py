"""How well probabilities match outcomes. All arrays are (n,)."""

import numpy as np

BINS = 15


def equal_bins(probabilities: np.ndarray, bins: int) -> np.ndarray:
    return np.minimum((probabilities * bins).astype(np.intp), bins - 1)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = BINS) -> float:
    """ECE: |default rate − mean probability| over equal-width bins, weighted by their size.

    From Naeini, Cooper and Hauskrecht 2015.

    >>> calibration_error(np.array([0.25, 0.25, 0.75, 0.75]), np.array([0, 1, 1, 1]))
    0.25
    """
    place = equal_bins(probabilities, bins)
    return float(np.abs(np.bincount(place, weights=labels - probabilities)).sum() / len(labels))


def brier(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean((probabilities - labels) ** 2))


def auc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    """The chance that a defaulter outscores a repayer, ties counting half. None with one class.

    >>> auc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1]))
    0.875
    """
    _, place, rows = np.unique(scores, return_inverse=True, return_counts=True)
    defaults = np.bincount(place, weights=labels, minlength=len(rows))
    repayers = rows - defaults
    pairs = defaults.sum() * repayers.sum()
    return float(defaults @ (np.cumsum(repayers) - repayers / 2) / pairs) if pairs else None
