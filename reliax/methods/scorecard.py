"""A scorecard's bins and points."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Characteristic:
    """A number's bins lie between `edges`, and a category's are `groups`. `points` has one for each bin."""

    name: str
    labels: tuple[str, ...]  # as the lender wrote them
    points: tuple[float, ...]
    edges: tuple[float, ...] = ()  # rising, one fewer than the bins; a value on an edge is in the bin below
    groups: tuple[tuple[str, ...], ...] = ()  # an empty group takes every category that no other has
    missing_points: float | None = None
    special_points: float | None = None  # for the codes under `features.special`

    def bins_of(self, values: np.ndarray) -> np.ndarray:
        """For numbers that are not missing.

        >>> Characteristic("age", ("to 25", "over 25"), (10, 30), (25,)).bins_of(np.array([25, 26])).tolist()
        [0, 1]
        """
        return np.searchsorted(self.edges, values)
