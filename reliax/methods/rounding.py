"""Numbers that differ only by rounding are one number.

That matters where many rows share a value, as with grades, caps and codes: a cut that sits on 0.07
would put every 0.07 that passed through float32 on its other side.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_FEW_VALUES, _LEAST_SHARE = 25, 0.001
_FLOAT32 = 2e-7
# What three significant digits or four decimals can lose. Two whole numbers are never the same.
_RELATIVE, _ABSOLUTE, _MOST = 5e-3, 5.1e-5, 0.499


@dataclass(frozen=True)
class Levels:
    """The values that the reference repeats, rising, and how near a number must be to count as each."""

    values: tuple[float, ...] = ()
    margins: tuple[float, ...] = ()

    def snap(self, numbers: np.ndarray) -> np.ndarray:
        """
        >>> fit_levels(np.repeat([0.07, 1 / 3], 10)).snap(np.array([np.float32(0.07), 0.3333, 0.08])).tolist()
        [0.07, 0.3333333333333333, 0.08]
        """
        if not self.values:
            return numbers
        values, margins, between, whole = self._arrays
        # Most fields hold whole numbers, which need no search.
        if whole and not (np.floor(numbers) < numbers).any():
            return numbers
        nearest = np.searchsorted(between, numbers)
        return np.where(np.abs(numbers - values[nearest]) <= margins[nearest], values[nearest], numbers)

    def snap_one(self, number: float) -> float:
        nearest = bisect_left(self._arrays[2], number)
        near = self.values and abs(number - self.values[nearest]) <= self.margins[nearest]
        return self.values[nearest] if near else number

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        values, margins = np.array(self.values), np.array(self.margins)
        whole = bool((values == np.rint(values)).all() and (margins < 1).all())
        return values, margins, values[:-1] / 2 + values[1:] / 2, whole


NO_LEVELS = Levels()


def fit_levels(numbers: np.ndarray, codes: Sequence[float] = ()) -> Levels:
    """`codes` are levels whether or not the reference holds them."""
    values, rows = np.unique(numbers[np.abs(numbers) < 1e38], return_counts=True)
    # The reference may itself mix precisions. The commonest spelling of a value stands for all.
    order = np.argsort(np.where(np.isin(values, codes), -np.inf, -rows), kind="stable")
    distinct, first, places = np.unique(values[order].astype(np.float32), True, True)
    values, rows = values[order][first], np.bincount(places, rows[order])
    repeated = (rows >= max(2, _LEAST_SHARE * len(numbers))) | (len(distinct) <= _FEW_VALUES)
    levels = np.union1d(values[repeated & ~np.isin(distinct, np.array(codes, np.float32))], codes)
    around = np.concatenate([[-np.inf], np.union1d(values, codes), [np.inf]])
    place = np.searchsorted(around, levels)
    gaps = np.minimum(levels - around[place - 1], around[place + 1] - levels)
    margins = np.minimum(np.clip(_RELATIVE * np.abs(levels), _ABSOLUTE, _MOST), gaps / 4)
    return Levels(tuple(levels.tolist()), tuple(np.maximum(margins, _FLOAT32 * np.abs(levels)).tolist()))
