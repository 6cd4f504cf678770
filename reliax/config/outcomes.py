"""Where the outcomes are, and what counts as bad."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from reliax.config.feeds import Feed


class Outcomes(Feed):
    """The feed of outcomes: one row per decision and horizon, or snapshots of days past due."""

    id: str
    """The column with the decision's id, or with `decisions.ranker` the account's."""
    scored_on: str | None = None
    """With `decisions.ranker`: the column with the date that the horizon runs from. Snapshots need none."""
    horizon: str | None = None
    """The column with the horizon in days."""
    label: str | None = None
    """The column that is 1 where the loan went bad, here and in a calibration file."""
    bad_value: str | None = None
    """The value of `label` that means bad, where that is not plain, as with 1 and 2."""
    good_value: str | None = None
    """The value of `label` that means repaid, where the column holds more than two."""
    as_of: str | None = None
    """For snapshots: the column with the snapshot's date."""
    days_past_due: str | None = None
    """For snapshots: the column with the days past due."""
    bad_from: dict[PositiveInt, PositiveInt] = Field(default_factory=dict)
    """For snapshots: for each horizon, the days past due from which a loan is bad."""
    closed: str | None = None
    """The column that says that the loan is closed. It then keeps its last label."""
    updated_at: str | None = None
    """The column with the time that a row was last written. A `table` without it is read whole each run."""
    late_days: PositiveInt = 7
    """For a `table`: how many days before the latest `updated_at` that it has seen a run reads again."""
    horizons: tuple[PositiveInt, ...] = Field((30, 60, 90), min_length=1)
    """The ages in days at which outcomes are due. The guarantee speaks of the last."""
    score_horizon: PositiveInt
    """The days that the score speaks of. It has no default, since many scores speak of 365."""

    @property
    def label_horizon(self) -> int:
        return self.horizons[-1]

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if list(self.horizons) != sorted(set(self.horizons)):
            raise ValueError("`horizons` must rise, as in [30, 60, 90]")
        if self.days_past_due is None:
            if self.horizon is None or self.label is None:
                raise ValueError("set `horizon` and `label`, or `as_of`, `days_past_due` and `bad_from`")
        elif self.as_of is None or self.bad_from.keys() != set(self.horizons):
            raise ValueError(f"snapshots need `as_of`, and `bad_from` for each of {list(self.horizons)}")
        return self
