"""The range of scores that the labelled rows speak for."""

import numpy as np

_STRANDED_ROWS = 10
_SLACK = 0.25


def score_reach(scores: np.ndarray, labelled: np.ndarray) -> tuple[float, float]:
    """Where applicants with no outcome lie beyond the labelled rows, as declines do, the range stops there.

    Elsewhere chance alone puts a few new scores past the ends, so they get a quarter of the range as slack.
    """
    low, high = scores[labelled].min(), scores[labelled].max()
    slack = _SLACK * (high - low)
    if np.count_nonzero(scores < low) < _STRANDED_ROWS:
        low = max(low - slack, 0.0)
    if np.count_nonzero(scores > high) < _STRANDED_ROWS:
        high = min(high + slack, 1.0)
    return float(low), float(high)
