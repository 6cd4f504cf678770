"""Keeps exposure, the lender's own score and late bookings, and how each file was read."""

from datetime import UTC, date, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name, kind in (("exposure", sa.Double), ("points", sa.Double), ("grade", sa.Text)):
        op.add_column("records", sa.Column(name, kind))
    for name in ("read_with", "open_end"):
        op.add_column("deliveries", sa.Column(name, sa.Text))
    op.create_table(
        "bookings",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("decision_date", sa.Date, primary_key=True),
        sa.Column(
            "decision_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True
        ),
        sa.Column("run_date", sa.Date, nullable=False),
    )
    # Rows of impossible days now count as undated, and go to quarantine when their file is next read.
    deliveries = sa.table("deliveries", sa.column("day", sa.Date), sa.column("state"))
    possible = deliveries.c.day.between(date(1980, 1, 1), datetime.now(UTC).date() + timedelta(1))
    op.execute(deliveries.update().where(deliveries.c.state == "waiting", ~possible).values(day=None))
