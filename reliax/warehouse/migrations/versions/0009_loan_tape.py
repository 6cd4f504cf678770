"""The loan tape, early indicators, and the defaulters' coverage."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_COUNTS = ("due", "arrived", "bad", "with_set", "covered")
_NEW_COUNTS = ("bad_with_set", "bad_covered", "left_in_arrears")
_ADDED: dict[str, dict[str, Any]] = {
    "cohort_days": {"content": sa.Text, "by_month": sa.JSON},
    "outcome_checks": dict.fromkeys(("defaulter_coverage", "current_defaulter_coverage"), sa.Double)
    | {"overdue_outcomes": sa.BigInteger, "days_late": sa.Integer, "left_in_arrears": sa.BigInteger},
    "outcome_groups": dict.fromkeys(
        ("defaulter_coverage", "arrived_review_share", "arrived_review_low", "arrived_review_high"), sa.Double
    ),
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    for name in ("revision", "stored_rows"):
        op.add_column("cohort_days", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.create_index(
        "outcomes_by_monitor_as_of",
        "outcomes",
        ["monitor", "as_of"],
        sqlite_where=sa.text("as_of IS NOT NULL"),
        postgresql_where=sa.text("as_of IS NOT NULL"),
    )
    op.create_table(
        "tapes",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("as_of", sa.Date, primary_key=True),
        sa.Column("loans", sa.BigInteger, nullable=False),
        sa.Column("compared_with", sa.Date),
        sa.Column("expected", sa.BigInteger, nullable=False),
        sa.Column("missing", sa.BigInteger, nullable=False),
        sa.Column("whole", sa.Boolean, nullable=False),
        sa.Column("max_leaving", sa.Double),
    )
    curves = ("loans", "late_30", "late_60", "late_90", "bad", "closed", "left_in_arrears")
    op.create_table(
        "vintage_curves",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("vintage", sa.Date, primary_key=True),
        sa.Column("months_on_book", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("as_of", sa.Date, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in curves),
    )
    _give_cohorts_a_key()
    # With no `settings`, the next check counts each day again, into the tallies' new layout.
    held = (
        f"(SELECT count(*) FROM {table} t WHERE t.monitor = cohort_days.monitor "
        "AND t.decision_date = cohort_days.decision_date)"
        for table in ("outcome_cohorts", "cohort_tallies")
    )
    op.execute(f"UPDATE cohort_days SET settings = NULL, stored_rows = {' + '.join(held)}")


def _give_cohorts_a_key() -> None:
    op.drop_index("outcome_cohorts_by_monitor_decision_date")
    op.rename_table("outcome_cohorts", "unkeyed_cohorts")
    op.create_table(
        "outcome_cohorts",
        sa.Column("cohort_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("monitor", sa.Text, nullable=False),
        sa.Column("horizon_days", sa.Integer, nullable=False),
        sa.Column("decision_date", sa.Date, nullable=False),
        sa.Column("bundle_id", sa.Text),
        sa.Column("policy_id", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTS),
        sa.Column("booked_only", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _NEW_COUNTS),
    )
    kept = ", ".join(("monitor, horizon_days, decision_date, bundle_id, policy_id, booked_only", *_COUNTS))
    op.execute(
        f"INSERT INTO outcome_cohorts ({kept}, {', '.join(_NEW_COUNTS)}) "
        f"SELECT {kept}, 0, 0, 0 FROM unkeyed_cohorts"
    )
    op.drop_table("unkeyed_cohorts")
    op.create_index(
        "outcome_cohorts_by_monitor_decision_date", "outcome_cohorts", ["monitor", "decision_date"]
    )
