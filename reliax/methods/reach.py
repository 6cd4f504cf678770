"""The range of scores that the labelled rows speak for."""

import numpy as np

_STRANDED_ROWS = 10
_SLACK = 0.25
# A tail is unreached where outcomes are under a quarter as common as among mid-range booked loans.
_SPARSE = 0.25
# The outcomes by which a tail must fall short of even that. Chance gives as many 1 time in 10,000.
_SHORTFALL = 2.4


def score_reach(scores: np.ndarray, labelled: np.ndarray) -> tuple[float, float]:
    """Where applicants with no outcome lie beyond the labelled rows, as declines do, the range stops there.

    A few outcomes among many declines, as manual overrides give, do not extend it. Elsewhere chance
    alone puts a few new scores past the ends, so they get a quarter of the range as slack.

    Both arrays are (n,). Here only scores up to 0.3 were booked:

    >>> scores = np.arange(1_000) / 1_000
    >>> score_reach(scores, labelled=scores <= 0.3)
    (0.0, 0.3)
    """
    values, places, rows = np.unique(scores, return_inverse=True, return_counts=True)
    outcomes = np.bincount(places, labelled)
    first, middle, last = np.searchsorted(np.cumsum(outcomes), np.array([0.25, 0.5, 0.75]) * outcomes.sum())
    usual = outcomes[first : last + 1].sum() / rows[first : last + 1].sum()
    shortfall = _SPARSE * usual * rows - outcomes
    start, end = _unreached(shortfall[:middle]), len(values) - _unreached(shortfall[:middle:-1])
    low, high = values[start:end][outcomes[start:end] > 0][[0, -1]]
    slack = _SLACK * (high - low)
    if np.count_nonzero(scores < low) < _STRANDED_ROWS:
        low = max(low - slack, 0.0)
    if np.count_nonzero(scores > high) < _STRANDED_ROWS:
        high = min(high + slack, 1.0)
    return float(low), float(high)


def _unreached(shortfall: np.ndarray) -> int:
    """How many distinct scores, counted from one end, make the tail that falls furthest short."""
    totals = np.append(_SHORTFALL, np.cumsum(shortfall))
    return int(totals.argmax())
