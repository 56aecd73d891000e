"""Upper bounds on scores that need k-distances only.

Over the neighbours q of a settled p, lof(p) = mean(reach(p, q)) * mean(density(q)), and reach(p, q)
is at most the larger k-distance of the two. There are two bounds on density(q):

- The k-distance ball of o holds k + 1 points, so k_distance(q) <= d(q, o) + k_distance(o), which
  is at most 2 reach(q, o). So density(q) <= 2 / k_distance(q).
- reach(q, o) >= k_distance(o). So density(q) <= 1 / mean(k_distance(o)), over the neighbours o of a
  settled q. This takes a pass over q's list, and is nearly exact on even data.

For a cell (a leaf), the largest and the least k-distance around it stand in for the two means.
"""

import numpy as np

from dtolf_mpi.arrays import Box, Flags, Floats, Indices, Ints
from dtolf_mpi.kernels.gather import NEAR_LEAVES
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import larger, smaller
from dtolf_mpi.kernels.lists import NeighbourLists, entries
from dtolf_mpi.kernels.scores import PLAIN, LofState, length
from dtolf_mpi.kernels.space import Space, square_between, term
from dtolf_mpi.kernels.tree import Tree


@kernel
def squares_to_faces(tree: Tree, low: Floats, high: Floats, squares: Floats) -> None:
    """Each location's squared distance to the nearest face of a box; outer faces lie at infinity.

    Rounding is monotone, so no point beyond a face is computed to be nearer than that face.
    """
    for point in range(len(squares)):
        squares[point] = np.inf
    for column in range(len(low)):
        values, below, above = tree.coordinates[column], low[column], high[column]
        for point in range(len(squares)):
            gap = smaller(values[point] - below, above - values[point])
            squares[point] = smaller(squares[point], term(tree.space, larger(gap, 0.0)))


def within_box(space: Space, points: Floats, box: Box, reach: Floats | float) -> Flags:
    """Which (point, column) points have a square of at most `reach` to a box."""
    squares = np.empty(len(points))
    _squares_to_box(space, np.ascontiguousarray(points), *box, squares)
    return squares <= reach


@kernel
def _squares_to_box(
    space: Space, points: Floats, low: Floats, high: Floats, squares: Floats
) -> None:
    for point in range(len(points)):
        squares[point] = square_between(space, points[point], points[point], low, high)


@kernel
def cell_ranges(tree: Tree, values: LofState, floors: Floats, ranges: Floats) -> None:
    """Store each leaf's least of `floors` (lower bounds) and its largest squared k-distance."""
    for leaf in tree.leaves:
        least, largest = np.inf, 0.0
        for point in range(unsigned(tree.start[leaf]), unsigned(tree.stop[leaf])):
            least, largest = smaller(least, floors[point]), larger(largest, values.squares[point])
        ranges[leaf, 0], ranges[leaf, 1] = least, largest


@kernel
def bound_cells(
    tree: Tree, near: Indices, ranges: Floats, factor: float, form: int, ceilings: Floats
) -> None:
    """Give each leaf's settled locations one score bound. `near` lists their neighbours' leaves."""
    for number in range(len(tree.leaves)):
        least, largest = 0.0, 1.0
        if near[number, 0] <= NEAR_LEAVES:
            least, largest = np.inf, 0.0
            for place in range(1, 1 + near[number, 0]):
                leaf = unsigned32(near[number, place])
                least, largest = smaller(least, ranges[leaf, 0]), larger(largest, ranges[leaf, 1])
        leaf = tree.leaves[number]
        ceiling = _ceiling(largest / least, factor, form)
        for point in range(unsigned(tree.start[leaf]), unsigned(tree.stop[leaf])):
            ceilings[point] = ceiling


@kernel
def to_lengths(squares: Floats, form: int, lengths: Floats) -> None:
    for point in range(len(squares)):
        lengths[point] = length(squares[point], form)


@kernel
def bound_densities(
    lists: NeighbourLists,
    weights: Ints,
    settled: Flags,
    floors: Floats,
    margin: float,
    densities: Floats,
) -> None:
    """Lower the settled points' `densities` to the second bound. `floors` are lengths."""
    for point in range(len(floors)):
        if settled[point]:
            mean = _mean(lists, weights, point, floors, 0.0)
            densities[point] = smaller(densities[point], margin / mean)


@kernel
def bound_points(
    lists: NeighbourLists,
    weights: Ints,
    lengths: Floats,
    densities: Floats,
    points: Ints,
    ceilings: Floats,
) -> None:
    """Bound each of the settled `points`, from upper bounds on k-distances and on densities."""
    for number in range(len(points)):
        point = signed(points[number])
        reach = _mean(lists, weights, point, lengths, lengths[point])
        ceiling = reach * _mean(lists, weights, point, densities, 0.0)
        ceilings[number] = ceiling if reach else np.inf


@helper
def _mean(lists: NeighbourLists, weights: Ints, point: int, values: Floats, least: float) -> float:
    """The mean value of a point's neighbouring rows, each raised to `least`.

    The `weights` are the copies. Leave them out where there are none, which is twice as quick.
    """
    total = 0.0
    if not len(weights):
        for entry in entries(lists, point):
            total += larger(values[unsigned32(lists.others[entry])], least)
        return total / (lists.offsets[point + 1] - lists.offsets[point])
    rows = weights[point] - 1
    if rows:
        total = rows * values[point]
    for entry in entries(lists, point):
        other = unsigned32(lists.others[entry])
        rows += weights[other]
        total += weights[other] * larger(values[other], least)
    return total / rows


@helper
def _ceiling(ratio: float, factor: float, form: int) -> float:
    """Turn `ratio`, reach^2 / k_distance^2, into a bound. A k-distance of zero bounds nothing."""
    if np.isnan(ratio):
        return np.inf
    return factor * (ratio if form == PLAIN else np.sqrt(ratio))
