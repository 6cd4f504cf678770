"""Keeps a bundle's people apart from it, each alarm's investigation, and effects in points."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "calibration_rows",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("bundle_id", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("commitments", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "investigations",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("bundle_id", sa.Text, primary_key=True),
        sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("answer", sa.JSON, nullable=False),
    )
    op.add_column("psi_checks", sa.Column("points", sa.Double))
    op.add_column("weekly_checks", sa.Column("voided_batches", sa.Integer))
