"""The results of the lender's own Great Expectations suite."""

import sqlalchemy as sa

from reliax.warehouse.schema import Instant, Json, column, monitor_column, table

expectation_results = table(
    "expectation_results",
    "How each expectation of the monitor's suite fared on each batch. It holds no applicant's value.",
    monitor_column(key=True),
    column("run_date", sa.Date, "The day that was being scored.", key=True),
    column("check_id", sa.Text, "Names one run of the suite, by its batch and its results.", key=True),
    column("position", sa.Integer, "The expectation's place in the suite, from 0.", key=True),
    column("checked_at", Instant, "When the suite ran."),
    column("batch", sa.Integer, "The batch's number; null if it was refused.", null=True),
    column("expectation", sa.Text, "Its type, such as `expect_column_values_to_be_between`."),
    column("column_name", sa.Text, "The column that it is about, if there is just one.", null=True),
    column("settings", Json, "Its `kwargs`, as the suite had them."),
    column("description", sa.Text, "The expectation in a few words."),
    column("on_failure", sa.Text, "`warn`, `quarantine` or `refuse`."),
    column("success", sa.Boolean, "It was met. One that could not be run was not."),
    column("row_count", sa.BigInteger, "The rows that were checked."),
    column("unexpected_count", sa.BigInteger, "The rows that broke it, where it is about rows.", null=True),
    column("observed", sa.Double, "The count, share, mean or spread that it found, if any.", null=True),
    append_only=True,
)
