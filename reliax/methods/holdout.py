"""Which decisions a candidate is fitted on, and which it is tested on. Days are integers."""

import numpy as np

from reliax.methods.labels import is_complete
from reliax.methods.venn_abers import fit_brackets

LATER_SHARE = 0.3
COHORT_ROWS = 200
# A change in the odds of default counts from 4 standard errors and a factor of 1.3.
CHANGE_Z, CHANGE_ODDS = 4.0, 1.3
# The variance on each side of a change that the normal approximation needs: about so many defaults.
_LEAST_VARIANCE = 10


def complete_days(due: np.ndarray, arrived: np.ndarray, completeness: float) -> np.ndarray:
    """For each day, oldest first: whether its cohort has enough of its due outcomes.

    Small days are pooled, or a feed that loses one outcome in ten would still have complete ones.
    The newest days are judged singly, since their outcomes may yet be on the way.
    """
    complete = np.zeros(len(due), bool)
    alone = np.flatnonzero(is_complete(arrived, due, completeness) & (due > 0))
    if len(alone):
        waiting = np.flatnonzero(due[alone[-1] + 1 :])
        end = alone[-1] + 1 + waiting[0] if len(waiting) else len(due)
        before = np.cumsum(due[:end]) - due[:end]
        cohorts = np.minimum(before // COHORT_ROWS, max(due[:end].sum() // COHORT_ROWS - 1, 0))
        pooled = is_complete(
            np.bincount(cohorts, arrived[:end]), np.bincount(cohorts, due[:end]), completeness
        )
        complete[:end] = pooled[cohorts]
    return complete


def last_change(days: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> int | None:
    """The first day since which loans of the same score have gone bad more, or less, often than before.

    Each day is tried as the cut, by a score test for a shift in the log odds. The search is then made
    again after the best cut.
    """
    expected = fit_brackets(scores, labels).probability(scores)
    distinct, places = np.unique(days, return_inverse=True)
    surplus = np.cumsum(np.bincount(places, labels - expected))
    variance = np.cumsum(np.bincount(places, expected * (1 - expected)))
    share = variance / variance[-1]
    surplus, variance = np.abs(surplus - share * surplus[-1]), variance * (1 - share)
    cuts = np.flatnonzero(variance >= _LEAST_VARIANCE)
    if not len(cuts):
        return None
    cut = cuts[(surplus[cuts] / np.sqrt(variance[cuts])).argmax()]
    if surplus[cut] < max(CHANGE_Z * np.sqrt(variance[cut]), np.log(CHANGE_ODDS) * variance[cut]):
        return None
    since = days > distinct[cut]
    return last_change(days[since], scores[since], labels[since]) or int(distinct[cut + 1])


def later_rows(days: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Marks the latest rows, which hold `LATER_SHARE` of the `counted` ones.

    The day that the cut falls in is divided at random, since its evening is not like its morning.
    """
    shuffled = np.random.default_rng(0).permutation(len(days))
    newest_first = shuffled[np.argsort(-days[shuffled], kind="stable")]
    later = np.empty(len(days), bool)
    later[newest_first] = np.cumsum(counted[newest_first]) <= LATER_SHARE * counted.sum()
    return later
