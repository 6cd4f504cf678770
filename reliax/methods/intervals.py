"""Confidence bounds on a share."""

import math

import numpy as np

_Z_95 = 1.959963984540054


def upper_bound(events: np.ndarray, rows: np.ndarray, risk: np.ndarray | float) -> np.ndarray:
    """Clopper-Pearson: the true rate exceeds this in at most `risk` of samples."""
    from scipy.special import betaincinv

    others = rows - events
    return np.where(others > 0, betaincinv(events + 1, np.maximum(others, 1), 1 - risk), 1.0)


def share_with_interval(events: int, rows: int) -> tuple[float, float, float] | tuple[None, None, None]:
    """The share, and the ends of its exact 95% interval."""
    if not rows:
        return None, None, None
    others, high = upper_bound(np.array([rows - events, events]), np.array(rows), 0.025)
    return events / rows, float(1 - others), float(high)


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """At 95%. An exact interval would need SciPy, which is slow to import."""
    share, pull = hits / trials, _Z_95**2 / trials
    spread = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((share + pull / 2 - spread) / (1 + pull), 0), min((share + pull / 2 + spread) / (1 + pull), 1)
