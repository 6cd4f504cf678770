"""The first schema. It is frozen: later changes go in scripts of their own."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INSTANT = sa.DateTime(timezone=True)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=kind is SERIAL)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _optional(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind)


def upgrade() -> None:
    op.create_table(
        "account_turns",
        _key("monitor", sa.Text),
        _key("account_id", ID),
        _key("day", sa.Date),
        _key("batch", sa.Integer),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "alerts",
        _key("alert_id", SERIAL),
        _required("monitor", sa.Text),
        _required("topic", sa.Text),
        _required("kind", sa.Text),
        _required("state", sa.Text),
        _required("severity", sa.Text),
        _required("alert_date", sa.Date),
        _required("title", sa.Text),
        _required("body", sa.JSON),
        _optional("chart", sa.LargeBinary),
        _required("created_at", INSTANT),
        _required("status", sa.Text),
        _optional("claimed_at", INSTANT),
        _required("refusals", sa.Integer),
        _optional("last_error", sa.Text),
        _optional("delivered_at", INSTANT),
        _optional("channel", sa.Text),
        _optional("thread", sa.Text),
    )
    op.create_index("alerts_by_monitor_status", "alerts", ["monitor", "status"])
    op.create_index("alerts_by_monitor_topic_alert_id", "alerts", ["monitor", "topic", "alert_id"])
    op.create_table(
        "audit_log",
        _key("monitor", sa.Text),
        _key("sequence", sa.Integer),
        _required("recorded_at", INSTANT),
        _required("actor", sa.Text),
        _required("action", sa.Text),
        _required("subject", sa.Text),
        _optional("reason", sa.Text),
        _required("details", sa.Text),
        _required("hash", sa.Text),
    )
    op.create_index("audit_log_by_monitor_action_subject", "audit_log", ["monitor", "action", "subject"])
    op.create_table(
        "batches",
        _key("batch_id", SERIAL),
        _required("monitor", sa.Text),
        _required("batch", sa.Integer),
        _required("run_date", sa.Date),
        _required("policy_id", sa.Text),
        _required("mode", sa.Text),
        _required("rows_read", sa.BigInteger),
        _required("stored", sa.BigInteger),
        _required("quarantined", sa.BigInteger),
        _required("already_stored", sa.BigInteger),
        _required("column_names", sa.JSON),
        _required("notices", sa.JSON),
        _required("scored_at", INSTANT),
    )
    op.create_index("batches_by_monitor_batch", "batches", ["monitor", "batch"], unique=True)
    op.create_table(
        "bin_counts",
        _key("monitor", sa.Text),
        _key("bundle_id", sa.Text),
        _key("decision_date", sa.Date),
        _key("batch", sa.Integer),
        _required("counts", sa.JSON),
    )
    op.create_index("bin_counts_by_monitor_decision_date", "bin_counts", ["monitor", "decision_date"])
    op.create_table(
        "bundles",
        _key("monitor", sa.Text),
        _key("bundle_id", sa.Text),
        _optional("model_version", sa.Text),
        _required("period_start", INSTANT),
        _required("period_end", INSTANT),
        _required("reference_rows", sa.Integer),
        _required("labelled_rows", sa.Integer),
        _required("summary", sa.JSON),
        _required("created_at", INSTANT),
        _required("content", sa.LargeBinary),
    )
    op.create_table(
        "claims",
        _key("monitor", sa.Text),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _required("content", sa.Text),
    )
    op.create_table(
        "cohort_days",
        _key("monitor", sa.Text),
        _key("decision_date", sa.Date),
        _required("batches", sa.JSON),
        _required("counted_to", sa.Integer),
        _optional("settings", sa.Text),
        _optional("last_snapshot", sa.Date),
        _optional("next_snapshot", sa.Date),
    )
    op.create_table(
        "cohort_tallies",
        _key("monitor", sa.Text),
        _key("decision_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _required("booked_only", sa.Boolean),
        _required("groups", sa.Text),
        _required("group_counts", sa.LargeBinary),
        _required("score_sums", sa.LargeBinary),
    )
    op.create_table(
        "deliveries",
        _key("delivery_id", SERIAL),
        _required("monitor", sa.Text),
        _required("source_file", sa.Text),
        _required("version", sa.Text),
        _optional("day", sa.Date),
        _required("row_count", sa.BigInteger),
        _required("state", sa.Text),
        _optional("batch", sa.Integer),
        _optional("fault", sa.Text),
    )
    op.create_index("deliveries_by_monitor_version", "deliveries", ["monitor", "version"])
    op.create_table(
        "drift_steps",
        _key("step_id", SERIAL),
        _required("monitor", sa.Text),
        _required("bundle_id", sa.Text),
        _required("kind", sa.Text),
        _optional("batch", sa.Integer),
        _optional("run_date", sa.Date),
        _optional("counts", sa.JSON),
        _required("tolerance", sa.Double),
        _required("decisions", sa.BigInteger),
        _required("watch_evidence", sa.Double),
        _required("alarm_evidence", sa.Double),
        _required("level", sa.Text),
        _required("state", sa.LargeBinary),
    )
    op.create_index(
        "drift_steps_by_monitor_bundle_id_step_id", "drift_steps", ["monitor", "bundle_id", "step_id"]
    )
    op.create_table(
        "inputs",
        _key("batch_id", sa.BigInteger),
        _key("first_position", sa.Integer),
        _required("content", sa.LargeBinary),
    )
    op.create_table(
        "outcome_checks",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _required("due", sa.BigInteger),
        _required("arrived", sa.BigInteger),
        _optional("coverage", sa.Double),
        _required("verdict", sa.Text),
        _optional("coverage_low", sa.Double),
        _optional("coverage_high", sa.Double),
        _optional("current_coverage", sa.Double),
        _optional("default_rate", sa.Double),
        _required("overdue_cohorts", sa.Integer),
        _required("population", sa.Text),
    )
    op.create_table(
        "outcome_claims",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _key("measure", sa.Text),
        _key("kind", sa.Text),
        _key("group_name", sa.Text),
        _required("binding", sa.Boolean),
        _required("decisions", sa.BigInteger),
        _optional("rate", sa.Double),
        _optional("promised", sa.Double),
        _optional("reference", sa.Double),
        _required("rate_limit", sa.Double),
        _required("evidence", sa.Double),
        _optional("began", sa.Date),
        _required("verdict", sa.Text),
        _required("population", sa.Text),
    )
    op.create_table(
        "outcome_cohorts",
        _required("monitor", sa.Text),
        _required("horizon_days", sa.Integer),
        _required("decision_date", sa.Date),
        _optional("bundle_id", sa.Text),
        _required("policy_id", sa.Text),
        _required("due", sa.BigInteger),
        _required("arrived", sa.BigInteger),
        _required("bad", sa.BigInteger),
        _required("with_set", sa.BigInteger),
        _required("covered", sa.BigInteger),
        _required("booked_only", sa.Boolean),
    )
    op.create_index(
        "outcome_cohorts_by_monitor_decision_date", "outcome_cohorts", ["monitor", "decision_date"]
    )
    op.create_table(
        "outcome_groups",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _key("kind", sa.Text),
        _key("group_name", sa.Text),
        _required("decisions", sa.BigInteger),
        _optional("review_share", sa.Double),
        _optional("review_low", sa.Double),
        _optional("review_high", sa.Double),
        _required("arrived", sa.BigInteger),
        _optional("coverage", sa.Double),
        _optional("coverage_low", sa.Double),
        _optional("coverage_high", sa.Double),
        _required("target", sa.Double),
        _optional("default_rate", sa.Double),
        _required("automatic", sa.BigInteger),
        _optional("automatic_error_rate", sa.Double),
        _required("thin", sa.Boolean),
        _required("population", sa.Text),
    )
    op.create_table(
        "outcome_loads",
        _key("load_id", SERIAL),
        _required("monitor", sa.Text),
        _required("source_file", sa.Text),
        _optional("version", sa.Text),
        _required("content", sa.Text),
        _required("run_date", sa.Date),
        _required("rows_read", sa.BigInteger),
        _required("stored", sa.BigInteger),
        _required("already_stored", sa.BigInteger),
        _required("blank", sa.BigInteger),
        _required("rejected", sa.BigInteger),
        _required("withdrawn", sa.BigInteger),
        _optional("oldest_withdrawn", sa.BigInteger),
        _required("loaded_at", INSTANT),
    )
    op.create_index("outcome_loads_by_monitor_content", "outcome_loads", ["monitor", "content"])
    op.create_index("outcome_loads_by_monitor_run_date", "outcome_loads", ["monitor", "run_date"])
    op.create_index("outcome_loads_by_monitor_source_file", "outcome_loads", ["monitor", "source_file"])
    op.create_index("outcome_loads_by_monitor_version", "outcome_loads", ["monitor", "version"])
    op.create_table(
        "outcome_runs",
        _key("monitor", sa.Text),
        _key("sequence", sa.Integer),
        _key("check_date", sa.Date),
        _optional("last_decision_date", sa.Date),
    )
    op.create_table(
        "outcomes",
        _key("load_id", sa.BigInteger),
        _key("position", sa.BigInteger),
        _required("monitor", sa.Text),
        _required("decision_id", ID),
        _optional("horizon_days", sa.Integer),
        _optional("label", sa.SmallInteger),
        _optional("as_of", sa.Date),
        _optional("days_past_due", sa.Integer),
        _optional("closed", sa.Boolean),
        sqlite_with_rowid=False,
    )
    op.create_index("outcomes_by_decision_id", "outcomes", ["decision_id"])
    op.create_table(
        "policies",
        _key("monitor", sa.Text),
        _key("policy_id", sa.Text),
        _required("settings", sa.Text),
        _required("created_at", INSTANT),
    )
    op.create_table(
        "psi_checks",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("bundle_id", sa.Text),
        _key("is_score", sa.Boolean),
        _key("field", sa.Text),
        _optional("model_version", sa.Text),
        _required("first_date", sa.Date),
        _required("decisions", sa.BigInteger),
        _optional("psi", sa.Double),
        _optional("noise_limit", sa.Double),
        _required("status", sa.Text),
        _required("missing_share", sa.Double),
        _required("reference_missing_share", sa.Double),
        _required("unseen", sa.BigInteger),
        _required("bins", sa.JSON),
    )
    op.create_table(
        "quarantine",
        _key("monitor", sa.Text),
        _key("batch", sa.Integer),
        _key("position", sa.Integer),
        _optional("decision_id", ID),
        _optional("decision_date", sa.Date),
        _required("reason", sa.Text),
        _required("source_file", sa.Text),
        _required("source_row", sa.BigInteger),
        _optional("raw_values", sa.Text),
        _optional("salt", sa.Text),
        _required("commitment", sa.Text),
    )
    op.create_index("quarantine_by_decision_id", "quarantine", ["decision_id"])
    op.create_index("quarantine_by_monitor_decision_date", "quarantine", ["monitor", "decision_date"])
    op.create_table(
        "queued_accounts",
        _key("monitor", sa.Text),
        _key("batch", sa.Integer),
        _key("position", sa.Integer),
        _required("queue_date", sa.Date),
        _required("capacity", sa.Integer),
        _required("account_id", ID),
        _required("decision_id", ID),
        _required("ranker_id", sa.Text),
        _required("probability", sa.Double),
        _required("raw_score", sa.Double),
        _required("decile", sa.Integer),
        _required("expected_value", sa.Double),
        _required("route", sa.Text),
        _required("guarantee", sa.Text),
        _optional("reason_codes", sa.Text),
        _optional("reason_1", sa.Text),
        _optional("reason_1_log_odds", sa.Double),
        _optional("reason_2", sa.Text),
        _optional("reason_2_log_odds", sa.Double),
        _optional("reason_3", sa.Text),
        _optional("reason_3_log_odds", sa.Double),
        _optional("reason_4", sa.Text),
        _optional("reason_4_log_odds", sa.Double),
    )
    op.create_index("queued_accounts_by_monitor_queue_date", "queued_accounts", ["monitor", "queue_date"])
    op.create_table(
        "ranker_runs",
        _key("run_id", SERIAL),
        _required("ranker_id", sa.Text),
        _required("name", sa.Text),
        _required("trained_at", INSTANT),
        _required("source", sa.Text),
        _required("seed", sa.BigInteger),
        _required("auc", sa.Double),
        _required("top_decile_lift", sa.Double),
        _required("ece", sa.Double),
    )
    op.create_table(
        "rankers",
        _key("ranker_id", sa.Text),
        _required("model", sa.Text),
        _required("evaluation", sa.Text),
        _required("input_digests", sa.LargeBinary),
        _required("id_digests", sa.LargeBinary),
    )
    op.create_table(
        "raw_score_counts",
        _key("monitor", sa.Text),
        _key("decision_date", sa.Date),
        _key("batch", sa.Integer),
        _required("counts", sa.JSON),
    )
    op.create_table(
        "recalibration_refusals",
        _key("monitor", sa.Text),
        _key("occasion", sa.Text),
        _optional("model_version", sa.Text),
        _optional("replaces", sa.Text),
        _required("first_date", sa.Date),
        _required("last_date", sa.Date),
        _required("gate", sa.Text),
        _required("message", sa.Text),
        _required("gates", sa.JSON),
        _required("comparison", sa.JSON),
    )
    op.create_table(
        "records",
        _key("batch_id", sa.BigInteger),
        _key("position", sa.Integer),
        _required("verdict", sa.Integer),
        _required("decision_id", ID),
        _required("revision", sa.Integer),
        _required("decided_us", sa.BigInteger),
        _required("score", sa.Double),
        _optional("distance", sa.Double),
        _optional("input_p_value", sa.Double),
        _optional("priority", sa.Double),
        _optional("reason_codes", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("records_by_decision_id", "records", ["decision_id"])
    op.create_table(
        "rejected_outcomes",
        _key("monitor", sa.Text),
        _key("fingerprint", sa.Text),
        _required("load_id", sa.BigInteger),
        _optional("decision_id", ID),
        _required("reason", sa.Text),
        _required("source_file", sa.Text),
        _required("source_row", sa.BigInteger),
        _optional("raw_values", sa.Text),
    )
    op.create_table(
        "reviews",
        _key("monitor", sa.Text),
        _key("sequence", sa.Integer),
        _key("position", sa.Integer),
        _required("reference", ID),
        _optional("decision_id", ID),
        _required("batch", sa.Integer),
        _optional("revision", sa.Integer),
        _optional("decision_date", sa.Date),
        _required("route", sa.Text),
        _required("reason", sa.Text),
        _optional("model_answer", sa.Text),
        _optional("lender_decision", sa.Text),
        _required("answer", sa.Text),
        _required("reviewer", sa.Text),
    )
    op.create_index("reviews_by_monitor_decision_date", "reviews", ["monitor", "decision_date"])
    op.create_index("reviews_by_monitor_reference", "reviews", ["monitor", "reference"])
    op.create_table(
        "route_totals",
        _key("batch_id", sa.BigInteger),
        _key("decision_date", sa.Date),
        _key("route", sa.Text),
        _key("reason", sa.Text),
        _key("guarantee", sa.Text),
        _required("decisions", sa.BigInteger),
    )
    op.create_table(
        "scored_days", _key("monitor", sa.Text), _key("day", sa.Date), _required("state", sa.Text)
    )
    op.create_table(
        "seals",
        _key("batch_id", sa.BigInteger),
        _key("first_position", sa.Integer),
        _required("commitments", sa.LargeBinary),
        _required("record_hashes", sa.LargeBinary),
    )
    op.create_table(
        "staged_parts",
        _key("monitor", sa.Text),
        _key("plan", sa.Text),
        _key("part", sa.Integer),
        _required("run_date", sa.Date),
        _required("sequence", sa.Integer),
        _optional("first_id", sa.Text),
        _optional("last_id", sa.Text),
        _required("staged_at", INSTANT),
        _required("tally", sa.LargeBinary),
        _required("content", sa.LargeBinary),
    )
    op.create_table(
        "validation_bands",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _key("scale", sa.Text),
        _key("band", sa.Integer),
        _required("score_from", sa.Double),
        _required("score_to", sa.Double),
        _required("loans", sa.BigInteger),
        _required("defaults", sa.BigInteger),
        _required("mean_score", sa.Double),
        _required("default_rate", sa.Double),
        _required("jeffreys_p_value", sa.Double),
        _required("population", sa.Text),
    )
    op.create_table(
        "validation_figures",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("bundle_id", sa.Text),
        _key("policy_id", sa.Text),
        _required("loans", sa.BigInteger),
        _required("defaults", sa.BigInteger),
        _optional("auc", sa.Double),
        _optional("calibration_auc", sa.Double),
        _optional("auc_change", sa.Double),
        _optional("auc_p_value", sa.Double),
        _optional("brier", sa.Double),
        _optional("calibration_error", sa.Double),
        _optional("bracket_error", sa.Double),
        _optional("note", sa.Text),
        _required("population", sa.Text),
    )
    op.create_table(
        "verdicts",
        _key("batch_id", sa.BigInteger),
        _key("verdict", sa.Integer),
        _required("decisions", sa.BigInteger),
        _required("decision_date", sa.Date),
        _optional("bundle_id", sa.Text),
        _optional("model_version", sa.Text),
        _optional("segment", sa.Text),
        _optional("lender_decision", sa.Text),
        _optional("booked", sa.Boolean),
        _required("retrospective", sa.Boolean),
        _optional("counted", sa.Boolean),
        _optional("prediction_set", sa.Text),
        _optional("calibration_rows", sa.Integer),
        _optional("bracket_low", sa.Double),
        _optional("bracket_high", sa.Double),
        _optional("cell_rows", sa.Integer),
        _optional("cell_error", sa.Double),
        _optional("cell_pooled", sa.Boolean),
        _optional("input_check", sa.Text),
        _optional("drift", sa.Text),
        _required("guarantee", sa.Text),
        _required("waived", sa.Boolean),
        _required("route", sa.Text),
        _optional("answer", sa.Text),
        _required("reason", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "vintages",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _key("horizon_days", sa.Integer),
        _key("vintage", sa.Date),
        _required("due", sa.BigInteger),
        _required("arrived", sa.BigInteger),
        _optional("default_rate", sa.Double),
        _required("population", sa.Text),
    )
    op.create_table(
        "weekly_checks",
        _key("monitor", sa.Text),
        _key("check_date", sa.Date),
        _required("revision", sa.Integer),
        _required("state", sa.Text),
        _required("decisions", sa.BigInteger),
        _required("days_with_data", sa.Integer),
        _optional("usual_decisions", sa.Double),
        _required("quarantined", sa.BigInteger),
        _optional("review_share", sa.Double),
        _optional("block_share", sa.Double),
        _optional("usual_person_share", sa.Double),
        _optional("estimated_default_rate", sa.Double),
        _optional("estimated_default_rate_low", sa.Double),
        _optional("estimated_default_rate_high", sa.Double),
        _optional("estimated_coverage", sa.Double),
        _optional("drift", sa.Text),
    )
