"""Walking outward from a leaf, to find candidates for each of its queries.

Each query keeps a bound on its squared k-distance, and every point that it meets within the bound
is a candidate of its own. Bounds shrink as candidates come in. They are keys, rounded up, so they
only filter.
"""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.gather import note_near
from dtolf_mpi.kernels.jit import helper, signed, unsigned
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    greatest_of_keys,
    larger,
    load,
    smaller,
    splat,
    store,
    to_keys,
    to_shorts,
    where_at_most,
)
from dtolf_mpi.kernels.selection import (
    ALL_PASSES,
    Candidates,
    bisect,
    last_keys,
    select,
    short_keys,
    sort_in,
)
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    push_children,
    sibling_of,
    square_across,
    squares_to_box,
    squares_to_point,
)

_BATCH = 6  # rows of candidates that are worth a pass through the sorting chain
_LONGEST_CHAIN = 48  # for a larger k, bisecting is quicker
_ROUGH_PASSES = 6  # of bisecting, while more candidates may come


class Walk(NamedTuple):
    """The state of one leaf's walk."""

    candidates: Candidates
    wanted: int  # k + 1, since a query meets itself too
    best: Indices  # (place, lane): the least keys so far, if a chain sorts them
    bounds: Indices  # (lane,), as keys; negative for a lane that seeks nothing
    filled: Ints  # (lane,): the next flat position
    scanned: Floats  # (lane, point of a leaf)
    hits: Ints  # (lane,): a bit for each point of the scanned leaf that is within the bound
    stack: Indices

    @staticmethod
    def blank(k: int, rows: int, depth: int) -> "Walk":
        candidates = Candidates.empty(rows, share_rows=False)
        candidates.squares.fill(np.inf)
        return Walk(
            candidates,
            k + 1,
            np.empty((k + 1) * LANES if k <= _LONGEST_CHAIN else 0, np.int32),
            np.empty(LANES, np.int32),
            np.empty(LANES, np.int64),
            np.empty(LANES * LANES),
            np.empty(LANES, np.int64),
            np.empty(depth + 2, np.int32),
        )


@helper
def walk_from(tree: Tree, leaf: int, walk: Walk, near: Indices) -> int:
    """Select candidates within `walk.bounds`. Returns their rows, or -1 if they do not fit."""
    start, found = signed(tree.start[leaf]), walk.candidates
    rows = signed(tree.stop[leaf] - start)
    for row in range(rows):
        store(
            found.squares, row * LANES, squares_to_point(tree, start, tree.coordinates, start + row)
        )
        store(found.others, row * LANES, splat(np.int32(start + row)))
    reach, known_rows = _tighten(walk, 0, rows, _ROUGH_PASSES), rows

    inner = signed(leaf)
    while inner:
        sibling = sibling_of(inner)
        inner = tree.parent[unsigned(inner)]
        if square_across(tree, leaf, sibling) > reach:
            continue
        walk.stack[0], waiting = sibling, 1
        while waiting:
            waiting -= 1
            node = unsigned(walk.stack[waiting])
            to_box = squares_to_box(tree, start, tree.low, tree.high, node)
            queries = at_most(to_keys(to_box), load(walk.bounds, 0))
            if not queries:
                continue
            if tree.child[node]:
                value = tree.coordinates[tree.cut_column[node], start + first_lane(queries)]
                waiting = push_children(tree, node, value, walk.stack, waiting)
                continue
            if (rows + LANES + 1) * LANES > len(found.others):
                return -1
            filled = _scan(tree, start, queries, node, walk)
            if not filled:
                continue
            rows = max(rows, filled)
            note_near(near, node)
            if rows - known_rows >= (_BATCH if len(walk.best) else walk.wanted // 4):
                reach, known_rows = _tighten(walk, known_rows, rows, _ROUGH_PASSES), rows
    _tighten(walk, known_rows, rows, ALL_PASSES)
    bounds = load(walk.bounds, 0)
    for row in range(rows):
        keys = to_keys(load(found.squares, row * LANES))
        store(found.shorts, row * LANES, to_shorts(keys - bounds, 0))
    select(found, rows, splat(np.int16(0)))
    return rows


@helper
def _scan(tree: Tree, start: int, queries: int, leaf: int, walk: Walk) -> int:
    """Add the points of `leaf` within the bounds of `queries`. Returns the rows that they fill."""
    first, present = signed(tree.start[leaf]), leaf_mask(tree, leaf)
    # All the arithmetic comes first, so that no branch below waits for it.
    found = 0
    while queries:
        lane = first_lane(queries)
        queries &= queries - 1
        squares = squares_to_point(tree, first, tree.coordinates, start + lane)
        store(walk.scanned, lane * LANES, squares)
        hits = at_most(to_keys(squares), splat(walk.bounds[unsigned(lane)])) & present
        walk.hits[unsigned(lane)] = hits
        found |= signed(hits != 0) << lane
    end = 0
    while found:
        lane = first_lane(found)
        found &= found - 1
        hits, position = walk.hits[unsigned(lane)], walk.filled[unsigned(lane)]
        while hits:
            point = first_lane(hits)
            hits &= hits - 1
            square = walk.scanned[unsigned(lane * LANES + point)]
            walk.candidates.squares[unsigned(position)] = square
            walk.candidates.others[unsigned(position)] = first + point
            position += LANES
        walk.filled[unsigned(lane)] = position
        end = max(end, position)
    return end // LANES


@helper
def _tighten(walk: Walk, start: int, stop: int, passes: int) -> float:
    """Shrink the bounds, now that the rows from `start` on are in. Returns the largest."""
    bounds = load(walk.bounds, 0)
    if len(walk.best):
        bounds = smaller(bounds, sort_in(walk.candidates.squares, start, stop, walk.best))
    elif stop >= walk.wanted:
        bounds = _bisected(walk.candidates, stop, walk.wanted, bounds, passes)
    for lane in range(LANES):
        walk.filled[lane] = stop * LANES + lane
    store(walk.bounds, 0, bounds)
    return greatest_of_keys(bounds)


@helper
def _bisected(found: Candidates, rows: int, wanted: int, bounds: Any, passes: int) -> Any:
    """Lower each lane's bound to its `wanted`-th key, where it has so many candidates.

    A bound may be far off, so the lane's largest candidate is the base. No candidate then has a
    short key above 0, and a result of 1 means that there are too few.
    """
    zero = largest = splat(np.int32(0))
    for row in range(rows):
        keys = to_keys(load(found.squares, row * LANES))
        largest = larger(largest, where_at_most(keys, bounds, keys, zero))
    for row in range(rows):
        keys = to_keys(load(found.squares, row * LANES))
        store(found.shorts, row * LANES, short_keys(keys, largest))
    high = bisect(found.shorts, rows, wanted, splat(np.int16(1)), passes)
    return where_at_most(high, splat(np.int16(0)), last_keys(high, largest, bounds), bounds)
