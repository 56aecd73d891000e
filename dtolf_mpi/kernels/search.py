"""Exact nearest neighbours with all ties, for the 16 queries of a leaf at a time.

Each query keeps a bound on its squared k-distance, and notes every point that it meets within the
bound. Bounds shrink as the noted points pass through a branch-free sorting chain, all lanes at
once. The chain works on 32-bit keys and rounds its bounds up, so it only filters: the float64
squares decide at the end.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.errors import ties_error, underflow_error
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
from dtolf_mpi.kernels.lists import ENTRY_BYTES, Fits, Neighbours, always_fits, trim
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    push_children,
    sibling_of,
    square_across,
    squares_to_box,
    squares_to_point,
)

SKIP = -1.0  # the bound of a location that is no query
UNBOUNDED = float(np.finfo(np.float64).max)
TINY = float(np.finfo(np.float64).tiny)  # a smaller square has lost digits
NEAR_LEAVES = 31

_LAST_KEY = 0x7FEFFFFF  # the key of UNBOUNDED
_BATCH = 6  # rows of noted points that are worth a pass through the chain
_DONE, _NOTES_FULL, _LISTS_FULL, _UNDERFLOW = range(4)


class _Candidates(NamedTuple):
    """The state of one leaf's search. Tables are (row, lane), flattened."""

    bounds: Indices  # (lane,), as keys
    best: Indices  # the k + 1 least keys; a query meets itself too
    squares: Floats  # of the points noted, or infinity
    others: Indices
    filled: Ints  # (lane,): the next flat position
    scanned: Floats  # (lane, point of a leaf)
    hits: Ints
    stack: Indices
    within: Indices  # (row // 32, lane): a bit for each note within the final bound


def find_neighbours(
    tree: Tree, k: int, squares: Floats, copies: Ints | None = None, fits: Fits = always_fits
) -> tuple[Neighbours, Indices]:
    """List each query's k nearest other locations and all that tie with the k-th.

    Given `copies`, k counts rows instead, the query's own included. `squares` holds an upper bound
    on each squared k-distance, or SKIP; a bound becomes the exact value where k lie within it.
    Also returns, for each leaf, the leaves that may hold its neighbours: a count and then their
    nodes, cut off at NEAR_LEAVES.
    """
    weights = np.empty(0, np.int64) if copies is None else copies
    places = min(k, len(squares))
    queries, points = int(np.count_nonzero(squares >= 0)), tree.coordinates.T
    lists = Neighbours.with_room(len(squares), queries * places * 5 // 4)
    near = np.empty((len(tree.leaves), 1 + NEAR_LEAVES), np.int32)
    done, rows = 0, 256 + 16 * places
    while True:
        notes = _blank_notes(places, rows, tree.depth)
        done, outcome, detail = _search(tree, k, weights, squares, lists, near, notes, done)
        if outcome == _DONE:
            return lists, near
        if outcome == _UNDERFLOW:
            raise underflow_error(points[detail])
        if outcome == _LISTS_FULL:
            lists = lists.enlarged(detail, points, fits)
            continue
        rows = min(2 * rows, len(squares) + 2 * LANES)  # no location is noted twice
        if not fits(rows * LANES * ENTRY_BYTES):
            raise ties_error(points[detail + notes.bounds.argmax()])
        del notes


def _blank_notes(k: int, rows: int, depth: int) -> _Candidates:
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
    k: int,
    weights: Ints,
    squares: Floats,
    lists: Neighbours,
    near: Indices,
    notes: _Candidates,
    done: int,
) -> tuple[int, int, int]:
    """Search from leaf `done` on. Returns the leaves done, why it stopped, and a detail.

    That is the first location of the leaf whose notes are full, the places that the lists need, or
    the location whose distance underflows.
    """
    for number in range(done, len(tree.leaves)):
        leaf = tree.leaves[number]
        start, count = signed(tree.start[leaf]), tree.stop[leaf] - tree.start[leaf]
        store(notes.scanned, 0, splat(SKIP))
        for lane in range(unsigned(count)):
            notes.scanned[lane] = squares[unsigned(start) + lane]
        store(notes.bounds, 0, to_keys(load(notes.scanned, 0)))
        rows = 0
        if greatest(load(notes.scanned, 0)) >= 0:
            rows = _note_candidates(tree, leaf, len(notes.best) // LANES - 1, notes, near[number])
        if rows < 0:
            return number, _NOTES_FULL, start
        if lists.offsets[start] + rows * count > len(lists.others):
            return number, _LISTS_FULL, lists.offsets[start] + rows * count
        _select(notes, rows)
        for lane in range(count):
            if _list_neighbours(start + lane, lane, rows, k, weights, notes, squares, lists) < TINY:
                return number, _UNDERFLOW, start + lane
        for row in range(rows):
            store(notes.squares, row * LANES, splat(np.inf))
    return len(tree.leaves), _DONE, 0


@helper
def _note_candidates(tree: Tree, leaf: int, k: int, notes: _Candidates, near: Indices) -> int:
    """Walk outward from a leaf. Returns the rows of notes, or -1 if they overflow."""
    start = signed(tree.start[leaf])
    rows = signed(tree.stop[leaf] - start)
    for place in range(k + 1):
        store(notes.best, place * LANES, splat(np.int32(_LAST_KEY)))
    for row in range(rows):
        store(
            notes.squares,
            row * LANES,
            squares_to_point(tree, start, tree.coordinates, start + row),
        )
        store(notes.others, row * LANES, splat(np.int32(start + row)))
    reach = _tighten(notes, k, 0, rows)
    sorted_rows = rows
    near[0], near[1] = 1, leaf

    inner = signed(leaf)
    while inner:
        sibling = sibling_of(inner)
        inner = tree.parent[unsigned(inner)]
        if square_across(tree, leaf, sibling) > reach:
            continue
        notes.stack[0], waiting = sibling, 1
        while waiting:
            waiting -= 1
            node = unsigned(notes.stack[waiting])
            to_box = squares_to_box(tree, start, tree.low, tree.high, node)
            queries = at_most(to_keys(to_box), load(notes.bounds, 0))
            if not queries:
                continue
            if tree.child[node]:
                value = tree.coordinates[tree.cut_column[node], start + first_lane(queries)]
                waiting = push_children(tree, node, value, notes.stack, waiting)
                continue
            if (rows + LANES + 1) * LANES > len(notes.squares):
                return -1
            filled = _scan(tree, start, queries, node, notes)
            if not filled:
                continue
            rows = max(rows, filled)
            near[0] += 1
            near[min(near[0], NEAR_LEAVES)] = node
            if rows - sorted_rows >= _BATCH:
                reach = _tighten(notes, k, sorted_rows, rows)
                sorted_rows = rows
    _tighten(notes, k, sorted_rows, rows)
    return rows


@helper
def _scan(tree: Tree, start: int, queries: int, leaf: int, notes: _Candidates) -> int:
    """Note the points of `leaf` within the bounds of `queries`. Returns the rows that they fill."""
    first, present = signed(tree.start[leaf]), leaf_mask(tree, leaf)
    # All the arithmetic comes first, so that no branch below waits for it.
    found = 0
    while queries:
        lane = first_lane(queries)
        queries &= queries - 1
        squares = squares_to_point(tree, first, tree.coordinates, start + lane)
        store(notes.scanned, lane * LANES, squares)
        hits = at_most(to_keys(squares), splat(notes.bounds[unsigned(lane)])) & present
        notes.hits[unsigned(lane)] = hits
        found |= signed(hits != 0) << lane
    end = 0
    while found:
        lane = first_lane(found)
        found &= found - 1
        hits, position = notes.hits[unsigned(lane)], notes.filled[unsigned(lane)]
        while hits:
            point = first_lane(hits)
            hits &= hits - 1
            notes.squares[unsigned(position)] = notes.scanned[unsigned(lane * LANES + point)]
            notes.others[unsigned(position)] = first + point
            position += LANES
        notes.filled[unsigned(lane)] = position
        end = max(end, position)
    return end // LANES


@helper
def _tighten(notes: _Candidates, k: int, start: int, stop: int) -> float:
    """Sort rows of notes into the best keys and shrink the bounds. Returns the largest bound."""
    for row in range(start, stop, 2):  # a row past the end is blank, and changes nothing
        a = to_keys(load(notes.squares, row * LANES))
        b = to_keys(load(notes.squares, (row + 1) * LANES))
        for place in range(min(k + 1, row + 2)):
            held = load(notes.best, place * LANES)
            held, a = smaller(held, a), larger(held, a)
            held, b = smaller(held, b), larger(held, b)
            store(notes.best, place * LANES, held)
    for lane in range(LANES):
        notes.filled[lane] = stop * LANES + lane
    bounds = smaller(load(notes.bounds, 0), load(notes.best, k * LANES))
    store(notes.bounds, 0, bounds)
    return greatest_of_keys(bounds)


@helper
def _select(notes: _Candidates, rows: int) -> None:
    limits = load(notes.bounds, 0)
    for word in range((rows + 63) // 64 * 2):
        bits = splat(np.int32(0))
        for row in range(min(32 * word + 32, rows) - 1, 32 * word - 1, -1):
            bits = shift_in_at_most(bits, to_keys(load(notes.squares, row * LANES)), limits)
        store(notes.within, word * LANES, bits)


@helper
def _list_neighbours(
    query: int,
    lane: int,
    rows: int,
    k: int,
    weights: Ints,
    notes: _Candidates,
    squares: Floats,
    lists: Neighbours,
) -> float:
    """Append a query's list and set its k-distance. Returns its least square."""
    start = stop = unsigned(lists.offsets[query])
    nearest, farthest = np.inf, 0.0
    itself = 1 << lane  # the query's own leaf fills the first rows
    for first in range(0, rows, 64):  # mostly once, so the loop below runs a predictable k times
        place = unsigned(first // 32 * LANES + lane)
        low, high = notes.within[place], notes.within[place + unsigned(LANES)]
        bits, itself = (signed(unsigned32(low)) | signed(high) << 32) & ~itself, 0
        while bits:
            position = unsigned((first + first_lane(bits)) * LANES + lane)
            bits = without_first(bits)
            square = notes.squares[position]
            lists.squares[stop], lists.others[stop] = square, notes.others[position]
            nearest, farthest = smaller(nearest, square), larger(farthest, square)
            stop += unsigned(1)
    if len(weights) or signed(stop - start) > k:
        if squares[query] != SKIP:
            wanted = k + 1 - weights[query] if len(weights) else k
            squares[query], stop = trim(lists, start, stop, wanted, weights, squares[query])
    elif signed(stop - start) == k:
        squares[query] = farthest
    lists.offsets[query + 1] = stop
    return nearest
