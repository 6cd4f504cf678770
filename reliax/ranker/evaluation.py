"""Every figure on the model card, measured once when the ranker is trained."""

from dataclasses import dataclass
from datetime import date
from typing import cast

import numpy as np

from reliax.methods.calibration import auc, brier, calibration_error
from reliax.methods.fairness import PRIORITY_SHARE, Audit, audit
from reliax.methods.psi import psi
from reliax.methods.ranking import (
    Interval,
    auc_interval,
    defaults_caught,
    highest,
    kolmogorov_smirnov,
    queue_values,
)
from reliax.methods.splits import Split
from reliax.ranker.accounts import TrainingData
from reliax.ranker.scoring import Ranker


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


@dataclass(frozen=True)
class SplitSummary:
    """The training, calibration or holdout rows."""

    rows: int
    defaults: int
    first_day: date | None
    last_day: date | None
    auc: float | None
    score_counts: tuple[int, ...]
    """The rows in each of the ranker's score bins."""
    score_psi: float
    """Against the training rows."""


@dataclass(frozen=True)
class Driver:
    """A feature or a reason group, with its mean absolute SHAP value in each model."""

    name: str
    champion: float
    challenger: float


@dataclass(frozen=True)
class Evaluation:
    training: SplitSummary
    calibration: SplitSummary
    holdout: SplitSummary
    unlabelled_rows: int
    returning_rows: int
    """Holdout rows whose account also has an earlier training or calibration row."""
    champion: Performance
    challenger: Performance
    auc_lead: Interval
    """The champion's AUC minus the challenger's."""
    features: tuple[Driver, ...]
    reasons: tuple[Driver, ...]
    shap_error: float
    """The largest difference, in either model, between a raw score and the sum of its SHAP values."""
    fairness: dict[str, Audit]


def evaluate(ranker: Ranker, history: TrainingData, split: Split, every_raw: np.ndarray) -> Evaluation:
    """`every_raw` is the champion's raw score for each row of the history."""
    design, held_out = ranker.design, split.holdout
    accounts, raw, labels = history.accounts.take(held_out), every_raw[held_out], history.labels[held_out]
    probability, rival_raw = ranker.champion_calibration(raw), design.raw_scores(ranker.challenger, accounts)
    shap, rival_shap = design.shap(ranker.champion, accounts), design.shap(ranker.challenger, accounts)
    errors = (
        np.abs(ranker.champion.intercept + shap.sum(axis=1) - raw).max(),
        np.abs(ranker.challenger.intercept + rival_shap.sum(axis=1) - rival_raw).max(),
    )
    members = design.members()

    priority = highest(raw, round(PRIORITY_SHARE * len(raw)))
    return Evaluation(
        training=_part(ranker, history, every_raw, split.training),
        calibration=_part(ranker, history, every_raw, split.calibration),
        holdout=_part(ranker, history, every_raw, held_out),
        unlabelled_rows=history.unlabelled_rows,
        returning_rows=int(np.isin(history.numbers[held_out], history.numbers[split.fitted]).sum()),
        champion=_measure(ranker, raw, probability, labels),
        challenger=_measure(ranker, rival_raw, ranker.challenger_calibration(rival_raw), labels),
        auc_lead=auc_interval(raw, labels, minus=rival_raw),
        features=_drivers(tuple(each.name for each in design.encodings), shap, rival_shap),
        reasons=_drivers(design.reasons, shap @ members, rival_shap @ members),
        shap_error=float(max(errors)),
        fairness={
            name: audit(groups.places[held_out], groups.names, labels, priority, probability, shap)
            for name, groups in history.protected.items()
        },
    )


def _measure(ranker: Ranker, raw: np.ndarray, probability: np.ndarray, labels: np.ndarray) -> Performance:
    from scipy.special import expit
    from sklearn.metrics import average_precision_score

    uncalibrated, order, economics = expit(raw), np.argsort(-raw), ranker.config.economics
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
        chosen_capacity=capacity(ranker.capacity_share),
    )


def _part(ranker: Ranker, history: TrainingData, raw: np.ndarray, rows: np.ndarray) -> SplitSummary:
    days = None if history.times is None else history.times[rows].astype("datetime64[D]")
    counts = ranker.score_bins.count(raw[rows])
    return SplitSummary(
        rows=len(rows),
        defaults=int(history.labels[rows].sum()),
        first_day=None if days is None else days.min().item(),
        last_day=None if days is None else days.max().item(),
        auc=auc(raw[rows], history.labels[rows]),
        score_counts=tuple(counts.tolist()),
        score_psi=psi(np.array(ranker.score_bins.counts), counts),
    )


def _drivers(names: tuple[str, ...], champion: np.ndarray, challenger: np.ndarray) -> tuple[Driver, ...]:
    means = (np.abs(shap).mean(axis=0).tolist() for shap in (champion, challenger))
    return tuple(Driver(*driver) for driver in zip(names, *means, strict=True))
