"""The nearest locations of points that are not in the tree, one point at a time."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices
from dtolf_mpi.kernels.jit import kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, splat, store
from dtolf_mpi.kernels.lists import Fits, Neighbours, always_fits
from dtolf_mpi.kernels.space import square_between
from dtolf_mpi.kernels.tiles import offer
from dtolf_mpi.kernels.tree import Tree, leaf_mask, push_children, squares_to_point


def find_nearest(
    tree: Tree, points: Array, count: int, bounds: Floats, fits: Fits = always_fits
) -> tuple[Neighbours, Floats]:
    """For each point, the `count` nearest locations within its bound, and all that tie.

    Also returns the bounds, each lowered to the last square where so many were found.
    """
    points, bounds = np.array(points, np.float64, order="C"), bounds.copy()
    count = min(count, LANES * len(tree.leaves) + 1)
    lists = Neighbours.with_room(len(points), len(points) * count + 256)
    work = np.empty(count), np.empty(tree.depth + 2, np.int32), np.empty(LANES)
    done, columns = 0 if len(tree.leaves) else len(points), points.T.copy()
    while (done := _find(tree, points, columns, bounds, lists, work, done)) < len(points):
        lists = lists.enlarged(0, points, fits)
    return lists.without_room(), bounds


@kernel
def _find(
    tree: Tree,
    points: Floats,
    columns: Floats,
    bounds: Floats,
    lists: Neighbours,
    work: tuple[Floats, Indices, Floats],
    done: int,
) -> int:
    """Go on from point `done`, until the lists are full. Returns the points done."""
    heap, stack, scanned = work
    for query in range(done, len(points)):
        for place in range(len(heap)):
            heap[place] = bounds[query]
        point, stop, stack[0], waiting = points[query], lists.offsets[query], 0, 1
        while waiting:
            waiting -= 1
            node = unsigned(stack[waiting])
            if square_between(tree.space, point, point, tree.low[node], tree.high[node]) > heap[0]:
                continue
            if tree.child[node]:
                waiting = push_children(tree, node, point[tree.cut_column[node]], stack, waiting)
                continue
            if stop + LANES > len(lists.others):
                return query
            first = signed(tree.start[node])
            squares = squares_to_point(tree, first, columns, query)
            store(scanned, 0, squares)
            hits = at_most(squares, splat(heap[0])) & leaf_mask(tree, node)
            while hits:
                lane = first_lane(hits)
                hits &= hits - 1
                offer(heap, scanned[lane])
                lists.others[stop], lists.squares[stop] = first + lane, scanned[lane]
                stop += 1
        end = lists.offsets[query]
        for entry in range(end, stop):
            lists.others[end], lists.squares[end] = lists.others[entry], lists.squares[entry]
            end += lists.squares[entry] <= heap[0]
        lists.offsets[query + 1], bounds[query] = end, heap[0]
    return len(points)
