"""Exact mean distances to the nearest reference rows, over amounts and categories. This loads numba."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

NEIGHBOURS = 10
BLOCK = 64
# What a different category adds to a squared distance: as much as a z-scored field does on average.
MISMATCH = 2.0
_FEWEST_PER_TASK, _MOST_PER_TASK = 2_048, 16_384
_LEADING_SHARE = 0.8
# Splits fall on the first axes, so a box's later sides seldom rule anything out.
_BOX_AXES = 8
# A neighbour is one integer: its float32 squared distance's bits, then its place. Ties so fall the same
# way in whatever order the blocks are visited, and a row's distance cannot depend on its batch.
_PLACE = 2**32 - 1
_NONE_YET = 0x7F7FFFFF << 32 | _PLACE


class Neighbours:
    """An index of (n, fields) centred amounts and (n, categories) codes.

    The rows are rotated to their principal axes and cut into blocks by repeated splits. A search
    skips each block whose bounding box, or whose sum over the first axes, is already too far.
    """

    def __init__(self, amounts: np.ndarray, codes: np.ndarray) -> None:
        amounts, codes = _contiguous(amounts, codes)
        variances, directions = np.linalg.eigh(amounts.T @ amounts)
        # Axes go in fours. Even with no amounts there are some, to put the last block's padding out of reach.
        self._axes = 4 * max(-(-len(variances) // 4), 1)
        self._rotation = np.zeros((len(variances), self._axes))
        self._rotation[:, : len(variances)] = directions[:, ::-1]
        leading = int(np.sum(np.cumsum(variances[::-1]) < _LEADING_SHARE * variances.sum()))
        self._leading = 4 * (1 + leading // 4)
        points = to_points(amounts, codes, self._rotation)
        count = -(-len(points) // BLOCK)
        self._split_axes, self._split_values = np.zeros(count, np.intp), np.zeros(count, np.float32)
        order = self._split(points, np.arange(len(points)), 0)
        self._amounts, self._codes = amounts[order], codes[order]

        padding = -len(points) % BLOCK
        blocks = np.pad(points[order], ((0, padding), (0, 0)), "edge").reshape(count, BLOCK, -1)
        self._boxes = np.stack([blocks.min(axis=1), blocks.max(axis=1)], axis=-1)
        blocks[-1, BLOCK - padding :, 0] = np.inf
        self._blocks = _by_field(blocks)

    def distances(self, amounts: np.ndarray, codes: np.ndarray, skip: int = 0) -> np.ndarray:
        """`skip` leaves out that many of the nearest, as when a reference row is measured."""
        means = np.empty(len(amounts))
        k = min(NEIGHBOURS + skip, len(self._codes))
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
            nearest[order] = nearest_rows(
                points[order], homes[order], self._blocks, self._boxes, self._axes, self._leading, k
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


def _by_field(blocks: np.ndarray) -> np.ndarray:
    """(blocks, fields, BLOCK), starting on a cache line so that no vector straddles two."""
    space = np.empty(blocks.nbytes + 64, np.uint8)
    copy = space[-space.ctypes.data % 64 :][: blocks.nbytes].view(blocks.dtype)
    copy[:] = blocks.transpose(0, 2, 1).ravel()
    return copy.reshape(len(blocks), -1, BLOCK)


def _contiguous(amounts: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(amounts, np.float64), np.ascontiguousarray(codes, np.int32)


def _can_cache() -> bool:
    """Numba raises where it can write neither to NUMBA_CACHE_DIR, beside this file nor in the user's home.

    Each process then compiles for itself. The cache is pickled code, so TMPDIR is no place for it.
    """
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


_CACHE = _can_cache()


@njit(nogil=True, cache=_CACHE, error_model="numpy")
def to_points(amounts: np.ndarray, codes: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """(n, axes + categories) in float32: the rotated amounts, then the codes."""
    fields, axes = rotation.shape
    points = np.empty((len(amounts), axes + codes.shape[1]), np.float32)
    # Four rows at a time, so that a wide rotation is read from memory a quarter as often.
    rotated = np.empty((4, axes))
    for start in range(0, len(amounts), 4):
        rotated[:] = 0
        last = len(amounts) - 1
        for field in range(fields):
            a, b = amounts[start, field], amounts[min(start + 1, last), field]
            c, d = amounts[min(start + 2, last), field], amounts[min(start + 3, last), field]
            for axis in range(axes):
                weight = rotation[field, axis]
                rotated[0, axis] += a * weight
                rotated[1, axis] += b * weight
                rotated[2, axis] += c * weight
                rotated[3, axis] += d * weight
        for row in range(start, min(start + 4, len(amounts))):
            for axis in range(axes):
                points[row, axis] = rotated[row - start, axis]
            for field in range(codes.shape[1]):
                points[row, axes + field] = codes[row, field]
    return points


@njit(nogil=True, cache=_CACHE)
def home_blocks(points: np.ndarray, split_axes: np.ndarray, split_values: np.ndarray) -> np.ndarray:
    """The block that each point falls in. A split is filed under the first block on its right."""
    homes = np.zeros(len(points), np.int32)
    step = _span(len(split_axes)) // 2
    while step:
        for row in range(len(points)):
            right = homes[row] + step
            if right < len(split_axes):
                homes[row] += step * (points[row, split_axes[right]] >= split_values[right])
        step //= 2
    return homes


@njit(nogil=True, cache=_CACHE, fastmath={"contract"})
def nearest_rows(
    points: np.ndarray,
    homes: np.ndarray,
    blocks: np.ndarray,
    boxes: np.ndarray,
    axes: int,
    leading: int,
    k: int,
) -> np.ndarray:
    """(n, k): the places of each point's nearest reference rows. The points are in order of `homes`.

    `blocks` is (blocks, axes + categories, BLOCK), and `boxes` the same with each one's two ends.
    Points go in tiles of neighbours, which try each block in turn while it is in the processor's
    cache. The inner loops run along a tile or a block, and so are vectorised.
    """
    count, width, size = blocks.shape
    best = np.full((len(points), k), _NONE_YET)
    bounds, limits, sums = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size, np.float32)
    limit_bits, sum_bits = limits.view(np.int32), sums.view(np.int32)
    places = np.empty(size, np.uint32)
    mismatch, zero = np.float32(MISMATCH), np.float32(0)
    for start in range(0, len(points), size):
        tile = points[start : start + size].T.copy()
        lanes = tile.shape[1]
        limit_bits[:] = _NONE_YET >> 32
        for step in range(_span(count)):
            # Blocks are in tree order, so XOR visits ever more distant cousins of the home block.
            block = homes[start + lanes // 2] ^ step
            if block >= count:
                continue
            bounds[:] = 0
            for axis in range(axes, width):
                low, high = boxes[block, axis, 0], boxes[block, axis, 1]
                for lane in range(lanes):
                    bounds[lane] += mismatch if (tile[axis, lane] < low) | (tile[axis, lane] > high) else zero
            for axis in range(min(leading, _BOX_AXES)):
                low, high = boxes[block, axis, 0], boxes[block, axis, 1]
                for lane in range(lanes):
                    gap = max(low - tile[axis, lane], tile[axis, lane] - high, zero)
                    bounds[lane] += gap * gap

            for lane in range(lanes):
                row, limit = start + lane, limits[lane]
                # The margin covers rounding, which the box's sum and a row's do in different orders.
                if bounds[lane] * np.float32(0.9999) > limit:
                    continue
                for place in range(BLOCK):
                    sums[place] = 0
                for field in range(axes, width):
                    code = points[row, field]
                    for place in range(BLOCK):
                        sums[place] += mismatch if blocks[block, field, place] != code else zero
                axis, closer = 0, True
                while axis < axes and (closer or axis < leading):
                    a, b = points[row, axis], points[row, axis + 1]
                    c, d = points[row, axis + 2], points[row, axis + 3]
                    closer = False
                    for place in range(BLOCK):
                        total = sums[place] + (a - blocks[block, axis, place]) ** 2
                        total += (b - blocks[block, axis + 1, place]) ** 2
                        total += (c - blocks[block, axis + 2, place]) ** 2
                        total += (d - blocks[block, axis + 3, place]) ** 2
                        sums[place] = total
                        closer |= total <= limit
                    axis += 4
                if not closer:
                    continue
                # Gathered without a branch, which the processor could not predict.
                gathered = 0
                for place in range(BLOCK):
                    places[np.uintp(gathered)] = place
                    gathered += sums[place] <= limit
                for index in range(gathered):
                    found = np.int64(sum_bits[places[index]]) << 32 | block * BLOCK + places[index]
                    if found < best[row, k - 1]:
                        for rank in range(k):
                            kept = best[row, rank]
                            best[row, rank], found = min(kept, found), max(kept, found)
                limit_bits[lane] = best[row, k - 1] >> 32
    return best & _PLACE


@njit(cache=_CACHE)
def _span(count: int) -> int:
    span = 1
    while span < count:
        span *= 2
    return span


@njit(nogil=True, cache=_CACHE, error_model="numpy")
def mean_distances(
    amounts: np.ndarray,
    codes: np.ndarray,
    reference_amounts: np.ndarray,
    reference_codes: np.ndarray,
    nearest: np.ndarray,
    skip: int,
    means: np.ndarray,
) -> None:
    """Measure the chosen rows again in float64, unrotated and in a fixed order, so that ties are exact."""
    k = nearest.shape[1]
    distances = np.empty(k)
    for row in range(len(nearest)):
        for rank in range(k):
            other, total = nearest[row, rank], 0.0
            for field in range(amounts.shape[1]):
                total += (amounts[row, field] - reference_amounts[other, field]) ** 2
            for field in range(codes.shape[1]):
                total += MISMATCH * (codes[row, field] != reference_codes[other, field])
            slot = rank
            while slot and distances[slot - 1] > total:
                distances[slot] = distances[slot - 1]
                slot -= 1
            distances[slot] = total
        total = 0.0
        for rank in range(skip, k):
            total += np.sqrt(distances[rank])
        means[row] = total / (k - skip)
