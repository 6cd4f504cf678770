"""Every figure on the model card, measured once when the ranker is trained."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow.compute as pc

from reliax.methods.calibration import auc
from reliax.methods.fairness import PRIORITY_SHARE, Audit, audit
from reliax.methods.psi import psi
from reliax.methods.ranking import Interval, auc_interval, highest
from reliax.methods.splits import Split
from reliax.ranker.accounts import TrainingData
from reliax.ranker.performance import Performance, measure
from reliax.ranker.scoring import Ranker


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


def evaluate(ranker: Ranker, history: TrainingData, split: Split) -> Evaluation:
    design, held_out = ranker.design, split.holdout
    scores = ranker.score(history.accounts)
    raw, probability, labels = scores.raw[held_out], scores.probability[held_out], history.labels[held_out]
    matrix = design.matrix(history.accounts.take(held_out))
    rival_raw = ranker.challenger.raw_scores(matrix)
    rival_probability = ranker.challenger_calibration(rival_raw)

    explained = [ranker.champion.shap(matrix), ranker.challenger.shap(matrix)]
    errors = [
        np.abs(each.base + each.values.sum(axis=1) - score).max()
        for each, score in zip(explained, (raw, rival_raw), strict=True)
    ]
    shap, rival_shap = (design.by_feature(each.values) for each in explained)
    members = design.members()

    priority = highest(raw, round(PRIORITY_SHARE * len(raw)))
    fitted_ids = history.ids.take(np.r_[split.training, split.calibration])
    economics = ranker.config.economics
    return Evaluation(
        training=_part(ranker, history, scores.raw, split.training),
        calibration=_part(ranker, history, scores.raw, split.calibration),
        holdout=_part(ranker, history, scores.raw, held_out),
        unlabelled_rows=history.unlabelled_rows,
        returning_rows=pc.sum(pc.is_in(history.ids.take(held_out), fitted_ids)).as_py(),
        champion=measure(raw, probability, labels, economics, ranker.capacity_share),
        challenger=measure(rival_raw, rival_probability, labels, economics, ranker.capacity_share),
        auc_lead=auc_interval(raw, labels, minus=rival_raw),
        features=_drivers(tuple(each.name for each in design.encodings), shap, rival_shap),
        reasons=_drivers(design.reasons, shap @ members, rival_shap @ members),
        shap_error=float(max(errors)),
        fairness={
            name: audit(groups.places[held_out], groups.names, labels, priority, probability, shap)
            for name, groups in history.protected.items()
        },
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
