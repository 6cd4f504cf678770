"""How well probabilities match outcomes. All arrays are (n,)."""

import numpy as np


def equal_bins(probabilities: np.ndarray, bins: int) -> np.ndarray:
    return np.minimum((probabilities * bins).astype(np.intp), bins - 1)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 15) -> float:
    """ECE: |default rate − mean probability| over equal-width bins, weighted by their size."""
    place = equal_bins(probabilities, bins)
    return float(np.abs(np.bincount(place, weights=labels - probabilities)).sum() / len(labels))


def brier(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean((probabilities - labels) ** 2))


def auc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    """The chance that a defaulter outscores a repayer, ties counting half. None with one class."""
    _, place, rows = np.unique(scores, return_inverse=True, return_counts=True)
    defaults = np.bincount(place, weights=labels, minlength=len(rows))
    repayers = rows - defaults
    pairs = defaults.sum() * repayers.sum()
    return float(defaults @ (np.cumsum(repayers) - repayers / 2) / pairs) if pairs else None
