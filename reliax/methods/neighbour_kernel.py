"""The compiled search behind `Neighbours`. Importing this loads numba."""

import numpy as np
from numba import njit

BLOCK = 64
# Fields are added this many at a time, so that each running sum is loaded and stored less often.
STRIDE = 4
# What a difference in one category adds to a squared distance: as much as a z-scored field does on average.
MISMATCH = 2.0


@njit(nogil=True, cache=True, fastmath={"contract", "nnan", "nsz", "reassoc"}, error_model="numpy")
def nearest_rows(
    amounts: np.ndarray,
    codes: np.ndarray,
    rotation: np.ndarray,
    blocks: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill `nearest` (n, k) with the places of each input's nearest reference rows.

    `blocks` is (blocks, axes + categories, BLOCK); `lower` and `upper` are their bounding boxes.
    """
    axes, width, count, k = rotation.shape[1], blocks.shape[1], blocks.shape[0], nearest.shape[1]
    zero, mismatch = np.float32(0), np.float32(MISMATCH)
    rotated = np.empty(axes)
    point = np.empty(width, np.float32)
    bounds = np.empty(count, np.float32)
    sums = np.empty(BLOCK, np.float32)
    best = np.empty(k, np.float32)
    for row in range(len(nearest)):
        rotated[:] = 0
        for field in range(amounts.shape[1]):
            amount = amounts[row, field]
            for axis in range(axes):
                rotated[axis] += amount * rotation[field, axis]
        bounds[:] = 0
        for axis in range(axes):
            x = point[axis] = np.float32(rotated[axis])
            for block in range(count):
                gap = max(max(lower[axis, block] - x, x - upper[axis, block]), zero)
                bounds[block] += gap * gap
        for axis in range(axes, width):
            x = point[axis] = np.float32(codes[row, axis - axes])
            for block in range(count):
                bounds[block] += mismatch if (x < lower[axis, block]) | (x > upper[axis, block]) else zero

        best[:] = np.inf
        worst = best[k - 1]
        first = int(np.argmin(bounds))
        # Blocks are stored in tree order, so XOR visits ever more distant cousins of the first.
        span = 1
        while span < count:
            span *= 2
        for step in range(span):
            block = first ^ step
            if block >= count or bounds[block] >= worst:
                continue
            for j in range(BLOCK):
                sums[j] = zero
            closer = 1
            for axis in range(0, axes, STRIDE):
                x0, x1, x2, x3 = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
                closer = 0
                for j in range(BLOCK):
                    a, b = blocks[block, axis, j] - x0, blocks[block, axis + 1, j] - x1
                    c, d = blocks[block, axis + 2, j] - x2, blocks[block, axis + 3, j] - x3
                    total = sums[j] + a * a + b * b + c * c + d * d
                    sums[j] = total
                    closer |= total < worst
                if not closer:
                    break
            if not closer:
                continue
            for axis in range(axes, width):
                x = point[axis]
                for j in range(BLOCK):
                    sums[j] += mismatch if blocks[block, axis, j] != x else zero
            for j in range(BLOCK):
                total = sums[j]
                if total < worst:
                    slot = k - 1
                    while slot and best[slot - 1] > total:
                        best[slot], nearest[row, slot] = best[slot - 1], nearest[row, slot - 1]
                        slot -= 1
                    best[slot], nearest[row, slot] = total, block * BLOCK + j
                    worst = best[k - 1]


@njit(nogil=True, cache=True, error_model="numpy")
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
