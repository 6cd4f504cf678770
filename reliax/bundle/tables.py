"""What lies beside a bundle."""

import sqlalchemy as sa

from reliax.warehouse.schema import Erasure, Json, column, monitor_column, table

calibration_rows = table(
    "calibration_rows",
    "The ids, fields and audited groups of a bundle's rows. They lie beside it, so that they can be erased.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The bundle.", key=True),
    column("content", sa.LargeBinary, "Parquet: each row's salt, id and inputs, all null once erased."),
    column("commitments", sa.LargeBinary, "The salted commitments to those rows, 32 bytes for each."),
    erasure=Erasure(("content",), "NEW.content IS NULL"),
)

investigations = table(
    "investigations",
    "What `reliax investigate` said of a drift alarm's decisions, when the alarm was told. Aggregates only.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The bundle whose test alarmed.", key=True),
    column("batch", sa.Integer, "The last batch that was looked at.", key=True),
    column("answer", Json, "As `reliax investigate --json` prints it."),
)
