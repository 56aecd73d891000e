"""Deciding the pairs that a tile of float32 lower bounds lets through."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.found import Found, record
from dtolf_mpi.kernels.jit import helper, kernel, reordering_helper, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, larger, load, spread


class Side(NamedTuple):
    """One block in a meeting."""

    points: Array  # (location, column)
    nearest: Floats  # (location, k): a max-heap of the least squares so far; k may be 0
    filters: Array  # (location + padding,): the heap's top, in the float32 units of the bounds


@kernel
def decide_tile(
    bounds: Array,
    a: Side,
    b: Side,
    corner: tuple[int, int, bool],
    limit: float,
    gain: float,
    place: Ints,
    found: Found,
) -> int:
    """Record each pair whose square is within `limit` or within a heap of either location.

    `bounds` has lower bounds on square * gain, from the `corner` (first a, first b, whether only
    b > a counts), and is followed by padding. `place` holds the row to go on from.
    """
    first_a, first_b, triangular = corner
    rows, columns = bounds.shape
    size, k = 0, a.nearest.shape[1]
    while place[0] < rows and size < found.room:
        row = place[0]
        i, place[0] = first_a + row, row + 1
        for column in range(row + 1 if triangular else 0, columns, LANES):
            own = max(a.filters[i], np.float32(limit * gain))
            filters = larger(load(b.filters, first_b + column), spread(own))
            hits = at_most(load(bounds, row * columns + column), filters)
            while hits:
                lane = column + first_lane(hits)
                hits &= hits - 1
                if lane >= columns:
                    break
                j = first_b + lane
                reach = max(a.nearest[i, 0], b.nearest[j, 0]) if k else limit
                if _rough_square(a.points[i], b.points[j]) * (1 - 1e-9) > reach:
                    continue
                square = _exact_square(a.points[i], b.points[j])
                if square <= reach:
                    size = record(found, size, i, j, square)
                    if k:
                        a.filters[i] = _offer(a.nearest[i], square) * gain
                        b.filters[j] = _offer(b.nearest[j], square) * gain
    return size


@kernel
def offer_squares(nearest: Floats, points: Ints, squares: Floats) -> None:
    for number in range(len(points)):
        _offer(nearest[points[number]], squares[number])


@kernel
def exact_squares(a: Floats, b: Floats, squares: Floats) -> None:
    for row in range(len(a)):
        squares[row] = _exact_square(a[row], b[row])


@helper
def _exact_square(a: Array, b: Array) -> float:
    """The formula that decides ties, as in `tree.squares_to_point`."""
    total = 0.0
    for column in range(len(a)):
        step = np.float64(a[column]) - np.float64(b[column])
        total += step * step
    return total


# In any order it is several times faster, and within 1e-9 for up to a million columns.
_rough_square = reordering_helper(_exact_square)


@helper
def _offer(heap: Floats, square: float) -> float:
    """Keep the least squares, and return the largest of them."""
    if square < heap[0]:
        node, child = 0, 1
        while child < len(heap):
            child += heap[unsigned(min(child + 1, len(heap) - 1))] > heap[unsigned(child)]
            if heap[child] <= square:
                break
            heap[node], node, child = heap[child], child, 2 * child + 1
        heap[node] = square
    return heap[0]
