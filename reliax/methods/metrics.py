"""The metrics of a model's health. To add one, write its function and put it in `METRICS`.

`status` and the monitor file read that list, so this module imports no numerical library until a metric runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from reliax.methods.counts import Counts
    from reliax.methods.discrimination import Statistic

Z_95 = 1.959963984540054
# Under these, a figure is never green, and the quarter before is no reference.
ENOUGH_DEFAULTS, ENOUGH_DECISIONS = 20, 100


@dataclass(frozen=True)
class Measurement:
    value: float
    low: float
    high: float
    enough: bool  # there is data enough to call it green
    reference: float | None = None
    p_value: float | None = None  # one-sided: how often chance leaves it this far from the reference


@dataclass(frozen=True)
class Limits:
    amber: float
    red: float
    relative: bool = False  # they are changes, as a share of the reference


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str
    # From a slice's counts, and those of the same slice in `against`. None where it does not apply.
    measure: Callable[[Counts, Counts | None], Measurement | None]
    limits: Limits
    worse: Literal["lower", "higher", "either"]
    unit: Literal["count", "percent", "decimal"]
    section: Literal["discrimination", "calibration", "forecast", "stability", "business"]
    # Every decision; loans with an outcome at each horizon, or at the score's own; or immature loans.
    basis: Literal["decisions", "outcomes", "score_horizon", "forecast"]
    against: Literal["calibration", "previous_quarter"] = "calibration"
    by_band: bool = True
    alerts: bool = True  # it sets the model's colour, as does any metric whose thresholds the lender sets
    risk: float = 2e-5  # the p-value that is proof, for the whole book; see benchmarks/health_study.py


def upper_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def normal(now: Statistic, then: Statistic | None, enough: bool) -> Measurement:
    """For a statistic between 0 and 1 whose error is about normal."""
    margin = Z_95 * math.sqrt(now.variance)
    found = Measurement(now.value, max(now.value - margin, 0), min(now.value + margin, 1), enough)
    if then is None:
        return found
    spread = math.sqrt(now.variance + then.variance)
    p_value = upper_tail(abs(now.value - then.value) / spread) if spread and enough else None
    return replace(found, reference=then.value, p_value=p_value)


def share(now: tuple[float, float], then: tuple[float, float] | None, enough: bool) -> Measurement | None:
    """From events and trials, with the Jeffreys interval."""
    from scipy.special import betaincinv

    events, trials = now
    if not trials:
        return None
    low, high = betaincinv(events + 0.5, trials - events + 0.5, (0.025, 0.975)).tolist()
    value = min(events / trials, 1)
    found = Measurement(value, min(low, value), max(high, value), enough)
    if then is None or not then[1]:
        return found
    # Anscombe's angle has the variance 1 / 4n at any rate.
    angles = [math.asin(math.sqrt((hits + 3 / 8) / (rows + 3 / 4))) for hits, rows in (now, then)]
    z = 2 * abs(angles[0] - angles[1]) / math.sqrt(1 / trials + 1 / then[1])
    return replace(found, reference=then[0] / then[1], p_value=upper_tail(z))


def fisher_scale(counts: Counts) -> tuple[float, float]:
    """The Gini's inverse hyperbolic tangent and its variance, which are near normal with few defaults."""
    assert counts.gini
    fewest = max(min(counts.defaults, counts.n - counts.defaults), 1)
    edge = 1 - 1 / (2 * fewest)
    value = min(max(counts.gini.value, -edge), edge)
    # A handful of defaulters can all lie together, and then DeLong's variance is far too small.
    return math.atanh(value), max(counts.gini.variance / (1 - value**2) ** 2, 0.25 / fewest)


def gini(now: Counts, then: Counts | None) -> Measurement | None:
    if now.gini is None:
        return None
    (centre, variance), value = fisher_scale(now), now.gini.value
    low, high = (math.tanh(centre + sign * Z_95 * math.sqrt(variance)) for sign in (-1, 1))
    found = Measurement(value, min(low, value), max(high, value), _enough_of_both(now))
    if then is None or then.gini is None:
        return found
    before, error = fisher_scale(then)
    p_value = upper_tail((before - centre) / math.sqrt(variance + error))
    testable = found.enough and _enough_of_both(then)
    return replace(found, reference=then.gini.value, p_value=p_value if testable else None)


def ks(now: Counts, then: Counts | None) -> Measurement | None:
    return normal(now.ks, then.ks if then else None, _enough_of_both(now)) if now.ks else None


def jeffreys(defaults: float, loans: float, mean_score: float) -> float:
    """The p-value of the claim that the true default rate is at most the mean score.

    As in the ECB's instructions for validation reports (2019).

    >>> round(jeffreys(defaults=30, loans=1_000, mean_score=0.02), 5)
    0.01624
    """
    from scipy.special import betainc

    return float(betainc(defaults + 0.5, loans - defaults + 0.5, mean_score))


def actual_to_expected(now: Counts, _: Counts | None) -> Measurement | None:
    predicted = now.expected / now.n
    rate = share((now.defaults, now.n), None, now.expected >= ENOUGH_DEFAULTS)
    if rate is None or not predicted:
        return None
    p_value = jeffreys(now.defaults, now.n, predicted)
    value, low, high = (end / predicted for end in (rate.value, rate.low, rate.high))
    return Measurement(value, low, high, rate.enough, 1.0, p_value)


def default_rate(now: Counts, then: Counts | None) -> Measurement | None:
    usual = now.n * then.defaults / then.n if then else now.expected
    return share((now.defaults, now.n), (then.defaults, then.n) if then else None, usual >= ENOUGH_DEFAULTS)


def default_rate_by_amount(now: Counts, then: Counts | None) -> Measurement | None:
    enough = max(now.defaults, now.expected) >= ENOUGH_DEFAULTS
    before = then.share("label", by_amount=True) if then and then.defaults >= ENOUGH_DEFAULTS else None
    return share(now.share("label", by_amount=True), before, enough)


def forecast_default_rate(now: Counts, _: Counts | None) -> Measurement | None:
    if (found := now.forecast) is None:
        return None
    return Measurement(found.rate, found.low, found.high, found.informed, found.reference, found.p_value)


def volume(now: Counts, then: Counts | None) -> Measurement:
    root = math.sqrt(now.n)
    found = Measurement(now.n, max(root - Z_95 / 2, 0) ** 2, (root + Z_95 / 2) ** 2, now.days >= 7)
    if then is None:
        return found
    scale = now.days / then.days
    z = 2 * abs(root - math.sqrt(then.n * scale)) / math.sqrt(1 + scale)
    # Part of a week says more of weekends than of the book.
    return replace(found, reference=then.n * scale, p_value=upper_tail(z) if found.enough else None)


def mean_score(now: Counts, then: Counts | None) -> Measurement:
    return normal(now.mean_score, then.mean_score if then else None, now.n >= ENOUGH_DECISIONS)


def rate_of(flag: str, by_amount: bool = False) -> Callable[[Counts, Counts | None], Measurement | None]:
    def measure(now: Counts, then: Counts | None) -> Measurement | None:
        counted = now.share(flag, by_amount)
        before = then.share(flag, by_amount) if then and then.n >= ENOUGH_DECISIONS else None
        return share(counted, before, counted[1] >= ENOUGH_DECISIONS)

    return measure


def score_psi(now: Counts, then: Counts | None) -> Measurement | None:
    """With no movement PSI is about (1/n + 1/m) × χ², and its root has a variance of about 1/n + 1/m."""
    from scipy.special import chdtrc

    from reliax.methods.psi import psi

    if then is None:
        return None
    current = now.by_band(len(then.by_band()))
    before = then.by_band(len(current))
    value, noise = psi(before, current), 1 / now.n + 1 / then.n
    freedom, enough = max(int(((before + current) > 0).sum()) - 1, 1), now.n >= ENOUGH_DECISIONS
    margin = Z_95 * math.sqrt(noise)
    low = max(math.sqrt(max(value - freedom * noise, 0)) - margin, 0) ** 2
    p_value = float(chdtrc(freedom, value / noise)) if enough else None
    return Measurement(value, low, (math.sqrt(value) + margin) ** 2, enough, 0.0, p_value)


def concentration(now: Counts, then: Counts | None) -> Measurement:
    from reliax.methods.discrimination import Statistic

    def herfindahl(counts: Counts) -> Statistic:
        shares = counts.by_band() / counts.n
        index, cubes = float(shares @ shares), float((shares**3).sum())
        # The second term is all the variance that there is when the shares are equal.
        return Statistic(index, 4 * max(cubes - index**2, 0) / counts.n + 2 * index / counts.n**2)

    return normal(herfindahl(now), herfindahl(then) if then else None, now.n >= ENOUGH_DECISIONS)


def _enough_of_both(counts: Counts) -> bool:
    return min(counts.defaults, counts.n - counts.defaults) >= ENOUGH_DEFAULTS


METRICS = [
    Metric(
        "gini",
        "Gini",
        "How well the scores rank defaulters above repayers: 2 × AUC − 1, with DeLong's interval.",
        gini,
        Limits(0.1, 0.2, relative=True),
        worse="lower",
        unit="decimal",
        section="discrimination",
        basis="outcomes",
        by_band=False,
    ),
    Metric(
        "ks",
        "KS",
        "The widest gap between the shares of repayers and of defaulters up to any score.",
        ks,
        Limits(0.1, 0.2, relative=True),
        worse="lower",
        unit="decimal",
        section="discrimination",
        basis="outcomes",
        by_band=False,
        alerts=False,
    ),
    Metric(
        "actual_to_expected",
        "Actual to expected defaults",
        "Defaults over the sum of the scores, at the score's own horizon, with the Jeffreys test.",
        actual_to_expected,
        Limits(1.25, 1.5),
        worse="higher",
        unit="decimal",
        section="calibration",
        basis="score_horizon",
    ),
    Metric(
        "default_rate",
        "Default rate",
        "The share of loans that went bad within the horizon.",
        default_rate,
        Limits(0.25, 0.5, relative=True),
        worse="higher",
        unit="percent",
        section="calibration",
        basis="outcomes",
        alerts=False,
    ),
    Metric(
        "default_rate_by_amount",
        "Default rate by amount",
        "The share of the amount lent that went to loans that went bad.",
        default_rate_by_amount,
        Limits(0.25, 0.5, relative=True),
        worse="higher",
        unit="percent",
        section="calibration",
        basis="outcomes",
        against="previous_quarter",
        alerts=False,
    ),
    Metric(
        "forecast_default_rate",
        "Forecast default rate",
        "Where immature loans will end at the last horizon, from their scores and their arrears so far.",
        forecast_default_rate,
        Limits(0.25, 0.5, relative=True),
        worse="higher",
        unit="percent",
        section="forecast",
        basis="forecast",
        by_band=False,
        risk=3e-3,
    ),
    Metric(
        "score_psi",
        "Score PSI",
        "How far the spread of scores over the grades or bands has moved from the calibration's.",
        score_psi,
        Limits(0.1, 0.25),
        worse="higher",
        unit="decimal",
        section="stability",
        basis="decisions",
        by_band=False,
        alerts=False,
    ),
    Metric(
        "concentration",
        "Concentration",
        "The Herfindahl index: the sum of the squared shares of the grades or bands.",
        concentration,
        Limits(0.2, 0.4, relative=True),
        worse="higher",
        unit="decimal",
        section="stability",
        basis="decisions",
        by_band=False,
        alerts=False,
    ),
    Metric(
        "mean_score",
        "Mean score",
        "The mean probability of default over all decisions.",
        mean_score,
        Limits(0.15, 0.3, relative=True),
        worse="either",
        unit="percent",
        section="stability",
        basis="decisions",
        alerts=False,
    ),
    Metric(
        "volume",
        "Volume",
        "The number of decisions.",
        volume,
        Limits(0.3, 0.5, relative=True),
        worse="either",
        unit="count",
        section="business",
        basis="decisions",
        against="previous_quarter",
        alerts=False,
    ),
    Metric(
        "approval_rate",
        "Approval rate",
        "The share of decisions that the lender approved.",
        rate_of("approved"),
        Limits(0.1, 0.2, relative=True),
        worse="either",
        unit="percent",
        section="business",
        basis="decisions",
        against="previous_quarter",
        alerts=False,
    ),
    Metric(
        "approval_rate_by_amount",
        "Approval rate by amount",
        "The share of the amount applied for that the lender approved.",
        rate_of("approved", by_amount=True),
        Limits(0.1, 0.2, relative=True),
        worse="either",
        unit="percent",
        section="business",
        basis="decisions",
        against="previous_quarter",
        alerts=False,
    ),
    Metric(
        "override_rate",
        "Override rate",
        "The share of the lender's decisions that went against its cut-off, either way.",
        rate_of("overridden"),
        Limits(0.05, 0.1),
        worse="higher",
        unit="percent",
        section="business",
        basis="decisions",
        against="previous_quarter",
        alerts=False,
    ),
]
METRIC = {metric.name: metric for metric in METRICS}
