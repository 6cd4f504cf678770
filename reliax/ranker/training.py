"""Splitting a history of accounts, and fitting both models to it."""

import numpy as np
import pyarrow.compute as pc

from reliax.config.ranker import RankerConfig
from reliax.errors import FeedError
from reliax.methods.ranking import defaults_caught, queue_values
from reliax.methods.splits import Split, out_of_time_split, stratified_split
from reliax.ranker.accounts import TrainingData
from reliax.ranker.features import Design
from reliax.ranker.models import Isotonic, Logistic, Trees
from reliax.ranker.scoring import Ranker, ScoreBins, decile_edges

MIN_OF_EACH_CLASS = 10


def split_history(config: RankerConfig, history: TrainingData, seed: int) -> Split:
    if history.times is None:
        accounts = pc.rank(history.ids, tiebreaker="dense").to_numpy().astype(int) - 1
        split = stratified_split(history.labels, accounts, seed)
    elif len(np.unique(history.times)) < 3:
        raise FeedError(f"an out-of-time split needs three or more dates in {config.time!r}, the `time`")
    else:
        split = out_of_time_split(history.times)

    for part, rows in vars(split).items():
        defaults = int(history.labels[rows].sum())
        if min(defaults, len(rows) - defaults) < MIN_OF_EACH_CLASS:
            raise FeedError(
                f"too few outcomes in {config.label!r}: the {part} part has {defaults:,} defaults in "
                f"{len(rows):,} rows, and needs {MIN_OF_EACH_CLASS} that defaulted and as many that did not"
            )
    return split


def fit_ranker(config: RankerConfig, history: TrainingData, split: Split, seed: int) -> Ranker:
    training = history.accounts.take(split.training)
    design = Design.fit(config, training)
    if empty := [each.name for each in design.encodings if each.missing_share == 1]:
        raise FeedError(f"the feature {empty[0]!r} has no value in any training row")

    matrix, labels = design.matrix(training), history.labels[split.training]
    champion = Trees.fit(matrix, labels, design.constraints, config.champion, seed)
    challenger = Logistic.fit(matrix, labels, config.challenger)
    training_raw = champion.raw_scores(matrix)
    if np.ptp(training_raw) == 0:
        raise FeedError(
            f"the champion found no way to tell {len(labels):,} training rows apart; "
            "bring more rows or features, or lower `champion.leaf_rows`"
        )

    matrix = design.matrix(history.accounts.take(split.calibration))
    raw, labels = champion.raw_scores(matrix), history.labels[split.calibration]
    values = queue_values(defaults_caught(raw, labels), config.economics.saving, config.economics.cost)

    return Ranker(
        design=design,
        seed=seed,
        champion=champion,
        champion_calibration=Isotonic.fit(raw, labels),
        challenger=challenger,
        challenger_calibration=Isotonic.fit(challenger.raw_scores(matrix), labels),
        decile_edges=decile_edges(champion.raw_scores(design.matrix(history.accounts.take(split.holdout)))),
        score_bins=ScoreBins.of(training_raw),
        capacity_share=int(values.argmax()) / len(raw),
    )
