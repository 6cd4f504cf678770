"""Trained rankers, which any monitor may use, and what a monitor stores of its work queue."""

import sqlalchemy as sa

from reliax.warehouse.schema import Id, Instant, Json, Serial, column, monitor_column, table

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

REASON_COLUMNS = tuple(f"reason_{number}{end}" for number in range(1, 5) for end in ("", "_log_odds"))

queued_accounts = table(
    "queued_accounts",
    "Each batch's riskiest accounts of each day. The `work_queue` view takes the day's top from them.",
    monitor_column(key=True),
    column("batch", sa.Integer, "The batch that scored it.", key=True),
    column("position", sa.Integer, "Its record's place in that batch.", key=True),
    column("queue_date", sa.Date, "The business day."),
    column("capacity", sa.Integer, "`decisions.capacity` when the batch was scored."),
    column("account_id", Id, "The lender's id for the account."),
    column("decision_id", Id, "Its record in `evidence`: the account, `@` and the day."),
    column("ranker_id", sa.Text, "The ranker that scored it."),
    column("probability", sa.Double, "The calibrated probability of default, which is the record's score."),
    column("raw_score", sa.Double, "The champion's log-odds."),
    column("decile", sa.Integer, "1 for the riskiest tenth of the ranker's holdout, down to 10."),
    column("expected_value", sa.Double, "What working it is expected to save, less the cost."),
    column("route", sa.Text, "The record's route. It does not move an account in the queue."),
    column("guarantee", sa.Text, "The record's guarantee."),
    column("reason_codes", sa.Text, "The lender's own reason codes, untouched.", null=True),
    *(
        column(name, sa.Double, "By how much, in log-odds; null once erased.", null=True)
        if name.endswith("log_odds")
        else column(name, sa.Text, "What raises its risk, the largest first; null once erased.", null=True)
        for name in REASON_COLUMNS
    ),
    sa.Index(None, "monitor", "queue_date"),
)

account_turns = table(
    "account_turns",
    "When each account counted as evidence. It does not count again within a label horizon of that day.",
    monitor_column(key=True),
    column("account_id", Id, "The lender's id for the account.", key=True),
    column("day", sa.Date, "The record's day. The first batch backdates it, to stagger accounts.", key=True),
    column("batch", sa.Integer, "The batch. A voided batch's turns are disregarded.", key=True),
    append_only=True,
    sqlite_with_rowid=False,
)

raw_score_counts = table(
    "raw_score_counts",
    "How a batch's accounts of one day fell into the bins of the ranker's training scores.",
    monitor_column(key=True),
    column("decision_date", sa.Date, "The business day.", key=True),
    column("batch", sa.Integer, "The batch.", key=True),
    column("counts", Json, "A count for each bin. Retrospective records are left out."),
    append_only=True,
)
