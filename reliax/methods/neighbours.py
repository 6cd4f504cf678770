"""Exact mean distances to the nearest reference rows, over amounts and categories."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from reliax.methods.neighbour_kernel import BLOCK, STRIDE, mean_distances, nearest_rows

NEIGHBOURS = 10
_ROWS_PER_TASK = 4_096


class Neighbours:
    """An index of (n, fields) centred amounts and (n, categories) codes.

    The rows are rotated to their principal axes and cut into blocks by median splits. A search
    skips each block whose bounding box, or whose sum over the first axes, is already too far.
    """

    def __init__(self, amounts: np.ndarray, codes: np.ndarray) -> None:
        fields = amounts.shape[1]
        axes = max(STRIDE, -(-fields // STRIDE) * STRIDE)
        self._rotation = np.zeros((fields, axes))
        self._rotation[:, :fields] = np.linalg.eigh(amounts.T @ amounts).eigenvectors[:, ::-1]
        points = np.hstack([amounts @ self._rotation, codes]).astype(np.float32)
        order = _tree_order(points, axes, np.arange(len(points)))
        self._order = order
        self._amounts = np.ascontiguousarray(amounts[order], np.float64)
        self._codes = np.ascontiguousarray(codes[order], np.int32)

        padding = -len(points) % BLOCK
        blocks = np.pad(points[order], ((0, padding), (0, 0)), "edge").reshape(-1, BLOCK, points.shape[1])
        self._lower, self._upper = blocks.min(axis=1).T.copy(), blocks.max(axis=1).T.copy()
        blocks[-1, BLOCK - padding :, 0] = np.inf
        self._blocks = blocks.transpose(0, 2, 1).copy()

    def distances(self, amounts: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._search(amounts, codes, skip=0)

    def leave_one_out(self) -> np.ndarray:
        """Each reference row's distance to the others."""
        distances = np.empty(len(self._order))
        distances[self._order] = self._search(self._amounts, self._codes, skip=1)
        return distances

    def _search(self, amounts: np.ndarray, codes: np.ndarray, skip: int) -> np.ndarray:
        means = np.empty(len(amounts))
        k = min(NEIGHBOURS + skip, len(self._order))

        def search_from(start: int) -> None:
            rows = slice(start, start + _ROWS_PER_TASK)
            inputs = (
                np.ascontiguousarray(amounts[rows], np.float64),
                np.ascontiguousarray(codes[rows], np.int32),
            )
            nearest = np.empty((len(inputs[0]), k), np.int32)
            nearest_rows(*inputs, self._rotation, self._blocks, self._lower, self._upper, nearest)
            mean_distances(*inputs, self._amounts, self._codes, nearest, skip, means[rows])

        if len(means) <= _ROWS_PER_TASK:
            search_from(0)
        else:
            # Plain threads, since numba's own pool does not survive the forks that Airflow makes.
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                list(threads.map(search_from, range(0, len(means), _ROWS_PER_TASK)))
        return means


def _tree_order(points: np.ndarray, axes: int, rows: np.ndarray) -> np.ndarray:
    """Order the rows by repeated splits along whichever axis or category parts them most."""
    if len(rows) <= BLOCK:
        return rows
    sample = points[rows[:: -(-len(rows) // 256)]]
    unlike = (sample[:, axes:] != np.roll(sample[:, axes:], len(sample) // 2, axis=0)).mean(axis=0)
    widest = np.argmax(np.concatenate([sample[:, :axes].var(axis=0), unlike]))
    # The left side takes a power of two of whole blocks, which the kernel's visiting order assumes.
    left = BLOCK << ((len(rows) - 1) // BLOCK).bit_length() - 1
    rows = rows[np.argpartition(points[rows, widest], left - 1)]
    return np.concatenate([_tree_order(points, axes, rows[:left]), _tree_order(points, axes, rows[left:])])
