"""Score ranges whose default rate is proven, by tests in a fixed order (Angelopoulos et al. 2021)."""

from dataclasses import dataclass

import numpy as np

from reliax.methods.cells import quantile_edges

RISK = 0.05


@dataclass(frozen=True)
class Zones:
    """Approve scores up to one value and decline those above another. None: nothing is proven."""

    approve_up_to: float | None = None
    decline_above: float | None = None


def proven_cutoff(scores: np.ndarray, labels: np.ndarray, max_default_rate: float) -> Zones:
    """The loosest cut-off whose approvals are proven to default less than `max_default_rate`.

    Both arrays are (n,). Here the loans that score over 0.5 go bad, and the rest do not:

    >>> scores = np.arange(1_000) / 1_000
    >>> proven_cutoff(scores, scores > 0.5, max_default_rate=0.1).approve_up_to
    0.524
    """
    from scipy.special import bdtr

    order = np.argsort(scores)
    cutoffs = np.unique(np.quantile(scores, np.linspace(0.005, 0.995, 41), method="inverted_cdf"))
    approved = np.searchsorted(scores[order], cutoffs, side="right")
    # Skipping looks at no label, so it spends none of the risk.
    testable = (approved >= 0.05 * len(scores)) & (bdtr(0, approved, max_default_rate) <= RISK)
    cutoffs, approved = cutoffs[testable], approved[testable]
    defaults = np.cumsum(labels[order], dtype=np.int64)[approved - 1]
    passed = _leading(bdtr(defaults, approved, max_default_rate) <= RISK)
    return Zones(approve_up_to=float(cutoffs[passed - 1]) if passed else None)


def proven_zones(scores: np.ndarray, labels: np.ndarray, break_even: float, slices: int = 20) -> Zones:
    """The low slices proven to default under `break_even`, and the high ones proven to exceed it.

    >>> scores = np.arange(1_000) / 1_000
    >>> proven_zones(scores, scores > 0.52, break_even=0.5)
    Zones(approve_up_to=0.499, decline_above=0.549)
    """
    from scipy.special import bdtr, bdtrc

    edges = quantile_edges(scores, slices)
    place = np.searchsorted(edges, scores)
    rows, defaults = np.bincount(place), np.bincount(place, weights=labels).astype(np.int64)
    low = _leading(bdtr(defaults, rows, break_even) <= RISK / 2)
    high = _leading(bdtrc(defaults - 1, rows, break_even)[::-1] <= RISK / 2)
    bounds = np.concatenate([[np.nextafter(scores.min(), -1)], edges, [scores.max()]])
    return Zones(float(bounds[low]) if low else None, float(bounds[-1 - high]) if high else None)


def _leading(passed: np.ndarray) -> int:
    """How many tests pass before the first failure."""
    return int(np.logical_and.accumulate(passed).sum())
