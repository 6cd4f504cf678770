"""The storage beneath the `evidence` view: narrow records, with what they share stored once."""

import sqlalchemy as sa

from reliax.warehouse.schema import Erasure, Id, Instant, Json, Serial, column, monitor_column, table

batches = table(
    "batches",
    "One run's new rows. rows_read = stored + quarantined + already_stored.",
    column("batch_id", Serial, "The key that other tables use.", key=True),
    monitor_column(),
    column("batch", sa.Integer, "The batch's number within its monitor, from 1."),
    column("run_date", sa.Date, "The day that the run was for. Late rows are from earlier days."),
    column("policy_id", sa.Text, "The policy that routed it."),
    column("mode", sa.Text, "That policy's mode: `observe` or `gate`."),
    column("rows_read", sa.BigInteger, "The rows that the run read."),
    column("stored", sa.BigInteger, "Those that got a record."),
    column("quarantined", sa.BigInteger, "Those that went to quarantine."),
    column("already_stored", sa.BigInteger, "Those that the warehouse held before, and repeats."),
    column("column_names", Json, "The columns that the monitor read then."),
    column("notices", Json, "What validation found odd in the batch as a whole."),
    column("scored_at", Instant, "When it was sealed."),
    sa.Index(None, "monitor", "batch", unique=True),
    append_only=True,
)

verdicts = table(
    "verdicts",
    "The fields that many of a batch's records share.",
    column("batch_id", sa.BigInteger, "The batch.", key=True),
    column("verdict", sa.Integer, "The verdict's number within the batch.", key=True),
    column("decisions", sa.BigInteger, "How many records have it."),
    column("decision_date", sa.Date, "The business day of the decision."),
    column("bundle_id", sa.Text, "The bundle that scored it; null if its model version has none.", null=True),
    column(
        "model_version", sa.Text, "The model's version, from the feed or the source of scores.", null=True
    ),
    column("segment", sa.Text, "The business segment.", null=True),
    column("lender_decision", sa.Text, "The lender's own decision: `approve` or `decline`.", null=True),
    column("booked", sa.Boolean, "Whether the loan was booked.", null=True),
    column("retrospective", sa.Boolean, "It was decided before the bundle's calibration period ended."),
    column("counted", sa.Boolean, "For accounts: it is the account's turn in the tests.", null=True),
    column(
        "prediction_set", sa.Text, "`repay`, `default`, `both` or `neither`; null with no labels.", null=True
    ),
    column("calibration_rows", sa.Integer, "The labelled rows behind the set's threshold.", null=True),
    column("bracket_low", sa.Double, "The lower end of the Venn-Abers bracket.", null=True),
    column("bracket_high", sa.Double, "Its upper end.", null=True),
    column("cell_rows", sa.Integer, "The labelled rows in its segment and score band.", null=True),
    column("cell_error", sa.Double, "|default rate − mean score| among those rows.", null=True),
    column("cell_pooled", sa.Boolean, "The cell stands for the band over all segments.", null=True),
    column("input_check", sa.Text, "`usual`, `unusual`, `unseen` or `far`.", null=True),
    column("drift", sa.Text, "`OK`, `WATCH` or `ALARM`, with this batch counted.", null=True),
    column("guarantee", sa.Text, "`active`, `provisional`, `suspended` or `none`."),
    column("waived", sa.Boolean, "A waiver was in force, so no guarantee is claimed."),
    column("route", sa.Text, "`ALLOW`, `REVIEW` or `BLOCK`."),
    column("answer", sa.Text, "`approve` or `decline`, on an ALLOW.", null=True),
    column("reason", sa.Text, "The first routing rule that fired. It is never an adverse-action reason."),
    append_only=True,
    sqlite_with_rowid=False,
)

# The verdicts that outcome tests and candidates may use.
FRESH_EVIDENCE = ~verdicts.c.retrospective & verdicts.c.counted.is_not(False)

route_totals = table(
    "route_totals",
    "A batch's verdicts summed further, so that years of routes can be charted at once.",
    column("batch_id", sa.BigInteger, "The batch.", key=True),
    column("decision_date", sa.Date, "The business day.", key=True),
    column("route", sa.Text, "The route.", key=True),
    column("reason", sa.Text, "Its reason.", key=True),
    column("guarantee", sa.Text, "The guarantee's state.", key=True),
    column("decisions", sa.BigInteger, "How many records have these."),
    append_only=True,
)

records = table(
    "records",
    "One row for each decision and revision.",
    column("batch_id", sa.BigInteger, "The batch.", key=True),
    column("position", sa.Integer, "Its place in the batch, from 0, in order of id.", key=True),
    column("verdict", sa.Integer, "Its row in `verdicts`."),
    column("decision_id", Id, "The lender's id for the decision; for accounts, `ACCOUNT@DATE`."),
    column("revision", sa.Integer, "1, and one more for each resend after a void."),
    column("decided_us", sa.BigInteger, "The decision's time, in microseconds since 1970 UTC."),
    column("score", sa.Double, "The model's probability of default, or that of its points or grade."),
    column("distance", sa.Double, "The mean distance to the 10 nearest reference rows.", null=True),
    column("input_p_value", sa.Double, "The share of reference rows that lie at least as far.", null=True),
    column("priority", sa.Double, "The policy's advisory signal; null where that is confidence.", null=True),
    column("reason_codes", sa.Text, "The lender's own reason codes, untouched.", null=True),
    column("exposure", sa.Double, "The amount at risk, from `decisions.exposure`.", null=True),
    column("points", sa.Double, "The lender's own score, if that is in points.", null=True),
    column("grade", sa.Text, "The lender's own score, if that is a grade.", null=True),
    sa.Index(None, "decision_id"),
    append_only=True,
    sqlite_with_rowid=False,
)

seals = table(
    "seals",
    "The digests of a run of a batch's records, 32 bytes for each.",
    column("batch_id", sa.BigInteger, "The batch.", key=True),
    column("first_position", sa.Integer, "The position of the first record.", key=True),
    column("commitments", sa.LargeBinary, "The salted commitments to their inputs."),
    column("record_hashes", sa.LargeBinary, "The records' hashes."),
    append_only=True,
)

inputs = table(
    "inputs",
    "The inputs of the same runs of records. They lie beside the chain, so that they can be erased.",
    column("batch_id", sa.BigInteger, "The batch.", key=True),
    column("first_position", sa.Integer, "The position of the first record.", key=True),
    column("content", sa.LargeBinary, "Parquet: each record's salt and inputs, all null once erased."),
    erasure=Erasure(("content",), "NEW.content IS NULL"),
)

quarantine = table(
    "quarantine",
    "Rows that could not be scored, and why.",
    monitor_column(key=True),
    column("batch", sa.Integer, "The number of the batch that read it.", key=True),
    column("position", sa.Integer, "Its place among that batch's quarantined rows, from 0.", key=True),
    column("decision_id", Id, "The decision's id, if it had one.", null=True),
    column("decision_date", sa.Date, "Its business day, if its time could be read.", null=True),
    column("reason", sa.Text, "What is wrong with it."),
    column("source_file", sa.Text, "The file or table that it came from."),
    column("source_row", sa.BigInteger, "Its row there."),
    column("raw_values", sa.Text, "The row as it was sent, as JSON; null once erased.", null=True),
    column("salt", sa.Text, "The salt of its commitment, in hex; null once erased.", null=True),
    column("commitment", sa.Text, "SHA-256 over the salt and the raw values."),
    sa.Index(None, "monitor", "decision_date"),
    sa.Index(None, "decision_id"),
    erasure=Erasure(("raw_values", "salt"), "NEW.raw_values IS NOT NULL OR NEW.salt IS NOT NULL"),
)

bookings = table(
    "bookings",
    "Decisions that were stored unbooked, and sent again as booked.",
    monitor_column(key=True),
    column("decision_date", sa.Date, "The business day of the decision.", key=True),
    column("decision_id", Id, "The decision.", key=True),
    column("run_date", sa.Date, "The day of the run that saw it booked."),
    append_only=True,
)

drift_steps = table(
    "drift_steps",
    "Each step of a bundle's drift test.",
    column("step_id", Serial, "Gives the order of the steps.", key=True),
    monitor_column(),
    column("bundle_id", sa.Text, "The bundle whose reference is tested against."),
    column("kind", sa.Text, "`batch`; `restart` after a clearing; or `replay` after a void."),
    column("batch", sa.Integer, "The batch that was counted.", null=True),
    column("run_date", sa.Date, "That batch's day.", null=True),
    column("counts", Json, "For each stream, the counts behind each bet, and then its decisions.", null=True),
    column("tolerance", sa.Double, "The policy's drift tolerance at that step."),
    column("decisions", sa.BigInteger, "The decisions that the test has seen since it started."),
    column("watch_evidence", sa.Double, "The log of the e-value for any movement. WATCH is at ln 25."),
    column("alarm_evidence", sa.Double, "The same for material movement. ALARM is at ln 125."),
    column("level", sa.Text, "`OK`, `WATCH` or `ALARM`."),
    column("state", sa.LargeBinary, "The test's state after it; empty where the counts give that."),
    sa.Index(None, "monitor", "bundle_id", "step_id"),
    append_only=True,
)

bin_counts = table(
    "bin_counts",
    "How a batch's decisions of one day fell into a bundle's PSI bins. Retrospective ones are left out.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The bundle whose bins they are.", key=True),
    column("decision_date", sa.Date, "The business day.", key=True),
    column("batch", sa.Integer, "The batch.", key=True),
    column("counts", Json, "A list of counts for the score, then one for each field."),
    sa.Index(None, "monitor", "decision_date"),
    append_only=True,
)
