"""How far an input lies from the applicants that the reference holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from reliax.methods.neighbours import Neighbours

MIN_ROWS = 12
RARE_SHARE = 0.1
FAR_FACTOR = 2
# A search costs in proportion to the rows searched, so a larger reference is sampled.
MAX_ROWS = 50_000
_GRID = 32
# Keeps every square finite: raw amounts in float64, and scaled ones in float32.
_RAW_LIMIT, _SCALED_LIMIT = 1e150, 1e15


@dataclass(frozen=True)
class Inputs:
    """`amounts` is (n, numeric fields), NaN where a field holds no amount.

    `codes` is (n, all fields), numeric ones first. It gives a numeric field's state (0 an amount,
    1 missing, then each special code) and a categorical field's category.
    """

    amounts: np.ndarray
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.amounts[rows], self.codes[rows])

    def of_fields(self, kept: np.ndarray) -> "Inputs":
        """`kept` has a flag for each field."""
        if kept.all():
            return self
        return Inputs(self.amounts[:, kept[: self.amounts.shape[1]]], self.codes[:, kept])


@dataclass(frozen=True)
class Distances:
    distance: np.ndarray
    unseen: np.ndarray  # holds a value that the reference never did
    far: np.ndarray  # beyond FAR_FACTOR times every reference row


@dataclass(frozen=True)
class Space:
    """Reference rows, and the scale on which inputs are compared with them."""

    rows: Inputs
    centre: np.ndarray
    scale: np.ndarray  # infinite for a field that never varies, which then adds nothing

    def scaled(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        amounts = np.clip(inputs.amounts, -_RAW_LIMIT, _RAW_LIMIT)
        amounts -= self.centre
        amounts /= self.scale
        amounts[np.isnan(amounts)] = 0
        return np.clip(amounts, -_SCALED_LIMIT, _SCALED_LIMIT, out=amounts), inputs.codes[:, self._varied]

    def rarest(self, inputs: Inputs) -> np.ndarray:
        """For each input, the fewest reference rows that share any one of its states or categories."""
        held, starts, ends = self._held
        rarest = held[np.minimum(inputs.codes + starts, ends)].min(axis=1)
        constant = np.isinf(self.scale)
        if constant.any():
            rarest[(np.abs(inputs.amounts[:, constant] - self.centre[constant]) > 0).any(axis=1)] = 0
        return rarest

    @cached_property
    def neighbours(self) -> "Neighbours":
        from reliax.methods.neighbours import Neighbours

        return Neighbours(*self.scaled(self.rows))

    @cached_property
    def _varied(self) -> np.ndarray:
        return np.flatnonzero(np.ptp(self.rows.codes, axis=0))

    @cached_property
    def _held(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every field's counts end to end, each closed by a zero that larger codes fall on."""
        counts = [np.append(np.bincount(column), 0) for column in self.rows.codes.T]
        ends = np.cumsum([len(field) for field in counts], dtype=np.int32)
        return np.concatenate(counts).astype(np.int32), np.append(np.int32(0), ends[:-1]), ends - 1


@dataclass(frozen=True)
class InputCheck:
    space: Space
    widest: float  # the largest distance within the reference, which an unseen value adds
    reference_distances: np.ndarray  # leave-one-out, rising

    def measure(self, inputs: Inputs) -> Distances:
        distance = self.space.neighbours.distances(*self.space.scaled(inputs))
        unseen = self.space.rarest(inputs) == 0
        return Distances(distance + self.widest * unseen, unseen, distance > FAR_FACTOR * self.widest)

    def p_values(self, distances: np.ndarray) -> np.ndarray:
        rows = len(self.reference_distances)
        return (rows - np.searchsorted(self.reference_distances, distances) + 1) / (rows + 1)


def fit_input_check(reference: Inputs, blur: bool = False) -> InputCheck:
    """An input's distance is the mean to its 10 nearest reference rows, with each field standardised.

    >>> def inputs(amounts):
    ...     return Inputs(np.array(amounts, float)[:, None], np.zeros((len(amounts), 1), np.int32))
    >>> check = fit_input_check(inputs(range(99)))
    >>> check.p_values(check.measure(inputs([50, 500])).distance)
    array([1.  , 0.01])
    """
    if len(reference) > MAX_ROWS:
        reference = reference.take(np.random.default_rng(0).permutation(len(reference))[:MAX_ROWS])
    centre, scale = np.array([_centre_and_scale(column) for column in reference.amounts.T]).reshape(-1, 2).T
    space = Space(_blurred(reference, scale) if blur else reference, centre.copy(), scale.copy())
    # The nearest point to each row is its own, blurred or not.
    distances = space.neighbours.distances(*space.scaled(reference), skip=1)
    widest = float(distances.max()) or 1.0
    # With itself left out, a row that alone holds a value is as unseen as a new one would be.
    return InputCheck(space, widest, np.sort(distances + widest * (space.rarest(reference) == 1)))


def _blurred(rows: Inputs, scale: np.ndarray) -> Inputs:
    """Points that are nobody's: rounded to a small part of each field's scale, and in order of value."""
    varies = np.isfinite(scale)
    amounts, step = rows.amounts.copy(), 2 ** np.floor(np.log2(scale[varies] / _GRID))
    amounts[:, varies] = np.rint(np.clip(amounts[:, varies], -_RAW_LIMIT, _RAW_LIMIT) / step) * step + 0.0
    return Inputs(amounts, rows.codes).take(np.lexsort([*amounts.T, *rows.codes.T]))


def _centre_and_scale(column: np.ndarray) -> tuple[float, float]:
    amounts = np.clip(column[~np.isnan(column)], -_RAW_LIMIT, _RAW_LIMIT)
    if len(amounts) == 0 or amounts.min() == amounts.max():
        return (amounts[0] if len(amounts) else 0.0), np.inf
    mean = amounts.mean()
    # A z-score would turn each rare 1 into an outlier.
    if min(mean, 1 - mean) < RARE_SHARE and ((amounts == 0) | (amounts == 1)).all():
        return mean, 1.0
    return mean, amounts.std() or np.inf
