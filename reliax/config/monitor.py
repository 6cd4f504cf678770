"""One model's monitor."""

import os
import re
import shlex
from datetime import date, datetime
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from reliax.config.alerts import Alerts
from reliax.config.feeds import Decisions, Features
from reliax.config.health import Thresholds
from reliax.config.outcomes import Outcomes
from reliax.config.policy import Policy
from reliax.config.publish import Publish
from reliax.config.report import Reporting
from reliax.config.schedule import Schedule
from reliax.config.section import Section


class Monitor(Section):
    """A monitor file."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=60)
    """The monitor's name in the warehouse, and the start of its DAGs' names."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The business time zone, such as `Europe/London`. It decides which day a decision is in."""
    decisions: Decisions
    features: Features = Features()
    audit: tuple[str, ...] = ()
    """Columns, such as an age band, by which coverage and review shares are reported."""
    outcomes: Outcomes | None = None
    policy: Policy = Policy()
    alerts: Alerts = Alerts()
    schedule: Schedule = Schedule()
    thresholds: Thresholds = Field(default_factory=dict)
    """For each metric, the values at which it turns amber and red, as in `gini: {amber: 0.35, red: 0.25}`.
    Each has defaults."""
    cutoff: float | str | None = None
    """The worst score that the lender approves, in the score's own unit, for the override rate. Unset, each
    month's is inferred from the decisions."""
    challenger: str | None = None
    """The monitor file of a challenger model that scores the same decisions, relative to this file."""
    report: Reporting = Reporting()
    publish: Publish | None = None
    retention_days: PositiveInt | None = None
    """Stored inputs are removed this many days after the decision. Unset, they are kept."""

    _file: Path = PrivateAttr(Path("monitor.yaml"))

    @property
    def file(self) -> Path:
        """The file that this was loaded from. Feeds' paths are relative to its folder."""
        return self._file

    def today(self) -> date:
        return datetime.now(self.timezone).date()

    def day_of(self, time: datetime) -> date:
        return time.astimezone(self.timezone).date()

    def command(self, verb: str, arguments: str = "") -> str:
        """A command line for this monitor, to show as a next step. It works from any folder."""
        line = f"reliax {verb} {shlex.quote(str(self.file.absolute()))} {arguments}".rstrip()
        # Only a file named from the current folder is spelt out. Any other address may hold a password.
        url = os.environ.get("RELIAX_WAREHOUSE_URL") or "sqlite:///reliax.db"
        if relative := re.fullmatch("sqlite:///([^/].*)", url):
            return f"RELIAX_WAREHOUSE_URL={shlex.quote(f'sqlite:///{Path(relative[1]).absolute()}')} {line}"
        return line

    @model_validator(mode="after")
    def _fits_its_kind_of_model(self) -> Self:
        ranker, outcomes = self.decisions.ranker, self.outcomes
        if not ranker and not self.features.names:
            raise ValueError("`features` is required: list the fields that the model sees")
        if ranker and self.policy.mode == "gate":
            raise ValueError(
                "a ranker is not for approvals, so `decisions.ranker` rules out `policy.mode: gate`"
            )
        if outcomes and bool(outcomes.scored_on) != bool(ranker and not outcomes.is_tape):
            raise ValueError(
                "`outcomes.scored_on` is only for the labels of a monitor with `decisions.ranker`"
                if outcomes.scored_on
                else "with `decisions.ranker` an account has a record for each day, so set "
                "`outcomes.scored_on` to the column with the date that each label's horizon runs from"
            )
        return self

    @model_validator(mode="after")
    def _policy_fits_the_feeds(self) -> Self:
        policy, outcomes = self.policy, self.outcomes
        if policy.mode == "gate" and outcomes is None:
            raise ValueError("`policy.mode: gate` needs `outcomes`; without them a monitor can only observe")
        if policy.mode == "gate" and policy.rule == "set" and self.decisions.decision is None:
            raise ValueError(
                "in gate mode the `set` rule needs `decisions.decision`, since it knows nothing of "
                "the lender's cut-off; name that column or choose another `policy.rule`"
            )
        if (
            policy.rule in ("bracket", "zones")
            and outcomes
            and outcomes.score_horizon != outcomes.label_horizon
        ):
            raise ValueError(
                f"the `{policy.rule}` rule compares default rates with the break-even, so the last of "
                f"`outcomes.horizons` ({outcomes.label_horizon}) must equal `outcomes.score_horizon` "
                f"({outcomes.score_horizon})"
            )
        if policy.per_group and policy.per_group not in (self.decisions.segment, *self.audit):
            raise ValueError("`policy.per_group` must name `decisions.segment` or a column under `audit`")
        if outcomes and outcomes.label in self.features.names:
            raise ValueError(f"`features` lists {outcomes.label!r}, which is `outcomes.label`")
        return self
