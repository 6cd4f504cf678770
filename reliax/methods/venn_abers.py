"""Inductive Venn-Abers brackets (Vovk, Petej and Fedorova 2015)."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Brackets:
    """Both isotonic fits for every gap between, and every tie with, the k distinct scores."""

    scores: np.ndarray  # (k,), rising
    low: np.ndarray  # (k + 1,), indexed by how many of `scores` are at most p
    high: np.ndarray  # (k + 1,), indexed by how many are under p

    def at(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        under = np.searchsorted(self.scores, scores)
        tied = self.scores.take(under, mode="clip") == scores
        return self.low[under + tied], self.high[under]

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return as_one_number(*self.at(scores))


def as_one_number(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A bracket's single probability of default."""
    return high / (1 - low + high)


def fit_brackets(scores: np.ndarray, labels: np.ndarray) -> Brackets:
    """From (n,) calibration rows. A bracket is the isotonic fit with a repayer added, and with a defaulter.

    >>> brackets = fit_brackets(np.array([0.1, 0.2, 0.3, 0.6]), np.array([0, 0, 1, 1]))
    >>> brackets.at(np.array([0.2]))
    (array([0.]), array([0.5]))
    """
    distinct, place, rows = np.unique(scores, return_inverse=True, return_counts=True)
    defaults = np.bincount(place, weights=labels, minlength=len(distinct))
    high = _fit_with_one_more(defaults, rows)
    # Adding a repayer is the mirror image of adding a defaulter.
    low = 1 - _fit_with_one_more((rows - defaults)[::-1], rows[::-1])[::-1]
    return Brackets(distinct, np.append(0.0, low), np.append(high, 1.0))


def _fit_with_one_more(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The isotonic fit at each score, once one more event is added there.

    The fit at i is the largest, over starts a ≤ i, of the least (events + 1) / (rows + 1) over
    runs from a. That least run always ends where a block of the plain isotonic fit ends, and
    there are few of those.
    """
    from scipy.optimize import isotonic_regression

    events_before, rows_before = np.append(0, np.cumsum(events)), np.append(0, np.cumsum(rows))
    least = np.ones(len(rows))
    for end in isotonic_regression(events / rows, weights=rows).blocks[1:]:
        rates = (events_before[end] - events_before[:end] + 1) / (rows_before[end] - rows_before[:end] + 1)
        np.minimum(least[:end], rates, out=least[:end])
    return np.maximum.accumulate(least)
