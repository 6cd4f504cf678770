"""How one model did on the holdout."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reliax.config.ranker import Economics
from reliax.methods.calibration import auc, brier, calibration_error
from reliax.methods.ranking import (
    Interval,
    auc_interval,
    defaults_caught,
    kolmogorov_smirnov,
    queue_values,
)


@dataclass(frozen=True)
class Decile:
    accounts: int
    defaults: float
    """Not always whole: accounts that tie across a boundary share their defaults."""
    probability: float
    uncalibrated_probability: float

    @property
    def default_rate(self) -> float:
        return self.defaults / self.accounts


@dataclass(frozen=True)
class Capacity:
    """A queue of the riskiest holdout accounts."""

    accounts: int
    defaults: float
    value: float
    expected_value: float
    """What the calibrated probabilities foretold."""


@dataclass(frozen=True)
class Performance:
    auc: float
    auc_interval: Interval
    pr_auc: float
    ks: float
    top_decile_lift: float
    brier: float
    ece: float
    ece_uncalibrated: float
    ece_10_bins: float
    ece_10_bins_uncalibrated: float
    deciles: tuple[Decile, ...]
    """Riskiest first."""
    capacities: tuple[Capacity, ...]
    """Entry k is the queue of k percent of the holdout."""
    chosen_capacity: Capacity


def measure(
    raw: np.ndarray, probability: np.ndarray, labels: np.ndarray, economics: Economics, capacity_share: float
) -> Performance:
    from scipy.special import expit
    from sklearn.metrics import average_precision_score

    uncalibrated, order = expit(raw), np.argsort(-raw)
    caught = defaults_caught(raw, labels)
    values = queue_values(caught, economics.saving, economics.cost)
    expected = queue_values(np.r_[0, np.cumsum(probability[order])], economics.saving, economics.cost)

    def capacity(share: float) -> Capacity:
        size = round(share * len(raw))
        return Capacity(size, float(caught[size]), float(values[size]), float(expected[size]))

    def decile(number: int) -> Decile:
        start, stop = number * len(raw) // 10, (number + 1) * len(raw) // 10
        means = (float(each[order[start:stop]].mean()) for each in (probability, uncalibrated))
        return Decile(stop - start, float(caught[stop] - caught[start]), *means)

    deciles = tuple(map(decile, range(10)))
    return Performance(
        auc=cast(float, auc(raw, labels)),
        auc_interval=auc_interval(raw, labels),
        pr_auc=float(average_precision_score(labels, raw)),
        ks=kolmogorov_smirnov(caught),
        top_decile_lift=deciles[0].default_rate / float(labels.mean()),
        brier=brier(probability, labels),
        ece=calibration_error(probability, labels),
        ece_uncalibrated=calibration_error(uncalibrated, labels),
        ece_10_bins=calibration_error(probability, labels, bins=10),
        ece_10_bins_uncalibrated=calibration_error(uncalibrated, labels, bins=10),
        deciles=deciles,
        capacities=tuple(capacity(percent / 100) for percent in range(101)),
        chosen_capacity=capacity(capacity_share),
    )
