"""All pairs within a distance, inside one tree or between two."""

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, load, splat, store
from dtolf_mpi.kernels.pairs import PairBuffer, record
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    push_children,
    sibling_of,
    square_across,
    squares_to_box,
    squares_to_point,
)

OVERSHOOT = LANES * LANES  # the most pairs that one step records


@kernel
def join_trees(
    queries: Tree,
    targets: Tree,
    same: bool,
    limit: float,
    reaches: Floats,
    stack: Indices,
    scanned: Floats,
    place: Ints,
    found: PairBuffer,
) -> int:
    """Record each pair whose square is at most `limit`, once, and return how many.

    If `reaches` is not empty, it gives each query its own limit, and ends in LANES of padding.
    To resume, `place` holds the number of query leaves begun, and of target nodes on the stack.
    """
    begun, waiting, size = place[0], place[1], 0
    while size < found.room and (waiting or begun < len(queries.leaves)):
        if not waiting:
            stack[0], waiting = 0, 1
            if same:
                waiting = _stack_later_nodes(queries, queries.leaves[begun], limit, stack)
            begun += 1
        leaf, waiting = queries.leaves[begun - 1], waiting - 1
        start, node = signed(queries.start[leaf]), unsigned(stack[waiting])
        to_box = squares_to_box(queries, start, targets.low, targets.high, node)
        limits = load(reaches, start) if len(reaches) else splat(limit)
        lanes = at_most(to_box, limits) & leaf_mask(queries, leaf)
        if lanes and targets.child[node]:
            value = queries.coordinates[targets.cut_column[node], start + first_lane(lanes)]
            waiting = push_children(targets, node, value, stack, waiting)
            continue
        first, present = signed(targets.start[node]), leaf_mask(targets, node) if lanes else 0
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            squares = squares_to_point(targets, first, queries.coordinates, start + lane)
            reach = reaches[unsigned(start + lane)] if len(reaches) else limit
            hits = at_most(squares, splat(reach)) & present
            if same and first == start:
                hits &= -2 << lane
            if hits:
                store(scanned, 0, squares)
            while hits:
                hit = first_lane(hits)
                hits &= hits - 1
                size = record(found, size, start + lane, first + hit, scanned[hit])
    place[0], place[1] = begun, waiting
    return size


@helper
def _stack_later_nodes(tree: Tree, leaf: int, limit: float, stack: Indices) -> int:
    """Stack the subtrees in reach that follow a leaf in tree order, and the leaf itself on top."""
    waiting, node = 0, signed(leaf)
    while node:
        square = square_across(tree, leaf, sibling_of(node))
        stack[unsigned(waiting)] = sibling_of(node)
        waiting += node & (square <= limit)  # a lower child is odd
        node = tree.parent[unsigned(node)]
    stack[waiting] = leaf
    return waiting + 1
