"""Signals that order a review queue: the highest goes first. They never route. All arrays are (n,)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from reliax.methods.input_check import Inputs

MAX_AUDITOR_ROWS = 50_000
FAR_SHARE = 0.05
_ROUNDS = 120
_BOOSTING = {
    "objective": "binary",
    "max_depth": 4,
    "num_leaves": 16,
    "learning_rate": 0.05,
    "verbosity": -1,
    # The same rows must give the same trees on every worker.
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
}
# Indexed as `SET_NAMES`.
_SET_CREDIT = np.array([0.0, 1.0, 1.0, 0.45])


@dataclass(frozen=True)
class Auditor:
    """Boosted trees that predict whether the model, read at 0.5, is wrong."""

    trees: str  # LightGBM's text format, which holds no code

    def wrong(self, inputs: Inputs, scores: np.ndarray) -> np.ndarray:
        # Rounded, since machines differ in the last bit of exp, and a replay must not.
        return self._booster.predict(_features(inputs, scores), num_threads=1).round(9)

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)


def fit_auditor(inputs: Inputs, scores: np.ndarray, labels: np.ndarray) -> Auditor:
    import lightgbm

    rows = np.arange(0, len(scores), -(-len(scores) // MAX_AUDITOR_ROWS))
    wrong = (scores[rows] >= 0.5) != labels[rows]
    data = lightgbm.Dataset(_features(inputs.take(rows), scores[rows]), wrong.astype(np.int8))
    return Auditor(lightgbm.train(_BOOSTING, data, _ROUNDS).model_to_string())


def confidence(scores: np.ndarray) -> np.ndarray:
    return np.abs(2 * scores - 1)


def answer_p_values(rising_errors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The conformal p-value of the likelier outcome, among the calibration rows' errors."""
    smaller = np.searchsorted(rising_errors, np.minimum(scores, 1 - scores))
    return (len(rising_errors) - smaller + 1) / (len(rising_errors) + 1)


def criticality(
    scores: np.ndarray,
    answer_p: np.ndarray,
    sets: np.ndarray,
    input_p: np.ndarray,
    bracket_width: np.ndarray,
    wrong: np.ndarray,
) -> np.ndarray:
    """One minus a blend of six signs that a decision is sound, each from 0 to 1."""
    return 1 - (
        0.25 * confidence(scores)
        + 0.20 * np.minimum(answer_p / 0.5, 1)
        + 0.15 * _SET_CREDIT[sets]
        + 0.15 * input_p
        + 0.10 * (1 - np.minimum(bracket_width / 0.25, 1))
        + 0.15 * (1 - np.minimum(wrong / 0.5, 1))
    )


def farthest_first(scores: np.ndarray, distances: np.ndarray, input_p: np.ndarray) -> np.ndarray:
    """Over 1 for inputs beyond the reference's 95th percentile. The rest go by confidence."""
    return np.where(input_p < FAR_SHARE, 1 + distances, 1 - confidence(scores))


def _features(inputs: Inputs, scores: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs.amounts, inputs.codes, scores, confidence(scores)])
