"""The model's metrics, now and as they stood on each date."""

import sqlalchemy as sa

from reliax.warehouse.schema import column, monitor_column, table

latest_metrics = table(
    "latest_metrics",
    "The rows of the `metrics` view.",
    monitor_column(key=True),
    column(
        "period", sa.Text, "A month (`2026-03`) or quarter (`2026-Q1`) of decision, or `trailing`.", key=True
    ),
    column("part", sa.Text, "`decisions`, `forecast`, or the horizon of the outcomes.", key=True),
    column("metric", sa.Text, "Its name, such as `gini`.", key=True),
    column("slice", sa.Text, "`all`, or `column=value`.", key=True),
    column(
        "horizon_days", sa.Integer, "The horizon of the outcomes; null for a metric of decisions.", null=True
    ),
    column("check_date", sa.Date, "The check that last computed it."),
    column("n", sa.BigInteger, "The decisions or loans behind it."),
    column("value", sa.Double, "The figure."),
    column("low", sa.Double, "The lower end of its 95% interval; a forecast's is 90%."),
    column("high", sa.Double, "The upper end."),
    column("reference", sa.Double, "What it is compared with.", null=True),
    column("status", sa.Text, "`green`, `amber`, `red` or `unknown`."),
    column("defaults", sa.BigInteger, "How many of the loans went bad.", null=True),
    column(
        "p_value", sa.Double, "Against the reference; for `actual_to_expected`, the Jeffreys test.", null=True
    ),
    sqlite_with_rowid=False,
)

metric_history = table(
    "metric_history",
    "A period's metrics at each check that changed them, so that a report can be made again as of a date.",
    monitor_column(key=True),
    column("period", sa.Text, "The month, the quarter or `trailing`.", key=True),
    column("part", sa.Text, "`decisions`, `forecast`, or the horizon of the outcomes.", key=True),
    column("check_date", sa.Date, "The check.", key=True),
    column("inputs", sa.Text, "A digest of the loans and settings behind them."),
    column("figures", sa.LargeBinary, "The figures, as JSON compressed with zlib."),
)

health_checks = table(
    "health_checks",
    "The model's colour at each check.",
    monitor_column(key=True),
    column("check_date", sa.Date, "The day that the check was for.", key=True),
    column("colour", sa.Text, "`green`, `amber`, `red` or `unknown`."),
    column("sequence", sa.Integer, "The audit log's last entry then."),
    column("settings", sa.Text, "A digest of the thresholds and other settings that it used."),
    column("summary", sa.LargeBinary, "The headline figures and what drove the colour, compressed likewise."),
)
