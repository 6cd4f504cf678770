"""The population stability index, over bins frozen from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reliax.methods.cells import quantile_edges

DISCRETE_VALUES = 20
MODERATE, MAJOR = 0.10, 0.25
# The chance of a false finding, shared by every field and every look.
RISK = 0.05
WEEKS_A_YEAR = 52
# Weeks are pooled until they hold ENOUGH_ROWS. Under MIN_ROWS, even a pool is not judged.
ENOUGH_ROWS, MIN_ROWS, MAX_POOLED_WEEKS = 200, 50, 8


@dataclass(frozen=True)
class Stability:
    psi: float
    noise_limit: float
    rows: int

    @property
    def beyond_noise(self) -> bool:
        return self.psi > self.noise_limit

    @property
    def status(self) -> str:
        if self.rows < MIN_ROWS:
            return "too_few"
        if self.psi < MODERATE or not self.beyond_noise:
            return "stable"
        return "moderate" if self.psi < MAJOR else "major"


@dataclass(frozen=True)
class Rise:
    """A run of bins, both ends included, with its share of the reference and of the current rows."""

    first: int
    last: int
    reference_share: float
    share: float


def bin_edges(amounts: np.ndarray) -> np.ndarray:
    """Each bin's upper end: one per value of a discrete field, else deciles. The last bin is open."""
    amounts = amounts[~np.isnan(amounts)]
    values = np.unique(amounts)
    return values if len(values) <= DISCRETE_VALUES else quantile_edges(amounts, 10)


def bin_counts(amounts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(edges + 1,) counts, leaving NaN out. With so few edges, a pass for each beats a search."""
    at_most = [np.count_nonzero(amounts <= edge) for edge in (*edges, np.inf)]
    return np.diff(at_most, prepend=0)


def psi_by_bin(reference: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Each bin's term (q − p) ln(q / p). A bin that is empty on one side only gets half a row there."""
    used = (reference + current) > 0
    p, q = (np.maximum(counts[used], 0.5) / counts.sum() for counts in (reference, current))
    terms = np.zeros(len(used))
    terms[used] = (q - p) * np.log(q / p)
    return terms


def psi(reference: np.ndarray, current: np.ndarray) -> float:
    """Both are (bins,) counts.

    >>> round(psi(np.array([500, 500]), np.array([25, 75])), 3)
    0.275
    """
    return float(psi_by_bin(reference, current).sum())


def judge_stability(reference: np.ndarray, current: np.ndarray, comparisons: int) -> Stability:
    """With no movement, PSI is about (1/n + 1/m) × χ². `comparisons` is the fields times the looks.

    A nearly empty bin inflates PSI, which then passes that limit up to ten times too often. It does not
    inflate the likelihood-ratio statistic G, so the limit is raised until G must pass the quantile too.
    """
    from scipy.special import chdtri, rel_entr

    index, both = psi(reference, current), reference + current
    g = 2 * sum(rel_entr(side, both * (side.sum() / both.sum())).sum() for side in (reference, current))
    scale = max(1 / reference.sum() + 1 / current.sum(), index / g if g > 1 else 0)
    # Half of the risk is kept back, because so far out even G follows χ² only roughly.
    quantile = chdtri(max(int(np.count_nonzero(both)) - 1, 1), RISK / 2 / comparisons)
    return Stability(index, float(scale * quantile), int(current.sum()))


def weeks_to_pool(rows: Sequence[int]) -> int:
    """How many of these weeks, the latest first, are judged together."""
    enough = int(np.searchsorted(np.cumsum(rows), ENOUGH_ROWS)) + 1
    return min(enough, MAX_POOLED_WEEKS, int(np.flatnonzero(rows)[-1]) + 1)


def largest_rise(reference: np.ndarray, current: np.ndarray, ordered: int) -> Rise:
    """The bin, or the open-ended run among the first `ordered` bins, that gained the largest share."""
    runs = [(cut, ordered - 1) for cut in range(1, ordered)] + [(0, cut) for cut in range(ordered - 1)]
    runs += [(place, place) for place in range(len(reference))]
    rises = (
        Rise(first, last, *(float(c[first : last + 1].sum() / c.sum()) for c in (reference, current)))
        for first, last in runs
    )
    return max(rises, key=lambda rise: rise.share - rise.reference_share)
