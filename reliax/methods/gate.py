"""The tests that a candidate must pass on later rows, which it was not fitted on.

Each refuses a sound candidate with a small, stated chance. So its margin is as narrow as the rows
allow, and it stops narrowing where a difference no longer matters.
"""

from dataclasses import dataclass

import numpy as np

from reliax.methods.calibration import BINS, calibration_error
from reliax.methods.conformal import allowed_misses

# The chances of refusing a sound candidate. With the drift test's 1%, they sum to 8%.
COVERAGE_RISK, GROUP_RISK, CALIBRATION_RISK = 0.03, 0.02, 0.02
CONFIDENCE = 0.95
# The narrowest margins: a quarter more misses than the target allows, and a point of calibration error.
MISS_FACTOR, CALIBRATION_MARGIN = 1.25, 0.01
MIN_GROUP_ROWS = 30


@dataclass(frozen=True)
class CoverageTest:
    rows: int
    coverage: float
    needed: float  # the lowest coverage on these rows that passes
    proven: float  # a pass shows, at `CONFIDENCE`, that true coverage is at least this

    @property
    def passed(self) -> bool:
        return self.coverage >= self.needed


@dataclass(frozen=True)
class CalibrationTest:
    error: float
    expected: float  # what sampling noise alone gives a sound candidate
    allowed: float
    gap: float  # the default rate less the mean probability
    allowed_gap: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed and abs(self.gap) <= self.allowed_gap


def check_coverage(
    fitted_missed: np.ndarray, later_missed: np.ndarray, target: float, risk: float = COVERAGE_RISK
) -> CoverageTest:
    """Both arrays say, for each row, that its set missed the outcome.

    The standard is the target, or what the fitted rows showed where that is lower: one threshold
    promises nothing for a group. For exchangeable rows the later misses are beta-binomial, which
    counts the noise of both samples.

    >>> test = check_coverage(np.arange(1_400) < 69, np.arange(600) < 36, target=0.95)
    >>> test.coverage, round(test.needed, 3), test.passed
    (0.94, 0.928, True)
    """
    from scipy.special import bdtr, betaincinv

    fitted, rows = len(fitted_missed), len(later_missed)
    standard = max(int(fitted_missed.sum()), allowed_misses(fitted, target))
    counts = np.arange(rows + 1)
    by_chance = rows
    if standard < fitted:
        chances = _beta_binomial(counts, rows, standard + 1, fitted - standard)
        by_chance = min(int(np.searchsorted(np.cumsum(chances), 1 - risk)), rows)
    harmless = min(MISS_FACTOR * max(standard / max(fitted, 1), 1 - target), 1.0)
    by_proof = int(np.count_nonzero(bdtr(counts, rows, harmless) <= 1 - CONFIDENCE)) - 1
    allowed = max(by_chance, by_proof)
    return CoverageTest(
        rows=rows,
        coverage=(rows - int(later_missed.sum())) / rows,
        needed=(rows - allowed) / rows,
        proven=float(betaincinv(rows - allowed, allowed + 1, 1 - CONFIDENCE)) if allowed < rows else 0.0,
    )


def check_calibration(
    probabilities: np.ndarray, labels: np.ndarray, fitted_rows: int, rival: np.ndarray | None = None
) -> CalibrationTest:
    """The later rows' calibration error may be what noise gives plus a margin, or that of the `rival`.

    For a sound candidate each bin's gap is about normal, with the noise of the later rows and of
    the fit, so the error is a sum of half-normals. That sum is slow to show a gap that all bins
    share, so the gap over all rows is tested too.
    """
    from scipy.special import ndtri

    rows = len(labels)
    variances, _ = np.histogram(probabilities, BINS, (0, 1), weights=probabilities * (1 - probabilities))
    spreads = np.sqrt(variances * (1 + rows / fitted_rows)) / rows
    expected = np.sqrt(2 / np.pi) * spreads.sum()
    deviation = np.sqrt((1 - 2 / np.pi) * (spreads**2).sum())
    allowed = expected + max(ndtri(1 - CALIBRATION_RISK / 2) * deviation, CALIBRATION_MARGIN)
    allowed_gap = max(ndtri(1 - CALIBRATION_RISK / 4) * np.linalg.norm(spreads), CALIBRATION_MARGIN)
    if rival is not None:
        allowed = max(allowed, calibration_error(rival, labels))
        allowed_gap = max(allowed_gap, abs(np.mean(labels - rival)))
    return CalibrationTest(
        error=calibration_error(probabilities, labels),
        expected=float(expected),
        allowed=float(allowed),
        gap=float(np.mean(labels - probabilities)),
        allowed_gap=float(allowed_gap),
    )


def _beta_binomial(counts: np.ndarray, rows: int, a: int, b: int) -> np.ndarray:
    from scipy.special import betaln, gammaln

    ways = gammaln(rows + 1) - gammaln(counts + 1) - gammaln(rows - counts + 1)
    return np.exp(ways + betaln(counts + a, rows - counts + b) - betaln(a, b))
