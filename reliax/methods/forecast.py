"""Where young loans will end, from their early arrears against the calibration loans' at the same ages.

Ages are cut into steps, of a month or from one horizon to the next. In each vintage and step, the loans that
first fell late are set against the number expected from their scores. The ratio is the factor. The forecast
is the defaults seen, those that late loans will bring, and the factor times what is still expected.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from reliax.methods.discrimination import OddsCurve, fit_odds_curve, odds_factor
from reliax.methods.metrics import ENOUGH_DEFAULTS, upper_tail

INTERVAL = 0.9
# What is assumed before any outcome is seen. Each is a standard deviation of the factor.
_LEVEL, _VINTAGE, _WALK, _CHANGE = 0.03, 0.04, 0.02, 0.7
_CHANCE_OF_CHANGE = 0.1
# How much sooner or later than usual a vintage falls late, until the calibration's own vintages show it.
# At 0.15, the share of a year's arrears that come in the first half has a deviation of 6 points.
_TIMING, _TIMING_WEIGHT, _TIMING_MEMORY = 0.15, 2, 0.6
_ROLL, _ROLL_CHANGE, _CHANCE_OF_ROLL_CHANGE = 0.03, 0.7, 0.3


@dataclass(frozen=True)
class Arrears:
    """(n,) loans. `late` and `bad` are steps from 0, or the number of steps for never."""

    scores: np.ndarray
    vintage: np.ndarray  # months, from 0
    late: np.ndarray  # when it was first late, or bad
    bad: np.ndarray
    seen: np.ndarray  # how many steps it has been followed for

    def __getitem__(self, rows: np.ndarray) -> "Arrears":
        return Arrears(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Seasoning:
    """How the calibration loans went late, and then bad."""

    late: OddsCurve
    bad: OddsCurve
    events: np.ndarray  # (steps,): the loans that first fell late in each
    rolled: np.ndarray  # (steps, steps + 1): the share of those that were bad after so many steps
    timing: float
    vintages: int

    @property
    def steps(self) -> int:
        return len(self.events)

    @property
    def shares(self) -> np.ndarray:
        return self.events / self.events.sum()

    @property
    def tilt(self) -> np.ndarray:
        return _tilt(self.events)


@dataclass(frozen=True)
class Forecast:
    rate: float
    low: float
    high: float
    reference: float  # the rate of calibration loans with the same scores
    informed: bool  # early outcomes say more than the scores do
    p_value: float | None  # of the rise in arrears, if it covers these loans


@dataclass(frozen=True)
class Outlook:
    """Each array is by vintage."""

    loans: np.ndarray
    usual: np.ndarray  # the defaults of calibration loans with the same scores
    seen: np.ndarray  # the defaults so far
    to_come: np.ndarray
    covariance: np.ndarray  # of `to_come`
    informed: bool
    p_values: np.ndarray  # of the strongest rise in arrears that covers each; NaN with no early outcomes

    def of(self, vintages: np.ndarray) -> Forecast:
        from scipy.special import gammaincinv

        loans, seen, mean, usual = (
            float(part[vintages].sum()) for part in (self.loans, self.seen, self.to_come, self.usual)
        )
        variance, tail = float(self.covariance[np.ix_(vintages, vintages)].sum()), (1 - INTERVAL) / 2
        low = high = mean
        if mean > 0 and variance > 0:
            low, high = gammaincinv(mean**2 / variance, (tail, 1 - tail)) * variance / mean
        # Defaults come whole.
        counts = mean, min(math.floor(low + 0.5), mean), max(math.floor(high + 0.5), mean)
        rate, low, high = (min((seen + count) / loans, 1.0) for count in counts)
        p_value = float(self.p_values[vintages].min())
        return Forecast(
            rate, low, high, usual / loans, self.informed, None if math.isnan(p_value) else p_value
        )


@dataclass(frozen=True)
class RepaymentChange:
    """The factor on the odds of default at the same scores, with one-sided 95% bounds."""

    odds_factor: float
    low: float
    high: float
    late: int  # the loans that have fallen late
    expected: float  # how many would have, among the calibration loans


def fit_seasoning(loans: Arrears, steps: int) -> Seasoning:
    """From loans that were followed through every step."""
    late = loans.late < steps
    pairs = np.zeros((steps, steps + 1))
    np.add.at(pairs, (loans.late[late], loans.bad[late]), 1)
    # Half a loan in each step, so that none is impossible.
    events = pairs.sum(axis=1) + 0.5
    rolled = np.cumsum(pairs[:, :-1], axis=1)
    rolled[:, -1] += 0.5 * rolled[:, -1].sum() / late.sum()
    rolled = np.hstack([np.zeros((steps, 1)), rolled / events[:, None]])

    sizes = np.bincount(loans.vintage[late])
    tilts = np.bincount(loans.vintage[late], _tilt(events)[loans.late[late]])
    used = sizes >= ENOUGH_DEFAULTS
    vintages = max(int(used.sum()), 1)
    means = tilts[used] / sizes[used]
    excess = ((means - means.mean()) ** 2 - (1 - 1 / vintages) / sizes[used]).sum() if vintages > 1 else 0
    timing = math.sqrt((_TIMING_WEIGHT * _TIMING**2 + max(excess, 0)) / (_TIMING_WEIGHT + vintages - 1))
    curves = (fit_odds_curve(loans.scores, event) for event in (late, loans.bad < steps))
    return Seasoning(next(curves), next(curves), events, rolled, timing, vintages)


def look_ahead(usual: Seasoning, loans: Arrears, vintages: int) -> Outlook:
    """Mature vintages may be among the loans: they show where the factor stood."""
    cells = _Cells(usual, loans, vintages)
    factor, effects = _factor(usual, cells)
    final = usual.rolled[:, -1]
    defaults = cells.by_vintage(usual.bad.rates(loans.scores))
    # Whether a late loan goes bad also depends on its score, which this scales for.
    scale = defaults / np.maximum((cells.expected + cells.unseen) @ final, 1e-12)
    ahead = cells.unseen * final * scale[:, None]
    fresh = (ahead * factor).sum(axis=1)

    seen_bad = loans.bad < loans.seen
    late = np.flatnonzero(loans.late < loans.seen)
    so_far = usual.rolled[loans.late[late], loans.seen[late]]
    chance = np.where(seen_bad[late], 0, (final[loans.late[late]] - so_far) / np.maximum(1 - so_far, 1e-9))
    seen, pending = cells.by_vintage(seen_bad), cells.by_vintage(chance, late)
    rolls = cells.by_vintage(so_far, late), cells.by_vintage(so_far * (1 - so_far), late)
    roll, roll_effects = _roll(usual, seen, *rolls, factor @ usual.shares)

    errors = np.hstack(
        [np.einsum("vk,vkp->vp", ahead, effects) * roll[:, None], (fresh + pending)[:, None] * roll_effects]
    )
    sampling = roll * fresh * np.maximum(1 - roll * fresh / np.maximum(cells.loans, 1), 0)
    sampling += cells.by_vintage(chance * (1 - chance), late)
    covariance = errors @ errors.T + np.diag(sampling)
    informed = cells.expected[cells.young].sum() >= ENOUGH_DEFAULTS
    to_come = roll * (fresh + pending)
    return Outlook(cells.loans, defaults, seen, to_come, covariance, bool(informed), _rise(usual, cells))


def repayment_change(usual: Seasoning, loans: Arrears) -> RepaymentChange | None:
    """Over all these loans together. None until one late loan is expected of them."""
    cells = _Cells(usual, loans, int(loans.vintage.max(initial=0)) + 1)
    late, expected = cells.late.sum(), cells.expected.sum()
    if expected < 1:
        return None
    variance = _expectation_error(usual, cells.expected[None])[0]
    spread = 1.6448536269514722 * math.sqrt(1 / (late + 0.5) + variance)
    rates = usual.late.rates(loans.scores)
    factor, low, high = (
        odds_factor(rates, min((late + 0.5) / expected * math.exp(shift) * rates.sum(), 0.99 * len(rates)))
        for shift in (0, -spread, spread)
    )
    return RepaymentChange(factor, low, high, int(late), float(expected))


class _Cells:
    """Tables of (vintages, steps)."""

    def __init__(self, usual: Seasoning, loans: Arrears, vintages: int) -> None:
        self._vintage, self._vintages, steps = loans.vintage, vintages, usual.steps

        def table(step: np.ndarray, weights: np.ndarray) -> np.ndarray:
            places = loans.vintage * (steps + 1) + step
            return np.bincount(places, weights, vintages * (steps + 1)).reshape(vintages, steps + 1)

        self.loans = np.bincount(loans.vintage, minlength=vintages)
        self.late = table(loans.late, loans.late < loans.seen)[:, :-1]
        stopped = np.cumsum(table(loans.seen, usual.late.rates(loans.scores)), axis=1)
        self.unseen = stopped[:, :-1] * usual.shares
        self.expected = (stopped[:, -1:] - stopped[:, :-1]) * usual.shares
        self.young = self.unseen[:, -1] > 0.02 * stopped[:, -1] * usual.shares[-1]

    def by_vintage(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(self._vintage[rows], values, self._vintages)


def _tilt(events: np.ndarray) -> np.ndarray:
    """Each step's distance from the mean step of falling late, in standard deviations."""
    offsets = np.arange(len(events)) - np.average(np.arange(len(events)), weights=events)
    return offsets / (math.sqrt(np.average(offsets**2, weights=events)) or 1)


def _timing_effects(usual: Seasoning, vintages: int) -> np.ndarray:
    """(vintages, effects). Neighbouring vintages are alike, and the calibration's own timing is noisy."""
    lags = np.abs(np.subtract.outer(np.arange(vintages), np.arange(vintages)))
    return usual.timing * np.linalg.cholesky(_TIMING_MEMORY**lags + 1 / (usual.vintages + 1))


def _expectation_error(usual: Seasoning, expected: np.ndarray) -> np.ndarray:
    """The relative variance of each of (k, vintages, steps) sums of expected arrears."""
    parts = expected / expected.sum(axis=(1, 2), keepdims=True)
    timing = parts @ usual.tilt @ _timing_effects(usual, expected.shape[1])
    return parts.sum(axis=1) ** 2 @ (1 / usual.events) + (timing**2).sum(axis=1)


def _rise(usual: Seasoning, cells: _Cells) -> np.ndarray:
    """Pools the immature loans since each vintage, and their arrears since each month."""
    vintage, step = np.indices(cells.late.shape)
    starts = np.arange(len(cells.loans))[:, None, None]
    windows = np.vstack([vintage >= starts, vintage + step >= starts]) & cells.young[:, None]
    windows = windows[(windows * cells.expected).sum(axis=(1, 2)) >= 1]
    if not len(windows):
        return np.full(len(cells.loans), np.nan)
    late, expected = ((windows * table).sum(axis=(1, 2)) for table in (cells.late, cells.expected))
    # The root of a count has the same variance at any mean.
    error = np.sqrt(1 / expected + _expectation_error(usual, windows * cells.expected))
    z = 2 * (np.sqrt(late / expected) - 1) / error
    strongest = np.where(windows.any(axis=2), z[:, None], -np.inf).max(axis=0)
    return np.array([upper_tail(value) for value in strongest])


@cache
def _changes(vintages: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The ways in which repayment may have changed, as (cells, ways), and the chance of each."""
    vintage, step = (index.reshape(-1, 1) for index in np.indices((vintages, steps)))
    starts = np.arange(vintages)
    first, last = np.triu_indices(vintages, 1)
    kinds = [
        (0.4, vintage >= starts),  # for loans made since some month
        (0.1, np.clip((vintage - starts + 1) / 4, 0, 1)),  # gradually
        (0.2, np.clip((vintage - starts + 1) / 10, 0, 1)),
        (0.2, vintage + step >= starts + 1),  # for every loan on the book
        (0.1, (vintage >= first) & (vintage < last)),  # for a while
    ]
    chances = [np.full(ways.shape[1], chance / max(ways.shape[1], 1)) for chance, ways in kinds]
    return np.hstack([ways for _, ways in kinds]).astype(float), np.concatenate(chances)


def _factor(usual: Seasoning, cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """Its mean in each cell, seen or not, and (vintages, steps, k) independent parts of its error."""
    vintages, steps = cells.late.shape
    levels = np.hstack(
        [np.full((vintages, 1), _LEVEL), _VINTAGE * np.eye(vintages), _WALK * np.tri(vintages)]
    )
    effects = np.hstack(
        [
            np.repeat(levels, steps, axis=0),
            np.kron(_timing_effects(usual, vintages), usual.tilt[:, None]),
            np.tile(np.diag(usual.events**-0.5), (vintages, 1)),
        ]
    )
    ways, chances = _changes(vintages, steps)
    late, expected = cells.late.ravel(), cells.expected.ravel()
    excess = np.divide(late - expected, expected, out=np.zeros(len(late)), where=expected > 1e-9)
    # Errors grow with the factor, so a first estimate of it sets their size for the second.
    factor = np.ones(len(late))
    for _ in range(2):
        mean, errors = _regress(
            excess, expected / factor, effects * factor[:, None], _CHANGE * ways, _CHANCE_OF_CHANGE * chances
        )
        factor = np.maximum(1 + mean, 0.2)
    return np.maximum(1 + mean, 0.02).reshape(vintages, steps), errors.reshape(vintages, steps, -1)


def _roll(
    usual: Seasoning, bad: np.ndarray, expected: np.ndarray, variance: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By vintage, how much more often than usual a late loan goes bad. Extra arrears may cure, or not."""
    excess = np.divide(bad - expected, expected, out=np.zeros(len(bad)), where=expected > 1e-9)
    precision = np.divide(
        expected**2, variance + 0.1 * expected, out=np.zeros(len(bad)), where=expected > 1e-9
    )
    final = usual.shares @ usual.rolled[:, -1]
    level = math.sqrt(_ROLL**2 + (1 - final) / final / usual.events.sum())
    ways = _ROLL_CHANGE * np.stack([1 - 1 / np.maximum(factor, 0.5), np.full(len(bad), 0.5)], axis=1)
    chances = _CHANCE_OF_ROLL_CHANGE * np.array([0.9, 0.1]) * (1 - final)
    mean, errors = _regress(excess, precision, np.full((len(bad), 1), level), ways, chances)
    return np.maximum(1 + mean, 0.1), errors


def _regress(
    values: np.ndarray, precision: np.ndarray, effects: np.ndarray, ways: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bayesian regression on all the `effects` and at most one of the `ways`, with standard normal priors.

    Returns the means of the (n,) true values, and (n, k) errors whose outer product is their covariance.
    """
    weighted = effects.T * precision
    root = np.linalg.inv(np.linalg.cholesky(weighted @ effects + np.eye(effects.shape[1])))
    errors, gain = effects @ root.T, root @ weighted
    fitted, unexplained = errors @ (gain @ values), ways - errors @ (gain @ ways)
    information = 1 + precision @ (ways * unexplained)
    size = (precision * values) @ unexplained / information
    evidence = np.append(0, (size**2 * information - np.log(information)) / 2)
    weights = np.append(1 - chances.sum(), chances) * np.exp(evidence - evidence.max())
    weights /= weights.sum()
    shifts = np.hstack([np.zeros((len(values), 1)), unexplained * size])
    shift = shifts @ weights
    between = (shifts - shift[:, None]) * np.sqrt(weights)
    return fitted + shift, np.hstack([errors, between, unexplained * np.sqrt(weights[1:] / information)])
