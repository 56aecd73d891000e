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
) -> None:
    """Record each pair whose square is within `limit` or within a heap of either location.

    `bounds` has lower bounds on square * gain, from the `corner` (first a, first b, whether only
    b > a counts), and is followed by padding. `place` holds the row to go on from, and the pairs
    recorded so far.
    """
    first_a, first_b, triangular = corner
    rows, columns = bounds.shape
    size, k = place[1], a.nearest.shape[1]
    while place[0] < rows and size < found.room:
        row = place[0]
        i, place[0] = first_a + row, row + 1
        own = max(a.filters[i], np.float32(limit * gain))
        for column in range(row + 1 if triangular else 0, columns, LANES):
            filters = larger(load(b.filters, first_b + column), spread(own))
            hits = at_most(load(bounds, row * columns + column), filters)
            while hits:
                lane = column + first_lane(hits)
                hits &= hits - 1
                if lane >= columns:
                    break
                j = first_b + lane
                reach = max(a.nearest[i, 0], b.nearest[j, 0]) if k else limit
                square = _square_within(a.points[i], b.points[j], reach)
                if square <= reach:
                    size = record(found, size, i, j, square)
                    if k:
                        own = a.filters[i] = np.float32(offer(a.nearest[i], square) * gain)
                        b.filters[j] = offer(b.nearest[j], square) * gain
    place[1] = size


@kernel
def offer_squares(nearest: Floats, points: Ints, squares: Floats) -> None:
    for number in range(len(points)):
        offer(nearest[points[number]], squares[number])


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


@helper
def _square_within(a: Array, b: Array, reach: float) -> float:
    """The exact square, or infinity where a faster sum shows it to be beyond `reach`."""
    if a.itemsize == 1:  # whole numbers, so every order gives the same sum
        total = np.int32(0)
        for column in range(len(a)):
            step = np.int32(a[column]) - np.int32(b[column])
            total = np.int32(total + step * step)
        return np.float64(total)
    # In float32, each step, product and sum may round up by 2^-24, or by a denormal, or overflow.
    rough = np.float64(_rough_square(a, b))
    if reach < (rough - len(a) * 2.0**-148) * max(0.0, 1 - (len(a) + 4) * 2.0**-23) < np.inf:
        return np.inf
    return _exact_square(a, b)


@reordering_helper
def _rough_square(a: Array, b: Array) -> float:
    total = np.float32(0)
    for column in range(len(a)):
        total += (a[column] - b[column]) * (a[column] - b[column])
    return float(total)


@helper
def offer(heap: Floats, square: float) -> float:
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
