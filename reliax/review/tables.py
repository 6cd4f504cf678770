"""What people decided in gate mode."""

import sqlalchemy as sa

from reliax.warehouse.schema import Id, column, monitor_column, table

reviews = table(
    "reviews",
    "Reviewers' decisions. The audit log's `review` entry holds a digest of its rows.",
    monitor_column(key=True),
    column("sequence", sa.Integer, "The audit log's entry that recorded it.", key=True),
    column("position", sa.Integer, "Its place among that entry's rows, from 0.", key=True),
    column("reference", Id, "The decision's id, or `quarantine/BATCH/POSITION` for a row that had none."),
    column("decision_id", Id, "The decision's id, if it had one.", null=True),
    column("batch", sa.Integer, "The batch that held it. Voiding that batch withdraws the review."),
    column("revision", sa.Integer, "The revision that was decided; null for a quarantined row.", null=True),
    column("decision_date", sa.Date, "The business day of the decision, if it was readable.", null=True),
    column("route", sa.Text, "`REVIEW`, `BLOCK` or `QUARANTINE`; `ALLOW` where a person corrected that."),
    column("reason", sa.Text, "Why it had that route."),
    column("model_answer", sa.Text, "The score's side of the break-even, or else of 0.5.", null=True),
    column("lender_decision", sa.Text, "The lender's own decision.", null=True),
    column("answer", sa.Text, "The person's decision: `approve` or `decline`."),
    column("reviewer", sa.Text, "Who decided."),
    sa.Index(None, "monitor", "reference"),
    sa.Index(None, "monitor", "decision_date"),
    append_only=True,
)

# The view of those that stand: not corrected since, and not of a voided batch.
current_reviews = sa.table("current_reviews", *(sa.column(c.name, c.type) for c in reviews.c))
