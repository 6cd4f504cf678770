"""Split conformal sets for a binary outcome (Vovk, Gammerman and Shafer 2005)."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

# Indexed by `Thresholds.sets`: 1 for repay kept, plus 2 for default kept.
SET_NAMES = ("neither", "repay", "default", "both")


def conformal_rank(rows: int, coverage: float) -> int:
    """ceil((rows + 1) × coverage), exactly: in floating point, 100 × 0.55 lies above 55."""
    return math.ceil((rows + 1) * Fraction(str(coverage)))


def allowed_misses(rows: int, coverage: float) -> int:
    """How many of `rows` a threshold leaves out. Its true miss rate is Beta(that + 1, the rest)."""
    return max(rows - conformal_rank(rows, coverage), 0)


def holds(sets: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    """Whether each set, given as an index into `SET_NAMES`, holds that outcome."""
    return (sets >> labels) & 1 == 1


def errors(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One minus the probability that was given to what happened."""
    return np.where(labels == 1, 1 - scores, scores)


@dataclass(frozen=True)
class Thresholds:
    """The largest error at which each outcome is kept. The default keeps both and promises nothing."""

    repay: float = 1.0
    default: float = 1.0
    rows: int = 0
    thin: bool = True

    def sets(self, scores: np.ndarray) -> np.ndarray:
        """Each score's set, as an index into `SET_NAMES`."""
        return (scores <= self.repay) + 2 * (1 - scores <= self.default)


def fit_thresholds(
    scores: np.ndarray, labels: np.ndarray, coverage: float, per_class: bool = False
) -> Thresholds:
    """Thresholds whose sets hold the outcome for `coverage` of decisions like these (n,) rows.

    >>> thresholds = fit_thresholds(np.array([0.1, 0.2, 0.3, 0.6]), np.array([0, 0, 1, 1]), coverage=0.8)
    >>> [SET_NAMES[code] for code in thresholds.sets(np.array([0.1, 0.5, 0.9]))]
    ['repay', 'both', 'default']
    """
    observed = errors(scores, labels)
    samples = (observed[labels == 0], observed[labels == 1]) if per_class else (observed, observed)
    repay, default = (_ranked_error(sample, coverage) for sample in samples)
    return Thresholds(
        repay=1.0 if repay is None else repay,
        default=1.0 if default is None else default,
        rows=len(scores),
        thin=repay is None or default is None,
    )


def _ranked_error(observed: np.ndarray, coverage: float) -> float | None:
    rank = conformal_rank(len(observed), coverage)
    return float(np.partition(observed, rank - 1)[rank - 1]) if rank <= len(observed) else None
