"""The outbox."""

import sqlalchemy as sa

from reliax.warehouse.schema import Instant, Json, Serial, column, monitor_column, table

_MOVED = "Only on alerts of release 0.2.0 and earlier. See `alert_deliveries`."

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
        "`pending` until every channel has it, then `sent`; `superseded` if each kept refusing it and took "
        "later word on its topic; `printed` if no channel takes it; `muted` if it was meant for nobody.",
    ),
    column("claimed_at", Instant, _MOVED, null=True),
    column("refusals", sa.Integer, _MOVED),
    column("last_error", sa.Text, "Why it, or its chart, last failed to reach a channel.", null=True),
    column("delivered_at", Instant, "When it stopped being pending.", null=True),
    column("channel", sa.Text, _MOVED, null=True),
    column("thread", sa.Text, _MOVED, null=True),
    sa.Index(None, "monitor", "topic", "alert_id"),
    sa.Index(None, "monitor", "status"),
)

alert_deliveries = table(
    "alert_deliveries",
    "How far each alert has got with each channel that takes it.",
    column("alert_id", sa.BigInteger, "The alert.", key=True),
    column("channel", sa.Text, "The channel's name under `alerts.send_to`, or `slack`.", key=True),
    monitor_column(),
    column(
        "status",
        sa.Text,
        "`pending`, then `sent`; `superseded` if the channel kept refusing it and took later word on its "
        "topic; `dropped` if the channel left the monitor file first.",
    ),
    column("claimed_at", Instant, "Set while a process is sending it.", null=True),
    column("refusals", sa.Integer, "How often the channel refused this alert in particular."),
    column("last_error", sa.Text, "Why it, or a part of it, last failed to reach the channel.", null=True),
    column("delivered_at", Instant, "When the channel took it.", null=True),
    column("room", sa.Text, "The Slack channel that a bot token sent it to.", null=True),
    column("thread", sa.Text, "The first message of its thread: Slack's `ts`, or a Message-ID.", null=True),
    sa.Index(None, "monitor", "channel", "status", "alert_id"),
)
