"""The drift test's history, and the counts behind PSI."""

import sqlalchemy as sa

from reliax.warehouse.schema.base import Json, Serial, column, monitor_column, table

drift_steps = table(
    "drift_steps",
    "Each step of a bundle's drift test. The latest holds its state.",
    column("step_id", Serial, "Gives the order of the steps.", key=True),
    monitor_column(),
    column("bundle_id", sa.Text, "The bundle whose reference is tested against."),
    column("kind", sa.Text, "`batch`; `restart` after a clearing; or `replay` after a void."),
    column("batch", sa.Integer, "The batch that was counted.", null=True),
    column("run_date", sa.Date, "That batch's day.", null=True),
    column("counts", Json, "For each stream, its decisions in each tail and then in all.", null=True),
    column("tolerance", sa.Double, "The policy's drift tolerance at that step."),
    column("decisions", sa.BigInteger, "The decisions that the test has seen since it started."),
    column("watch_evidence", sa.Double, "The log of the e-value for any movement. WATCH is at ln 25."),
    column("alarm_evidence", sa.Double, "The same for material movement. ALARM is at ln 125."),
    column("level", sa.Text, "`OK`, `WATCH` or `ALARM`."),
    column("state", sa.LargeBinary, "The test's state after the step."),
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
    append_only=True,
)
