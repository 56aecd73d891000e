"""The nearest locations of any points, one point at a time."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, splat, store
from dtolf_mpi.kernels.lists import (
    NO_INTS,
    ListSize,
    NeighbourLists,
    Rows,
    as_rows,
    offer,
    shorten,
    trim,
)
from dtolf_mpi.kernels.space import square_between
from dtolf_mpi.kernels.tree import Tree, leaf_mask, push_children, squares_to_point


class Workspace(NamedTuple):
    """The arrays of one point's search."""

    k: int
    heap: Floats  # the k least squares
    tie_heap: Ints  # as long as the longest list
    members: Rows  # their first rows decide which ties are kept
    weights: Ints  # (location,): the copies, if k counts rows
    point: Floats
    stack: Indices
    scanned: Floats

    @staticmethod
    def of(tree: Tree, size: ListSize, members: Rows, weights: Ints = NO_INTS) -> "Workspace":
        most = tree.locations + 1  # a larger k would only make the heaps larger
        heaps = np.empty(min(size.k, most)), np.empty(min(size.longest, most), np.int64)
        point, stack = np.empty(len(tree.coordinates)), np.empty(tree.depth + 2, np.int32)
        return Workspace(size.k, *heaps, as_rows(members), weights, point, stack, np.empty(LANES))

    @property
    def spare_entries(self) -> int:
        """How far a list may grow before it is shortened."""
        return 4 * len(self.tie_heap) + 16 * LANES


def find_nearest(
    tree: Tree, points: Array, size: ListSize, squares: Floats, members: Rows
) -> NeighbourLists:
    """List the k nearest locations of each (point, column) point, with their ties.

    `squares` has an upper bound for each point. It becomes the k-th square where k lie within it.
    """
    work = Workspace.of(tree, size, members)
    lists = NeighbourLists.with_room(
        len(points), len(points) * len(work.tie_heap) + work.spare_entries
    )
    if tree.locations:
        columns = np.array(points.T, np.float64, order="C")
        list_nearest(tree, columns, 0, len(points), False, squares, lists, work, work.spare_entries)
    return lists.without_room()


@kernel
def list_nearest(
    tree: Tree,
    columns: Floats,
    first: int,
    stop: int,
    are_own: bool,
    squares: Floats,
    lists: NeighbourLists,
    work: Workspace,
    spare: int,
) -> None:
    """Append the lists of the (column, point) points from `first` to `stop`.

    Where they `are_own`, they are the tree's locations, and none lists itself.
    """
    heap, stack, point = work.heap, work.stack, work.point
    for query in range(first, stop):
        for place in range(len(heap)):
            heap[place] = squares[query]
        for column in range(len(point)):
            point[column] = columns[column, query]
        start = end = unsigned(lists.offsets[query])
        stack[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = unsigned(stack[waiting])
            if square_between(tree.space, point, point, tree.low[node], tree.high[node]) > heap[0]:
                continue
            if tree.child[node]:
                waiting = push_children(tree, node, point[tree.cut_column[node]], stack, waiting)
                continue
            if signed(end - start) + LANES > spare:
                end = _drop_beaten(lists, start, end, work)
            leaf_start = signed(tree.start[node])
            scanned = squares_to_point(tree, leaf_start, columns, query)
            store(work.scanned, 0, scanned)
            hits = at_most(scanned, splat(heap[0])) & leaf_mask(tree, node)
            while hits:
                lane = first_lane(hits)
                hits &= hits - 1
                if not are_own or leaf_start + lane != query:
                    square = work.scanned[unsigned(lane)]
                    offer(heap, square)
                    lists.others[end], lists.squares[end] = leaf_start + lane, square
                    end += unsigned(1)
        end, square = _drop_beaten(lists, start, end, work), heap[0]
        if len(work.weights) and square >= 0:
            wanted = work.k + 1 - work.weights[query]
            square, end = trim(lists, start, end, wanted, work.weights, square)
        lists.offsets[query + 1], squares[query] = end, square


@helper
def _drop_beaten(lists: NeighbourLists, start: int, stop: int, work: Workspace) -> int:
    """Drop the entries beyond the k-th square, and the ties that do not fit. Returns the stop."""
    end = start
    for entry in range(start, stop):
        lists.others[end], lists.squares[end] = lists.others[entry], lists.squares[entry]
        end += unsigned(lists.squares[entry] <= work.heap[0])
    return shorten(lists, start, end, work.members, work.tie_heap)
