"""When a metric of the model's health turns amber and red."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from reliax.config.section import Section
from reliax.methods.metrics import METRIC


class Threshold(Section):
    """The thresholds of one metric."""

    amber: float
    """Past this value the metric is amber, once there is proof."""
    red: float
    """Past this value it is red."""
    relative: bool = False
    """Both are changes from the reference: 0.1 is a tenth worse."""

    @model_validator(mode="after")
    def _red_is_past_amber(self) -> Self:
        if self.relative and not 0 < self.amber < self.red:
            raise ValueError("relative thresholds rise from 0, as in {amber: 0.1, red: 0.2, relative: true}")
        if self.amber == self.red:
            raise ValueError("`red` must lie past `amber`, as in {amber: 0.35, red: 0.25}")
        return self


def _fit_their_metrics(thresholds: dict[str, Threshold]) -> dict[str, Threshold]:
    for name, limits in thresholds.items():
        if name not in METRIC:
            raise ValueError(f"{name!r} is not a metric; choose from {', '.join(METRIC)}")
        metric, rising = METRIC[name], limits.red > limits.amber
        if limits.relative:
            continue
        if metric.worse != "either" and rising != (metric.worse == "higher"):
            side = "below" if rising else "above"
            raise ValueError(f"a {metric.worse} `{name}` is worse, so its `red` must lie {side} its `amber`")
        if (largest := max(limits.amber, limits.red)) > 1 and (
            metric.unit == "percent" or metric.section == "discrimination"
        ):
            raise ValueError(f"`{name}` is at most 1, so write {largest / 100:g} for {largest:g}%")
    return thresholds


Thresholds = Annotated[dict[str, Threshold], AfterValidator(_fit_their_metrics)]
