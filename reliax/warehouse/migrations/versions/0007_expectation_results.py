"""Adds the results of the lender's Great Expectations suite."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "expectation_results",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("run_date", sa.Date, primary_key=True),
        sa.Column("check_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("checked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("batch", sa.Integer),
        sa.Column("expectation", sa.Text, nullable=False),
        sa.Column("column_name", sa.Text),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("on_failure", sa.Text, nullable=False),
        sa.Column("success", sa.Boolean, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("unexpected_count", sa.BigInteger),
        sa.Column("observed", sa.Double),
    )
