"""Where alerts go. Secrets come from the environment or Airflow, never from the monitor file."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from reliax.config.section import Section

Severity = Literal["info", "warning", "critical"]
# The list of channels. Each names a module of `reliax.alerts.channels`, which is imported only to send.
ChannelType = Literal["slack", "email", "teams", "pagerduty", "webhook"]
EmailAddress = Annotated[str, Field(pattern=r"^[A-Za-z0-9._%+'=-]+@[A-Za-z0-9.-]+$")]


class Channel(Section):
    """One place that alerts go to."""

    type: ChannelType
    """The service."""
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$", max_length=60)
    """Tells two channels of one type apart. Unset, it is the type."""
    severities: tuple[Severity, ...] | None = Field(None, min_length=1)
    """The alerts that it gets. Unset, it gets all, or only `critical` for PagerDuty."""
    connection: str | None = None
    """The Airflow connection that holds its secret."""
    secret_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The environment variable that holds its secret, in place of the type's usual one."""
    recipients: tuple[EmailAddress, ...] = ()
    """For email, the addresses to write to."""
    sender: EmailAddress | None = None
    """For email, the address to write from. Unset, it is the connection's `from_email`, or its login."""

    @property
    def key(self) -> str:
        return self.name or self.type

    def takes(self, severity: Severity) -> bool:
        return severity in (
            self.severities or (("critical",) if self.type == "pagerduty" else get_args(Severity))
        )

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type == "email" and not self.recipients:
            raise ValueError("an email channel needs `recipients`")
        if self.type != "email" and (self.recipients or self.sender):
            raise ValueError("`recipients` and `sender` are only for email")
        if self.connection and self.secret_env:
            raise ValueError("give `connection` or `secret_env`, not both")
        return self


class Alerts(Section):
    """Where alerts go, and how often."""

    send_to: tuple[Channel, ...] | None = None
    """The channels that get alerts. Unset, it is Slack where that is set up. With `[]`, alerts are
    only printed."""
    connection: str | None = None
    """The Airflow connection that holds Slack's bot token or webhook URL."""
    channels: dict[Severity, str] = Field(default_factory=dict)
    """A Slack channel for each severity, in place of `SLACK_CHANNEL`. It needs a bot token."""
    link: str | None = Field(None, pattern=r"^https?://[^\s<>|]+$", max_length=500)
    """The address that each alert links to, such as the dashboard's. Unset, it is the dashboard
    if `AIRFLOW__API__BASE_URL` is set."""
    remind_after_days: PositiveInt = 7
    """The days between reminders of a problem that lasts."""
    no_data_days: PositiveInt = 3
    """The days in a row with no decisions that raise an alert."""

    @model_validator(mode="after")
    def _names_each_channel_once(self) -> Self:
        if self.send_to is None:
            return self
        keys = [channel.key for channel in self.send_to]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"`send_to` has two channels named {twice}; give each its own `name`")
        if (self.connection or self.channels) and all(channel.type != "slack" for channel in self.send_to):
            raise ValueError("`connection` and `channels` are Slack's, so add `- type: slack` to `send_to`")
        return self
