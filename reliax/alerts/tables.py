"""The outbox."""

import sqlalchemy as sa

from reliax.warehouse.schema import Instant, Json, Serial, column, monitor_column, table

alerts = table(
    "alerts",
    "What was said. An alert is written with the change that caused it, and delivered afterwards.",
    column("alert_id", Serial, "Gives the order of the alerts.", key=True),
    monitor_column(),
    column("topic", sa.Text, "What it is about. A topic's alerts share a thread until it recovers."),
    column("kind", sa.Text, "`raised`, `reminder`, `recovered` or `notice`."),
    column("state", sa.Text, "The topic's state. A new state is a new alert."),
    column("severity", sa.Text, "`info`, `warning` or `critical`."),
    column("alert_date", sa.Date, "The business day of the run that raised it."),
    column("title", sa.Text, "One line that says what happened."),
    column("body", Json, "The summary, details, effect on routes and next step."),
    column("chart", sa.LargeBinary, "A PNG to go with it.", null=True),
    column("created_at", Instant, "When it was written."),
    column(
        "status",
        sa.Text,
        "`pending`, then `sent`; `printed` where Slack is not set up; "
        "`superseded` if Slack kept refusing it and took later word on its topic.",
    ),
    column("claimed_at", Instant, "Set while a process is sending it.", null=True),
    column("refusals", sa.Integer, "How often Slack refused this alert in particular."),
    column("last_error", sa.Text, "Why it, or its chart, last failed to reach Slack.", null=True),
    column("delivered_at", Instant, "When it was sent or printed.", null=True),
    column("channel", sa.Text, "The channel that a bot token sent it to.", null=True),
    column("thread", sa.Text, "Slack's `ts` of the first message in its thread.", null=True),
    sa.Index(None, "monitor", "topic", "alert_id"),
    sa.Index(None, "monitor", "status"),
)
