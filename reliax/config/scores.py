"""What the lender's own score means, where it is not a probability of default."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from reliax.config.section import Section

_EXAMPLES = "as in {points: 600, odds: 10, double_every: 40}, {grades: {A: 0.01, B: 0.025}} or {fitted: true}"


class ScoreScale(Section):
    """The scale of `decisions.score`: stated points, a master scale of grades, or one to be fitted."""

    points: float | None = None
    """The points at which the odds are `odds`."""
    odds: PositiveFloat | None = None
    """How many loans repay, at `points`, for each that goes bad."""
    double_every: PositiveFloat | None = None
    """The points that double those odds."""
    higher_is: Literal["safer", "riskier"] = "safer"
    """What more points mean, on a stated scale."""
    grades: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    """Each grade's probability of default. Letter case does not matter."""
    fitted: bool = False
    """For points or ranks with no known scale, in either direction. Calibration fits one on 30% of its
    rows, which then take no part in the guarantee."""

    @property
    def plausible_points(self) -> tuple[float, float]:
        """Outside these lie codes such as 0 and 9999, and probabilities sent in place of points."""
        if self.points is None or self.odds is None or self.double_every is None:
            return -1e15, 1e15
        step = self.double_every * (1 if self.higher_is == "safer" else -1)
        low, high = sorted(self.points + step * math.log2(odds / self.odds) for odds in (1e-6, 1e9))
        return max(low, 2) if self.points >= 100 else low, high

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        stated = [value is not None for value in (self.points, self.odds, self.double_every)]
        if any(stated) != all(stated) or any(stated) + bool(self.grades) + self.fitted != 1:
            raise ValueError(f"give one whole scale, {_EXAMPLES}")
        if "higher_is" in self.model_fields_set and not any(stated):
            raise ValueError(
                "`higher_is` is for stated points; grades and fitted scales show their own direction"
            )
        if len({grade.strip().casefold() for grade in self.grades}) < len(self.grades):
            raise ValueError("two `grades` differ only in case or spaces")
        if len(set(self.grades.values())) < len(self.grades):
            raise ValueError("two `grades` have the same probability; give each its own")
        return self
