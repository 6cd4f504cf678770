"""Old labelled rows, thinned so that they stand for today's applicants and today's repayment.

The weights are those of weighted conformal prediction (Tibshirani, Barber, Candès and Ramdas 2019). Keeping
each row with a chance in proportion to its weight gives an ordinary sample, which every other method takes.
"""

from dataclasses import dataclass

import numpy as np

MAX_WEIGHT = 20.0
# The heaviest rows, which hold this share of the weight, are all kept. Thinning the rest for their sake
# would leave too few.
_HEAVIEST = 0.2
_FOLDS = 4
_CLASSIFIER = {
    "objective": "binary",
    "num_leaves": 8,
    "min_data_in_leaf": 40,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}
_ROUNDS = 80


@dataclass(frozen=True)
class Likeness:
    weights: np.ndarray  # (reference,): how much commoner such a row is now
    strangers: float  # the share of recent rows beyond the reference's 99.8% point


def likeness(reference: np.ndarray, recent: np.ndarray) -> Likeness:
    """From a classifier of (m, fields) recent rows against (n, fields) reference ones.

    No row judges itself.
    """
    import lightgbm

    rows = np.vstack([reference, recent])
    is_recent = np.arange(len(rows)) >= len(reference)
    folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
    log_odds = np.empty(len(rows))
    for fold in range(_FOLDS):
        data = lightgbm.Dataset(rows[folds != fold], is_recent[folds != fold])
        model = lightgbm.train(_CLASSIFIER, data, _ROUNDS)
        log_odds[folds == fold] = model.predict(rows[folds == fold], raw_score=True)
    ratios = np.exp(log_odds) * len(reference) / len(recent)
    strangers = (ratios[is_recent] > np.quantile(ratios[~is_recent], 0.998)).mean()
    return Likeness(np.minimum(ratios[~is_recent], MAX_WEIGHT), float(strangers))


def score_weights(
    reference: np.ndarray, recent: np.ndarray, weights: np.ndarray, bins: int = 20
) -> np.ndarray:
    """The weights, adjusted so that the reference's (n,) scores are spread as the recent ones are."""
    edges = np.unique(np.quantile(recent, np.arange(1, bins) / bins, method="lower"))
    old, new = np.searchsorted(edges, reference), np.searchsorted(edges, recent)
    held = np.bincount(old, weights, len(edges) + 1)
    wanted = np.bincount(new, minlength=len(edges) + 1) / len(recent) * len(reference)
    return np.minimum(weights * wanted[old] / held[old], MAX_WEIGHT)


def thinned(weights: np.ndarray, risks: np.ndarray, labels: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """The places of a sample in which each row's chance is in proportion to its weight.

    `risks` is each row's probability of default. The sample's odds of default at each risk are `factor` times
    the rows' own. Rows are taken at even steps in order of outcome and risk, which adds almost no noise.

    >>> thinned(np.array([2.0, 2, 1, 1, 1, 1]), np.arange(6) / 10, np.zeros(6)).tolist()
    [0, 1, 2, 4]
    """
    heaviest = np.sort(weights)[::-1]
    ceiling = heaviest[np.searchsorted(np.cumsum(heaviest), _HEAVIEST * weights.sum())]
    chances = np.minimum(weights / ceiling, 1) * np.where(labels, factor, 1) / (1 + (factor - 1) * risks)
    order = np.lexsort((risks, labels))
    steps = np.floor(np.cumsum(chances[order] / chances.max()) + 0.5)
    return np.sort(order[np.diff(steps, prepend=0) > 0])
