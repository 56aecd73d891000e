"""Marking the locations near boxes: the segments of a face, or the covers of foreign balls."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Flags, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed
from dtolf_mpi.kernels.lanes import LANES, at_most, lane_count, spread
from dtolf_mpi.kernels.tree import Tree, leaf_mask, push_children, sibling_of, squares_to_box

_NO_LIMIT = 2**62


class Marks(NamedTuple):
    """A growing set of a tree's locations."""

    lanes: Ints  # (node,): the marked locations of a leaf, as a mask
    full: Flags  # (node,): whether all below it are marked
    found: Ints  # (leaf, 2): leaves and masks that the last search found
    stack: Indices


def no_marks(tree: Tree) -> Marks:
    nodes = len(tree.child)
    found = np.empty((len(tree.leaves), 2), np.int64)
    stack = np.empty(tree.depth + 2, np.int32)
    return Marks(np.zeros(nodes, np.int64), np.zeros(nodes, np.bool_), found, stack)


def marked(tree: Tree, marks: Marks) -> Ints:
    """The marked locations, in order."""
    leaves = tree.leaves[marks.lanes[tree.leaves] != 0]
    leaf, lane = np.nonzero(marks.lanes[leaves, None] >> np.arange(LANES) & 1)
    return tree.start[leaves[leaf]] + lane


@kernel
def mark_near_covers(
    tree: Tree, low: Floats, high: Floats, squares: Floats, nearest: Floats, marks: Marks
) -> None:
    """Mark every location that may be a neighbour of a point in a box, within the box's square.

    Beyond U(b), k = len(nearest) locations are strictly nearer to any such point. Rounding is
    monotone, so that holds for computed distances too.
    """
    for box in range(len(squares)):
        leaves = _find_unmarked(tree, low, high, box, squares[box], marks, _few(tree, len(nearest)))
        if leaves < 0:
            square = min(
                squares[box], _bound_k_distance(tree, low[box], high[box], nearest, marks.stack)
            )
            leaves = _find_unmarked(tree, low, high, box, square, marks, _NO_LIMIT)
        _mark(tree, marks, leaves)


@kernel
def mark_near_segments(
    tree: Tree,
    low: Floats,
    high: Floats,
    faces: int,
    stretch: float,
    margin: float,
    nearest: Floats,
    marks: Marks,
) -> None:
    """Mark the locations within U(b) * stretch + margin of each segment b, from the first `faces`.

    A segment that would mark many is halved instead, largest first, while `low` and `high` have
    room. The tree must hold k = len(nearest) locations.
    """
    segments, segment = faces, 0
    while segment < segments:
        reach = np.sqrt(_bound_k_distance(tree, low[segment], high[segment], nearest, marks.stack))
        square = (reach * stretch + margin) ** 2
        widest = 0
        for column in range(low.shape[1]):
            if (
                high[segment, column] - low[segment, column]
                > high[segment, widest] - low[segment, widest]
            ):
                widest = column
        middle = 0.5 * (low[segment, widest] + high[segment, widest])
        can_halve = (
            segments + 2 <= len(low) and low[segment, widest] < middle < high[segment, widest]
        )
        limit = _few(tree, len(nearest)) if can_halve else _NO_LIMIT
        leaves = _find_unmarked(tree, low, high, segment, square, marks, limit)
        if leaves >= 0:
            _mark(tree, marks, leaves)
        else:
            for half in range(segments, segments + 2):
                for column in range(low.shape[1]):
                    low[half, column], high[half, column] = (
                        low[segment, column],
                        high[segment, column],
                    )
            high[segments, widest] = low[segments + 1, widest] = middle
            segments += 2
        segment += 1


@helper
def _few(tree: Tree, k: int) -> int:
    """So many new marks cost less than a tighter bound would."""
    return k + min(3 * k + 128, len(tree.leaves) // 8)


@helper
def _bound_k_distance(
    tree: Tree, low: Floats, high: Floats, nearest: Floats, stack: Indices
) -> float:
    """U(b) squared: the k-th least, over the locations, of the distance to b's farthest corner."""
    nearest[:] = np.inf
    stack[0], waiting = 0, 1
    while waiting:
        waiting -= 1
        node = stack[waiting]
        at_least = 0.0
        for column in range(len(low)):
            below, above = (
                tree.low[node, column] - low[column],
                high[column] - tree.high[node, column],
            )
            at_least += max(below, above, 0.5 * (high[column] - low[column])) ** 2
        if at_least >= nearest[-1]:
            continue
        if tree.child[node]:
            column = tree.cut_column[node]
            waiting = push_children(tree, node, 0.5 * (low[column] + high[column]), stack, waiting)
            continue
        for point in range(tree.start[node], tree.stop[node]):
            square = 0.0
            for column in range(len(low)):
                value = tree.coordinates[column, point]
                square += max(value - low[column], high[column] - value) ** 2
            place = len(nearest) - 1
            if square < nearest[place]:
                while place and square < nearest[place - 1]:
                    nearest[place] = nearest[place - 1]
                    place -= 1
                nearest[place] = square
    return nearest[-1]


@helper
def _find_unmarked(
    tree: Tree, low: Floats, high: Floats, box: int, square: float, marks: Marks, limit: int
) -> int:
    """Fill `marks.found` and return its length, or -1 on meeting more than `limit` locations."""
    leaves = 0
    marks.stack[0], waiting = 0, 1
    while waiting:
        waiting -= 1
        node = marks.stack[waiting]
        if marks.full[node]:
            continue
        between = 0.0
        for column in range(low.shape[1]):
            below = tree.low[node, column] - high[box, column]
            gap = max(below, low[box, column] - tree.high[node, column], 0.0)
            between += gap * gap
        if between > square:
            continue
        if tree.child[node]:
            waiting = push_children(tree, node, 0.0, marks.stack, waiting)
            continue
        to_box = squares_to_box(tree.coordinates, signed(tree.start[node]), low, high, box)
        lanes = at_most(to_box, spread(square)) & leaf_mask(tree, node) & ~marks.lanes[node]
        marks.found[leaves, 0], marks.found[leaves, 1] = node, lanes
        leaves += lanes != 0
        limit -= lane_count(lanes)
        if limit < 0:
            return -1
    return leaves


@helper
def _mark(tree: Tree, marks: Marks, leaves: int) -> None:
    for number in range(leaves):
        node = marks.found[number, 0]
        marks.lanes[node] |= marks.found[number, 1]
        marks.full[node] = marks.lanes[node] == leaf_mask(tree, node)
        while node and marks.full[node] and marks.full[sibling_of(node)]:
            node = tree.parent[node]
            marks.full[node] = True
