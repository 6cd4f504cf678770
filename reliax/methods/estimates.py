"""What the brackets expect of outcomes that have not arrived."""

from dataclasses import dataclass

import numpy as np

from reliax.methods.conformal import holds
from reliax.methods.venn_abers import as_one_number


@dataclass(frozen=True)
class Estimate:
    default_rate: float
    default_rate_low: float
    default_rate_high: float
    coverage: float


def estimate_outcomes(sets: np.ndarray, low: np.ndarray, high: np.ndarray, decisions: np.ndarray) -> Estimate:
    """Over (k,) groups of decisions that share a set, as an index into `SET_NAMES`, and a bracket."""
    default = as_one_number(low, high)
    covered = holds(sets, 0) * (1 - default) + holds(sets, 1) * default
    return Estimate(*(float(np.average(value, weights=decisions)) for value in (default, low, high, covered)))
