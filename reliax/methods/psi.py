"""The population stability index, over bins frozen from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reliax.methods.cells import quantile_edges

DISCRETE_VALUES = 20
_GROUP_SHARE, _GROUP_ROWS = 0.02, 20
_MOVES_NAMED = 3
MODERATE, MAJOR = 0.10, 0.25
# The chance of a false finding, shared by every field and every look.
RISK = 0.05
WEEKS_A_YEAR = 52
# Weeks are pooled until they hold ENOUGH_ROWS. Under MIN_ROWS, even a pool is not judged.
ENOUGH_ROWS, MIN_ROWS, MAX_POOLED_WEEKS = 200, 50, 8


@dataclass(frozen=True)
class PsiResult:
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
class Move:
    """A run of bins, both ends included, with its share of the reference and of the current rows."""

    first: int
    last: int
    reference_share: float
    share: float


def bin_edges(amounts: np.ndarray) -> np.ndarray:
    """Each bin's upper end; the last bin is open. A discrete field has a bin for each value.

    Otherwise the bins are deciles. A value that holds a tenth of the rows has a bin to itself, and
    the other rows are still cut in four at least, so that a cap or a zero hides nothing.
    """
    amounts = amounts[~np.isnan(amounts)]
    edges, rows = np.unique(amounts, return_counts=True)
    heavy = edges[rows >= len(amounts) / 10]
    if len(edges) > DISCRETE_VALUES:
        rest = amounts[~np.isin(amounts, heavy)]
        edges = quantile_edges(rest, max(round(10 * len(rest) / len(amounts)), 4))
    return np.unique(np.concatenate([edges, heavy, np.nextafter(heavy, -np.inf)]))


def category_groups(names: Sequence[str], rows: np.ndarray) -> list[np.ndarray]:
    """The places of each bin's categories. Of many, the rarer ones share bins in order of name.

    Shared by their counts, a bin would collect those that chance made rare, and seem to grow.
    """
    if len(names) <= DISCRETE_VALUES:
        return list(np.arange(len(names))[:, None])
    size = max(_GROUP_SHARE * rows.sum(), _GROUP_ROWS)
    rarer = np.array(sorted(np.flatnonzero(rows < size), key=lambda place: names[int(place)]), int)
    held = np.where(rows[rarer] > 1, rows[rarer], 0)
    group = np.minimum((np.cumsum(held) - held) // size, max(held.sum() // size - 1, 0))
    shared = np.split(rarer, np.flatnonzero(np.diff(group)) + 1) if len(rarer) else []
    return [*np.flatnonzero(rows >= size)[:, None], *shared]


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


def judge_stability(reference: np.ndarray, current: np.ndarray, comparisons: int) -> PsiResult:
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
    return PsiResult(index, float(scale * quantile), int(current.sum()))


def weeks_to_pool(rows: Sequence[int]) -> int:
    """How many of these weeks, the latest first, are judged together."""
    enough = int(np.searchsorted(np.cumsum(rows), ENOUGH_ROWS)) + 1
    return min(enough, MAX_POOLED_WEEKS, int(np.flatnonzero(rows)[-1]) + 1)


def largest_moves(reference: np.ndarray, current: np.ndarray, ordered: int) -> list[Move]:
    """The bins with the largest terms. Among the first `ordered`: the runs that rose and fell most."""
    before, now, terms = reference / reference.sum(), current / current.sum(), psi_by_bin(reference, current)
    spans = [slice(place, place + 1) for place in range(ordered, len(terms))]
    runs = [slice(first, first + size) for size in range(1, ordered) for first in range(ordered - size + 1)]
    gained = np.append(0, np.cumsum(now - before))
    # One bin, or a run with an open end, is simpler to say, so it wins where it is nearly as large.
    gains = [
        (gained[run.stop] - gained[run.start])
        * (1 + 0.1 * (run.start in (0, run.stop - 1) or run.stop == ordered))
        for run in runs
    ]
    if runs:
        spans += [runs[np.argmax(np.round(gains, 9))], runs[np.argmin(np.round(gains, 9))]]
    spans.sort(key=lambda span: -terms[span].sum())
    moves = [
        Move(span.start, span.stop - 1, float(before[span].sum()), float(now[span].sum()))
        for span in spans[:_MOVES_NAMED]
        if terms[span].sum() > min(terms.sum(), terms[spans[0]].sum() * 5) / 10
    ]
    moves.sort(key=lambda m: -abs(m.share - m.reference_share) * (1.1 if m.share > m.reference_share else 1))
    # The second of two that hold every row says nothing new.
    whole = len(moves) == 2 and np.allclose(np.sum([(m.share, m.reference_share) for m in moves], axis=0), 1)
    return moves[:1] if whole else moves
