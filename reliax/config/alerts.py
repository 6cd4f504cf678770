"""Where alerts go. Secrets come from the environment or Airflow, never from the monitor file."""

from typing import Literal

from pydantic import Field, PositiveInt

from reliax.config.section import Section

Severity = Literal["info", "warning", "critical"]


class Alerts(Section):
    """Slack delivery."""

    connection: str | None = None
    """The Airflow connection that holds the bot token or the webhook's URL."""
    channels: dict[Severity, str] = Field(default_factory=dict)
    """A channel for each severity, in place of `SLACK_CHANNEL`. It needs a bot token."""
    link: str | None = Field(None, pattern=r"^https?://[^\s<>|]+$", max_length=500)
    """The address that each alert links to, such as the dashboard's. Unset, it is the dashboard
    if `AIRFLOW__API__BASE_URL` is set."""
    remind_after_days: PositiveInt = 7
    """The days between reminders of a problem that lasts."""
    no_data_days: PositiveInt = 3
    """The days in a row with no decisions that raise an alert."""
