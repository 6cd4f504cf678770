"""From a lender's own unit, points or grades, to a probability of default and back."""

from dataclasses import dataclass

import numpy as np

# Log odds beyond this would round to a probability of 0 or 1, and so lose their order.
_LIMIT = 30.0
_KNOTS = 21
MIN_DEFAULTS = 10


@dataclass(frozen=True)
class PointScale:
    """The log odds of default at rising `points`. They are straight between those, and beyond the ends.

    >>> scale = stated_scale(points=600, odds=10, double_every=40)
    >>> scale.probability(np.array([600.0, 640.0])).round(4).tolist()
    [0.0909, 0.0476]
    >>> scale.label(1 / 21)
    '640'
    """

    points: tuple[float, ...]
    log_odds: tuple[float, ...]
    fitted_until: int | None = None  # where it was fitted on outcomes: the last of their days, since 1970

    def probability(self, points: np.ndarray) -> np.ndarray:
        log_odds = _line(points, np.array(self.points), np.array(self.log_odds))
        return 1 / (1 + np.exp(-log_odds.clip(-_LIMIT, _LIMIT)))

    def points_at(self, probabilities: np.ndarray) -> np.ndarray:
        order = np.argsort(self.log_odds)
        inside = np.clip(probabilities, np.exp(-_LIMIT), 1 - np.exp(-_LIMIT))
        log_odds = np.log(inside) - np.log1p(-inside)
        return _line(log_odds, np.array(self.log_odds)[order], np.array(self.points)[order])

    def label(self, probability: float) -> str:
        points = round(float(self.points_at(np.array([probability]))[0]), 9) + 0.0
        return f"{points:.4g}" if abs(points) < 1_000 else f"{points:.0f}"

    @property
    def unit(self) -> str:
        return "points"


@dataclass(frozen=True)
class GradeScale:
    grades: tuple[str, ...]
    probabilities: tuple[float, ...]  # rising

    def label(self, probability: float) -> str | None:
        return dict(zip(self.probabilities, self.grades, strict=True)).get(probability)

    @property
    def unit(self) -> str:
        return "grade"


Scale = PointScale | GradeScale


def stated_scale(points: float, odds: float, double_every: float) -> PointScale:
    """At `points`, `odds` repay for each that defaults. `double_every` is negative if higher is riskier."""
    ends = sorted([(points, -float(np.log(odds))), (points + double_every, -float(np.log(2 * odds)))])
    return PointScale((ends[0][0], ends[1][0]), (ends[0][1], ends[1][1]))


def fit_scale(points: np.ndarray, labels: np.ndarray) -> PointScale:
    """A logistic regression on the points and on their normal scores, with both slopes of one sign.

    Log odds are straight in a scorecard's points, and nearly so in the normal scores of a rank. The map
    is strictly monotone, so it keeps the model's own order. It needs two distinct points and both labels.
    """
    from scipy import optimize, special, stats

    knots = np.unique(np.quantile(points, np.linspace(0.005, 0.995, _KNOTS), method="nearest"))
    knots = knots if len(knots) > 1 else np.array([points.min(), points.max()])
    share_below = np.array([stats.percentileofscore(points, knot, "mean") for knot in knots]) / 100
    at_knots = np.column_stack([(knots - knots.mean()) / knots.std(), special.ndtri(share_below)])
    # A stray code such as 9999 must not set the slope.
    terms = np.column_stack([np.interp(points, knots, column) for column in at_knots.T])
    sign = 1 if np.corrcoef(terms[:, 1], labels)[0, 1] > 0 else -1
    design = np.column_stack([np.ones(len(points)), sign * terms])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ weights
        # A weak prior keeps the slopes finite where the points separate the outcomes.
        slopes = weights * [0, 1, 1]
        value = (np.logaddexp(0, log_odds) - labels * log_odds).sum() + 0.05 * slopes @ slopes
        return value, design.T @ (special.expit(log_odds) - labels) + 0.1 * slopes

    start = [special.logit(labels.mean()), 0.5, 0.5]
    weights = optimize.minimize(loss, start, jac=True, bounds=[(None, None), (1e-3, None), (0, None)]).x
    return PointScale(tuple(knots.tolist()), tuple((weights[0] + sign * at_knots @ weights[1:]).tolist()))


def _line(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    piece = np.searchsorted(knots, x).clip(1, len(knots) - 1) - 1
    return values[piece] + (x - knots[piece]) * (np.diff(values) / np.diff(knots))[piece]
