"""The loan tape, early indicators, and the defaulters' coverage."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_COUNTS = ("due", "arrived", "bad", "with_set", "covered")
_NEW_COUNTS = ("bad_with_set", "bad_covered", "left_in_arrears", "not_taken_up")
_ADDED: dict[str, dict[str, Any]] = {
    "cohort_days": {"content": sa.Text, "by_month": sa.JSON, "measured": sa.Boolean},
    "outcome_checks": dict.fromkeys(("defaulter_coverage", "current_defaulter_coverage"), sa.Double)
    | {"overdue_outcomes": sa.BigInteger, "days_late": sa.Integer, "left_in_arrears": sa.BigInteger}
    | {"not_taken_up": sa.BigInteger},
    "outcome_groups": dict.fromkeys(
        ("defaulter_coverage", "arrived_review_share", "arrived_review_low", "arrived_review_high"), sa.Double
    ),
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    op.add_column("cohort_days", sa.Column("stored_rows", sa.Integer, nullable=False, server_default="0"))
    op.drop_column("cohort_tallies", "score_sums")
    op.drop_index("outcomes_by_decision_id")
    op.create_index("outcomes_by_decision_id_as_of", "outcomes", ["decision_id", "as_of"])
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
        sa.Column("check_date", sa.Date, primary_key=True),
        sa.Column("months_on_book", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("as_of", sa.Date, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in curves),
        sqlite_with_rowid=False,
    )
    _store_keys_once()
    _give_cohorts_a_key()
    _replace_digests_of_erased_rows()
    for name in _NEW_COUNTS:
        op.add_column("outcome_cohorts", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    # With no `settings`, the next check counts each day again, into the tallies' new layout.
    held = (
        f"(SELECT count(*) FROM {table} t WHERE t.monitor = cohort_days.monitor "
        "AND t.decision_date = cohort_days.decision_date)"
        for table in ("outcome_cohorts", "cohort_tallies")
    )
    op.execute(f"UPDATE cohort_days SET settings = NULL, stored_rows = {' + '.join(held)}")


def _store_keys_once() -> None:
    """A rowid table repeats its key in an index, and these have long keys and a row for each check."""
    if op.get_bind().dialect.name == "sqlite":
        for table in (
            "outcome_claims",
            "outcome_groups",
            "validation_figures",
            "validation_bands",
            "vintages",
        ):
            with op.batch_alter_table(table, recreate="always", table_kwargs={"sqlite_with_rowid": False}):
                pass


def _give_cohorts_a_key() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE outcome_cohorts ADD COLUMN cohort_id BIGSERIAL PRIMARY KEY")
        return
    # SQLite cannot add a key, and renames no table while a user's view rests on one that is dropped.
    op.execute("CREATE TEMPORARY TABLE unkeyed AS SELECT * FROM outcome_cohorts")
    op.drop_table("outcome_cohorts")
    op.create_table(
        "outcome_cohorts",
        sa.Column("monitor", sa.Text, nullable=False),
        sa.Column("horizon_days", sa.Integer, nullable=False),
        sa.Column("decision_date", sa.Date, nullable=False),
        sa.Column("bundle_id", sa.Text),
        sa.Column("policy_id", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTS),
        sa.Column("booked_only", sa.Boolean, nullable=False),
        sa.Column("cohort_id", sa.Integer, primary_key=True),
    )
    op.execute("INSERT INTO outcome_cohorts SELECT *, NULL FROM unkeyed")
    op.execute("DROP TABLE unkeyed")
    op.create_index(
        "outcome_cohorts_by_monitor_decision_date", "outcome_cohorts", ["monitor", "decision_date"]
    )


def _replace_digests_of_erased_rows() -> None:
    erased = sa.text("SELECT monitor, fingerprint AS old FROM rejected_outcomes WHERE raw_values IS NULL")
    update = "UPDATE rejected_outcomes SET fingerprint = :new WHERE monitor = :monitor AND fingerprint = :old"
    for row in op.get_bind().execute(erased).mappings().all():
        op.get_bind().execute(sa.text(update), {**row, "new": secrets.token_hex(8)})
