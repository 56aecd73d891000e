"""Gathering every location within a guessed radius of a leaf's box, as candidates for all lanes.

With few columns, the balls of a leaf's queries overlap so much that one set of candidates serves
them all, and hardly a branch depends on the data. A location that is left out is farther than the
radius from the box. Rounding is monotone, so it is farther than that from every query too.
"""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Indices
from dtolf_mpi.kernels.jit import helper, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    larger,
    splat,
    store,
    to_keys,
    where_at_most,
    without_first,
)
from dtolf_mpi.kernels.selection import (
    ALL_PASSES,
    LEAST_SHORT,
    Candidates,
    bisect,
    last_keys,
    select,
    short_keys,
)
from dtolf_mpi.kernels.tree import (
    Tree,
    leaf_mask,
    sibling_of,
    square_across,
    square_between_nodes,
    squares_to_box,
    squares_to_point,
)

NEAR_LEAVES = 31

# For each number of columns, the least k at which gathering is quicker than walking.
_LEAST_K = {1: 8, 2: 8, 3: 4, 4: 8}


class Pool(NamedTuple):
    """The room for one leaf's candidates."""

    candidates: Candidates  # all lanes share a row's location
    nodes: Indices  # the queue that finds the leaves, which takes several nodes for each
    leaves: Indices

    @staticmethod
    def for_tree(tree: Tree, k: int) -> "Pool":
        """With room for about three times the leaves of even data, or none where walking wins."""
        columns = len(tree.coordinates)
        pays = k >= _LEAST_K.get(columns, np.inf)
        # The formula is a fit to measured counts. A leaf that needs more walks instead.
        leaves = min(int((k + 24) * 2.6**columns / 10), len(tree.leaves)) if pays else 0
        candidates = Candidates.empty((leaves + 1) * LANES, share_rows=True)
        nodes = np.empty(tree.depth + 1 + 8 * leaves, np.int32)
        return Pool(candidates, nodes, np.empty(leaves, np.int32))


@helper
def gather(
    tree: Tree, leaf: int, radius: float, wanted: int, bounds: Any, pool: Pool, near: Indices
) -> tuple[int, Any]:
    """Select the `wanted` nearest of each lane, within its bound, from those within the radius.

    Returns the rows of candidates, and bounds that are negative for the lanes that are served.
    Those have selected only squares below the radius, so no location that they need was left out.
    """
    base, zero = to_keys(splat(radius)), splat(np.int32(0))
    rows = _fill(tree, leaf, radius, base, pool, near)
    if not rows:
        return 0, bounds
    high = short_keys(larger(bounds, zero), base)
    high = bisect(pool.candidates.shorts, rows, wanted, high, ALL_PASSES)
    select(pool.candidates, rows, high)
    bounds, minus_one = last_keys(high, base, bounds), splat(np.int32(-1))
    # A negative short key is strictly below the radius, so its lane is served. But the least one
    # stands for all squares far below the radius, and a walk must tell those apart.
    if_below = where_at_most(high, splat(np.int16(LEAST_SHORT)), bounds, minus_one)
    return rows, where_at_most(high, splat(np.int16(-1)), if_below, bounds)


@helper
def _fill(tree: Tree, leaf: int, radius: float, base: Any, pool: Pool, near: Indices) -> int:
    """Fill the pool, the leaf's own locations first. Returns its rows, or 0 if they do not fit."""
    leaves, others = _find_leaves(tree, leaf, radius, pool), pool.candidates.others
    if leaves < 0:
        return 0
    masks = pool.nodes  # the queue is no longer needed
    for place in range(leaves):
        node = unsigned32(pool.leaves[place])
        to_leaf = squares_to_box(tree, signed(tree.start[node]), tree.low, tree.high, leaf)
        masks[place] = at_most(to_leaf, splat(radius)) & leaf_mask(tree, node)
    start = signed(tree.start[leaf])
    rows = _append(others, 0, start, leaf_mask(tree, leaf))
    for place in range(leaves):
        node = unsigned32(pool.leaves[place])
        rows = _append(others, rows, tree.start[node], signed(masks[place]))
        if masks[place]:
            note_near(near, node)
    for row in range(rows):
        squares = squares_to_point(tree, start, tree.coordinates, unsigned32(others[row]))
        store(pool.candidates.squares, row * LANES, squares)
        store(pool.candidates.shorts, row * LANES, short_keys(to_keys(squares), base))
    return rows


@helper
def note_near(near: Indices, leaf: int) -> None:
    """Add to a count and its leaves. A count above NEAR_LEAVES says that some are missing."""
    near[0] += 1
    near[unsigned(min(near[0], NEAR_LEAVES))] = leaf


@helper
def _find_leaves(tree: Tree, leaf: int, radius: float, pool: Pool) -> int:
    """List the other leaves within the radius, breadth first. Returns how many, or -1 if full."""
    nodes, queued, inner = pool.nodes, 0, signed(leaf)
    while inner:
        nodes[unsigned(queued)] = sibling_of(inner)
        queued += square_across(tree, leaf, sibling_of(inner)) <= radius
        inner = tree.parent[unsigned(inner)]
    found = place = 0
    while place < queued:
        if queued + 2 > len(nodes) or found == len(pool.leaves):
            return -1
        node = unsigned32(nodes[unsigned(place)])
        is_near, child = square_between_nodes(tree, leaf, node) <= radius, tree.child[node]
        pool.leaves[unsigned(found)] = node
        nodes[unsigned(queued)], nodes[unsigned(queued + 1)] = child, child + 1
        found += is_near & (child == 0)
        queued += 2 * (is_near & (child != 0))
        place += 1
    return found


@helper
def _append(others: Indices, rows: int, first: int, mask: int) -> int:
    while mask:
        others[unsigned(rows)] = first + first_lane(mask)
        rows, mask = rows + 1, without_first(mask)
    return rows
