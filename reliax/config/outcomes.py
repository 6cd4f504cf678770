"""Where the outcomes are, and what counts as bad."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from reliax.config.feeds import Feed


def _as_list(value: object) -> object:
    return () if value is None else value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[
    tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | tuple[str, ...])
]
Status = Annotated[int, Field(ge=0, le=36_500)] | Literal["bad", "closed"]


class Outcomes(Feed):
    """The feed of outcomes: a label for each decision and horizon, or a loan tape."""

    id: str
    """The column with the decision's id, or with `decisions.ranker` the account's."""
    scored_on: str | None = None
    """With `decisions.ranker`: the column with the date that the horizon runs from. A tape needs none."""
    horizon: str | None = None
    """The column with the horizon in days."""
    label: str | None = None
    """The column that is 1 where the loan went bad, here and in a calibration file."""
    bad_value: OneOrMore = ()
    """The value of `label` that means bad, or a list of them, where that is not plain, as with 1 and 2."""
    good_value: OneOrMore = ()
    """The value or values that mean repaid. Unset, it is the other value in the calibration file."""
    as_of: str | None = None
    """For a tape: the column with the date or month that a row speaks of."""
    days_past_due: str | None = None
    """For a tape: the column with the days past due."""
    status: str | None = None
    """For a tape: the column with the loan's status, in place of `days_past_due` or beside it."""
    statuses: dict[str, Status] = Field(default_factory=dict)
    """What each status means: a number of days past due, `bad` or `closed`."""
    bad_from: dict[PositiveInt, PositiveInt] = Field(default_factory=dict)
    """For a tape: for each horizon, the days past due from which a loan is bad."""
    left_in_arrears: Literal["unknown", "bad", "good"] = "unknown"
    """For a tape: the outcome of a loan that leaves it while late, but not yet bad."""
    max_leaving: float | None = Field(None, ge=0, le=1)
    """For a tape: the share of open loans that may leave in a month. Unset, it follows recent months."""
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

    @property
    def is_tape(self) -> bool:
        return bool(self.days_past_due or self.status)

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if list(self.horizons) != sorted(set(self.horizons)):
            raise ValueError("`horizons` must rise, as in [30, 60, 90]")
        if not self.is_tape and (self.horizon is None or self.label is None):
            raise ValueError(
                "set `horizon` and `label`, or for a tape `as_of`, `bad_from` and `days_past_due` or `status`"
            )
        if self.is_tape and (self.as_of is None or self.bad_from.keys() != set(self.horizons)):
            example = ", ".join(f"{days}: {min(90, max(days // 90, 1) * 30)}" for days in self.horizons)
            raise ValueError(f"a tape needs `as_of`, and `bad_from` for each horizon, as in {{{example}}}")
        if bool(self.status) != bool(self.statuses):
            raise ValueError(
                "`status` and `statuses` go together, as in "
                "`statuses: {Current: 0, Late: 30, Charged Off: bad, Fully Paid: closed}`"
            )
        if both := {*map(str.casefold, self.bad_value)} & {*map(str.casefold, self.good_value)}:
            raise ValueError(f"{min(both)!r} is in both `bad_value` and `good_value`")
        return self
