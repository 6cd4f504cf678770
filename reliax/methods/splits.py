"""Dividing development data into training, calibration and holdout rows."""

from dataclasses import dataclass

import numpy as np

# Where training ends and where calibration ends: 65%, 15% and 20%.
_CUTS = np.array([0.65, 0.80])


@dataclass(frozen=True)
class Split:
    """The row numbers of each part."""

    training: np.ndarray
    calibration: np.ndarray
    holdout: np.ndarray

    @property
    def fitted(self) -> np.ndarray:
        return np.r_[self.training, self.calibration]


def stratified_split(labels: np.ndarray, accounts: np.ndarray, seed: int) -> Split:
    """A random split with the same default rate in each part.

    `accounts` numbers each row's account from 0. An account's rows stay together, or the holdout would
    reward a model for remembering it.
    """
    defaulted = np.bincount(accounts, labels) > 0
    parts = np.empty(len(defaulted), np.int8)
    random = np.random.default_rng(seed)
    for stratum in (np.flatnonzero(defaulted), np.flatnonzero(~defaulted)):
        ends = np.round(_CUTS * len(stratum))
        parts[random.permutation(stratum)] = np.searchsorted(ends, np.arange(len(stratum)), side="right")
    return _by_part(parts[accounts])


def out_of_time_split(times: np.ndarray) -> Split:
    """The earliest rows train and the latest are held out. It needs three distinct times.

    Rows with the same time stay together, so each cut is at the nearest change of time.
    """
    _, moments, counts = np.unique(times, return_inverse=True, return_counts=True)
    share_so_far = np.cumsum(counts) / len(times)
    first = np.abs(share_so_far[:-2] - _CUTS[0]).argmin()
    second = first + 1 + np.abs(share_so_far[first + 1 : -1] - _CUTS[1]).argmin()
    return _by_part(np.searchsorted([first, second], moments))


def _by_part(parts: np.ndarray) -> Split:
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))
