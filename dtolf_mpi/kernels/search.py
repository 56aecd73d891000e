"""The nearest neighbours of a tree's own locations, for the 16 queries of a leaf at a time.

Each query keeps a bound on its squared k-distance, and every point that it meets within the bound
is a candidate. Bounds shrink as candidates pass through a branch-free sorting chain, all lanes at
once. The chain works on 32-bit keys and rounds its bounds up, so it only filters: the float64
squares decide at the end.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    greatest,
    greatest_of_keys,
    larger,
    load,
    shift_in_at_most,
    smaller,
    splat,
    store,
    to_keys,
    without_first,
)
from dtolf_mpi.kernels.lists import (
    NO_INTS,
    NO_MEMBERS,
    SKIP,
    ListSize,
    NeighbourLists,
    Rows,
    shorten,
    trim,
)
from dtolf_mpi.kernels.nearest import Workspace, list_nearest
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    push_children,
    sibling_of,
    square_across,
    squares_to_box,
    squares_to_point,
)

NEAR_LEAVES = 31

_LAST_KEY = 0x7FEFFFFF  # the key of UNBOUNDED
_BATCH = 6  # rows of candidates that are worth a pass through the chain
_MOST_ROWS = 4096  # of candidates, unless k is large


class _Candidates(NamedTuple):
    """The state of one leaf's search. Tables are (row, lane), flattened."""

    bounds: Indices  # (lane,), as keys
    best: Indices  # the k + 1 least keys; a query meets itself too
    squares: Floats  # of the candidates, or infinity
    others: Indices
    filled: Ints  # (lane,): the next flat position
    scanned: Floats  # (lane, point of a leaf)
    hits: Ints
    stack: Indices
    within: Indices  # (row // 32, lane): a bit for each candidate within the final bound


def tree_graph(
    tree: Tree,
    size: ListSize,
    squares: Floats,
    members: Rows = NO_MEMBERS,
    copies: Ints = NO_INTS,
) -> tuple[NeighbourLists, Indices]:
    """List each location's k nearest other locations, with their ties.

    Given `copies`, k counts rows instead, the location's own included. `squares` holds an upper
    bound on each squared k-distance, or SKIP; a bound becomes the exact value where k lie within
    it. Also returns, for each leaf, the leaves that may hold its neighbours: a count and then
    their nodes, cut off at NEAR_LEAVES.
    """
    work = Workspace.of(tree, size, members, copies)
    done, rows = 0, 256 + 16 * len(work.heap)
    most_rows = max(rows, _MOST_ROWS)
    places = int(np.count_nonzero(squares >= 0)) * len(work.tie_heap)
    lists = NeighbourLists.with_room(len(squares), places + max(most_rows, work.spare_entries))
    near = np.empty((len(tree.leaves), 1 + NEAR_LEAVES), np.int32)
    while True:
        blank = _blank_candidates(len(work.heap), rows, tree.depth)
        if (done := _search(tree, work, squares, lists, near, blank, done)) == len(tree.leaves):
            return lists, near
        if rows < most_rows:
            rows = min(2 * rows, most_rows)
            continue
        # From a far point, very many squares have one key. The slower search tells them apart.
        leaf = tree.leaves[done]
        own = int(tree.start[leaf]), int(tree.stop[leaf])
        list_nearest(tree, tree.coordinates, *own, True, squares, lists, work, work.spare_entries)
        near[done, 0], done = NEAR_LEAVES + 1, done + 1


def _blank_candidates(k: int, rows: int, depth: int) -> _Candidates:
    return _Candidates(
        np.empty(LANES, np.int32),
        np.empty((k + 1) * LANES, np.int32),
        np.full(rows * LANES, np.inf),
        np.zeros(rows * LANES, np.int32),
        np.empty(LANES, np.int64),
        np.empty(LANES * LANES),
        np.empty(LANES, np.int64),
        np.empty(depth + 2, np.int32),
        np.empty((rows // 32 + 2) * LANES, np.int32),
    )


@kernel
def _search(
    tree: Tree,
    work: Workspace,
    squares: Floats,
    lists: NeighbourLists,
    near: Indices,
    candidates: _Candidates,
    done: int,
) -> int:
    """Search from leaf `done` on, up to one whose candidates overflow. Returns the leaves done."""
    for number in range(done, len(tree.leaves)):
        leaf = tree.leaves[number]
        start, count = signed(tree.start[leaf]), tree.stop[leaf] - tree.start[leaf]
        store(candidates.scanned, 0, splat(SKIP))
        for lane in range(unsigned(count)):
            candidates.scanned[lane] = squares[unsigned(start) + lane]
        store(candidates.bounds, 0, to_keys(load(candidates.scanned, 0)))
        rows = 0
        if greatest(load(candidates.scanned, 0)) >= 0:
            rows = _find_candidates(tree, leaf, len(work.heap), candidates, near[number])
        if rows < 0:
            return number
        _select(candidates, rows)
        for lane in range(count):
            _list_neighbours(start + lane, lane, rows, work, candidates, squares, lists)
        for row in range(rows):
            store(candidates.squares, row * LANES, splat(np.inf))
    return len(tree.leaves)


@helper
def _find_candidates(tree: Tree, leaf: int, k: int, candidates: _Candidates, near: Indices) -> int:
    """Walk outward from a leaf. Returns the rows of candidates, or -1 if they overflow."""
    start = signed(tree.start[leaf])
    rows = signed(tree.stop[leaf] - start)
    for place in range(k + 1):
        store(candidates.best, place * LANES, splat(np.int32(_LAST_KEY)))
    for row in range(rows):
        store(
            candidates.squares,
            row * LANES,
            squares_to_point(tree, start, tree.coordinates, start + row),
        )
        store(candidates.others, row * LANES, splat(np.int32(start + row)))
    reach = _tighten(candidates, k, 0, rows)
    sorted_rows = rows
    near[0], near[1] = 1, leaf

    inner = signed(leaf)
    while inner:
        sibling = sibling_of(inner)
        inner = tree.parent[unsigned(inner)]
        if square_across(tree, leaf, sibling) > reach:
            continue
        candidates.stack[0], waiting = sibling, 1
        while waiting:
            waiting -= 1
            node = unsigned(candidates.stack[waiting])
            to_box = squares_to_box(tree, start, tree.low, tree.high, node)
            queries = at_most(to_keys(to_box), load(candidates.bounds, 0))
            if not queries:
                continue
            if tree.child[node]:
                value = tree.coordinates[tree.cut_column[node], start + first_lane(queries)]
                waiting = push_children(tree, node, value, candidates.stack, waiting)
                continue
            if (rows + LANES + 1) * LANES > len(candidates.squares):
                return -1
            filled = _scan(tree, start, queries, node, candidates)
            if not filled:
                continue
            rows = max(rows, filled)
            near[0] += 1
            near[min(near[0], NEAR_LEAVES)] = node
            if rows - sorted_rows >= _BATCH:
                reach = _tighten(candidates, k, sorted_rows, rows)
                sorted_rows = rows
    _tighten(candidates, k, sorted_rows, rows)
    return rows


@helper
def _scan(tree: Tree, start: int, queries: int, leaf: int, candidates: _Candidates) -> int:
    """Add the points of `leaf` within the bounds of `queries`. Returns the rows that they fill."""
    first, present = signed(tree.start[leaf]), leaf_mask(tree, leaf)
    # All the arithmetic comes first, so that no branch below waits for it.
    found = 0
    while queries:
        lane = first_lane(queries)
        queries &= queries - 1
        squares = squares_to_point(tree, first, tree.coordinates, start + lane)
        store(candidates.scanned, lane * LANES, squares)
        hits = at_most(to_keys(squares), splat(candidates.bounds[unsigned(lane)])) & present
        candidates.hits[unsigned(lane)] = hits
        found |= signed(hits != 0) << lane
    end = 0
    while found:
        lane = first_lane(found)
        found &= found - 1
        hits, position = candidates.hits[unsigned(lane)], candidates.filled[unsigned(lane)]
        while hits:
            point = first_lane(hits)
            hits &= hits - 1
            candidates.squares[unsigned(position)] = candidates.scanned[
                unsigned(lane * LANES + point)
            ]
            candidates.others[unsigned(position)] = first + point
            position += LANES
        candidates.filled[unsigned(lane)] = position
        end = max(end, position)
    return end // LANES


@helper
def _tighten(candidates: _Candidates, k: int, start: int, stop: int) -> float:
    """Sort rows of candidates into the best keys, and shrink the bounds. Returns the largest."""
    for row in range(start, stop, 2):  # a row past the end is blank, and changes nothing
        a = to_keys(load(candidates.squares, row * LANES))
        b = to_keys(load(candidates.squares, (row + 1) * LANES))
        for place in range(min(k + 1, row + 2)):
            held = load(candidates.best, place * LANES)
            held, a = smaller(held, a), larger(held, a)
            held, b = smaller(held, b), larger(held, b)
            store(candidates.best, place * LANES, held)
    for lane in range(LANES):
        candidates.filled[lane] = stop * LANES + lane
    bounds = smaller(load(candidates.bounds, 0), load(candidates.best, k * LANES))
    store(candidates.bounds, 0, bounds)
    return greatest_of_keys(bounds)


@helper
def _select(candidates: _Candidates, rows: int) -> None:
    limits = load(candidates.bounds, 0)
    for word in range((rows + 63) // 64 * 2):
        bits = splat(np.int32(0))
        for row in range(min(32 * word + 32, rows) - 1, 32 * word - 1, -1):
            bits = shift_in_at_most(bits, to_keys(load(candidates.squares, row * LANES)), limits)
        store(candidates.within, word * LANES, bits)


@helper
def _list_neighbours(
    query: int,
    lane: int,
    rows: int,
    work: Workspace,
    candidates: _Candidates,
    squares: Floats,
    lists: NeighbourLists,
) -> None:
    """Append a query's list and set its k-distance."""
    start = stop = unsigned(lists.offsets[query])
    k, weights, farthest = work.k, work.weights, 0.0
    itself = 1 << lane  # the query's own leaf fills the first rows
    for first in range(0, rows, 64):  # mostly once, so the loop below runs a predictable k times
        place = unsigned(first // 32 * LANES + lane)
        low, high = candidates.within[place], candidates.within[place + unsigned(LANES)]
        bits, itself = (signed(unsigned32(low)) | signed(high) << 32) & ~itself, 0
        while bits:
            position = unsigned((first + first_lane(bits)) * LANES + lane)
            bits = without_first(bits)
            square = candidates.squares[position]
            lists.squares[stop], lists.others[stop] = square, candidates.others[position]
            farthest = larger(farthest, square)
            stop += unsigned(1)
    if len(weights) or signed(stop - start) > k:
        if squares[query] != SKIP:
            wanted = k + 1 - weights[query] if len(weights) else k
            squares[query], stop = trim(lists, start, stop, wanted, weights, squares[query])
            stop = shorten(lists, start, stop, work.members, work.tie_heap)
    elif signed(stop - start) == k:
        squares[query] = farthest
    lists.offsets[query + 1] = stop
