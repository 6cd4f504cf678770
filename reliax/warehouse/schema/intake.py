"""What has been read from the decisions feed."""

import sqlalchemy as sa

from reliax.warehouse.schema.base import Serial, column, monitor_column, table

scored_days = table(
    "scored_days",
    "Each day that a run has been asked for. Rows that come later for these days join a later batch.",
    monitor_column(key=True),
    column("day", sa.Date, "The business day.", key=True),
    column("state", sa.Text, "`scored`, `no_data` or `refused`."),
)

deliveries = table(
    "deliveries",
    "One day's rows in one version of a file or PostgreSQL table, so that no run reads them again.",
    column("delivery_id", Serial, "A key.", key=True),
    monitor_column(),
    column("source_file", sa.Text, "The file or table."),
    column("version", sa.Text, "A digest of its size and time, or its checksum, and of the settings."),
    column("day", sa.Date, "The business day; null for rows whose time cannot be read.", null=True),
    column("row_count", sa.BigInteger, "The rows."),
    column("state", sa.Text, "`waiting`, `taken`, `refused`, or `held` beside a refused one."),
    column("batch", sa.Integer, "The batch that took it, if anything in it was new.", null=True),
    column("fault", sa.Text, "Why it was refused.", null=True),
    sa.Index(None, "monitor", "version"),
)
