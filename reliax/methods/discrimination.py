"""How well scores rank defaulters above repayers, and how they map to default rates.

`goods` and `bads` are (k,) counts in order of score, in which only ties, or only repayers, share a place.
So every figure is exact.
"""

from dataclasses import dataclass

import numpy as np

_NEWTON_STEPS = 50
# Keeps a fit finite where the scores separate the classes, or are all one value.
_RIDGE = 0.01


@dataclass(frozen=True)
class Statistic:
    value: float
    variance: float


@dataclass(frozen=True)
class OddsCurve:
    """A straight line from a score's log odds to an event's."""

    intercept: float
    slope: float

    def rates(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-self.intercept - self.slope * log_odds(scores)))


def log_odds(scores: np.ndarray) -> np.ndarray:
    scores = np.clip(scores, 1e-6, 1 - 1e-6)
    return np.log(scores / (1 - scores))


def _placements(goods: np.ndarray, bads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each score: the share of repayers below it, and of defaulters above it. Ties count half."""
    return (np.cumsum(goods) - goods / 2) / goods.sum(), 1 - (np.cumsum(bads) - bads / 2) / bads.sum()


def gini(goods: np.ndarray, bads: np.ndarray) -> Statistic:
    """2 × AUC − 1, with the variance of DeLong, DeLong and Clarke-Pearson 1988.

    >>> gini(goods=np.array([1, 1, 0]), bads=np.array([0, 1, 1])).value
    0.75
    """
    good, bad = goods.sum(), bads.sum()
    below, above = _placements(goods, bads)
    auc = bads @ below / bad
    spread = bads @ (below - auc) ** 2 / bad / max(bad - 1, 1)
    spread += goods @ (above - auc) ** 2 / good / max(good - 1, 1)
    return Statistic(float(2 * auc - 1), float(4 * spread))


def ks(goods: np.ndarray, bads: np.ndarray) -> Statistic:
    """The widest gap between the classes' distributions, with the variance at that score."""
    good, bad = np.cumsum(goods) / goods.sum(), np.cumsum(bads) / bads.sum()
    at = np.argmax(np.abs(good - bad))
    spread = good[at] * (1 - good[at]) / goods.sum() + bad[at] * (1 - bad[at]) / bads.sum()
    return Statistic(float(abs(good[at] - bad[at])), max(float(spread), 0.0))


def gini_difference(first: np.ndarray, second: np.ndarray, labels: np.ndarray) -> Statistic:
    """The second scores' Gini less the first's, on the same (n,) loans: DeLong's paired test."""
    gaps, bad = np.zeros(len(labels)), labels == 1
    for sign, scores in ((-1, first), (1, second)):
        _, place = np.unique(scores, return_inverse=True)
        below, above = _placements(np.bincount(place, ~bad), np.bincount(place, bad))
        gaps += sign * np.where(bad, below[place], above[place])
    spread = sum(side.var() / max(len(side) - 1, 1) for side in (gaps[bad], gaps[~bad]))
    return Statistic(float(2 * gaps[bad].mean()), float(4 * spread))


def fit_odds_curve(scores: np.ndarray, events: np.ndarray) -> OddsCurve:
    """Logistic regression, by Newton's method from a flat line."""
    odds = log_odds(scores)
    centre = odds.mean()
    inputs = np.stack([np.ones(len(odds)), odds - centre])
    line = np.array([log_odds(events.mean()), 0.0])
    for _ in range(_NEWTON_STEPS):
        rates = 1 / (1 + np.exp(-line @ inputs))
        curvature = inputs * (rates * (1 - rates)) @ inputs.T + _RIDGE * np.eye(2)
        step = np.linalg.solve(curvature, inputs @ (events - rates) - _RIDGE * line * [0, 1])
        line += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-8:
            break
    return OddsCurve(float(line[0] - line[1] * centre), float(line[1]))


def odds_factor(rates: np.ndarray, events: float) -> float:
    """What each of these odds must be multiplied by, for the rates to add up to `events`.

    >>> round(odds_factor(np.array([0.2, 0.2]), events=1.0), 6)
    4.0
    """
    odds, shift = log_odds(rates), 0.0
    for _ in range(_NEWTON_STEPS):
        moved = 1 / (1 + np.exp(-odds - shift))
        step = (events - moved.sum()) / (moved @ (1 - moved) + _RIDGE)
        shift += min(max(step, -0.5), 0.5)
        if abs(step) < 1e-9:
            break
    return float(np.exp(shift))


def best_cutoff(scores: np.ndarray, approved: np.ndarray) -> float:
    """The highest score to approve that contradicts the fewest decisions. The scores are in order."""
    saved = np.cumsum(np.where(approved, 1, -1))
    ends = np.flatnonzero(np.diff(scores, append=np.inf))
    best = ends[np.argmax(saved[ends])]
    return float(scores[best]) if saved[best] >= 0 else -np.inf
