"""The weekly checks."""

import sqlalchemy as sa

from reliax.warehouse.schema import Json, column, monitor_column, table

psi_checks = table(
    "psi_checks",
    "The weekly PSI of the score and of each field, for each bundle that scored in that week.",
    monitor_column(key=True),
    column("check_date", sa.Date, "The week's last day.", key=True),
    column("bundle_id", sa.Text, "The bundle whose reference is compared with.", key=True),
    column("is_score", sa.Boolean, "The column is the model's score.", key=True),
    column("field", sa.Text, "The column's name.", key=True),
    column("model_version", sa.Text, "That bundle's model version.", null=True),
    column("first_date", sa.Date, "The first day counted. It is before the week where weeks were pooled."),
    column("decisions", sa.BigInteger, "The decisions counted."),
    column("psi", sa.Double, "The index; null if the field is empty throughout the reference.", null=True),
    column("noise_limit", sa.Double, "The PSI that chance alone could give at these sizes.", null=True),
    column("status", sa.Text, "`stable`, `moderate`, `major`, `too_few` or `no_reference`."),
    column("missing_share", sa.Double, "The share of those decisions with no value."),
    column("reference_missing_share", sa.Double, "The same share of the reference."),
    column("unseen", sa.BigInteger, "The decisions with a category that the reference never held."),
    column("bins", Json, "The bins' `labels`, `reference` counts, `counts`, `psi` terms and upper `edges`."),
    column("points", sa.Double, "With a scorecard's table: the change in its mean points.", null=True),
)

weekly_checks = table(
    "weekly_checks",
    "The week's other figures. Retrospective decisions and voided batches are left out.",
    monitor_column(key=True),
    column("check_date", sa.Date, "The week's last day.", key=True),
    column("revision", sa.Integer, "1, and one more each time that a rerun found other figures."),
    column("state", sa.Text, "`checked`; `pooled` with earlier weeks; `too_few` to judge; or `no_data`."),
    column("decisions", sa.BigInteger, "The week's decisions."),
    column("days_with_data", sa.Integer, "The days of the seven that had any."),
    column("usual_decisions", sa.Double, "The median of up to four earlier weeks.", null=True),
    column("quarantined", sa.BigInteger, "The week's rows that went to quarantine."),
    column("review_share", sa.Double, "The share routed REVIEW.", null=True),
    column("block_share", sa.Double, "The share routed BLOCK.", null=True),
    column(
        "usual_person_share", sa.Double, "REVIEW and BLOCK together, over those earlier weeks.", null=True
    ),
    column(
        "estimated_default_rate", sa.Double, "An estimate from the brackets, ahead of outcomes.", null=True
    ),
    column("estimated_default_rate_low", sa.Double, "The mean of the brackets' lower ends.", null=True),
    column("estimated_default_rate_high", sa.Double, "The mean of their upper ends.", null=True),
    column("estimated_coverage", sa.Double, "The coverage if the brackets are right.", null=True),
    column(
        "drift", sa.Text, "`OK`, `WATCH` or `ALARM` when the week's last decisions were routed.", null=True
    ),
    column("voided_batches", sa.Integer, "How many batches were void when it was last checked.", null=True),
)
