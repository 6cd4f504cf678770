"""The lender's settings. Each distinct policy is stored under its hash."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from reliax.config.section import Section
from reliax.digests import canonical

# Policy ids are stored, so this list never changes. A later setting is left out while at its default.
_ALWAYS_STORED = {
    *("mode", "coverage", "rule", "margin", "loss", "max_default_rate", "zone_slices", "approval_ceiling"),
    *("per_class", "per_group", "review_below", "block_below", "review_on_watch", "drift_tolerance"),
    *("bundle_max_age_days", "queue_order", "completeness", "grace_days", "min_outcomes"),
}


class Policy(Section):
    """What is promised, and how decisions are routed."""

    mode: Literal["observe", "gate"] = "observe"
    """In `gate` mode, routes fill the `released` and `review_queue` views."""
    coverage: float = Field(0.95, gt=0, lt=1)
    """The share of decisions whose set holds the true outcome."""
    rule: Literal["set", "bracket", "cutoff", "zones"] = "set"
    """The rule that settles a decision without a person."""
    margin: PositiveFloat | None = None
    """What a repaid loan earns. The `bracket` and `zones` rules need it."""
    loss: PositiveFloat | None = None
    """What a default costs. The `bracket` and `zones` rules need it."""
    max_default_rate: float | None = Field(None, gt=0, lt=1)
    """For the `cutoff` rule: the default rate that approvals must stay under."""
    zone_slices: int = Field(20, ge=2, le=100)
    """For the `zones` rule: the slices of the scores. Fewer are easier to prove, and coarser."""
    approval_ceiling: float | None = Field(None, gt=0, le=1)
    """For the `set` rule: an approval also needs the top of its bracket under this."""
    per_class: bool = False
    """Hold the coverage for defaulters and for repayers separately."""
    per_group: str | None = None
    """The segment column or an audited attribute, whose groups each get their own threshold."""
    review_below: float = Field(0.01, ge=0, lt=1)
    """An input p-value under this goes to REVIEW."""
    block_below: float = Field(0.001, ge=0, lt=1)
    """An input p-value under this goes to BLOCK."""
    review_on_watch: bool = False
    """Send decisions to REVIEW while drift is at WATCH."""
    drift_tolerance: float = Field(2.0, ge=1)
    """ALARM needs proof that a tail's odds exceed the reference's by this factor."""
    bundle_max_age_days: PositiveInt | None = None
    """The guarantee is suspended this many days after the calibration period ends."""
    queue_order: Literal["confidence", "auditor", "criticality", "distance"] = "confidence"
    """The advisory signal that orders the review queue. It never changes a route."""
    completeness: float = Field(0.98, gt=0, le=1)
    """The share of a cohort's due outcomes that must arrive."""
    grace_days: NonNegativeInt = 7
    """How long after they are due outcomes may take before they are overdue. Unset, a loan tape gets 45."""
    min_outcomes: PositiveInt = 2_000
    """The mature outcomes that a recalibration needs."""

    @property
    def break_even(self) -> float | None:
        """The probability of default at which a loan earns nothing."""
        if self.margin is None or self.loss is None:
            return None
        return self.margin / (self.margin + self.loss)

    @property
    def promise(self) -> tuple[object, ...]:
        """The settings that define what is claimed. Policies that agree on them share one breach test."""
        of_rule = {"cutoff": ("cutoff", self.max_default_rate), "zones": (self.break_even, self.zone_slices)}
        return self.coverage, self.per_class, self.per_group, of_rule.get(self.rule)

    def stored_form(self) -> str:
        """The text that is stored, and whose hash is the policy's id."""
        return canonical(self.model_dump(include=_ALWAYS_STORED) | self.model_dump(exclude_defaults=True))

    @model_validator(mode="after")
    def _rule_has_its_settings(self) -> Self:
        if self.rule in ("bracket", "zones") and self.break_even is None:
            raise ValueError(f"the `{self.rule}` rule needs `margin` and `loss`")
        if self.rule == "cutoff" and self.max_default_rate is None:
            raise ValueError("the `cutoff` rule needs `max_default_rate`")
        if self.block_below > self.review_below:
            raise ValueError("`block_below` must not exceed `review_below`")
        return self
