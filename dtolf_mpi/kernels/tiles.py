"""Deciding the pairs that a tile of coarse squares lets through."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.found import Found, record
from dtolf_mpi.kernels.jit import helper, kernel, reordering_helper, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, larger, load, spread
from dtolf_mpi.kernels.space import Space, grown, step_between, term


class Side(NamedTuple):
    """One block in a meeting."""

    points: Array  # (location, column)
    nearest: Floats  # (location, k): a max-heap of the least squares so far; k may be 0
    limits: Array  # (location + padding,): the heap's top, as a coarse square


class Margin(NamedTuple):
    """Points at distance d have at most the coarse square of d * gain + slack."""

    space: Space
    gain: float
    slack: float


@helper
def _coarse(margin: Margin, square: float) -> np.float32:
    distance = np.sqrt(square) if len(margin.space.norm) == 1 else square
    return np.float32(term(margin.space, distance * margin.gain + margin.slack))


@helper
def _top(side: Side, point: int) -> float:
    return side.nearest[point, 0] if side.nearest.shape[1] else 0.0


@kernel
def set_limits(side: Side, margin: Margin) -> None:
    for point in range(len(side.points)):
        side.limits[point] = _coarse(margin, _top(side, point))


@kernel
def decide_tile(
    tile: Array,
    a: Side,
    b: Side,
    corner: tuple[int, int, int, bool],
    limit: float,
    margin: Margin,
    place: Ints,
    found: Found,
) -> None:
    """Record each pair whose square is within `limit` or within a heap of either location.

    `tile` is followed by padding. Its `corner` has the first a, the first b, how many b there are,
    and whether only b > a counts. `place` holds the row to go on from, and the pairs recorded.
    """
    first_a, first_b, columns, triangular = corner
    size, coarse_limit = place[1], _coarse(margin, limit)
    while place[0] < len(tile) and size < found.room:
        row = place[0]
        i, place[0] = first_a + row, row + 1
        own = max(a.limits[i], coarse_limit)
        for column in range(row + 1 if triangular else 0, columns, LANES):
            limits = larger(load(b.limits, first_b + column), spread(own))
            hits = at_most(load(tile[row], column), limits)
            while hits:
                lane = column + first_lane(hits)
                hits &= hits - 1
                if lane >= columns:
                    break
                j = first_b + lane
                reach = max(_top(a, i), _top(b, j), limit)
                square = _square_within(margin.space, a.points[i], b.points[j], reach)
                if square <= reach:
                    size = record(found, size, i, j, square)
                    if square < _top(a, i):
                        a.limits[i] = _coarse(margin, offer(a.nearest[i], square))
                        own = max(a.limits[i], coarse_limit)
                    if square < _top(b, j):
                        b.limits[j] = _coarse(margin, offer(b.nearest[j], square))
    place[1] = size


@kernel
def offer_squares(nearest: Floats, points: Ints, squares: Floats) -> None:
    for number in range(len(points)):
        offer(nearest[points[number]], squares[number])


@kernel
def exact_squares(space: Space, a: Floats, b: Floats, squares: Floats) -> None:
    for row in range(len(a)):
        squares[row] = _exact_square(space, a[row], b[row])


@helper
def _exact_square(space: Space, a: Array, b: Array) -> float:
    """The formula that decides ties, as in `tree.squares_to_point`."""
    total = 0.0
    for column in range(len(a)):
        step = step_between(space, np.float64(a[column]), np.float64(b[column]), np.inf)
        total = grown(space, total, step)
    return total


@helper
def _square_within(space: Space, a: Array, b: Array, reach: float) -> float:
    """The exact square, or infinity where a faster sum shows it to be beyond `reach`."""
    if a.itemsize == 1:  # whole numbers, so every order gives the same sum
        total = np.int32(0)
        for column in range(len(a)):
            step = np.int32(a[column]) - np.int32(b[column])
            total = np.int32(total + term(space, abs(step)))
        return np.float64(total)
    # In float32, each step, product and sum may round up by 2^-24, or by a denormal, or overflow.
    rough = np.float64(_rough_square(space, a, b))
    if reach < (rough - len(a) * 2.0**-148) * max(0.0, 1 - (len(a) + 4) * 2.0**-23) < np.inf:
        return np.inf
    return _exact_square(space, a, b)


@reordering_helper
def _rough_square(space: Space, a: Array, b: Array) -> float:
    total = np.float32(0)
    for column in range(len(a)):
        step = a[column] - b[column]
        total += step * step if len(space.norm) == 1 else abs(step)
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
