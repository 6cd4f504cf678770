"""Where workers leave the parts of a large batch."""

import sqlalchemy as sa

from reliax.warehouse.schema.base import Instant, column, monitor_column, table

staged_parts = table(
    "staged_parts",
    "A measured part of a batch that is not sealed yet. Sealing removes it.",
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
