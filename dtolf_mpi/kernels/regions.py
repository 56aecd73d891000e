"""Marking the locations near boxes: the segments of a face, or the covers of foreign balls.

The *witnesses* of a box b are the k locations with the least distance to their farthest corner of
b. U(b) is the largest of those k distances, so it bounds the k-distance of any point in b.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Flags, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed
from dtolf_mpi.kernels.lanes import LANES, at_most, lane_count, larger, splat
from dtolf_mpi.kernels.space import (
    grown,
    is_euclidean,
    square_between,
    sums_squares,
    term,
)
from dtolf_mpi.kernels.tree import Tree, leaf_mask, push_children, sibling_of, squares_to_box

_NO_LIMIT = 2**62


class Marks(NamedTuple):
    """A growing set of a tree's locations, and scratch arrays for the searches that add to it."""

    lanes: Ints  # (node,): the marked locations of a leaf, as a mask
    full: Flags  # (node,): whether all below it are marked
    found: Ints  # (entry, 2): leaves and masks that are about to be marked
    few: int  # marking up to this many locations is cheaper than finding a tighter bound
    witnesses: Indices  # (k,), as a heap with the farthest on top
    witness_squares: Floats
    corner: Floats  # (1, column)
    stack: Indices
    steps: Ints  # (1,): the nodes and points that searches have looked at


def no_marks(tree: Tree, k: int) -> Marks:
    nodes, few = len(tree.child), k + min(3 * k + 128, len(tree.leaves) // 8)
    return Marks(
        np.zeros(nodes, np.int64),
        np.zeros(nodes, np.bool_),
        np.empty((len(tree.leaves) + few + 2, 2), np.int64),
        few,
        np.zeros(k, np.int32),
        np.empty(k),
        np.empty((1, len(tree.coordinates))),
        np.empty(tree.depth + 2, np.int32),
        np.zeros(1, np.int64),
    )


def marked(tree: Tree, marks: Marks) -> Ints:
    """The marked locations, in order."""
    leaves = tree.leaves[marks.lanes[tree.leaves] != 0]
    leaf, lane = np.nonzero(marks.lanes[leaves, None] >> np.arange(LANES) & 1)
    return tree.start[leaves[leaf]] + lane


@kernel
def mark_near_covers(tree: Tree, low: Floats, high: Floats, squares: Floats, marks: Marks) -> None:
    """Mark each location within `squares[b]` of a box b that may be a neighbour of a point in b.

    A location farther than U(b) from b may be skipped: the k witnesses are strictly nearer to any
    point in b. Rounding is monotone, so that holds for computed distances too.
    """
    for box in range(len(squares)):
        found, room = _find_unmarked(tree, low, high, box, squares[box], marks, 0, marks.few)
        if room < 0:
            square = min(squares[box], _find_witnesses(tree, low[box], high[box], marks))
            found, _ = _find_unmarked(tree, low, high, box, square, marks, 0, _NO_LIMIT)
        _mark(tree, marks, found)


@kernel
def mark_near_segments(
    tree: Tree,
    low: Floats,
    high: Floats,
    faces: int,
    stretch: float,
    margin: float,
    on_sphere: bool,
    most_steps: int,
    marks: Marks,
) -> None:
    """Mark the unsafe locations: those that may be neighbours of a point beyond some segment.

    A location is safe from a segment if, from every point of it, it is `margin` farther than the k
    witnesses. The segments start as the first `faces` boxes. One that would mark many is halved
    instead, largest first, while `low` and `high` have room and `most_steps` are not spent. The
    tree must hold k locations. If `on_sphere`, segments that miss the unit sphere are skipped.
    """
    segments, segment = faces, 0
    while segment < segments:
        if on_sphere and _misses_sphere(low[segment], high[segment]):
            segment += 1
            continue
        widest, width = 0, 0.0
        for column in range(low.shape[1]):
            if high[segment, column] - low[segment, column] > width:
                widest, width = column, high[segment, column] - low[segment, column]
        start, stop = low[segment, widest], high[segment, widest]
        middle = 0.5 * (start + stop)
        can_halve = segments + 2 <= len(low) and start < middle < stop
        room = marks.few if can_halve and marks.steps[0] < most_steps else _NO_LIMIT
        if is_euclidean(tree.space):
            done = _mark_corners(tree, low[segment], high[segment], stretch, margin, marks, room)
        else:
            done = _mark_around(tree, low, high, segment, stretch, margin, marks, room)
        if not done:
            for half in range(segments, segments + 2):
                for column in range(low.shape[1]):
                    low[half, column] = low[segment, column]
                    high[half, column] = high[segment, column]
            high[segments, widest] = low[segments + 1, widest] = middle
            segments += 2
        segment += 1


@helper
def _misses_sphere(low: Floats, high: Floats) -> bool:
    nearest, farthest = 0.0, 0.0
    for column in range(len(low)):
        nearest += larger(larger(low[column], -high[column]), 0.0) ** 2
        farthest += larger(-low[column], high[column]) ** 2
    return nearest > 1 + 1e-12 or farthest < 1 - 1e-12


@helper
def _mark_around(
    tree: Tree,
    low: Floats,
    high: Floats,
    segment: int,
    stretch: float,
    margin: float,
    marks: Marks,
    room: int,
) -> bool:
    """Mark all within U(b) + margin of segment b, in any space. False if they exceed `room`."""
    reach = _find_witnesses(tree, low[segment], high[segment], marks)
    reach = np.sqrt(reach) if sums_squares(tree.space) else reach
    square = term(tree.space, reach + margin) * stretch
    found, room = _find_unmarked(tree, low, high, segment, square, marks, 0, room)
    if room >= 0:
        _mark(tree, marks, found)
    return room >= 0


@helper
def _mark_corners(
    tree: Tree, low: Floats, high: Floats, stretch: float, margin: float, marks: Marks, room: int
) -> bool:
    """Mark the ball around each corner that holds the witnesses. False if that exceeds `room`.

    For a location p and a witness w, |b - p|^2 - |b - w|^2 is linear in b. So if it exceeds
    (U + margin)^2 - U^2 at every corner, it does so on all of the segment, where |b - w| <= U.
    There p is then more than `margin` farther than w.
    """
    slack = margin * (2 * np.sqrt(_find_witnesses(tree, low, high, marks)) + margin)
    flat, found = 0, 0
    for column in range(len(low)):
        flat |= signed(low[column] == high[column]) << column
    for sides in range(1 << len(low)):
        if sides & flat:
            continue
        for column in range(len(low)):
            marks.corner[0, column] = high[column] if sides >> column & 1 else low[column]
        square = 0.0
        for witness in marks.witnesses:
            square = larger(square, _to_far_corner(tree, witness, marks.corner[0], marks.corner[0]))
        square = (square + slack) * stretch
        found, room = _find_unmarked(
            tree, marks.corner, marks.corner, 0, square, marks, found, room
        )
        if room < 0:
            return False
        if room > marks.few:  # unlimited: mark now, as `marks.found` holds only one such search
            _mark(tree, marks, found)
            found = 0
    _mark(tree, marks, found)
    return True


@helper
def _to_far_corner(tree: Tree, point: int, low: Floats, high: Floats) -> float:
    """Return the square to a box's farthest corner. Wrapping only shortens it, so it is a bound."""
    square = 0.0
    for column in range(len(low)):
        value = tree.coordinates[column, point]
        square = grown(tree.space, square, larger(value - low[column], high[column] - value))
    return square


@helper
def _find_witnesses(tree: Tree, low: Floats, high: Floats, marks: Marks) -> float:
    """Find the k witnesses of a box b. Returns U(b) as a square, or infinity if there are fewer."""
    witnesses, squares = marks.witnesses, marks.witness_squares
    for place in range(len(squares)):
        squares[place] = np.inf
    marks.stack[0], waiting = 0, 1
    while waiting:
        waiting -= 1
        node = marks.stack[waiting]
        marks.steps[0] += 1
        if _at_least(tree, node, low, high) >= squares[0]:
            continue
        child = tree.child[node]
        if child:
            # The nearer child goes on top. The cut alone would mislead along a slanted line.
            upper_first = _at_least(tree, child + 1, low, high) < _at_least(tree, child, low, high)
            marks.stack[waiting], marks.stack[waiting + 1] = (
                child + 1 - upper_first,
                child + upper_first,
            )
            waiting += 2
            continue
        marks.steps[0] += LANES // 2
        for point in range(tree.start[node], tree.stop[node]):
            square = _to_far_corner(tree, point, low, high)
            if square < squares[0]:
                _replace_farthest(squares, witnesses, square, point)
    return squares[0]


@helper
def _at_least(tree: Tree, node: int, low: Floats, high: Floats) -> float:
    """A lower bound on `_to_far_corner` for the locations under a node."""
    square = 0.0
    for column in range(len(low)):
        below, above = tree.low[node, column] - low[column], high[column] - tree.high[node, column]
        step = larger(larger(below, above), 0.5 * (high[column] - low[column]))
        square = grown(tree.space, square, step)
    return square


@helper
def _replace_farthest(squares: Floats, witnesses: Indices, square: float, point: int) -> None:
    place, child = 0, 1
    while child < len(squares):
        child += squares[min(child + 1, len(squares) - 1)] > squares[child]
        if squares[child] <= square:
            break
        squares[place], witnesses[place] = squares[child], witnesses[child]
        place, child = child, 2 * child + 1
    squares[place], witnesses[place] = square, point


@helper
def _find_unmarked(
    tree: Tree,
    low: Floats,
    high: Floats,
    box: int,
    square: float,
    marks: Marks,
    found: int,
    room: int,
) -> tuple[int, int]:
    """Append the unmarked locations within `square` of a box to `marks.found`.

    Returns its new length and the `room` left. The search stops once that is negative.
    """
    marks.stack[0], waiting = 0, 1
    while waiting and room >= 0:
        waiting -= 1
        node = marks.stack[waiting]
        marks.steps[0] += 1
        between = square_between(tree.space, tree.low[node], tree.high[node], low[box], high[box])
        if between > square or marks.full[node]:
            continue
        if tree.child[node]:
            waiting = push_children(tree, node, 0.0, marks.stack, waiting)
            continue
        to_box = squares_to_box(tree, signed(tree.start[node]), low, high, box)
        lanes = at_most(to_box, splat(square)) & leaf_mask(tree, node) & ~marks.lanes[node]
        marks.found[found, 0], marks.found[found, 1] = node, lanes
        found += lanes != 0
        room -= lane_count(lanes)
    return found, room


@helper
def _mark(tree: Tree, marks: Marks, found: int) -> None:
    for entry in range(found):
        node = marks.found[entry, 0]
        marks.lanes[node] |= marks.found[entry, 1]
        marks.full[node] = marks.lanes[node] == leaf_mask(tree, node)
        while node and marks.full[node] and marks.full[sibling_of(node)]:
            node = tree.parent[node]
            marks.full[node] = True
