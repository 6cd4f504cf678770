"""The drift test's bets on expected misses: that the scores have moved to where the sets miss more often.

Each decision has two measures. One is its chance of a miss. Where few default, a handful of decisions give
most of that, so its mean is noisy. The other comes from that chance's rank in the reference (Savage 1956),
scaled by least squares so that it too reads as misses. It shows a broad shift far sooner, but cannot say
exactly what that costs.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from reliax.methods.conformal import holds
from reliax.methods.harm import stream_weights

# For each measure, sums over the decisions of: it, its square, and four figures of the reference and policy.
# Those figures travel with the counts, so that a step can be replayed without its policy.
_OWN, _USUAL, _ERROR = 2, 3, 4
COLUMNS = 2 * 6
_UNIT = 1_000  # a measure is whole thousandths, so that its sums are exact in any order
_UNITS = np.array([1, _UNIT, 10, 10, 10, 10]) * _UNIT

_STAKES = np.array([0.4, 1.2, 2.5])
# At the usual tolerance, misses may rise by this share of those that the policy allows: 1 point in 5.
_MARGIN = 0.2
_ALARM_ERRORS = 3.6  # the reference's standard errors that are allowed for
_LOSS_RISK = 0.02  # that the reference understates a measure by more than is allowed for, in some stream


def miss_chances(sets: np.ndarray, default: np.ndarray) -> np.ndarray:
    """That each set misses its outcome, given each decision's chance of default."""
    return ~holds(sets, 1) * default + ~holds(sets, 0) * (1 - default)


@dataclass(frozen=True)
class MissReference:
    """The reference rows' chances of a miss under a policy's sets, and their stream codes."""

    chances: np.ndarray
    streams: np.ndarray
    target: float  # one minus the policy's coverage

    def count(self, chances: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """(streams, COLUMNS), for a batch."""
        rows, sums, squares = self._sums(np.rint(self.measures(chances) * _UNIT), streams)
        counts = np.stack([sums, squares, rows * self._figures[0]])
        for totals in (counts, rows):
            totals[..., 0] = totals.sum(axis=-1)
        return np.vstack([counts, rows * self._figures[1:]]).T.reshape(-1, COLUMNS).astype(np.int64)

    def measures(self, chances: np.ndarray) -> np.ndarray:
        return np.stack([chances, np.interp(chances, *self._scaled_ranks)])

    def _sums(self, measures: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """(3, measures, streams): the rows with each code, their sum, and their sum of squares."""
        size = self.streams.max() + 1
        return np.array([[np.bincount(streams, row**power, size) for row in measures] for power in range(3)])

    @cached_property
    def _scaled_ranks(self) -> tuple[np.ndarray, np.ndarray]:
        levels, places, rows = np.unique(self.chances, return_inverse=True, return_counts=True)
        ranks = -np.log1p(-(rows.cumsum() - rows / 2) / len(places))
        centred = ranks[places] - ranks[places].mean()
        return levels, ranks * max(centred @ self.chances, 0) / (centred @ centred + 1e-9)

    @cached_property
    def _figures(self) -> np.ndarray:
        """(4, measures, streams), from `_OWN` on. Stream 0's own rows are those in no segment."""
        measures = np.rint(self.measures(self.chances) * _UNIT) / _UNIT
        totals = self._sums(measures, self.streams)
        own = np.where(totals[0], totals[1] / np.maximum(totals[0], 1), measures.mean(axis=1)[:, None])
        totals[..., 0] = totals.sum(axis=-1)
        rows, usual, squares = totals[0], totals[1] / totals[0], totals[2] / totals[0]
        # The second term allows for skew.
        error = np.sqrt(np.maximum(squares - usual**2, 0) / rows) + 1.1 * measures.max(axis=1)[:, None] / rows
        return np.rint(np.stack([own, usual, error, np.full_like(own, self.target)]) * _UNITS[_OWN])


def of_the_rest(book: np.ndarray, rest: np.ndarray, share: float) -> np.ndarray:
    """The book's counts less some segments' have the wrong reference: give them that of their own rows."""
    table = rest.reshape(2, -1).copy()
    table[:, _USUAL], table[:, _ERROR] = table[:, _OWN], share * book.reshape(2, -1)[:, _ERROR]
    return table.ravel()


class Misses:
    """Some decisions' (streams, COLUMNS) counts, as (streams, measures) means."""

    def __init__(self, counts: np.ndarray, rows: np.ndarray, tolerance: float) -> None:
        self.rows = rows[:, None]
        means = counts.reshape(len(rows), 2, -1) / _UNITS / np.maximum(rows, 1)[:, None, None]
        self.mean, self.square, _, self.usual, self.error, self.target = means.transpose(2, 0, 1)
        self.margin = _MARGIN * (tolerance - 1) * self.target

    def alarm_gains(self) -> np.ndarray:
        """(streams, 1, stakes): that coverage is under its target, and the margin under the reference's."""
        allowed = self.usual + np.maximum(self.margin, _ALARM_ERRORS * self.error)
        return self._gains(np.maximum(allowed, self.target))[:, :1]

    def loss_gains(self) -> np.ndarray:
        """(streams, measures, stakes): that either measure has risen by half of the margin."""
        errors = [[-NormalDist().inv_cdf(_LOSS_RISK * weight)] for weight in stream_weights(len(self.rows))]
        return self._gains(self.usual + np.maximum(self.margin / 2, errors * self.error))

    def excess(self, less: float = 0) -> np.ndarray:
        """(streams,): the expected misses beyond the target and the margin, with `less` of the margin off."""
        allowed = np.maximum(self.usual + self.margin, self.target)[:, 0] - less * self.margin[:, 0]
        return self.rows[:, 0] * (self.mean[:, 0] - allowed)

    def _gains(self, allowed: np.ndarray) -> np.ndarray:
        """ln(1 + x) ≥ x − ψx² for x ≥ −c (Fan, Grama and Liu 2015), so two sums give a lower bound."""
        mean, square, target, allowed, rows = (
            array[..., None] for array in (self.mean, self.square, self.target, allowed + 1e-9, self.rows)
        )
        stakes = np.minimum(_STAKES, 0.5 / allowed)
        worst = np.maximum(stakes * allowed, 0.01)
        curve = (-np.log1p(-worst) - worst) / worst**2
        gains = stakes * (mean - allowed) - curve * stakes**2 * (square - 2 * mean * allowed + allowed**2)
        # With no labelled rows nothing is claimed, and the stake is lost.
        return np.where((target > 0) | (rows == 0), rows * gains, -np.inf)
