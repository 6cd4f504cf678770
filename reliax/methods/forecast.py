"""Where young loans will end, from their early arrears against the calibration loans' at the same ages.

Ages are cut into steps, of a month or from one horizon to the next. In each vintage and step, the loans that
first fell late are set against the number expected from their scores. The ratio is the factor. The forecast
is the defaults seen, those that late loans will bring, and the factor times what is still expected.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from reliax.methods.discrimination import OddsCurve, fit_odds_curve, odds_factor
from reliax.methods.metrics import ENOUGH_DEFAULTS, upper_tail

INTERVAL = 0.9
# What is assumed before any outcome is seen. Each is a standard deviation of the factor's logarithm: for the
# whole book, for one vintage, from each month to the next, and for a real change.
_LEVEL, _VINTAGE, _WALK, _CHANGE = 0.03, 0.04, 0.015, 0.7
_CHANCE_OF_CHANGE = 0.3
# How much sooner or later than usual a vintage may fall late. The calibration's vintages and the book's
# choose between these. At 0.2, the share of a year's arrears that come in its first half varies by 8 points.
_TIMINGS, _TIMING_CHANCES, _TIMING_MEMORY = np.array([0.03, 0.1, 0.22]), np.array([0.7, 0.2, 0.1]), 0.6
# Daily looks raise a false warning about this many times as often as monthly ones.
_DAILY_LOOKS = 4
# The deviation of the share of late loans that go bad: usually, and after a change.
_ROLL, _ROLL_CHANGE, _CHANCE_OF_ROLL_CHANGE = 0.03, 0.7, 0.3


@dataclass(frozen=True)
class Arrears:
    """(n,) loans. `late` and `bad` are steps from 0, or the number of steps for never."""

    scores: np.ndarray
    vintage: np.ndarray  # months, or equal parts of one, from 0
    late: np.ndarray  # when it was first late, or bad
    bad: np.ndarray
    seen: np.ndarray  # how many steps it has been followed for

    def __getitem__(self, rows: np.ndarray) -> "Arrears":
        return Arrears(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Seasoning:
    """How the calibration loans went late, and then bad."""

    late: OddsCurve
    bad: OddsCurve
    events: np.ndarray  # (steps,): the loans that first fell late in each
    rolled: np.ndarray  # (steps, steps + 1): the share of those that were bad after so many steps
    timings: np.ndarray  # the chance of each of `_TIMINGS`
    vintages: float  # how many independent ones its timing is the mean of
    per_month: int  # vintages
    daily: bool  # outcomes come more often than monthly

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
    p_value: float | None  # of the strongest rise in arrears among these loans


@dataclass(frozen=True)
class Outlook:
    """Each array is by vintage."""

    loans: np.ndarray
    usual: np.ndarray  # the defaults of calibration loans with the same scores
    seen: np.ndarray  # the defaults so far
    to_come: np.ndarray
    covariance: np.ndarray  # of `to_come`
    informed: bool
    p_values: np.ndarray  # NaN with no early outcomes

    def __add__(self, other: "Outlook") -> "Outlook":
        """For loans that two models scored."""
        names = ("loans", "usual", "seen", "to_come", "covariance")
        sums = {name: getattr(self, name) + getattr(other, name) for name in names}
        p_values = np.fmin(self.p_values, other.p_values)
        return Outlook(**sums, informed=self.informed or other.informed, p_values=p_values)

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


def fit_seasoning(loans: Arrears, steps: int, per_month: int = 1, daily: bool = False) -> Seasoning:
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
    tilts = np.bincount(loans.vintage[late], _tilt(events)[loans.late[late]]) / np.maximum(sizes, 1)
    alike, parts = _likeness(len(sizes), per_month), sizes / sizes.sum()
    # The first effect is the mean, which is unknown.
    effects = [np.c_[np.ones(len(sizes)), timing * np.linalg.cholesky(alike)] for timing in _TIMINGS]
    fits = [_regress(tilts, sizes, each, np.empty((len(sizes), 0)), np.empty(0)) for each in effects]
    timings = _chances(np.log(_TIMING_CHANCES) + [fit.evidence[0] for fit in fits])
    to_late, to_bad = (fit_odds_curve(loans.scores, event) for event in (late, loans.bad < steps))
    return Seasoning(
        to_late, to_bad, events, rolled, timings, 1 / float(parts @ alike @ parts), per_month, daily
    )


def look_ahead(usual: Seasoning, loans: Arrears, vintages: int) -> Outlook:
    """Mature vintages may be among the loans: they show where the factor stood."""
    cells = _Cells(usual, loans, vintages)
    factor, effects, timing = _factor(usual, vintages, cells.late.tobytes(), cells.expected.tobytes())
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
        [
            ((ahead * factor)[:, None] @ effects)[:, 0] * roll[:, None],
            (fresh + pending)[:, None] * roll_effects,
        ]
    )
    sampling = roll * fresh * np.maximum(1 - roll * fresh / np.maximum(cells.loans, 1), 0)
    sampling += cells.by_vintage(chance * (1 - chance), late)
    covariance = errors @ errors.T + np.diag(sampling)
    informed = usual.steps > 1 and cells.expected[cells.young].sum() >= ENOUGH_DEFAULTS
    to_come = roll * (fresh + pending)
    p_values = _rise(usual, cells, timing)
    return Outlook(cells.loans, defaults, seen, to_come, covariance, bool(informed), p_values)


def repayment_change(usual: Seasoning, loans: Arrears) -> RepaymentChange | None:
    """Over all these loans together. None until one late loan is expected of them."""
    cells = _Cells(usual, loans, int(loans.vintage.max(initial=0)) + 1)
    late, expected = cells.late.sum(), cells.expected.sum()
    if expected < 1:
        return None
    variance = _expectation_error(usual, cells.expected[None], _TIMINGS[usual.timings.argmax()])[0]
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
            return np.bincount(places, weights, vintages * (steps + 1)).reshape(vintages, -1).astype(float)

        self.loans = np.bincount(loans.vintage, minlength=vintages)
        self.late = table(loans.late, loans.late < loans.seen)[:, :-1]
        by_steps_seen = table(loans.seen, usual.late.rates(loans.scores))
        self.unseen = np.cumsum(by_steps_seen, axis=1)[:, :-1] * usual.shares
        self.expected = np.cumsum(by_steps_seen[:, :0:-1], axis=1)[:, ::-1] * usual.shares
        self.young = self.unseen[:, -1] > 0.02 * self.expected[:, -1]

    def by_vintage(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(self._vintage[rows], values, self._vintages)


def _tilt(events: np.ndarray) -> np.ndarray:
    """Each step's distance from the mean step of falling late, in standard deviations."""
    offsets = np.arange(len(events)) - np.average(np.arange(len(events)), weights=events)
    return offsets / (math.sqrt(np.average(offsets**2, weights=events)) or 1)


def _likeness(vintages: int, per_month: int) -> np.ndarray:
    """The correlation between vintages' timings."""
    months = np.arange(vintages) / per_month
    return _TIMING_MEMORY ** np.abs(np.subtract.outer(months, months))


def _timing_effects(usual: Seasoning, vintages: int) -> np.ndarray:
    """(vintages, effects), for a deviation of 1. The calibration's own timing is a sample too."""
    return np.linalg.cholesky(_likeness(vintages, usual.per_month) + 1 / usual.vintages)


def _expectation_error(usual: Seasoning, expected: np.ndarray, timing: float) -> np.ndarray:
    """The relative variance of each of (k, vintages, steps) sums of expected arrears."""
    parts = expected / expected.sum(axis=(1, 2), keepdims=True)
    shifts = timing * parts @ usual.tilt @ _timing_effects(usual, expected.shape[1])
    return parts.sum(axis=1) ** 2 @ (1 / usual.events) + (shifts**2).sum(axis=1)


def _rise(usual: Seasoning, cells: _Cells, timing: float) -> np.ndarray:
    """Pools the immature loans since each vintage, and their arrears since each month.

    Each vintage gets the least p-value of the pools that it is in.
    """
    vintage, step = np.indices(cells.late.shape)
    starts = np.arange(len(cells.loans))[:, None, None]
    pools = np.vstack([vintage >= starts, vintage + step * usual.per_month >= starts]) & cells.young[:, None]
    usable = (pools * cells.expected).sum(axis=(1, 2)) >= 1
    # A change in every loan on the book soon shows plainly, so those pools can spare most of the risk.
    pools, penalties = pools[usable], np.repeat([1, 10], len(starts))[usable]
    penalties *= usual.per_month * (_DAILY_LOOKS if usual.daily else 1)
    if usual.steps == 1 or not len(pools):
        return np.full(len(cells.loans), np.nan)
    late, expected = ((pools * table).sum(axis=(1, 2)) for table in (cells.late, cells.expected))
    # The root of a count has the same variance at any mean.
    error = np.sqrt(1 / expected + _expectation_error(usual, pools * cells.expected, timing))
    z = 2 * (np.sqrt(late / expected) - 1) / error
    p_values = np.minimum(penalties * [upper_tail(value) for value in z], 1)
    return np.where(pools.any(axis=2), p_values[:, None], 1).min(axis=0)


@cache
def _changes(vintages: int, steps: int, per_month: int) -> tuple[np.ndarray, np.ndarray]:
    """The ways in which repayment may have changed, as (cells, ways), and the chance of each."""
    vintage, step = (index.reshape(-1, 1) for index in np.indices((vintages, steps)))
    starts = np.arange(vintages)
    first, last = np.triu_indices(vintages, 1)
    kinds = [
        (0.4, vintage >= starts),  # for loans made since some month
        (0.1, np.clip((vintage - starts + 1) / (4 * per_month), 0, 1)),  # gradually
        (0.2, np.clip((vintage - starts + 1) / (10 * per_month), 0, 1)),
        (0.2, vintage + step * per_month > starts),  # for every loan on the book
        (0.1, (vintage >= first) & (vintage < last)),  # for a while
    ]
    chances = [np.full(ways.shape[1], chance / max(ways.shape[1], 1)) for chance, ways in kinds]
    return np.hstack([ways for _, ways in kinds]).astype(float), np.concatenate(chances)


@lru_cache(maxsize=8)
def _factor(
    usual: Seasoning, vintages: int, late_cells: bytes, expected_cells: bytes
) -> tuple[np.ndarray, np.ndarray, float]:
    """The factor in each cell, seen or not, and (vintages, steps, k) independent errors of its logarithm.

    Also the likeliest of `_TIMINGS`. The cells come as bytes, so that the fit is kept between two tapes.
    """
    steps = usual.steps
    levels = np.c_[
        np.full(vintages, _LEVEL),
        _VINTAGE * np.eye(vintages),
        _WALK / math.sqrt(usual.per_month) * np.tri(vintages),
    ]
    always = np.c_[np.repeat(levels, steps, axis=0), np.tile(np.diag(usual.events**-0.5), (vintages, 1))]
    timing = np.kron(_timing_effects(usual, vintages), usual.tilt[:, None])
    ways, chances = _changes(vintages, steps, usual.per_month)
    late, expected = np.frombuffer(late_cells), np.frombuffer(expected_cells)

    # A Poisson regression, by reweighted least squares.
    logs = np.full(len(late), math.log((late.sum() + 5) / (expected.sum() + 5)))
    for _ in range(3):
        means = expected * np.exp(logs)
        working = logs + np.divide(late - means, means, out=np.zeros(len(late)), where=means > 1e-9)
        fits = [
            _regress(
                working, means, np.c_[always, size * timing], _CHANGE * ways, _CHANCE_OF_CHANGE * chances
            )
            for size in _TIMINGS
        ]
        weights = _chances(np.array([fit.evidence for fit in fits]) + np.log(usual.timings + 1e-12)[:, None])
        step = sum(fit.means @ weight for fit, weight in zip(fits, weights, strict=True)) - logs
        logs += step.clip(-1.5, 1.5)

    errors = np.hstack([fit.errors(weight, logs) for fit, weight in zip(fits, weights, strict=True)])
    shape = vintages, steps
    return (
        np.exp(logs).reshape(shape),
        errors.reshape(*shape, -1),
        float(_TIMINGS[weights.sum(axis=1).argmax()]),
    )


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
    fit = _regress(excess, precision, np.full((len(bad), 1), level), ways, chances + 1e-12)
    weights = _chances(fit.evidence)
    return np.maximum(1 + fit.means @ weights, 0.1), fit.errors(weights, fit.means @ weights)


@dataclass(frozen=True)
class _Fit:
    """(n,) true values under each of h accounts of them. The first is that nothing changed."""

    evidence: np.ndarray  # (h,): the logarithm of each account's prior chance times its likelihood
    means: np.ndarray  # (n, h)
    shared: np.ndarray  # (n, k) independent errors, under every account
    own: np.ndarray  # (n, h): each account's one further error

    def errors(self, weights: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """(n, j), whose outer product is these accounts' part of the covariance about `mean`."""
        kept = weights > 1e-5
        roots = np.sqrt(weights[kept])
        between = self.means[:, kept] - mean[:, None]
        return np.hstack([self.shared * math.sqrt(weights.sum()), between * roots, self.own[:, kept] * roots])


def _regress(
    values: np.ndarray, precision: np.ndarray, effects: np.ndarray, ways: np.ndarray, chances: np.ndarray
) -> _Fit:
    """Bayesian regression on all the `effects` and at most one of the `ways`, with standard normal priors."""
    weighted = effects.T * precision
    root = np.linalg.inv(np.linalg.cholesky(weighted @ effects + np.eye(effects.shape[1])))
    shared, gain = effects @ root.T, root @ weighted
    ways = np.c_[np.zeros(len(values)), ways]
    fitted, unexplained = shared @ (gain @ values), ways - shared @ (gain @ ways)
    information = 1 + precision @ (ways * unexplained)
    size = (precision * values) @ unexplained / information
    evidence = (size**2 * information - np.log(information) + (precision * values) @ fitted) / 2
    evidence += np.log(np.diag(root)).sum() + np.log(np.append(1 - chances.sum(), chances))
    return _Fit(evidence, fitted[:, None] + unexplained * size, shared, unexplained / np.sqrt(information))


def _chances(evidence: np.ndarray) -> np.ndarray:
    weights = np.exp(evidence - evidence.max())
    return weights / weights.sum()
