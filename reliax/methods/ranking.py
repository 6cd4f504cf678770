"""How well a score orders accounts, and what a queue in that order is worth."""

from dataclasses import dataclass

import numpy as np

from reliax.methods.intervals import Z_95


@dataclass(frozen=True)
class Interval:
    """A 95% confidence interval."""

    low: float
    high: float


def defaults_caught(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Entry k is the number of defaults among the k highest scores, for k from 0 to n.

    Tied accounts share their defaults evenly, so the order of the rows plays no part.

    >>> defaults_caught(np.array([0.9, 0.5, 0.5, 0.1]), np.array([1, 1, 0, 0])).tolist()
    [0.0, 1.0, 1.5, 2.0, 2.0]
    """
    _, ties, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    accounts, defaults = np.r_[0, np.cumsum(sizes)], np.r_[0, np.cumsum(np.bincount(ties, labels))]
    return np.interp(np.arange(len(scores) + 1), accounts, defaults)


def queue_values(caught: np.ndarray, saving: float, cost: float) -> np.ndarray:
    """Entry k is the worth of working the first k accounts, given the defaults among them."""
    return caught * saving - np.arange(len(caught)) * cost


def kolmogorov_smirnov(caught: np.ndarray) -> float:
    """The widest gap between the shares of defaulters and of repayers that a cut-off reaches."""
    repayers = np.arange(len(caught)) - caught
    return float(np.abs(caught / caught[-1] - repayers / repayers[-1]).max())


def auc_interval(scores: np.ndarray, labels: np.ndarray, minus: np.ndarray | None = None) -> Interval:
    """For the AUC, or for its lead over the scores `minus` on the same rows (DeLong and others 1988)."""
    bad = labels == 1
    placements = _placements(scores, bad) - (0 if minus is None else _placements(minus, bad))
    error = np.sqrt(sum(placements[rows].var(ddof=1) / rows.sum() for rows in (bad, ~bad)))
    centre = placements[bad].mean()
    return Interval(float(max(centre - Z_95 * error, -1)), float(min(centre + Z_95 * error, 1)))


def _placements(scores: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class against which it is ordered rightly. A tie is half."""

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2 / len(others)

    return np.where(bad, share_below(scores, scores[~bad]), 1 - share_below(scores, scores[bad]))


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Marks the `count` highest scores, and any that tie with the last of them."""
    if count == 0:
        return np.zeros(len(scores), bool)
    return scores >= np.partition(scores, -count)[-count]
