"""What has been read from the decisions feed, and where workers leave the parts of a large batch."""

import sqlalchemy as sa

from reliax.warehouse.schema import Instant, Serial, column, monitor_column, table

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
    column("read_with", sa.Text, "A digest of the settings that it was last taken under.", null=True),
    column(
        "open_end",
        sa.Text,
        "If the file's last line is of this day and has no newline: its size, and a checksum of its end.",
        null=True,
    ),
    sa.Index(None, "monitor", "version"),
)

staged_parts = table(
    "staged_parts",
    "A measured chunk of a batch that is not stored yet. Storing the batch removes it.",
    monitor_column(key=True),
    column(
        "plan", sa.Text, "A digest of the files, bundles and settings that it was measured from.", key=True
    ),
    column("part", sa.Integer, "Its place in the batch, from 0.", key=True),
    column("run_date", sa.Date, "The day that the run is for."),
    column("sequence", sa.Integer, "The audit log's last entry when measuring began."),
    column("first_id", sa.Text, "The id of its first record.", null=True),
    column("last_id", sa.Text, "The id of its last.", null=True),
    column("staged_at", Instant, "When it was written."),
    column("tally", sa.LargeBinary, "Its counts."),
    column("content", sa.LargeBinary, "Its records before routing, with their inputs."),
)
