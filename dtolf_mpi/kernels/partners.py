"""One partner for each location: the nearest within a limit, the first, or the first kept one."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import LANES, at_most, first_lane, greatest, larger, load, splat, store
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.space import gap_between, period_of, square_between, term
from dtolf_mpi.kernels.tree import Tree, leaf_mask, push_children, squares_to_box, squares_to_point


class Partners(NamedTuple):
    """The best partner of each location so far. The arrays end in LANES of padding."""

    rows: Floats  # infinity for none; as floats, a leaf's are compared at once
    squares: Floats
    by_row: bool  # whether the first row wins, and not the least (square, row)

    @staticmethod
    def none(count: int, by_row: bool) -> "Partners":
        return Partners(np.full(count + LANES, np.inf), np.full(count + LANES, np.inf), by_row)

    def found(self) -> tuple[Ints, Ints, Floats]:
        """Return the locations that have a partner, its row, and its square."""
        places = np.flatnonzero(self.rows < np.inf)
        return places, self.rows[places].astype(np.int64), self.squares[places]


@helper
def _offer(best: Partners, place: int, row: float, square: float) -> None:
    place = unsigned(place)
    is_tied = best.by_row or square == best.squares[place]
    if row < best.rows[place] if is_tied else square < best.squares[place]:
        best.rows[place], best.squares[place] = row, square


@kernel
def offer_partners(best: Partners, places: Ints, rows: Ints, squares: Floats) -> None:
    for pair in range(len(places)):
        _offer(best, places[pair], rows[pair], squares[pair])


@kernel
def find_least_rows(tree: Tree, rows: Ints, least_rows: Floats) -> None:
    """Store the least of the locations' `rows` below each node."""
    for node in range(len(least_rows) - 1, -1, -1):
        child = tree.child[node]
        least_rows[node] = min(least_rows[child], least_rows[child + 1]) if child else np.inf
        for location in range(tree.start[node], 0 if child else tree.stop[node]):
            least_rows[node] = min(least_rows[node], rows[location])


@kernel
def find_tree_partners(
    queries: Tree,
    targets: Tree,
    rows: tuple[Ints, Floats],
    reaches: Floats,
    best: Partners,
    stack: Indices,
    scanned: Floats,
) -> None:
    """Find each query's best target whose square is at most its entry in the padded `reaches`.

    `rows` has those of the targets, and under `by_row` the least below each node. A node is skipped
    only if all its targets would lose: by a larger square than the best, or by a later row.
    """
    first_rows, least_rows = rows
    for leaf in queries.leaves:
        start, stack[0], waiting = signed(queries.start[leaf]), 0, 1
        widest = greatest(load(reaches, start))
        while waiting:
            waiting -= 1
            node = unsigned(_fork_below(targets, signed(stack[waiting]), queries, leaf, widest))
            to_box = squares_to_box(queries, start, targets.low, targets.high, node)
            lanes = at_most(to_box, load(reaches, start)) & leaf_mask(queries, leaf)
            if lanes and best.by_row:
                lanes &= at_most(splat(least_rows[node]), load(best.rows, start))
            child = targets.child[node]
            if lanes and child:
                value = queries.coordinates[targets.cut_column[node], start + first_lane(lanes)]
                if best.by_row:  # the half with the first row is searched first
                    value = np.inf if least_rows[child + 1] < least_rows[child] else -np.inf
                waiting = push_children(targets, node, value, stack, waiting)
                continue
            first = signed(targets.start[node])
            while lanes:
                query = start + first_lane(lanes)
                lanes &= lanes - 1
                squares = squares_to_point(targets, first, queries.coordinates, query)
                hits = at_most(squares, splat(reaches[unsigned(query)])) & leaf_mask(targets, node)
                if hits:
                    store(scanned, 0, squares)
                while hits:
                    hit = first_lane(hits)
                    hits &= hits - 1
                    _offer(best, query, first_rows[unsigned(first + hit)], scanned[hit])
                    if not best.by_row:
                        reaches[unsigned(query)] = best.squares[unsigned(query)]


@helper
def _fork_below(targets: Tree, node: int, queries: Tree, leaf: int, reach: float) -> int:
    """Go down for as long as the column of the cut puts one half out of a leaf's reach."""
    space, own = targets.space, unsigned(leaf)
    while targets.child[unsigned(node)]:
        child, column = (
            unsigned32(targets.child[unsigned(node)]),
            unsigned32(targets.cut_column[unsigned(node)]),
        )
        low, high, period = (
            queries.low[own, column],
            queries.high[own, column],
            period_of(space, column),
        )
        lows, highs = targets.low[:, column], targets.high[:, column]
        lower = gap_between(space, low, high, lows[child], highs[child], period)
        upper = gap_between(space, low, high, lows[child + 1], highs[child + 1], period)
        if term(space, larger(larger(lower, upper), 0.0)) <= reach:
            break
        node = signed(child) + (upper < lower)
    return node


@kernel
def thin_tree(
    tree: Tree,
    rows: Ints,
    order: Ints,
    limit: float,
    best: Partners,
    stack: Indices,
    room: tuple[Floats, Floats],
) -> None:
    """In `order`, keep each location with no partner, and offer it to all within the limit.

    A kept location becomes its own partner. Only those search, so a dense cluster costs little.
    """
    point, scanned = room
    for kept in order:
        if best.rows[kept] < np.inf:
            continue
        for column in range(len(point)):
            point[column] = tree.coordinates[column, kept]
        stack[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = unsigned(stack[waiting])
            if square_between(tree.space, point, point, tree.low[node], tree.high[node]) > limit:
                continue
            if tree.child[node]:
                waiting = push_children(tree, node, 0.0, stack, waiting)
                continue
            first = signed(tree.start[node])
            squares = squares_to_point(tree, first, tree.coordinates, kept)
            store(scanned, 0, squares)
            hits = at_most(squares, splat(limit)) & leaf_mask(tree, node)
            while hits:
                hit = first_lane(hits)
                hits &= hits - 1
                _offer(best, first + hit, rows[kept], scanned[hit])


@kernel
def thin_pairs(pairs: PairBuffer, rows: Ints, best: Partners) -> None:
    """As `thin_tree`, from all close pairs, sorted by their earlier location `a`.

    Each location must start as its own partner.
    """
    for pair in range(len(pairs.a)):
        row = rows[pairs.a[pair]]
        if best.rows[pairs.a[pair]] == row:
            _offer(best, pairs.b[pair], row, pairs.squares[pair])
