"""Adds the model's metrics."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def upgrade() -> None:
    op.create_table(
        "latest_metrics",
        *map(_key, ("monitor", "period", "part", "metric", "slice")),
        sa.Column("horizon_days", sa.Integer),
        _required("check_date", sa.Date),
        _required("n", sa.BigInteger),
        *(_required(name, sa.Double) for name in ("value", "low", "high")),
        sa.Column("reference", sa.Double),
        _required("status"),
        sa.Column("defaults", sa.BigInteger),
        sa.Column("p_value", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "metric_history",
        *map(_key, ("monitor", "period", "part")),
        _key("check_date", sa.Date),
        _required("inputs"),
        _required("figures", sa.LargeBinary),
    )
    op.create_table(
        "health_checks",
        _key("monitor"),
        _key("check_date", sa.Date),
        _required("colour"),
        _required("sequence", sa.Integer),
        _required("settings"),
        _required("summary", sa.LargeBinary),
    )
    op.create_table(
        "cohort_loans",
        _key("monitor"),
        _key("decision_date", sa.Date),
        *map(_required, ("settings", "origins")),
        _required("loans", sa.Integer),
        _required("content", sa.LargeBinary),
    )
    op.create_table(
        "calibration_loans",
        *map(_key, ("monitor", "bundle_id")),
        _required("revision"),
        _required("loans", sa.Integer),
        _required("content", sa.LargeBinary),
    )
