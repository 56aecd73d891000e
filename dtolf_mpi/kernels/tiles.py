"""Deciding the pairs that a tile of coarse squares lets through."""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.bytewise import prefetch
from dtolf_mpi.kernels.jit import helper, kernel, reordering_helper, unsigned
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    lane_count,
    larger,
    load,
    smaller,
    splat,
    without_first,
)
from dtolf_mpi.kernels.lists import offer
from dtolf_mpi.kernels.pairs import PairBuffer, record
from dtolf_mpi.kernels.space import (
    Space,
    grown,
    is_chebyshev,
    step_between,
    sums_squares,
    term,
)

_BISECTIONS = 16
_PREFETCHED_BYTES, _CACHE_LINE = 2048, 64


class Side(NamedTuple):
    """One of the two blocks that are being compared."""

    points: Array  # (location, column)
    nearest: Floats  # (location, k): a max-heap of the least upper bounds on squares; k may be 0
    limits: Array  # (location + padding,): the heap's top, as a coarse square
    is_fixed: bool  # whether the heap's top is a radius, which no pair lowers


class Margin(NamedTuple):
    """Points at distance d have at most the coarse square of d * gain + slack."""

    space: Space
    gain: float
    slack: float
    is_exact: bool  # whether the coarse squares are the exact ones
    largest: float  # no coarse square is above this, and the type of the limits holds it


@helper
def coarse_limit(margin: Margin, square: float) -> np.float32:
    distance = np.sqrt(square) if sums_squares(margin.space) else square
    return np.float32(
        min(term(margin.space, distance * margin.gain + margin.slack), margin.largest)
    )


@helper
def _top(side: Side, point: int) -> float:
    return side.nearest[point, 0] if side.nearest.shape[1] else 0.0


@kernel
def set_limits(side: Side, margin: Margin) -> None:
    for point in range(len(side.points)):
        side.limits[point] = coarse_limit(margin, _top(side, point))


@kernel
def decide_tile(
    tile: Array,
    a: Side,
    b: Side,
    corner: tuple[int, int, int, bool],
    limit: float,
    margin: Margin,
    place: Ints,
    found: PairBuffer,
) -> None:
    """Record a lower bound on each square that may be within `limit`, or either location's heap.

    `tile` is followed by padding. Its `corner` has the first a, the first b, how many b there are,
    and whether only b > a counts. `place` holds the row to go on from, and the pairs recorded.
    """
    first_a, first_b, columns, triangular = corner
    size, least = place[1], coarse_limit(margin, limit)
    while place[0] < len(tile) and size < found.room:
        row = place[0]
        i, place[0] = first_a + row, row + 1
        for column in range(row + 1 if triangular else 0, columns, LANES):
            limits = larger(load(b.limits, first_b + column), splat(larger(a.limits[i], least)))
            hits = at_most(load(tile[row], column), limits)
            while hits:
                lane = column + first_lane(hits)
                hits &= hits - 1
                if lane >= columns:
                    break
                j = first_b + lane
                size = decide_pair(a, b, i, j, tile[row, lane], limit, margin, found, size)
    place[1] = size


@helper
def decide_pair(
    a: Side,
    b: Side,
    i: int,
    j: int,
    coarse: Any,
    limit: float,
    margin: Margin,
    found: PairBuffer,
    size: int,
) -> int:
    """Screen a pair that passed the filter. Returns how many pairs are then recorded."""
    lower, upper = _square_range(margin, coarse, a.points[i], b.points[j])
    if lower > max(_top(a, i), _top(b, j), limit):
        return size
    if upper < _top(a, i) and not a.is_fixed:
        a.limits[i] = coarse_limit(margin, offer(a.nearest[i], upper))
    if upper < _top(b, j):
        b.limits[j] = coarse_limit(margin, offer(b.nearest[j], upper))
    return record(found, size, i, j, lower)


@kernel
def bound_nearest(
    tile: Array, rows: Array, others: Array, count: int, margin: Margin, bounds: Floats
) -> None:
    """Give each row a square within which it has `count` of the others. `tile` is padded.

    Any `count` of them give such a bound. The coarse squares only choose some that are near.
    """
    for row in range(len(rows)):
        coarse, low, high, cut = tile[row], np.float32(0), np.float32(np.inf), np.float32(0)
        for column in range(LANES):
            cut = larger(cut, coarse[column * len(others) // LANES])
        for _ in range(_BISECTIONS):
            within = 0
            for column in range(0, len(others), LANES):
                within += lane_count(_within(coarse, column, len(others), cut))
            low, high = (cut, high) if within < count else (low, cut)
            if count <= within <= count + count // 16:
                break
            # Until some cut has held enough, `high` is infinite, and the cut triples.
            cut = smaller(np.float32((low + high) / 2), np.float32(3 * cut))
        bound, left = 0.0, count
        for column in range(0, len(others), LANES):
            lanes = _within(coarse, column, len(others), high)
            while lanes and left:
                other, lanes = column + first_lane(lanes), without_first(lanes)
                _, upper = _square_range(margin, coarse[other], rows[row], others[other])
                bound, left = larger(bound, upper), left - 1
        bounds[row] = np.inf if left else bound


@helper
def _within(coarse: Array, column: int, columns: int, cut: Any) -> int:
    return at_most(load(coarse, column), splat(cut)) & (1 << min(columns - column, LANES)) - 1


@helper
def prefetch_row(points: Array, row: int) -> None:
    for byte in range(0, min(points.shape[1] * points.itemsize, _PREFETCHED_BYTES), _CACHE_LINE):
        prefetch(points, row * points.shape[1] + byte // points.itemsize)


@kernel
def offer_squares(nearest: Floats, points: Ints, squares: Floats) -> None:
    for number in range(len(points)):
        offer(nearest[points[number]], squares[number])


def exact_squares(space: Space, a: Array, b: Array, in_a: Ints, in_b: Ints) -> Floats:
    """Between the chosen rows of two (row, column) arrays."""
    squares = np.empty(len(in_a))
    _exact_squares(space, a, b, in_a, in_b, squares)
    return squares


@kernel
def _exact_squares(
    space: Space, a: Array, b: Array, in_a: Ints, in_b: Ints, squares: Floats
) -> None:
    """Each step of a sum waits for the last, so four sums go side by side."""
    abreast = 0 if a.itemsize == b.itemsize == 1 else len(squares) // 4 * 4
    for n in range(0, abreast, 4):
        own = a[in_a[n]], a[in_a[n + 1]], a[in_a[n + 2]], a[in_a[n + 3]]
        theirs = b[in_b[n]], b[in_b[n + 1]], b[in_b[n + 2]], b[in_b[n + 3]]
        w = x = y = z = 0.0
        for later in range(n + 4, min(n + 8, len(squares))):
            prefetch_row(a, in_a[later])
            prefetch_row(b, in_b[later])
        for column in range(min(a.shape[1], b.shape[1])):
            w = _with_column(space, w, own[0], theirs[0], column)
            x = _with_column(space, x, own[1], theirs[1], column)
            y = _with_column(space, y, own[2], theirs[2], column)
            z = _with_column(space, z, own[3], theirs[3], column)
        squares[n], squares[n + 1], squares[n + 2], squares[n + 3] = w, x, y, z
    for pair in range(abreast, len(squares)):
        squares[pair] = _exact_square(space, a[in_a[pair]], b[in_b[pair]])


def sparse_squares(space: Space, a: Any, b: Any, in_a: Ints, in_b: Ints) -> Floats:
    """As `exact_squares`, for CSR matrices with sorted columns. Zeros add nothing to a sum."""
    squares, (rows_a, rows_b) = np.empty(len(in_a)), ((m.indptr, m.indices, m.data) for m in (a, b))
    _sparse_squares(space, rows_a, rows_b, in_a, in_b, squares)
    return squares


@kernel
def _sparse_squares(
    space: Space,
    a: tuple[Array, ...],
    b: tuple[Array, ...],
    in_a: Ints,
    in_b: Ints,
    squares: Floats,
) -> None:
    (offsets_a, columns_a, values_a), (offsets_b, columns_b, values_b) = a, b
    for pair in range(len(squares)):
        i, stop_a = unsigned(offsets_a[in_a[pair]]), unsigned(offsets_a[in_a[pair] + 1])
        j, stop_b = unsigned(offsets_b[in_b[pair]]), unsigned(offsets_b[in_b[pair] + 1])
        total = 0.0
        while i < stop_a or j < stop_b:
            has_a = i < stop_a and (j == stop_b or columns_a[i] <= columns_b[j])
            has_b = j < stop_b and (i == stop_a or columns_b[j] <= columns_a[i])
            own, other = values_a[i] if has_a else 0.0, values_b[j] if has_b else 0.0
            total = grown(space, total, step_between(space, own, other, np.inf))
            i, j = i + unsigned(has_a), j + unsigned(has_b)
        squares[pair] = total


@helper
def _exact_square(space: Space, a: Array, b: Array) -> float:
    """The formula that decides ties, as in `tree.squares_to_point`.

    Where the dtypes differ, one row may be longer, but only by its padding of zeros.
    """
    if a.itemsize == b.itemsize == 1:  # whole numbers, so every order gives the same sum
        whole = np.int32(0)
        for column in range(len(a)):
            apart = np.uint8(max(a[column], b[column]) - min(a[column], b[column]))
            step = np.int32(term(space, np.int32(apart)))
            whole = max(whole, step) if is_chebyshev(space) else np.int32(whole + step)
        return np.float64(whole)
    total = 0.0
    for column in range(min(len(a), len(b))):
        total = _with_column(space, total, a, b, column)
    return total


@helper
def _with_column(space: Space, total: float, a: Array, b: Array, column: int) -> float:
    step = step_between(space, np.float64(a[column]), np.float64(b[column]), np.inf)
    return grown(space, total, step)


@helper
def _square_range(margin: Margin, coarse: Any, a: Array, b: Array) -> tuple[float, float]:
    """Bounds on the exact square, from a faster sum. Most pairs are beaten before it is needed.

    In float32, each step, product and sum may round by 2^-24. Beside a sum above 2^-80, underflow
    costs less than one such rounding, and overflow shows.
    """
    space = margin.space
    if margin.is_exact:
        return np.float64(coarse), np.float64(coarse)
    if a.itemsize + b.itemsize > 2 and len(a) < 2**20:
        rough, error = np.float64(_rough_square(space, a, b)), (len(a) + 4) * 2.0**-23
        if 2.0**-80 < rough < np.inf:
            return rough * (1 - error), rough * (1 + error)
    square = _exact_square(space, a, b)
    return square, square


@reordering_helper
def _rough_square(space: Space, a: Array, b: Array) -> float:
    total = np.float32(0)
    for column in range(min(len(a), len(b))):
        step = np.float32(abs(a[column] - b[column]))
        step = step * step if sums_squares(space) else step  # not `term`, which may not be fused
        total = larger(total, step) if is_chebyshev(space) else total + step
    return float(total)
