"""Exact mean distances to the nearest reference rows, over amounts and categories."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from reliax.methods.neighbour_kernel import BLOCK, home_blocks, mean_distances, nearest_rows, to_points

NEIGHBOURS = 10
_FEWEST_PER_TASK, _MOST_PER_TASK = 2_048, 16_384
_LEADING_SHARE = 0.8


class Neighbours:
    """An index of (n, fields) centred amounts and (n, categories) codes.

    The rows are rotated to their principal axes and cut into blocks by repeated splits. A search
    skips each block whose bounding box, or whose sum over the first axes, is already too far.
    """

    def __init__(self, amounts: np.ndarray, codes: np.ndarray) -> None:
        amounts, codes = _contiguous(amounts, codes)
        variances, directions = np.linalg.eigh(amounts.T @ amounts)
        # Even with no amounts there is one axis, on which the last block's padding is put out of reach.
        self._rotation = directions[:, ::-1].copy() if len(variances) else np.zeros((0, 1))
        self._axes = self._rotation.shape[1]
        self._leading = 1 + int(np.sum(np.cumsum(variances[::-1]) < _LEADING_SHARE * variances.sum()))
        points = to_points(amounts, codes, self._rotation)
        count = -(-len(points) // BLOCK)
        self._split_axes, self._split_values = np.zeros(count, np.intp), np.zeros(count, np.float32)
        self._order = self._split(points, np.arange(len(points)), 0)
        self._amounts, self._codes = amounts[self._order], codes[self._order]

        padding = -len(points) % BLOCK
        blocks = np.pad(points[self._order], ((0, padding), (0, 0)), "edge").reshape(count, BLOCK, -1)
        self._boxes = np.stack([blocks.min(axis=1), blocks.max(axis=1)], axis=-1)
        blocks[-1, BLOCK - padding :, 0] = np.inf
        self._unseen = int(codes.max(initial=0)) + 1
        narrowest = np.min_scalar_type(max(self._unseen, codes.shape[1]))
        self._blocks = _in_lanes(blocks[..., : self._axes])
        self._block_codes = _in_lanes(blocks[..., self._axes :].astype(narrowest))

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
        cores = os.cpu_count() or 1
        # As many tasks for each core, so that none is left to finish alone.
        tasks = cores * (1 + len(means) // (cores * _MOST_PER_TASK))
        size = max(_FEWEST_PER_TASK, -(-len(means) // tasks))

        def search_from(start: int) -> None:
            rows = slice(start, start + size)
            inputs = _contiguous(amounts[rows], codes[rows])
            points = to_points(*inputs, self._rotation)
            homes = home_blocks(points, self._split_axes, self._split_values)
            order = np.argsort(homes)
            nearest = np.empty((len(order), k), np.int64)
            narrow = np.minimum(inputs[1][order], self._unseen).astype(self._block_codes.dtype)
            nearest[order] = nearest_rows(
                points[order],
                narrow,
                homes[order],
                self._leading,
                self._blocks,
                self._block_codes,
                self._boxes,
                k,
            )
            mean_distances(*inputs, self._amounts, self._codes, nearest, skip, means[rows])

        if len(means) <= size:
            search_from(0)
        else:
            # Plain threads, since numba's own pool does not survive the forks that Airflow makes.
            with ThreadPoolExecutor(cores) as threads:
                list(threads.map(search_from, range(0, len(means), size)))
        return means

    def _split(self, points: np.ndarray, rows: np.ndarray, first_block: int) -> np.ndarray:
        """Order the rows by repeated splits along the axis or category that parts them most."""
        if len(rows) <= BLOCK:
            return rows
        sample, axes = points[rows[:: -(-len(rows) // 256)]], self._axes
        unlike = (sample[:, axes:] != np.roll(sample[:, axes:], len(sample) // 2, axis=0)).mean(axis=0)
        widest = np.argmax(np.concatenate([sample[:, :axes].var(axis=0), unlike]))
        # The left side takes a power of two of whole blocks, which the kernel's visiting order assumes.
        left_blocks = 1 << ((len(rows) - 1) // BLOCK).bit_length() - 1
        left, right_block = left_blocks * BLOCK, first_block + left_blocks
        rows = rows[np.argpartition(points[rows, widest], left)]
        self._split_axes[right_block], self._split_values[right_block] = widest, points[rows[left], widest]
        return np.concatenate(
            [self._split(points, rows[:left], first_block), self._split(points, rows[left:], right_block)]
        )


def _in_lanes(blocks: np.ndarray) -> np.ndarray:
    """(blocks × columns, BLOCK), starting on a cache line so that no vector straddles two."""
    array = blocks.transpose(0, 2, 1).reshape(-1, BLOCK)
    space = np.empty(array.nbytes + 64, np.uint8)
    copy = space[-space.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def _contiguous(amounts: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(amounts, np.float64), np.ascontiguousarray(codes, np.int32)
