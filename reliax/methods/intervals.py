"""Confidence bounds on a share."""

import math
from dataclasses import dataclass

import numpy as np

from reliax.methods.metrics import Z_95


@dataclass(frozen=True)
class Share:
    """With the ends of its exact 95% interval. All are None for a share of no rows."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def upper_bound(events: np.ndarray, rows: np.ndarray, risk: np.ndarray | float) -> np.ndarray:
    """Clopper and Pearson 1934: the true rate exceeds this in at most `risk` of samples."""
    from scipy.special import betaincinv

    others = rows - events
    return np.where(others > 0, betaincinv(events + 1, np.maximum(others, 1), 1 - risk), 1.0)


def share_with_interval(events: int, rows: int) -> Share:
    if not rows:
        return Share()
    others, high = upper_bound(np.array([rows - events, events]), np.array(rows), 0.025)
    return Share(events / rows, float(1 - others), float(high))


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """At 95%. An exact interval would need SciPy, which is slow to import."""
    share, pull = hits / trials, Z_95**2 / trials
    spread = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((share + pull / 2 - spread) / (1 + pull), 0), min((share + pull / 2 + spread) / (1 + pull), 1)
