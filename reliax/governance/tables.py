"""What was fitted, set and decided."""

import sqlalchemy as sa

from reliax.warehouse.schema import Instant, Json, column, monitor_column, table

audit_log = table(
    "audit_log",
    "Everything that happened to a monitor, in order. It is also the monitor's hash chain.",
    monitor_column(key=True),
    column("sequence", sa.Integer, "The entry's place in the monitor's chain, from 1.", key=True),
    column("recorded_at", Instant, "When it was written."),
    column("actor", sa.Text, "The person who decided, or `reliax`."),
    column("action", sa.Text, "What happened, such as `score`, `promote` or `void`."),
    column("subject", sa.Text, "The bundle, policy, batch number or decision that it happened to."),
    column("reason", sa.Text, "Why.", null=True),
    column("details", sa.Text, "The figures and digests behind it, as canonical JSON."),
    column("hash", sa.Text, "SHA-256 over this entry and the hash of the one before."),
    sa.Index(None, "monitor", "action", "subject"),
    append_only=True,
)

policies = table(
    "policies",
    "Every distinct policy that a monitor has used.",
    monitor_column(key=True),
    column("policy_id", sa.Text, "The first 16 hex digits of the SHA-256 of `settings`.", key=True),
    column("settings", sa.Text, "Every setting, defaults included, as canonical JSON."),
    column("created_at", Instant, "When it was first used."),
    append_only=True,
)

bundles = table(
    "bundles",
    "Everything fitted from calibration data, candidates included. The audit log says which is active.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The first 16 hex digits of the SHA-256 of `content`.", key=True),
    column("model_version", sa.Text, "The model version that it is for.", null=True),
    column("period_start", Instant, "The time of its first calibration decision."),
    column("period_end", Instant, "The time of its last. Decisions up to then are retrospective."),
    column("reference_rows", sa.Integer, "The applicants in its input reference."),
    column("labelled_rows", sa.Integer, "Those of them with an outcome."),
    column("summary", Json, "Its default rate, AUC, calibration error and fields."),
    column("created_at", Instant, "When it was fitted."),
    column("content", sa.LargeBinary, "Its arrays and JSON, as a NumPy archive with no pickle."),
    append_only=True,
)

claims = table(
    "claims",
    "The thresholds and zones that a bundle gives under a policy.",
    monitor_column(key=True),
    column("bundle_id", sa.Text, "The bundle.", key=True),
    column("policy_id", sa.Text, "The policy.", key=True),
    column("content", sa.Text, "The coverage target, thresholds and zones, as canonical JSON."),
    append_only=True,
)
