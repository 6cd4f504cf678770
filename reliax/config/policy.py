"""The lender's settings. Each distinct policy is stored under its hash."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from reliax.config.section import Section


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
    """How long after they are due outcomes may take before they are overdue."""
    min_outcomes: PositiveInt = 2_000
    """The mature outcomes that a recalibration needs."""

    @property
    def break_even(self) -> float | None:
        """The probability of default at which a loan earns nothing."""
        if self.margin is None or self.loss is None:
            return None
        return self.margin / (self.margin + self.loss)

    @model_validator(mode="after")
    def _rule_has_its_settings(self) -> Self:
        if self.rule in ("bracket", "zones") and self.break_even is None:
            raise ValueError(f"the `{self.rule}` rule needs `margin` and `loss`")
        if self.rule == "cutoff" and self.max_default_rate is None:
            raise ValueError("the `cutoff` rule needs `max_default_rate`")
        if self.block_below > self.review_below:
            raise ValueError("`block_below` must not exceed `review_below`")
        return self
