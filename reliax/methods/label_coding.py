"""Whether the loans that share a label are the good ones, going by their scores."""

import numpy as np

# True defaults fall this far below their expected mean in under 1% of files.
_STANDARD_ERRORS = 2.5


def score_like_good_loans(scores: np.ndarray, named: np.ndarray) -> bool:
    """The named loans' mean score is nearer to that of good loans, and too low for defaults.

    Both are (n,). A loan is among the defaults in proportion to its score, and among the good
    loans in proportion to the rest.
    """
    if not named.any() or np.ptp(scores) == 0:
        return False
    of_bad, of_good = np.average(scores, weights=scores), np.average(scores, weights=1 - scores)
    error = np.sqrt(np.average((scores - of_bad) ** 2, weights=scores) / named.sum())
    return bool(scores[named].mean() < min((of_bad + of_good) / 2, of_bad - _STANDARD_ERRORS * error))
