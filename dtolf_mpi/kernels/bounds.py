"""Upper bounds on scores that need k-distances only.

Let S hold p and its neighbours. Every reach(p, q) is at most the largest k-distance in S. The ball
of any o holds k + 1 points, so k_distance(q) <= d(q, o) + k_distance(o) <= 2 reach(q, o): no
density in S exceeds 2 / the least k-distance in S. Hence lof(p) <= 2 * largest / least, and any
superset of S gives a valid, looser bound. p must be settled, or S is not known.

Cosine distance is a square of a metric, so the same argument gives it the square of that bound.
"""

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import larger, smaller
from dtolf_mpi.kernels.lists import Neighbours, entries
from dtolf_mpi.kernels.scores import ROOT, Values, length
from dtolf_mpi.kernels.search import NEAR_LEAVES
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


@kernel
def squares_to_one_box(
    space: Space, points: Floats, low: Floats, high: Floats, squares: Floats
) -> None:
    for point in range(len(points)):
        squares[point] = square_between(space, points[point], points[point], low, high)


@kernel
def cell_ranges(tree: Tree, values: Values, floors: Floats, ranges: Floats) -> None:
    """For each leaf, the least of its `floors` and its largest squared k-distance."""
    for leaf in tree.leaves:
        least, largest = np.inf, 0.0
        for point in range(unsigned(tree.start[leaf]), unsigned(tree.stop[leaf])):
            least, largest = smaller(least, floors[point]), larger(largest, values.squares[point])
        ranges[leaf, 0], ranges[leaf, 1] = least, largest


@kernel
def bound_cells(
    tree: Tree, near: Indices, ranges: Floats, factor: float, form: int, ceilings: Floats
) -> None:
    """Bound all the settled locations of a leaf at once, with the `near` leaves as S."""
    for number in range(len(tree.leaves)):
        least, largest = 0.0, 1.0
        if near[number, 0] <= NEAR_LEAVES:
            least, largest = np.inf, 0.0
            for place in range(1, 1 + near[number, 0]):
                leaf = unsigned32(near[number, place])
                least, largest = smaller(least, ranges[leaf, 0]), larger(largest, ranges[leaf, 1])
        leaf = tree.leaves[number]
        ceiling = _ceiling(largest, least, factor, form)
        for point in range(unsigned(tree.start[leaf]), unsigned(tree.stop[leaf])):
            ceilings[point] = ceiling


@kernel
def bound_points(
    lists: Neighbours,
    values: Values,
    floors: Floats,
    factor: float,
    form: int,
    points: Ints,
    ceilings: Floats,
) -> None:
    """Bound each of the settled `points`, with S exactly."""
    for number in range(len(points)):
        point = points[number]
        least, largest = floors[point], values.squares[point]
        for entry in entries(lists, point):
            other = unsigned32(lists.others[entry])
            least, largest = smaller(least, floors[other]), larger(largest, values.squares[other])
        ceilings[number] = _ceiling(largest, least, factor, form)


@helper
def _ceiling(largest_square: float, least_square: float, factor: float, form: int) -> float:
    if least_square <= 0:
        return np.inf
    if form == ROOT:
        return factor * np.sqrt(largest_square / least_square)
    return factor * (length(largest_square, form) / length(least_square, form))
