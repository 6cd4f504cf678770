"""The ranker file: which columns are features, what each says as a reason, and who is audited."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from reliax.config.feeds import Feed
from reliax.config.names import names_a_protected_attribute, words
from reliax.config.section import Section

MAX_FEATURES = 500

SixMonths = Annotated[tuple[str, ...], Field(min_length=6, max_length=6)]


class Rewording(Section):
    """Other words for a reason, at values of the feature where its own would be untrue."""

    at_most: float | None = None
    above: float | None = None
    say: str = Field(min_length=1)

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if (self.at_most is None) == (self.above is None):
            raise ValueError("set either `at_most` or `above`")
        return self


class Feature(Section):
    """One input of the models."""

    reason: str = Field(min_length=1)
    """The words shown when it raises an account's risk. Features with the same words form a group."""
    column: str | None = None
    """The column that holds it, where that is not the feature's own name."""
    type: Literal["numeric", "categorical"] = "numeric"
    risk: Literal["rises", "falls"] | None = None
    """A monotone constraint: what the champion's risk does as the value grows."""
    unless: Rewording | None = None

    @model_validator(mode="after")
    def _only_numbers_have_an_order(self) -> Self:
        if (self.risk or self.unless) and self.type == "categorical":
            raise ValueError("`risk` and `unless` need a numeric feature, since categories have no order")
        return self


class CardStatements(Section):
    """The columns from which the 14 card-statement features are made. Lists start at the latest month."""

    limit: str
    status: SixMonths
    """Months overdue. Above 0 is late."""
    bills: SixMonths
    payments: SixMonths
    """Each month's payment, which goes towards the bill of the month before."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.limit, *self.status, *self.bills, *self.payments)


class Protected(Section):
    """An attribute that is kept out of the models and audited."""

    column: str | None = None
    """The column that holds it, where that is not the attribute's own name."""
    codes: dict[str, str] = Field(default_factory=dict)
    """The group of each code. Codes that are not listed are pooled as `other`."""
    bands: tuple[float, ...] = ()
    """For a number: the value at which each band after the first starts."""

    @model_validator(mode="after")
    def _has_one_grouping(self) -> Self:
        if self.codes and self.bands:
            raise ValueError("set `codes` or `bands`, not both")
        if list(self.bands) != sorted(set(self.bands)):
            raise ValueError("`bands` must rise, as in [25, 35, 45]")
        return self


class Economics(Section):
    """What working an account costs and saves."""

    loss: PositiveFloat = 4_000
    """What a default costs."""
    prevented: float = Field(default=0.10, gt=0, le=1)
    """The share of that loss that working the account prevents."""
    cost: NonNegativeFloat = 60
    """What working one account costs."""

    @property
    def saving(self) -> float:
        """What working an account saves if it would have defaulted."""
        return self.loss * self.prevented

    @property
    def break_even(self) -> float:
        return self.cost / self.saving


class Champion(Section):
    """LightGBM's settings."""

    trees: int = Field(default=400, ge=1, le=5_000)
    learning_rate: float = Field(default=0.03, gt=0, le=1)
    leaves: int = Field(default=15, ge=2, le=64)
    leaf_rows: PositiveInt = 60
    row_share: float = Field(default=0.8, ge=0.1, le=1)
    column_share: float = Field(default=0.8, gt=0, le=1)
    l2: NonNegativeFloat = 1


class Challenger(Section):
    """The logistic regression's settings."""

    c: PositiveFloat = 0.5
    """The inverse of the L2 penalty."""


class RankerConfig(Section):
    """A ranker file."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=60)
    description: str | None = None
    """Words on the accounts, the outcome and the data's source, for the model card."""
    label: str
    """The column that says whether the account defaulted."""
    bad_value: str | None = None
    """The value of `label` that means default, where that is not plain, as with 1 and 2."""
    good_value: str | None = None
    """The value of `label` that means repaid, where the column holds more than two."""
    id: str | None = None
    """The column that identifies an account. Unset, an account is known by its row number."""
    time: str | None = None
    """The column with each row's date. It makes the split out-of-time."""
    header: tuple[str, ...] = ()
    """The names of the columns, for a file that has no header."""
    date_format: str | None = None
    """A strptime pattern such as `%d/%m/%Y`, for dates whose order is ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as `1,234` that read both ways."""
    missing: tuple[str, ...] = ()
    """Texts that stand for a missing value, besides an empty cell."""
    encoding: str = "utf-8"
    """The encoding of a CSV file, such as `cp1252` or `utf-16`."""
    card_statements: CardStatements | None = None
    features: dict[str, Feature] = Field(default_factory=dict, max_length=MAX_FEATURES)
    protected: dict[str, Protected] = Field(default_factory=dict)
    economics: Economics = Economics()
    champion: Champion = Champion()
    challenger: Challenger = Challenger()

    @property
    def numeric_inputs(self) -> tuple[str, ...]:
        """The columns of numbers that scoring needs."""
        recipe = self.card_statements.columns if self.card_statements else ()
        return tuple(dict.fromkeys(recipe + self._feature_columns("numeric")))

    @property
    def categorical_inputs(self) -> tuple[str, ...]:
        """The columns of text that scoring needs."""
        return tuple(dict.fromkeys(self._feature_columns("categorical")))

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.numeric_inputs + self.categorical_inputs

    @property
    def protected_columns(self) -> dict[str, str]:
        """The column of each protected attribute."""
        return {name: attribute.column or name for name, attribute in self.protected.items()}

    def _feature_columns(self, kind: str) -> tuple[str, ...]:
        return tuple(each.column or name for name, each in self.features.items() if each.type == kind)

    @property
    def spelling(self) -> dict[str, Any]:
        """The settings that say how the file is written."""
        return self.model_dump(include={"header", "missing", "decimal", "date_format", "encoding"})

    @model_validator(mode="after")
    def _is_spelled_as_a_feed_may_be(self) -> Self:
        Feed(path="*", **self.spelling)
        return self

    @model_validator(mode="after")
    def _inputs_are_allowed(self) -> Self:
        if not self.inputs:
            raise ValueError("list `features`, or set `card_statements`")
        if both := set(self.numeric_inputs) & set(self.categorical_inputs):
            raise ValueError(f"{min(both)!r} is both a numeric and a categorical feature")
        roles = [(f"`{role}`", getattr(self, role)) for role in ("label", "id", "time")]
        roles += [(f"the protected attribute {name!r}", at) for name, at in self.protected_columns.items()]
        taken: dict[str, str] = {}
        for role, column in roles:
            if column and taken.setdefault(words(column), role) != role:
                raise ValueError(f"{column!r} is both {taken[words(column)]} and {role}")
        for column in self.inputs:
            if words(column) in taken:
                raise ValueError(f"{column!r} cannot be a feature: it is {taken[words(column)]}")
        for name in (*self.inputs, *self.features):
            if names_a_protected_attribute(name):
                raise ValueError(
                    f"{name!r} cannot be a feature: it names a protected attribute. List it under "
                    "`protected` to audit it, or rename it if it means something else"
                )
        return self


# The columns and codes of the UCI file "Default of Credit Card Clients".
RECIPES = {
    "card-statements": RankerConfig(
        name="card-statements",
        label="default.payment.next.month",
        id="ID",
        card_statements=CardStatements(
            limit="LIMIT_BAL",
            status=("PAY_0", *(f"PAY_{month}" for month in range(2, 7))),
            bills=tuple(f"BILL_AMT{month}" for month in range(1, 7)),
            payments=tuple(f"PAY_AMT{month}" for month in range(1, 7)),
        ),
        protected={
            "sex": Protected(column="SEX", codes={"1": "men", "2": "women"}),
            "age": Protected(column="AGE", bands=(25, 35, 45, 55)),
            "education": Protected(
                column="EDUCATION", codes={"1": "graduate school", "2": "university", "3": "high school"}
            ),
            "marriage": Protected(column="MARRIAGE", codes={"1": "married", "2": "single"}),
        },
    )
}
