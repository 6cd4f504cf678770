"""Green, amber or red. A colour needs proof as well as size, and too little data is `unknown`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reliax.methods.metrics import (
    ENOUGH_DEFAULTS,
    Z_95,
    Limits,
    Measurement,
    Metric,
    fisher_scale,
    upper_tail,
)

if TYPE_CHECKING:
    from reliax.methods.counts import Counts

Colour = Literal["unknown", "green", "amber", "red"]
SEVERITY: dict[Colour, int] = {"unknown": 0, "green": 1, "amber": 2, "red": 3}
# A figure that has a colour keeps it on ordinary evidence, so that it does not flicker at the line.
RISK_ONCE_COLOURED = 0.025
# A model that has kept its Gini is far from half of it, so this risk is spent only on one that nearly failed.
_FAILURE_RISK = 1e-3
FIRST_LOOK_DEFAULTS = 50


@dataclass(frozen=True)
class Rating:
    colour: Colour
    amber: float | None = None  # the thresholds that applied, in the metric's unit
    red: float | None = None


def worst(colours: Iterable[Colour]) -> Colour:
    return max(colours, key=SEVERITY.__getitem__, default="unknown")


def model_colour(colour: Colour, kind: str) -> Colour:
    """What a figure's colour means for the model. A segment or a band counts one step milder."""
    if kind in ("all", "version"):
        return colour
    return "amber" if colour == "red" else "unknown"


def risk_of(metric: Metric, slices: int) -> float:
    """The slices of one kind share a third of the whole book's risk. `slices` is 0 for the book."""
    return metric.risk / max(3 * slices, 1)


def rate(metric: Metric, limits: Limits, found: Measurement, risk: float) -> Rating:
    """Proof is that the figure has left its reference, or that it lies past the amber threshold."""
    value, reference = found.value, found.reference
    if not limits.relative:
        amber, red = limits.amber, limits.red
        sign = 1 if red > amber else -1
    elif reference is not None and reference > 0:
        sign = 1 if metric.worse == "higher" or (metric.worse == "either" and value >= reference) else -1
        amber, red = (reference * (1 + sign * change) for change in (limits.amber, limits.red))
    else:
        return Rating("unknown")
    if sign * (value - amber) <= 0:
        return Rating("green" if found.enough else "unknown", amber, red)

    margin = abs(value - (found.low if sign > 0 else found.high))
    moved = reference is not None and sign * (value - reference) > 0
    proven = moved and found.p_value is not None and found.p_value < risk
    # A relative threshold carries the reference's error, which only the p-value allows for.
    if not limits.relative and found.enough:
        proven |= not margin or upper_tail(abs(value - amber) / margin * Z_95) < risk
    if not proven:
        return Rating("unknown", amber, red)
    is_red = sign * (value - red) > 0 and abs(value - amber) >= margin
    return Rating("red" if is_red else "amber", amber, red)


def lost_half_its_gini(now: Counts, calibration: Counts) -> bool:
    """Whether that is proven. Applicants who are more alike lower any model's Gini, which is no failure."""
    if not (now.gini and calibration.gini) or min(now.defaults, calibration.defaults) < ENOUGH_DEFAULTS:
        return False
    before = calibration.gini
    if before.value <= 3 * math.sqrt(before.variance) or now.gini.value >= before.value / 2:
        return False
    narrowing = min(now.implied_gini / calibration.implied_gini, 1) if calibration.implied_gini > 0 else 1
    half, (centre, variance) = before.value * narrowing / 2, fisher_scale(now)
    error = before.variance * (narrowing / 2 / (1 - half**2)) ** 2
    return upper_tail((math.atanh(half) - centre) / math.sqrt(variance + error)) < _FAILURE_RISK
