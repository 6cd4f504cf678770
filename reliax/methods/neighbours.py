"""Exact mean distances to the nearest reference rows, over amounts and categories. This loads numba."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit
from numba.extending import register_jitable

NEIGHBOURS = 10
BLOCK = 64
# What a different category adds to a squared distance: as much as a z-scored field does on average.
MISMATCH = 2.0
_FEWEST_PER_TASK, _MOST_PER_TASK = 2_048, 16_384
_MISMATCH, _ZERO = np.float32(MISMATCH), np.float32(0)
# Splits fall on the first axes, so a box's later sides seldom rule anything out.
_BOX_AXES = 8
# The first axes hold most of a distance, so a block is often ruled out after them.
_FIRST_LOOK, _AXES_BETWEEN_LOOKS = 8, 32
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
        points = to_points(amounts, codes, self._rotation)
        count = -(-len(points) // BLOCK)
        self._split_axes, self._split_values = np.zeros(count, np.intp), np.zeros(count, np.float32)
        order = self._split(points, np.arange(len(points)), 0)
        self._amounts, self._codes = amounts[order], codes[order]

        padding = -len(points) % BLOCK
        blocks = np.pad(points[order], ((0, padding), (0, 0)), "edge").reshape(count, BLOCK, -1)
        self._boxes = np.stack([blocks.min(axis=1), blocks.max(axis=1)], axis=-1)
        blocks[-1, BLOCK - padding :, 0] = np.inf
        self._blocks = aligned(count * self._axes, np.float32).reshape(count, -1, BLOCK)
        self._blocks[:] = blocks[:, :, : self._axes].transpose(0, 2, 1)
        self._unseen = int(codes.max(initial=0)) + 1
        # The narrower the codes, and the counts of mismatches, the more of them one instruction compares.
        narrowest = np.min_scalar_type(max(self._unseen, codes.shape[1]))
        self._block_codes = aligned(count * codes.shape[1], narrowest).reshape(count, codes.shape[1], BLOCK)
        self._block_codes[:] = blocks[:, :, self._axes :].transpose(0, 2, 1)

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
            points = to_points(inputs[0], np.minimum(inputs[1], self._unseen), self._rotation)
            homes = home_blocks(points, self._split_axes, self._split_values)
            order = np.argsort(homes)
            nearest = np.empty((len(order), k), np.int64)
            nearest[order] = nearest_rows(
                points[order], homes[order], self._blocks, self._block_codes, self._boxes, k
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
    points: np.ndarray, homes: np.ndarray, blocks: np.ndarray, codes: np.ndarray, boxes: np.ndarray, k: int
) -> np.ndarray:
    """(n, k): the places of each point's nearest reference rows. The points are in order of `homes`.

    `blocks` is (blocks, axes, BLOCK), `codes` the same for categories, and `boxes` the two ends of both.
    Points go in tiles of neighbours, which try each block in turn while it is in the processor's
    cache. The inner loops run along a tile or a block with no branch, and so are vectorised.
    """
    width, axes, cells = points.shape[1], blocks.shape[1], blocks.ravel()
    tile_codes, unlike = aligned(width - axes, codes.dtype), aligned(4, codes.dtype)
    nearest, tile = np.empty((len(points), k), np.int64), aligned(width, np.float32)
    best, found, sums = aligned(k, np.int64), aligned(BLOCK, np.int64), aligned(4, np.float32)
    bounds, limits = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32)
    limit_bits, sum_bits = limits.view(np.int32), sums.view(np.int32)
    near, tile_cells = np.empty(BLOCK + 3, np.intp), tile.ravel()

    # These are inner functions because numba would count references to each array that it passed.
    def four_axes(values: np.ndarray, at: int) -> tuple[float, ...]:
        # Unsigned, so that numba adds no test for a negative index.
        first, step = np.uintp(at), np.uintp(BLOCK)
        return (
            values[first],
            values[first + step],
            values[first + step + step],
            values[first + step + step + step],
        )

    def measure_box(block: int) -> None:
        """Fills `bounds`: for each point, a squared distance that no row of the block is within."""
        for lane in range(BLOCK):
            bounds[lane] = 0
        for axis in range(axes, width):
            low, high = boxes[block, axis, 0], boxes[block, axis, 1]
            for lane in range(BLOCK):
                bounds[lane] += _MISMATCH if (tile[axis, lane] < low) | (tile[axis, lane] > high) else _ZERO
        for axis in range(min(axes, _BOX_AXES)):
            low, high = boxes[block, axis, 0], boxes[block, axis, 1]
            for lane in range(BLOCK):
                gap = max(low - tile[axis, lane], tile[axis, lane] - high, _ZERO)
                bounds[lane] += gap * gap

    def measure_block(block: int, p: int, q: int, r: int, s: int) -> tuple[bool, ...]:
        """Fills `sums` for four points, and says which have a row within their limit."""
        for place in range(BLOCK):
            unlike[0, place] = unlike[1, place] = unlike[2, place] = unlike[3, place] = 0
        for field in range(width - axes):
            own = tile_codes[field, p], tile_codes[field, q], tile_codes[field, r], tile_codes[field, s]
            for place in range(BLOCK):
                code = codes[block, field, place]
                for which in range(4):
                    unlike[which, place] += code != own[which]
        for place in range(BLOCK):
            for which in range(4):
                sums[which, place] = _MISMATCH * np.float32(unlike[which, place])
        near_p = near_q = near_r = near_s = False
        for axis in range(0, axes, 4):
            # Four points by four axes is as much as the processor's registers hold.
            a, b = four_axes(tile_cells, axis * BLOCK + p), four_axes(tile_cells, axis * BLOCK + q)
            c, d = four_axes(tile_cells, axis * BLOCK + r), four_axes(tile_cells, axis * BLOCK + s)
            for place in range(BLOCK):
                row = four_axes(cells, (block * axes + axis) * BLOCK + place)
                sums[0, place], sums[1, place] = _plus(sums[0, place], a, row), _plus(sums[1, place], b, row)
                sums[2, place], sums[3, place] = _plus(sums[2, place], c, row), _plus(sums[3, place], d, row)
            if (axis + 4) % _AXES_BETWEEN_LOOKS != _FIRST_LOOK and axis + 4 < axes:
                continue
            near_p = near_q = near_r = near_s = False
            for place in range(BLOCK):
                near_p |= sums[0, place] <= limits[p]
                near_q |= sums[1, place] <= limits[q]
                near_r |= sums[2, place] <= limits[r]
                near_s |= sums[3, place] <= limits[s]
            if not (near_p | near_q | near_r | near_s):
                break
        return near_p, near_q, near_r, near_s

    for start in range(0, len(points), BLOCK):
        size = min(BLOCK, len(points) - start)
        for lane in range(size):
            for field in range(width):
                tile[field, lane] = points[start + lane, field]
            for field in range(axes, width):
                tile_codes[field - axes, lane] = points[start + lane, field]
        best[:], found[:], limit_bits[:] = _NONE_YET, _NONE_YET, _NONE_YET >> 32
        for step in range(_span(len(blocks))):
            # Blocks are in tree order, so XOR visits ever more distant cousins of the home block.
            block = homes[start + size // 2] ^ step
            if block >= len(blocks):
                continue
            measure_box(block)
            count = most = 0
            for lane in range(size):
                near[np.uintp(count)] = lane
                # The margin covers rounding, which the box's sum and a row's do in different orders.
                count += bounds[lane] * np.float32(0.9999) <= limits[lane]
            near[count] = near[count + 1] = near[count + 2] = near[0]
            for first in range(0, count, 4):
                closer = measure_block(block, near[first], near[first + 1], near[first + 2], near[first + 3])
                if not (closer[0] | closer[1] | closer[2] | closer[3]):
                    continue
                for which in range(min(4, count - first)):
                    if not closer[which]:
                        continue
                    point = np.uintp(near[first + which])
                    limit, gathered = limits[point], 0
                    for place in range(BLOCK):
                        key = np.int64(sum_bits[which, place]) << 32 | block * BLOCK + place
                        found[np.uintp(gathered), point] = key
                        gathered += sums[which, place] <= limit
                    most = max(most, gathered)
            # The whole tile sorts them in at once. What is left over in `found` is too far to get in again.
            for slot in range(most):
                for rank in range(k):
                    for lane in range(BLOCK):
                        kept, new = best[rank, lane], found[slot, lane]
                        best[rank, lane], found[slot, lane] = min(kept, new), max(kept, new)
            for lane in range(BLOCK if most else 0):
                limit_bits[lane] = best[k - 1, lane] >> 32
        for lane in range(size):
            for rank in range(k):
                nearest[start + lane, rank] = best[rank, lane] & _PLACE
    return nearest


@njit(cache=_CACHE, fastmath={"contract"})
def _plus(total: float, a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return total + (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2 + (a[3] - b[3]) ** 2


@register_jitable
def aligned(rows: int, kind: type | np.dtype) -> np.ndarray:
    """An empty (rows, BLOCK) array that starts on a cache line, so that no vector straddles two."""
    space: np.ndarray = np.empty((rows + 1) * BLOCK, kind)
    skip = (64 - np.intp(space.ctypes.data) % 64) // space.itemsize
    return space[skip : skip + rows * BLOCK].reshape(rows, BLOCK)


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
