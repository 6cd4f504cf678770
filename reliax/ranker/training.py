"""Training a ranker: split a history of accounts, fit both models, measure them and store it all."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from reliax.config.ranker import RankerConfig
from reliax.errors import FeedError
from reliax.methods.ranking import defaults_caught, queue_values
from reliax.methods.splits import Split, out_of_time_split, stratified_split
from reliax.ranker.accounts import TrainingData, read_history
from reliax.ranker.evaluation import evaluate
from reliax.ranker.features import Design
from reliax.ranker.fitted_rows import FittedRows
from reliax.ranker.models import Isotonic, Logistic, Trees
from reliax.ranker.scoring import Ranker, ScoreBins
from reliax.ranker.store import StoredRanker, save_ranker

MIN_OF_EACH_CLASS = 10


def train(config: RankerConfig, data: Path, seed: int) -> StoredRanker:
    history = read_history(config, data)
    split = split_history(config, history, seed)
    design, columns = _encode(config, history.accounts.take(split.training))
    labels = history.labels[split.training]
    # Arrow keeps what the reader has freed, and LightGBM cannot use it.
    pa.default_memory_pool().release_unused()
    champion = Trees.fit(columns, labels, design.constraints, config.champion, seed)
    challenger = Logistic.fit(columns, labels, config.challenger)
    del columns
    raw = design.raw_scores(champion, history.accounts)
    if np.ptp(raw[split.training]) == 0:
        raise FeedError(
            f"the champion found no way to tell {len(labels):,} training rows apart; "
            "bring more rows or features, or lower `champion.leaf_rows`"
        )

    rows, economics = split.calibration, config.economics
    labels, rival_raw = history.labels[rows], design.raw_scores(challenger, history.accounts.take(rows))
    values = queue_values(defaults_caught(raw[rows], labels), economics.saving, economics.cost)
    ranker = Ranker(
        design=design,
        seed=seed,
        champion=champion,
        champion_calibration=Isotonic.fit(raw[rows], labels),
        challenger=challenger,
        challenger_calibration=Isotonic.fit(rival_raw, labels),
        decile_edges=tuple(np.quantile(raw[split.holdout], np.arange(1, 10) / 10).tolist()),
        score_bins=ScoreBins.of(raw[split.training]),
        capacity_share=int(values.argmax()) / len(rows),
    )
    fitted_rows = FittedRows.of(config, history.accounts, history.ids, split.fitted)
    return save_ranker(ranker, evaluate(ranker, history, split, raw), fitted_rows, source=data.name)


def split_history(config: RankerConfig, history: TrainingData, seed: int) -> Split:
    if history.times is None:
        split = stratified_split(history.labels, history.numbers, seed)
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


def _encode(config: RankerConfig, training: pa.Table) -> tuple[Design, list[np.ndarray]]:
    design = Design.fit(config, training)
    if empty := [each.name for each in design.encodings if each.missing_share == 1]:
        raise FeedError(f"the feature {empty[0]!r} has no value in any training row")
    return design, design.columns(training)
