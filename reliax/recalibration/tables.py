"""Why a recalibration proposed nothing. What it did propose is in the audit log."""

import sqlalchemy as sa

from reliax.warehouse.schema import Json, column, monitor_column, table

recalibration_refusals = table(
    "recalibration_refusals",
    "Each refusal by the recalibration gate. Runs that meet the same refusal share a row.",
    monitor_column(key=True),
    column("occasion", sa.Text, "A digest of what those runs have in common.", key=True),
    column("model_version", sa.Text, "The model version that a candidate was sought for.", null=True),
    column("replaces", sa.Text, "The bundle that was active for it.", null=True),
    column("first_date", sa.Date, "The day of the first run that met this refusal."),
    column("last_date", sa.Date, "The day of the last, whose figures these are."),
    column("gate", sa.Text, "The first gate that failed."),
    column("message", sa.Text, "What was missing or wrong."),
    column("gates", Json, "Each gate that ran: its name, whether it passed, its words and its figures."),
    column("comparison", Json, "The incumbent beside the candidate, where one was fitted."),
)
