"""Trained work-queue rankers. They belong to no monitor, and any monitor may use one."""

import sqlalchemy as sa

from reliax.warehouse.schema.base import Instant, Serial, column, table

rankers = table(
    "rankers",
    "Each distinct work-queue ranker. The JSON is kept as text, since its exact bytes are hashed.",
    column("ranker_id", sa.Text, "The hash of the other columns.", key=True),
    column("model", sa.Text, "JSON: the whole configuration, both models and their calibration."),
    column("evaluation", sa.Text, "JSON: every figure on the model card."),
    column("input_digests", sa.LargeBinary, "64-bit digests of its training and calibration rows' inputs."),
    column("id_digests", sa.LargeBinary, "64-bit digests of those rows' account ids."),
    append_only=True,
)

ranker_runs = table(
    "ranker_runs",
    "Each training run. A name stands for the ranker of its last run.",
    column("run_id", Serial, "The order of the runs.", key=True),
    column("ranker_id", sa.Text, "The ranker that it gave."),
    column("name", sa.Text, "The ranker's name."),
    column("trained_at", Instant, "When it ran."),
    column("source", sa.Text, "The name of the file that it read."),
    column("seed", sa.BigInteger, "The seed of the split and of LightGBM's sampling."),
    column("auc", sa.Double, "The champion's AUC on the holdout."),
    column("top_decile_lift", sa.Double, "The champion's lift in the holdout's riskiest tenth."),
    column("ece", sa.Double, "The champion's calibration error on the holdout."),
    append_only=True,
)
