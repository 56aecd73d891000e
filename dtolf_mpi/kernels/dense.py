"""Showing that a location's k-distance is small, which is much quicker than finding it."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats, Indices
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, lane_count, splat, to_keys
from dtolf_mpi.kernels.lists import SKIP
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    push_children,
    sibling_of,
    square_across,
    squares_to_box,
    squares_to_point,
)


def skip_dense(tree: Tree, k: int, floor: float, squares: Floats) -> None:
    """Put SKIP in `squares` for locations that have k others at squares strictly below `floor`."""
    key: Any = np.int32((np.float64(floor).view(np.int64) >> 32) - 1)  # so its squares are less
    stack, counts = np.empty(tree.depth + 2, np.int32), np.empty(LANES, np.int32)
    _skip_dense(tree, k, floor, key, stack, counts, squares)


@kernel
def _skip_dense(
    tree: Tree, k: int, floor: float, key: int, stack: Indices, counts: Indices, squares: Floats
) -> None:
    for leaf in tree.leaves:
        start = signed(tree.start[leaf])
        counts[:] = 0
        left, inner = _count(tree, start, leaf_mask(tree, leaf), leaf, k, key, counts), signed(leaf)
        while inner and left:
            stack[0], waiting, inner = sibling_of(inner), 1, tree.parent[unsigned(inner)]
            if square_across(tree, leaf, stack[0]) > floor:
                continue
            while waiting and left:
                waiting -= 1
                node = unsigned(stack[waiting])
                to_box = squares_to_box(tree, start, tree.low, tree.high, node)
                queries = at_most(to_keys(to_box), splat(key)) & left
                if queries and tree.child[node]:
                    value = tree.coordinates[tree.cut_column[node], start + first_lane(queries)]
                    waiting = push_children(tree, node, value, stack, waiting)
                elif queries:
                    left = left & ~queries | _count(tree, start, queries, node, k, key, counts)
        for lane in range(tree.stop[leaf] - start):
            if counts[lane] > k:  # a location counts itself too
                squares[start + lane] = SKIP


@helper
def _count(
    tree: Tree, start: int, queries: int, leaf: int, k: int, key: int, counts: Indices
) -> int:
    """Count a leaf's points that are near each of the `queries`. Returns those that need more."""
    first, present, left = signed(tree.start[leaf]), leaf_mask(tree, leaf), 0
    while queries:
        lane = first_lane(queries)
        queries &= queries - 1
        keys = to_keys(squares_to_point(tree, first, tree.coordinates, start + lane))
        counts[unsigned(lane)] += lane_count(at_most(keys, splat(key)) & present)
        left |= signed(counts[unsigned(lane)] <= k) << lane
    return left
