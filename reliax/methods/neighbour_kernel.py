"""The compiled search behind `Neighbours`. Importing this loads numba."""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from reliax.methods.lanes import (
    WIDTH,
    add_if_unequal,
    add_square,
    add_squares,
    at_most,
    clamp,
    cost_of_unequal,
    load,
    spread,
    store,
)

BLOCK = WIDTH
# What a different category adds to a squared distance: as much as a z-scored field does on average.
MISMATCH = 2.0
# Splits fall on the first axes, so a box's later sides seldom rule anything out.
_BOX_AXES = 8
# After the leading axes, a point looks this often at whether a block can still hold a neighbour.
_STRIDE = 32
# A neighbour is one integer: its float32 squared distance's bits, then its place. Ties so fall the same
# way in whatever order the blocks are visited, and a row's distance cannot depend on its batch.
_PLACE = 2**32 - 1
_NONE_YET = 0x7F7FFFFF << 32 | _PLACE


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


@njit(nogil=True, cache=_CACHE)
def nearest_rows(
    points: np.ndarray,
    codes: np.ndarray,
    homes: np.ndarray,
    leading: int,
    blocks: np.ndarray,
    block_codes: np.ndarray,
    boxes: np.ndarray,
    k: int,
) -> np.ndarray:
    """(n, k): the places of each point's nearest reference rows. The points are in order of `homes`.

    `blocks` is (blocks × axes, BLOCK), `block_codes` (blocks × categories, BLOCK) in the type of
    the points' `codes`, and `boxes` (blocks, axes + categories, 2). Points go in tiles of
    neighbours, which try each block in turn while it is in the processor's cache. A point gives
    up on a block if its box, or every sum over the `leading` axes, is already too far.
    """
    count, width = boxes.shape[0], boxes.shape[1]
    categories = codes.shape[1]
    axes = width - categories
    best = np.full((len(points), k), _NONE_YET)
    tile = np.zeros((width, WIDTH), np.float32)
    limits, sums = np.empty((1, WIDTH), np.float32), np.empty((1, WIDTH), np.float32)
    limit_bits, sum_bits = limits.view(np.int32), sums.view(np.int32)
    mismatch = spread(MISMATCH)
    for start in range(0, len(points), WIDTH):
        size = min(WIDTH, len(points) - start)
        for lane in range(size):
            for axis in range(width):
                tile[axis, lane] = points[start + lane, axis]
        limits[:] = -1
        limit_bits[0, :size] = _NONE_YET >> 32
        for step in range(_span(count)):
            # Blocks are in tree order, so XOR visits ever more distant cousins of the home block.
            block = homes[start + size // 2] ^ step
            if block >= count:
                continue
            bound = spread(0)
            for axis in range(axes, width):
                own = load(tile, axis)
                inside = clamp(own, spread(boxes[block, axis, 0]), spread(boxes[block, axis, 1]))
                bound = add_if_unequal(bound, own, inside, mismatch)
            for axis in range(min(leading, _BOX_AXES)):
                own = load(tile, axis)
                bound = add_square(
                    bound, own, clamp(own, spread(boxes[block, axis, 0]), spread(boxes[block, axis, 1]))
                )

            hopeful = at_most(bound, load(limits, 0))
            while hopeful:
                lane = trailing_zeros(hopeful)  # type: ignore[call-arg]
                hopeful &= hopeful - 1
                row, first, total = start + lane, block * axes, spread(0)
                if categories:
                    total = cost_of_unequal(
                        block_codes, block * categories, codes, row * categories, categories, mismatch
                    )
                total = add_squares(total, blocks, first, points, row * width, leading)
                done, closer = leading, at_most(total, spread(limits[0, lane]))
                while closer and done < axes:
                    more = min(_STRIDE, axes - done)
                    total = add_squares(total, blocks, first + done, points, row * width + done, more)
                    done, closer = done + more, at_most(total, spread(limits[0, lane]))
                if not closer:
                    continue
                store(sums, 0, total)
                while closer:
                    place = trailing_zeros(closer)
                    closer &= closer - 1
                    found = np.int64(sum_bits[0, place]) << 32 | block * BLOCK + place
                    if found < best[row, k - 1]:
                        for rank in range(k):
                            kept = best[row, rank]
                            best[row, rank], found = min(kept, found), max(kept, found)
                limit_bits[0, lane] = best[row, k - 1] >> 32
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
