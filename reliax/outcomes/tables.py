"""Outcomes as they were sent, what each day's decisions add up to, and what the checks found."""

from typing import Any

import sqlalchemy as sa

from reliax.warehouse.schema import Id, Instant, Json, Serial, column, monitor_column, table

_ON_TAPE = sa.text("as_of IS NOT NULL")

outcome_loads = table(
    "outcome_loads",
    "One version of a file of outcomes. rows_read = stored + already_stored + blank + rejected.",
    column("load_id", Serial, "Gives the order of the loads. A later load's label counts.", key=True),
    monitor_column(),
    column("source_file", sa.Text, "The file or table."),
    column("version", sa.Text, "A digest of its size, its time and the settings that read it.", null=True),
    column("content", sa.Text, "SHA-256 over its rows, as parsed and sorted."),
    column("run_date", sa.Date, "The day that the run was for."),
    column("rows_read", sa.BigInteger, "Its rows."),
    column("stored", sa.BigInteger, "Those that were new, or restated an earlier one."),
    column("already_stored", sa.BigInteger, "Those that the warehouse held before, and repeats."),
    column("blank", sa.BigInteger, "Those whose outcome is not known yet."),
    column("rejected", sa.BigInteger, "Those that went to `rejected_outcomes`."),
    column("withdrawn", sa.BigInteger, "The stored rows that took back a bad label or lowered arrears."),
    column("oldest_withdrawn", sa.BigInteger, "The earliest load that one of them restated.", null=True),
    column("loaded_at", Instant, "When it was loaded."),
    column("updated_until", sa.Date, "The day of the latest `outcomes.updated_at` seen so far.", null=True),
    sa.Index(None, "monitor", "version"),
    sa.Index(None, "monitor", "content"),
    sa.Index(None, "monitor", "source_file"),
    sa.Index(None, "monitor", "run_date"),
)

outcomes = table(
    "outcomes",
    "Every label or snapshot that was sent. A restatement is a new row, and the highest `load_id` counts.",
    column("load_id", sa.BigInteger, "The load that brought it.", key=True),
    column("position", sa.BigInteger, "Its place among that load's stored rows, from 0.", key=True),
    monitor_column(),
    column("decision_id", Id, "The decision, which need not have been scored."),
    column("horizon_days", sa.Integer, "For a label: the days that it speaks of.", null=True),
    column(
        "label",
        sa.SmallInteger,
        "1 if the loan went bad within them, 0 if not. On a tape, 1 for a bad status.",
        null=True,
    ),
    column("as_of", sa.Date, "For a snapshot: its date.", null=True),
    column("days_past_due", sa.Integer, "The days past due on that date.", null=True),
    column("closed", sa.Boolean, "The loan is closed, so it keeps its last label.", null=True),
    sa.Index(None, "decision_id", "as_of"),
    sa.Index(None, "monitor", "as_of", sqlite_where=_ON_TAPE, postgresql_where=_ON_TAPE),
    append_only=True,
    sqlite_with_rowid=False,
)

tapes = table(
    "tapes",
    "Each month's loan tape, and whether it is whole. A loan that is missing from a whole one has left.",
    monitor_column(key=True),
    column("as_of", sa.Date, "Its date.", key=True),
    column("loans", sa.BigInteger, "The loans on it."),
    column("compared_with", sa.Date, "The earlier tape that it was set against.", null=True),
    column("expected", sa.BigInteger, "The loans that were open on that one."),
    column("missing", sa.BigInteger, "Those of them that are not on this one."),
    column("whole", sa.Boolean, "No more are missing than may have left."),
    column("max_leaving", sa.Double, "`outcomes.max_leaving` when it was judged.", null=True),
)

rejected_outcomes = table(
    "rejected_outcomes",
    "Rows of the outcomes feed that could not be used, and why.",
    monitor_column(key=True),
    column(
        "fingerprint",
        sa.Text,
        "A digest of the row, so that a resend adds nothing. It is replaced when the values are removed.",
        key=True,
    ),
    column("load_id", sa.BigInteger, "The load that first read it."),
    column("decision_id", Id, "The decision's id, if it had one.", null=True),
    column("reason", sa.Text, "What is wrong with it."),
    column("source_file", sa.Text, "The file or table that it came from."),
    column("source_row", sa.BigInteger, "Its row there."),
    column("raw_values", sa.Text, "The row's id, horizon or date, and outcome, as JSON.", null=True),
)

outcome_runs = table(
    "outcome_runs",
    "Where the audit log stood at each check, which tells what a person had seen when they cleared a breach.",
    monitor_column(key=True),
    column("sequence", sa.Integer, "The audit log's last entry when the check began.", key=True),
    column("check_date", sa.Date, "The day that the check was for.", key=True),
    column("last_decision_date", sa.Date, "The latest day with decisions then.", null=True),
)

cohort_days = table(
    "cohort_days",
    "Each day with decisions, and how far its rows in `outcome_cohorts` are up to date.",
    monitor_column(key=True),
    column("decision_date", sa.Date, "The business day.", key=True),
    column("batches", Json, "The numbers of the batches that hold its decisions, less the voided ones."),
    column("counted_to", sa.Integer, "The longest horizon that is counted."),
    column(
        "settings",
        sa.Text,
        "A digest of the settings that it was counted under; null after any change.",
        null=True,
    ),
    column("last_snapshot", sa.Date, "The latest snapshot that was counted.", null=True),
    column("next_snapshot", sa.Date, "The earliest that lay after the check's date.", null=True),
    column("content", sa.Text, "A digest of the labels that were counted.", null=True),
    column("by_month", Json, "Its part of `vintage_curves`.", null=True),
    column("measured", sa.Boolean, "The model's metrics have taken in its last counting.", null=True),
    column("stored_rows", sa.Integer, "Its rows in `outcome_cohorts`, `cohort_tallies` and `cohort_loans`."),
)

outcome_cohorts = table(
    "outcome_cohorts",
    "One day's decisions at one horizon, as last counted. Voided and retrospective records are left out.",
    monitor_column(),
    column("horizon_days", sa.Integer, "The horizon."),
    column("decision_date", sa.Date, "The business day of the decisions."),
    column("bundle_id", sa.Text, "The bundle that scored them; null if there was none.", null=True),
    column("policy_id", sa.Text, "The policy that routed them."),
    column("due", sa.BigInteger, "The decisions that are due an outcome."),
    column("arrived", sa.BigInteger, "Those that have one."),
    column("bad", sa.BigInteger, "Those that went bad."),
    column("with_set", sa.BigInteger, "Those that have an outcome and a set."),
    column("covered", sa.BigInteger, "Those whose set held the outcome."),
    column("booked_only", sa.Boolean, "Only booked loans are due."),
    column("cohort_id", Serial, "The row's key.", key=True),
    column("bad_with_set", sa.BigInteger, "The bad ones that have a set."),
    column("bad_covered", sa.BigInteger, "The bad ones whose set held the outcome."),
    column(
        "left_in_arrears", sa.BigInteger, "The loans that left the tape before the horizon, late but not bad."
    ),
    column("not_taken_up", sa.BigInteger, "The approvals that never came onto the tape."),
    sa.Index(None, "monitor", "decision_date"),
)

cohort_tallies = table(
    "cohort_tallies",
    "The same cohorts counted by group, so that a check need not read old records.",
    monitor_column(key=True),
    column("decision_date", sa.Date, "The business day of the decisions.", key=True),
    column("horizon_days", sa.Integer, "The horizon.", key=True),
    column("bundle_id", sa.Text, "The bundle that scored them.", key=True),
    column("policy_id", sa.Text, "The policy that routed them.", key=True),
    column("booked_only", sa.Boolean, "Only booked loans are due."),
    column("groups", sa.Text, "The kind and name of each group, as JSON."),
    column("group_counts", sa.LargeBinary, "Each group's counts, as little-endian 32-bit integers."),
)

cohort_loans = table(
    "cohort_loans",
    "Each day's scores and outcomes, with no ids, for the figures that counts cannot give.",
    monitor_column(key=True),
    column("decision_date", sa.Date, "The business day.", key=True),
    column("settings", sa.Text, "A digest of the settings that gave the labels."),
    column("origins", sa.Text, "Each distinct bundle, policy, model version and segment, as JSON."),
    column("loans", sa.Integer, "The decisions."),
    column("content", sa.LargeBinary, "A packed array with a row for each, compressed with zstd."),
)

calibration_loans = table(
    "calibration_loans",
    "The early outcomes of a bundle's labelled rows, with no ids.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The bundle.", key=True),
    column("revision", sa.Text, "A digest of the settings, the last load, the whole tapes and erasures."),
    column("loans", sa.Integer, "The labelled rows."),
    column("content", sa.LargeBinary, "A packed array with a row for each, compressed with zstd."),
)


def _check_key() -> list[sa.Column[Any]]:
    return [
        monitor_column(key=True),
        column("check_date", sa.Date, "The day that the check was for.", key=True),
        column("horizon_days", sa.Integer, "The horizon.", key=True),
    ]


def _claim_key() -> list[sa.Column[Any]]:
    return [
        *_check_key(),
        column("bundle_id", sa.Text, "The bundle that scored the decisions.", key=True),
        column(
            "policy_id", sa.Text, "The latest of the policies that routed them under one promise.", key=True
        ),
    ]


def _population() -> sa.Column[Any]:
    return column("population", sa.Text, "What the figures are about: `booked loans` or `all decisions`.")


def _group_key() -> list[sa.Column[Any]]:
    return [
        column("kind", sa.Text, "`all`, `class`, `zone`, `segment` or `audit:NAME`.", key=True),
        column(
            "group_name",
            sa.Text,
            "The group within that kind; empty for `all` and for a blank segment.",
            key=True,
        ),
    ]


outcome_checks = table(
    "outcome_checks",
    "One row for each check and horizon, over all the decisions that were due by then.",
    *_check_key(),
    column("due", sa.BigInteger, "The decisions that are old enough, and booked where the feed says."),
    column("arrived", sa.BigInteger, "Those that have an outcome."),
    column("coverage", sa.Double, "The share of those whose set held the outcome.", null=True),
    column(
        "verdict",
        sa.Text,
        "The first that applies of `not_due`, `breach`, `warning`, `overdue`, `incomplete`, `no_reference`, "
        "`held`, `cleared` and `no_claim`.",
    ),
    column("coverage_low", sa.Double, "The lower end of the coverage's exact 95% interval.", null=True),
    column("coverage_high", sa.Double, "Its upper end.", null=True),
    column(
        "current_coverage",
        sa.Double,
        "Coverage over the last year for the current bundles alone, which are what `verdict` speaks of.",
        null=True,
    ),
    column("default_rate", sa.Double, "The share of arrived outcomes that are bad.", null=True),
    column("overdue_cohorts", sa.Integer, "The last year's days that are incomplete after the grace period."),
    _population(),
    column("defaulter_coverage", sa.Double, "`coverage` among the loans that went bad.", null=True),
    column("current_defaulter_coverage", sa.Double, "`current_coverage` among them.", null=True),
    column("overdue_outcomes", sa.BigInteger, "The outcomes that the overdue days lack.", null=True),
    column("days_late", sa.Integer, "How long ago the oldest of those was due.", null=True),
    column(
        "left_in_arrears",
        sa.BigInteger,
        "Loans that left the tape before the horizon, late but not bad.",
        null=True,
    ),
    column("not_taken_up", sa.BigInteger, "Approvals that never came onto the tape.", null=True),
)

outcome_claims = table(
    "outcome_claims",
    "Each rate that was tested, over the last year of due cohorts. A higher rate is always worse.",
    *_claim_key(),
    column("measure", sa.Text, "`miss_rate`, `default_rate` or `repay_rate`.", key=True),
    *_group_key(),
    column("binding", sa.Boolean, "It is a promise, so proof against it suspends the guarantee."),
    column("decisions", sa.BigInteger, "The decisions tested; with proof, those that give it."),
    column("rate", sa.Double, "Their rate, with missing outcomes in the bundle's favour.", null=True),
    column("promised", sa.Double, "The highest rate that the policy allows, if it sets one.", null=True),
    column("reference", sa.Double, "The rate among like calibration rows.", null=True),
    column("rate_limit", sa.Double, "The highest rate that the promise or the calibration's noise explains."),
    column("evidence", sa.Double, "log10 of the evidence over what proof needs: 0 or more is proof."),
    column("began", sa.Date, "With proof, the first decision day that it implicates.", null=True),
    column("verdict", sa.Text, "`breach`, `warning` or `not_disproved`."),
    _population(),
    sqlite_with_rowid=False,
)

outcome_groups = table(
    "outcome_groups",
    "Coverage and review share by group, over the last year of due cohorts. Intervals are exact, at 95%.",
    *_claim_key(),
    *_group_key(),
    column("decisions", sa.BigInteger, "The group's decisions, booked or not."),
    column("review_share", sa.Double, "The share of them that was routed to a person.", null=True),
    column("review_low", sa.Double, "The lower end of its interval.", null=True),
    column("review_high", sa.Double, "Its upper end.", null=True),
    column("arrived", sa.BigInteger, "Those that are due and have an outcome."),
    column("coverage", sa.Double, "The share of those whose set held the outcome.", null=True),
    column("coverage_low", sa.Double, "The lower end of its interval.", null=True),
    column("coverage_high", sa.Double, "Its upper end.", null=True),
    column("target", sa.Double, "The policy's coverage target, which speaks of the last horizon."),
    column("default_rate", sa.Double, "The share of the outcomes that are bad.", null=True),
    column("automatic", sa.BigInteger, "The outcomes of decisions that were routed ALLOW."),
    column("automatic_error_rate", sa.Double, "The share of those whose answer was wrong.", null=True),
    column("thin", sa.Boolean, "It has too few outcomes to judge, or too few calibration rows."),
    _population(),
    column("defaulter_coverage", sa.Double, "`coverage` among the loans that went bad.", null=True),
    column(
        "arrived_review_share", sa.Double, "The share of `arrived` that was routed to a person.", null=True
    ),
    column("arrived_review_low", sa.Double, "The lower end of its interval.", null=True),
    column("arrived_review_high", sa.Double, "Its upper end.", null=True),
    sqlite_with_rowid=False,
)

validation_figures = table(
    "validation_figures",
    "A model validator's figures, over the last year's complete cohorts.",
    *_claim_key(),
    column("loans", sa.BigInteger, "The outcomes."),
    column("defaults", sa.BigInteger, "The bad ones."),
    column("auc", sa.Double, "The AUC.", null=True),
    column("calibration_auc", sa.Double, "The same among like calibration rows.", null=True),
    column("auc_change", sa.Double, "`auc` less `calibration_auc`.", null=True),
    column("auc_p_value", sa.Double, "The one-sided p-value of a fall that large.", null=True),
    column("brier", sa.Double, "The Brier score, at the score's own horizon.", null=True),
    column("calibration_error", sa.Double, "The score's ECE over 15 bins, at its own horizon.", null=True),
    column("bracket_error", sa.Double, "The bracket's ECE, at the last horizon.", null=True),
    column("note", sa.Text, "Why a figure is null.", null=True),
    _population(),
    sqlite_with_rowid=False,
)

validation_bands = table(
    "validation_bands",
    "Defaults against the score at its own horizon, over the same cohorts.",
    *_claim_key(),
    column("scale", sa.Text, "`band` (calibration deciles) or `reliability` (of equal count).", key=True),
    column("band", sa.Integer, "Its number, from 1 for the lowest scores.", key=True),
    column("score_from", sa.Double, "Its lower edge."),
    column("score_to", sa.Double, "Its upper edge."),
    column("loans", sa.BigInteger, "The outcomes in it."),
    column("defaults", sa.BigInteger, "The bad ones."),
    column("mean_score", sa.Double, "Their mean score."),
    column("default_rate", sa.Double, "`defaults` over `loans`."),
    column("jeffreys_p_value", sa.Double, "Small where the score understates the default rate."),
    _population(),
    sqlite_with_rowid=False,
)

vintages = table(
    "vintages",
    "Each month's default rate at each horizon, for the last three years.",
    *_check_key(),
    column("vintage", sa.Date, "The first day of the month of the decisions.", key=True),
    column("due", sa.BigInteger, "Its decisions that are due an outcome so far."),
    column("arrived", sa.BigInteger, "Those that have one."),
    column("default_rate", sa.Double, "Null until all of the month is due and complete.", null=True),
    _population(),
    sqlite_with_rowid=False,
)

vintage_curves = table(
    "vintage_curves",
    "Early indicators from the loan tape, up to the last horizon. Each count is of all months so far.",
    monitor_column(key=True),
    column("vintage", sa.Date, "The first day of the month of the decisions.", key=True),
    column("check_date", sa.Date, "The check that found the curve changed. The latest counts.", key=True),
    column("months_on_book", sa.Integer, "Calendar months since the vintage, from 0.", key=True),
    column("as_of", sa.Date, "The last day of that month."),
    column("loans", sa.BigInteger, "The vintage's loans that have been on the tape."),
    column("late_30", sa.BigInteger, "Those that had ever been 30 days late, or had a bad status."),
    column("late_60", sa.BigInteger, "The same for 60 days."),
    column("late_90", sa.BigInteger, "The same for 90 days."),
    column("bad", sa.BigInteger, "Those that were bad by the last horizon's definition."),
    column("closed", sa.BigInteger, "Those that had closed or left, less the next."),
    column("left_in_arrears", sa.BigInteger, "Those that had left while late, but not bad."),
    sqlite_with_rowid=False,
)
