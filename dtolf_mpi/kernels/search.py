"""The nearest neighbours of a tree's own locations, for the 16 queries of a leaf at a time.

With few columns, the leaf before suggests a radius, and all that lies within it is gathered. A
query that has k neighbours within that radius is done. Any other walks the tree. So the guess
decides only the speed.
"""

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.gather import NEAR_LEAVES, Pool, gather
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    greatest,
    lane_count,
    larger,
    load,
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
from dtolf_mpi.kernels.selection import Candidates
from dtolf_mpi.kernels.tree import Tree, lowest_bits
from dtolf_mpi.kernels.walk import Walk, walk_from

_MOST_ROWS = 4096  # of a walk's candidates, unless k is large
_FEW_QUERIES = 3  # for a leaf with no more than these, walking is quicker than gathering
_SPARE = 1.3  # a guess is this many times the largest square of the recent leaves
_MEMORY = 0.7  # the weight of the last guess in the next
_BEYOND = 1.01  # a radius this far past a given bound puts the bound's short key below it


def tree_graph(
    tree: Tree,
    size: ListSize,
    squares: Floats,
    members: Rows = NO_MEMBERS,
    copies: Ints = NO_INTS,
) -> tuple[NeighbourLists, Indices]:
    """List each location's k nearest other locations, with their ties.

    Given `copies`, k counts rows instead, the location's own included. `squares` holds an upper
    bound on each squared k-distance, at most UNBOUNDED, or SKIP. A bound becomes the exact value
    where k lie within it. Elsewhere the list may reach slightly past the bound, so a caller with
    a limit must filter. Also returns, for each leaf, the leaves that may hold its neighbours: a
    count and then their nodes, cut off at NEAR_LEAVES.
    """
    work = Workspace.of(tree, size, members, copies)
    k, done = len(work.heap), 0
    rows, pool = 256 + 16 * k, Pool.for_tree(tree, k)
    most_rows = max(rows, _MOST_ROWS)
    places = int(np.count_nonzero(squares >= 0)) * len(work.tie_heap)
    untrimmed = max(most_rows, work.spare_entries, len(pool.candidates.others))
    lists = NeighbourLists.with_room(len(squares), places + untrimmed)
    near = np.empty((len(tree.leaves), 1 + NEAR_LEAVES), np.int32)
    while True:
        walk = Walk.blank(k, rows, tree.depth)
        done = _search(tree, work, squares, lists, near, pool, walk, done)
        if done == len(tree.leaves):
            return lists, near
        if rows < most_rows:
            rows = min(2 * rows, most_rows)
            continue
        # From a far point, very many squares have one key. The slower search tells them apart.
        leaf = tree.leaves[done]
        own = int(tree.start[leaf]), int(tree.stop[leaf])
        list_nearest(tree, tree.coordinates, *own, True, squares, lists, work, work.spare_entries)
        near[done, 0], done = NEAR_LEAVES + 1, done + 1


@kernel
def _search(
    tree: Tree,
    work: Workspace,
    squares: Floats,
    lists: NeighbourLists,
    near: Indices,
    pool: Pool,
    walk: Walk,
    done: int,
) -> int:
    """Search from leaf `done` on, up to one whose candidates overflow. Returns the leaves done."""
    guess = 0.0
    for number in range(done, len(tree.leaves)):
        leaf = tree.leaves[number]
        start, count = signed(tree.start[leaf]), tree.stop[leaf] - tree.start[leaf]
        store(walk.scanned, 0, splat(SKIP))
        for lane in range(unsigned(count)):
            walk.scanned[lane] = squares[unsigned(start) + lane]
        given = load(walk.scanned, 0)
        bounds, asking = to_keys(given), at_most(splat(0.0), given)
        near[number, 0], near[number, 1] = 1, leaf

        served = pool_rows = walk_rows = 0
        if guess and len(pool.leaves) and lane_count(asking) > _FEW_QUERIES:
            radius = min(guess, _BEYOND * greatest(given))
            pool_rows, bounds = gather(tree, leaf, radius, walk.wanted, bounds, pool, near[number])
            served = asking & at_most(bounds, splat(np.int32(-1)))
        if asking != served:
            store(walk.bounds, 0, bounds)
            walk_rows = walk_from(tree, leaf, walk, near[number])
            if walk_rows < 0:
                return number

        largest = 0.0
        for lane in range(count):
            is_served = served >> lane & 1
            found = pool.candidates if is_served else walk.candidates
            rows = (pool_rows if is_served else walk_rows) * (asking >> lane & 1)
            _list_neighbours(start + lane, lane, rows, work, found, squares, lists)
            largest = larger(largest, squares[start + lane])
        if asking:
            guess = (1 - _MEMORY) * _SPARE * largest + _MEMORY * min(guess, 2 * largest)
        for row in range(walk_rows):
            store(walk.candidates.squares, row * LANES, splat(np.inf))
    return len(tree.leaves)


@helper
def _list_neighbours(
    query: int,
    lane: int,
    rows: int,
    work: Workspace,
    found: Candidates,
    squares: Floats,
    lists: NeighbourLists,
) -> None:
    """Append a query's list and set its k-distance."""
    start = stop = unsigned(lists.offsets[query])
    k, weights, farthest = work.k, work.weights, 0.0
    itself = 1 << lane  # the query's own leaf fills the first rows
    for first in range(0, rows, 64):
        place = unsigned(first // 32 * LANES + lane)
        low, high = found.within[place], found.within[place + unsigned(LANES)]
        bits = (signed(unsigned32(low)) | signed(high) << 32) & lowest_bits(rows - first) & ~itself
        itself = 0
        while bits:
            position = unsigned((first + first_lane(bits)) * LANES + lane)
            bits = without_first(bits)
            square, other = found.squares[position], found.others[position >> unsigned(found.shift)]
            lists.squares[stop], lists.others[stop] = square, other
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
