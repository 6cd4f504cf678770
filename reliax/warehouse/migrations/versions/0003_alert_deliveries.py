"""Gives each alert channel its own delivery state, and carries Slack's over."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "alert_deliveries",
        sa.Column("alert_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("monitor", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("claimed_at", sa.DateTime(timezone=True)),
        sa.Column("refusals", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text),
        sa.Column("delivered_at", sa.DateTime(timezone=True)),
        sa.Column("room", sa.Text),
        sa.Column("thread", sa.Text),
    )
    op.create_index(
        "alert_deliveries_by_monitor_channel_status_alert_id",
        "alert_deliveries",
        ["monitor", "channel", "status", "alert_id"],
    )
    op.execute(
        """INSERT INTO alert_deliveries
            (alert_id, channel, monitor, status, refusals, last_error, delivered_at, room, thread)
        SELECT alert_id, 'slack', monitor, status, refusals, last_error, delivered_at, channel, thread
        FROM alerts
        WHERE status IN ('sent', 'superseded') OR (status = 'pending' AND last_error IS NOT NULL)"""
    )
