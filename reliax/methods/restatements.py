"""Which of a delivery's reports are news. A `key` is a decision and the point that a report speaks of."""

from dataclasses import dataclass

import numpy as np

NEW, KNOWN, CONTRADICTED, STALE = range(4)


@dataclass(frozen=True)
class Statements:
    """Both are (n,) integers from 0, and their product fits 63 bits."""

    key: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Sifted:
    fates: np.ndarray  # of each sent statement
    replaced: np.ndarray  # the places of the stored statements that new ones restate


def sift(sent: Statements, stored: Statements, loads: np.ndarray, own_loads: np.ndarray) -> Sifted:
    """`loads` brought the stored statements, and `own_loads` are those that read this same file."""
    values = max(sent.value.max(initial=0), stored.value.max(initial=0)) + 1
    said, first, place = np.unique(sent.key * values + sent.value, return_index=True, return_inverse=True)
    keys, held = said // values, stored.key * values + stored.value
    newest_first = np.argsort(loads)[::-1]
    latest = newest_first[np.unique(stored.key[newest_first], return_index=True)[1]]

    seen = np.isin(said, held)
    # A file that grows keeps its old rows, so only statements that are new can contradict each other.
    rivals, new_rivals = _times(keys, np.ones(len(keys))) > 1, _times(keys, ~seen) > 1
    restated_elsewhere = np.isin(keys, stored.key[latest][~np.isin(loads[latest], own_loads)])
    fates = np.select(
        [
            np.isin(said, held[latest]) | (seen & rivals),
            seen & restated_elsewhere & (len(own_loads) > 0),
            new_rivals,
        ],
        [KNOWN, STALE, CONTRADICTED],
        NEW,
    )
    replaced = latest[np.isin(stored.key[latest], keys[fates == NEW])]
    return Sifted(np.where(first[place] == np.arange(len(place)), fates[place], KNOWN), replaced)


def _times(keys: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each of these sorted keys, how many counted ones equal it."""
    place = np.cumsum(np.diff(keys, prepend=-1) != 0)
    return np.bincount(place, weights=counted)[place]
