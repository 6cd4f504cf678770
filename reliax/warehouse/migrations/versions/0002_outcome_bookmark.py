"""Remembers how far a table of outcomes has been read."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("outcome_loads", sa.Column("updated_until", sa.Date))
