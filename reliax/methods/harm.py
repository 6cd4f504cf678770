"""The drift test's bets on faults of the feed: collapsed fields and broken relations.

Each kind counts a batch as (streams, columns) whole numbers, which add up, and turns counts into
(streams, bets, 3) log gains, for three sizes of stake. Stream 0 is the whole book; then come segments.
While nothing has changed, and the reference's bounds hold, no gain has a mean above 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reliax.methods.input_check import Inputs
from reliax.methods.intervals import upper_bound
from reliax.methods.surrogate import Grid, Surrogate, rank_scores

# The chance that some bound of the collapses fails, and the same for the relations.
_BOUND_RISK = 0.0004
MAX_FIELDS, _MAX_PAIRS, _MAX_BLOCKS = 40, 14, 7

_BUCKETS = 10  # the commonest value, blank, and eight that share all other values by a hash
_COLLAPSE_ODDS = np.array([2.0, 5.0, 50.0])
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

_LEAST_CORRELATION = 0.12
_UNIT = 16  # ranks and weights are whole sixteenths, so that their sums are exact in any order
_PRODUCTS = np.arange(-3, 4)
_PRODUCT_SCALE = 1.25
_RELATION_STAKES = np.array([0.05, 0.12, 0.25])


def stream_weights(streams: int) -> np.ndarray:
    """Half of the budget for the whole book, and the rest shared by its segments."""
    return np.array([0.5] + [0.5 / (streams - 1)] * (streams - 1)) if streams > 1 else np.ones(1)


def odds_gains(
    hits: np.ndarray, rows: np.ndarray, bound: np.ndarray, tolerance: float | np.ndarray, odds: np.ndarray
) -> np.ndarray:
    """Log likelihood ratios of a share at each of `odds` times the allowed odds, against the allowed odds."""
    allowed = tolerance * bound / (1 + (tolerance - 1) * bound)
    return hits[..., None] * np.log(odds) - rows[..., None] * np.log1p(allowed[..., None] * (odds - 1))


def by_stream(streams: np.ndarray, size: int, codes: np.ndarray, kinds: int) -> np.ndarray:
    """(size, kinds): how many rows of each stream have each code."""
    keys = codes if size == 1 else streams * kinds + codes
    counts = np.bincount(keys, minlength=size * kinds).reshape(size, kinds)
    counts[0] = counts.sum(axis=0)
    return counts


@dataclass(frozen=True)
class Collapses:
    """Three bets for each field: that its commonest value, a blank, or any other one value swallows it."""

    places: np.ndarray
    commonest: np.ndarray  # an amount, or a category's code
    reference: np.ndarray  # as `count` gives
    bound: np.ndarray  # (streams, fields, buckets): the most that each share may be

    @property
    def weights(self) -> np.ndarray:
        return np.tile([0.6, 0.1, 0.3], len(self.places)) / len(self.places)

    def count(self, inputs: Inputs, streams: np.ndarray, size: int) -> np.ndarray:
        counts = []
        for place, commonest in zip(self.places, self.commonest, strict=True):
            codes = inputs.codes[:, place]
            if place < inputs.amounts.shape[1]:
                values, blank = inputs.amounts[:, place] + 0.0, codes == 1
                bits = values.view(np.uint64)
                hashed = ((bits ^ bits >> 32) * _GOLDEN >> 61).view(np.int64)
                hashed = np.where(codes, codes % 8, hashed) if codes.any() else hashed
            else:
                values, blank, hashed = codes, codes == 0, codes % 8
            buckets = (hashed + 2) * (values != commonest)
            buckets[blank] = 1
            counts.append(by_stream(streams, size, buckets, _BUCKETS))
        return np.hstack(counts)

    def log_gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        hits = counts.reshape(len(counts), -1, _BUCKETS)
        gains = odds_gains(hits, hits.sum(axis=2, keepdims=True), self.bound, tolerance, _COLLAPSE_ODDS)
        other = np.logaddexp.reduce(gains[:, :, 2:], axis=2) - np.log(_BUCKETS - 2)
        return np.stack([gains[:, :, 0], gains[:, :, 1], other], axis=2).reshape(len(counts), -1, 3)

    def against(self, reference: np.ndarray) -> "Collapses":
        hits = reference.reshape(len(reference), -1, _BUCKETS)
        risks = _BOUND_RISK * stream_weights(len(hits))[:, None, None] / hits[0].size
        # A fifth of the other values may go before the tolerance is counted.
        bounds = 1 - 0.8 * (1 - upper_bound(hits, hits.sum(axis=2, keepdims=True), risks))
        # A repricing may move the commonest value's share to another value.
        bounds[..., 2:] = np.maximum(bounds[..., 2:], bounds[..., :1])
        # A mere majority is no collapse.
        least = np.where(np.arange(_BUCKETS) == 1, 1 / 3, 2 / 3)
        return replace(self, reference=reference, bound=np.maximum(bounds, least))


@dataclass(frozen=True)
class Relations:
    """Bets that two weighted sums of fields' ranks, which moved together in the reference, no longer do."""

    grids: tuple[Grid, ...]
    ranks: tuple[np.ndarray, ...]  # for each cell of each grid
    sides: np.ndarray  # (relations, 2, grids) weights
    centres: np.ndarray  # (relations, 2, streams), with those in no segment first
    reference: np.ndarray  # as `count` gives
    bound: np.ndarray  # (streams, relations): the least that each mean product can be

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.sides)) / len(self.sides)

    def count(self, inputs: Inputs, streams: np.ndarray, size: int) -> np.ndarray:
        """For each relation: how many products have each size, then each side's sum and sum of squares."""
        ranks = np.array(
            [table[grid.cells(inputs)] for grid, table in zip(self.grids, self.ranks, strict=True)]
        )
        values = np.arange(-6, 7)
        # Each side goes in halves of a deviation, so that a batch is one small table.
        u, v = (side.ravel() for side in np.meshgrid(values, values, indexing="ij"))
        products = np.rint(u * v * _PRODUCT_SCALE / 4).clip(-3, 3)
        columns = np.column_stack([products[:, None] == _PRODUCTS, u + 6, v + 6, u * u, v * v])
        counts = []
        for weights, centres in zip(self.sides, self.centres, strict=True):
            sums = weights @ ranks - (centres if size == 1 else centres[:, streams])
            halves = np.rint(sums * np.float32(2 / _UNIT**2)).clip(-6, 6)
            cells = (halves[0] * 13 + halves[1] + 84).astype(np.intp)
            counts.append(by_stream(streams, size, cells, len(columns)) @ columns)
        return np.hstack([np.zeros((size, 0), int), *counts])

    def log_gains(self, counts: np.ndarray, tolerance: float) -> np.ndarray:
        """Wealth is Π (1 + stake × (allowed − product)). Lowering `allowed` is therefore always safe."""
        sizes, rows, means, variances = self.moments(counts)
        strength, usual_means, usual_variances = self._usual
        allowed = np.minimum(strength / tolerance, self.bound)
        shifts, spread = np.abs(means - usual_means), np.sqrt(variances / np.maximum(usual_variances, 1e-9))
        # A change of applicants moves or narrows the fields themselves, and a wrong join does not.
        allowed = allowed * np.minimum(spread.prod(axis=-1), 1) - _PRODUCT_SCALE * shifts.prod(axis=-1)
        moved = np.maximum(shifts, np.abs(spread - 1)).max(axis=-1) > 0.25 + 2 / np.sqrt(np.maximum(rows, 1))
        gains = _log_wealth(sizes, np.maximum(allowed, -0.9)[..., None] - _PRODUCTS)
        gains = np.where(moved[..., None], np.minimum(gains, 0), gains)
        return np.where((self.bound > 0)[..., None], gains, -np.inf)

    @cached_property
    def _usual(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean products, which are near rank correlations, and each side's mean and variance."""
        sizes, rows, means, variances = self.moments(self.reference)
        return sizes @ _PRODUCTS / np.maximum(rows, 1), means, variances

    def moments(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        table = counts.reshape(len(counts), len(self.sides), len(_PRODUCTS) + 4)
        sizes, rows = table[..., :-4], table[..., :-4].sum(axis=-1)
        means = (table[..., -4:-2] / np.maximum(rows, 1)[..., None] - 6) / 2
        squares = table[..., -2:] / np.maximum(rows, 1)[..., None] / 4
        return sizes, rows, means, np.maximum(squares - means**2, 0)

    def against(self, reference: np.ndarray) -> "Relations":
        """A mean is ruled out where a bet on the reference against it wins too much."""
        sizes = self.moments(reference)[0]
        risks = _BOUND_RISK * stream_weights(len(sizes))[:, None, None] / max(len(self.sides), 1)
        means = np.linspace(0.01, 1, 100)
        wealth = _log_wealth(sizes[:, :, None], _PRODUCTS - means[:, None])
        ruled_out = np.logaddexp.reduce(wealth, axis=-1) - np.log(3) >= -np.log(risks)
        return replace(self, reference=reference, bound=(means * ruled_out).max(axis=-1))


def _log_wealth(sizes: np.ndarray, returns: np.ndarray) -> np.ndarray:
    factors = np.maximum(1 + returns[..., None] * _RELATION_STAKES, 1e-300)
    return (sizes[..., None] * np.log(factors)).sum(axis=-2)


def design_collapses(inputs: Inputs, places: np.ndarray) -> Collapses:
    commonest = []
    for place in places:
        column = inputs.amounts[:, place] if place < inputs.amounts.shape[1] else inputs.codes[:, place]
        values, rows = np.unique(column, return_counts=True, equal_nan=False)
        commonest.append(values[np.argmax(rows)])
    return Collapses(places, np.array(commonest, float), *np.zeros((2, 0)))


def design_relations(
    inputs: Inputs,
    scores: np.ndarray,
    streams: np.ndarray,
    size: int,
    surrogate: Surrogate,
    places: np.ndarray,
) -> Relations:
    """Whichever block is joined wrongly, a maximum spanning tree holds the strongest pair that it parts.

    Many weak pairs can say more than one, so the clusters on that tree are also set against all other fields.
    """
    grids = tuple(surrogate.terms[place].grid for place in places)
    tables = [np.rint(_UNIT * rank_scores(grid, inputs, scores)).astype(np.float32) for grid in grids]
    ranks = np.array([table[grid.cells(inputs)] for grid, table in zip(grids, tables, strict=True)], float)
    # Within segments, since each is a stream of its own.
    means = np.array(
        [np.bincount(streams, row, size) / (np.bincount(streams, minlength=size) + 1) for row in ranks]
    )
    within = (ranks - means[:, streams]) / _UNIT
    covariance = within @ within.T / len(scores) + 1e-6 * np.eye(len(grids))
    least = max(_LEAST_CORRELATION, 4 / np.sqrt(len(scores)))
    strength = np.abs(covariance) / np.sqrt(np.outer(*[np.diag(covariance)] * 2))
    cluster, formed, pairs = np.arange(len(grids)), np.zeros(len(grids)), []
    gaps: dict[tuple[bool, ...], float] = {}
    for a, b in zip(
        *np.unravel_index(np.argsort(-strength, axis=None, kind="stable"), strength.shape), strict=True
    ):
        if cluster[a] != cluster[b] and strength[a, b] >= least:
            pairs.append(_canonical(covariance, np.array([a]), np.array([b])))
            for block, level in ((cluster == cluster[end], formed[cluster[end]]) for end in (a, b)):
                # A block and its complement are one cut.
                cut = tuple(block != block[0])
                gaps[cut] = max(gaps.get(cut, -1), level - strength[a, b])
            cluster[cluster == cluster[b]], formed[cluster[a]] = cluster[a], strength[a, b]
    # Fields from one source go with each other much more than with the rest. Single fields come last.
    cuts = sorted(gaps, key=lambda cut: -gaps[cut]) if len(grids) > 2 else []
    sets = [
        _canonical(covariance, np.flatnonzero(cut), np.flatnonzero(~np.array(cut)))
        for cut in cuts[:_MAX_BLOCKS]
    ]
    sides = np.rint(_UNIT * np.reshape(pairs[-_MAX_PAIRS:] + sets, (-1, 2, len(grids)))).astype(np.float32)
    return Relations(
        grids, tuple(tables), sides, np.rint(sides @ means).astype(np.float32), *np.zeros((2, 0))
    )


def _canonical(covariance: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(2, fields): the two sums, of variance 1, that are most correlated (Hotelling 1936, with a ridge)."""
    roots = [
        np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(s, s)] + 0.2 * np.eye(len(s))))
        for s in (left, right)
    ]
    u, _, v = np.linalg.svd(roots[0] @ covariance[np.ix_(left, right)] @ roots[1].T)
    weights = np.zeros((2, len(covariance)))
    weights[0, left], weights[1, right] = u[:, 0] @ roots[0], v[0] @ roots[1]
    return weights / np.sqrt(np.einsum("si,ij,sj->s", weights, covariance, weights))[:, None]
