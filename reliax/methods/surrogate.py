"""A small additive model of the lender's score, which says how much of it each field gives."""

from dataclasses import dataclass

import numpy as np

from reliax.methods.input_check import Inputs
from reliax.methods.psi import bin_edges

_STATES, _CATEGORIES = 4, 40
_LEAST_GAIN = 0.0005
# A field is minor where it gives under this share of the score's variance, and all of them under the next.
MINOR_SHARE, _ALL_MINOR = 0.015, 0.08
# Where more is unexplained, the score may use a field in a way that this model cannot see.
_MOST_UNEXPLAINED = 0.5


@dataclass(frozen=True)
class Grid:
    """One field's cells. A number has its ranges, then its other states. Rare categories share the last."""

    place: int
    edges: np.ndarray | None

    @property
    def ranges(self) -> int:
        return 0 if self.edges is None else len(self.edges) + 1

    @property
    def size(self) -> int:
        return _CATEGORIES if self.edges is None else self.ranges + _STATES

    def cells(self, inputs: Inputs) -> np.ndarray:
        codes = inputs.codes[:, self.place]
        if self.edges is None:
            return np.minimum(codes, _CATEGORIES - 1)
        amounts, cells = np.ascontiguousarray(inputs.amounts[:, self.place]), np.zeros(len(codes), np.uint8)
        for edge in self.edges:
            cells += (amounts > edge).view(np.uint8)
        return np.where(codes, self.ranges - 1 + np.minimum(codes, _STATES), cells) if codes.any() else cells


@dataclass(frozen=True)
class Term:
    """A field's part in the log odds: a level for each cell, and one slope within the cells."""

    grid: Grid
    levels: np.ndarray
    slope: float
    ends: tuple[float, float]  # amounts are clipped to these

    def at(self, inputs: Inputs) -> np.ndarray:
        return self.levels[self.grid.cells(inputs)] + self.slope * _clipped(inputs, self.grid, self.ends)


@dataclass(frozen=True)
class Surrogate:
    terms: tuple[Term, ...]
    shares: np.ndarray  # each field's share of the variance of the log odds
    matters: np.ndarray  # False for the fields that the score is shown hardly to use


def log_odds(scores: np.ndarray) -> np.ndarray:
    inside = np.clip(scores, 1e-4, 1 - 1e-4)
    return np.log(inside / (1 - inside))


def fit_surrogate(inputs: Inputs, scores: np.ndarray) -> Surrogate:
    """Backfitting (Hastie and Tibshirani 1986). A field joins only if the others leave something for it.

    >>> amounts = np.random.default_rng(0).normal(size=(500, 3))
    >>> scores = 1 / (1 + np.exp(2 - amounts[:, 0] + 0.5 * amounts[:, 2]))
    >>> fit_surrogate(Inputs(amounts, np.zeros((500, 3), np.int32)), scores).matters.tolist()
    [True, False, True]
    """
    fits = [_FieldFit(inputs, place) for place in range(inputs.codes.shape[1])]
    residual = log_odds(scores) - log_odds(scores).mean()
    variance, waiting = residual.var() or 1.0, list(fits)
    chosen: list[_FieldFit] = []
    while True:
        least = {fit: max(fit.chance * residual.var(), _LEAST_GAIN * variance) for fit in waiting}
        gains = {fit: fit.fitted(residual)[2].var() - least[fit] for fit in waiting}
        waiting.sort(key=lambda fit: -gains[fit])
        joining = [fit for fit in waiting[: 1 + len(chosen) // 4] if gains[fit] > 0]
        chosen, waiting = chosen + joining, waiting[len(joining) :]
        for fit in chosen * (2 if joining else 10):
            residual += fit.values
            fit.levels, fit.slope, fit.values = fit.fitted(residual)
            residual -= fit.values
        if not joining:
            break
    shares = np.array([fit.values.var() for fit in fits]) / variance
    freedom = max(1 - sum(fit.cells_used for fit in chosen) / len(scores), 0.01)
    unexplained = residual.var() / variance / freedom
    # Among few rows, a field that gives this much could have been missed.
    most = np.maximum(shares, [fit.chance * unexplained for fit in fits])
    order = np.argsort(shares, kind="stable")
    # An unused field can stand in for some of what is unexplained, through the fields that it goes with.
    slack = 1 + 3 * unexplained
    minor = (most < MINOR_SHARE * slack) & (np.cumsum(shares[order])[np.argsort(order)] < _ALL_MINOR * slack)
    trusted = unexplained <= _MOST_UNEXPLAINED and freedom > 0.5 and not minor.all()
    terms = tuple(Term(fit.grid, fit.levels, fit.slope, fit.ends) for fit in fits)
    return Surrogate(terms, shares, ~(minor & trusted))


def rank_scores(grid: Grid, inputs: Inputs, scores: np.ndarray) -> np.ndarray:
    """Each cell's standardised mid-rank. Categories rank by mean score, and a blank is neutral."""
    cells = grid.cells(inputs)
    rows = np.bincount(cells, minlength=grid.size)
    order = np.arange(grid.ranges)
    if grid.edges is None:
        # Shrunk, so that a rare category is not ranked by chance.
        order = np.argsort(np.bincount(cells, scores - scores.mean(), grid.size) / (rows + 20), kind="stable")
    ranks = np.zeros(grid.size)
    ranks[order] = np.cumsum(rows[order]) - rows[order] / 2 - rows[order].sum() / 2
    return ranks / (ranks[cells].std() or np.inf)


class _FieldFit:
    def __init__(self, inputs: Inputs, place: int) -> None:
        self.grid, self.ends = Grid(place, None), (0.0, 0.0)
        if place < inputs.amounts.shape[1]:
            amounts = inputs.amounts[:, place]
            self.grid = Grid(place, bin_edges(amounts))
            if not np.isnan(amounts).all():
                self.ends = tuple(
                    np.nanquantile(amounts, [0.002, 0.998], method="nearest").clip(-1e150, 1e150)
                )
        self.cells, amounts = self.grid.cells(inputs).astype(np.intp), _clipped(inputs, self.grid, self.ends)
        rows = np.bincount(self.cells, minlength=self.grid.size)
        self.rows, self.cells_used = np.maximum(rows, 1), np.count_nonzero(rows)
        self.centres = np.bincount(self.cells, amounts, self.grid.size) / self.rows
        self.offsets = amounts - self.centres[self.cells]
        # In a discrete field the offsets are only rounding.
        self.spread = self.offsets @ self.offsets if self.offsets.std() > 1e-6 * amounts.std() else np.inf
        # The share of pure noise that this many cells would fit: χ²'s mean and four deviations.
        self.chance = (self.cells_used + 4 * np.sqrt(2 * self.cells_used)) / len(inputs)
        self.levels, self.slope, self.values = np.zeros(self.grid.size), 0.0, np.zeros(len(inputs))

    def fitted(self, target: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        # Shrunk, or a few rows with rare values would make an unused field seem to matter.
        means = np.bincount(self.cells, target, self.grid.size) / (self.rows + 3)
        slope = float(self.offsets @ target / self.spread)
        return means - slope * self.centres, slope, means[self.cells] + slope * self.offsets


def _clipped(inputs: Inputs, grid: Grid, ends: tuple[float, float]) -> np.ndarray:
    """About the middle of `ends`, and 0 where there is no amount."""
    if grid.edges is None:
        return np.zeros(len(inputs))
    return np.nan_to_num(np.clip(inputs.amounts[:, grid.place], *ends) - sum(ends) / 2)
