"""The index: a k-d tree over locations, which merges copies as it is built."""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    equal,
    first_lane,
    greatest,
    lane_count,
    larger,
    least,
    load,
    smaller,
    splat,
    store,
    to_keys,
    without_first,
)
from dtolf_mpi.kernels.space import (
    EUCLIDEAN,
    Space,
    gap_between,
    grown,
    is_periodic,
    period_of,
    square_between,
    step_between,
    term,
)

# Halving a box can peel off one point at a time; below this depth a sample picks the cut instead.
_HALVING_DEPTH = 48
_SPARE_DEPTH, _SAMPLE = 4, 8  # a node that lies so much deeper than in a balanced tree is sampled
_PACKED_POINTS, _PACKING_TRIES = 512, 8  # larger nodes gain too little from filling leaves
ORDERING_COLUMNS = 8  # `near_together` uses this many columns; its tree would rarely cut more


class Tree(NamedTuple):
    """Node 0 is the root, siblings are adjacent, and a leaf holds at most LANES locations."""

    coordinates: Floats  # (column, location + padding), in tree order
    low: Floats  # (node, column): the tight box
    high: Floats
    start: Indices  # (node,): the range of locations; leaves only
    stop: Indices
    child: Indices  # (node,): the lower child, or 0 for a leaf
    parent: Indices
    cut_column: Indices  # (node,)
    leaves: Indices  # in tree order
    depth: int
    space: Space

    @property
    def locations(self) -> int:
        return int(self.stop[self.leaves[-1]]) if len(self.leaves) else 0

    @property
    def points(self) -> Floats:
        """(location, column), as a view."""
        return self.coordinates.T[: self.locations]


def build_tree(points: Array, labels: Ints, space: Space = EUCLIDEAN) -> tuple[Tree, Indices]:
    """Build a tree of (point, column) points, and reorder their `labels` in place to match.

    Also returns `runs`: location i stands for the points `labels[runs[i] : runs[i + 1]]`.
    """
    columns, most_nodes = points.shape[1], 2 * len(labels) + LANES
    coordinates = np.empty((columns, len(labels) + LANES))  # padded, as a load reads LANES values
    coordinates[:, : len(labels)], coordinates[:, len(labels) :] = points.T, 0.0
    # Only the pages that the build touches cost memory.
    low, high = (np.empty((most_nodes, columns)) for _ in range(2))
    start, stop, child, parent, cut, leaves, pending, depths, runs = (
        np.empty(most_nodes, np.int32) for _ in range(9)
    )
    words = np.empty(len(labels) // 64 + 1, np.int64)
    room = Tree(coordinates, low, high, start, stop, child, parent, cut, leaves, 0, space)
    nodes, leaf_count, locations, depth = _build(room, labels, runs, pending, depths, words)
    used = (array[:nodes] for array in (low, high, start, stop, child, parent, cut))
    return Tree(coordinates, *used, leaves[:leaf_count], depth, space), runs[: locations + 1]  # type: ignore[call-arg, arg-type]


def index_points(points: Floats, space: Space = EUCLIDEAN) -> tuple[Tree, Ints]:
    """Build a tree, and return it with the points' indices in tree order, copies adjacent."""
    order = np.arange(len(points))
    return build_tree(points, order, space)[0], order


def near_together(points: Array) -> Ints:
    """Return an order of (point, column) points in which consecutive points are mostly close."""
    return index_points(points[:, :ORDERING_COLUMNS])[1]


@helper
def leaf_mask(tree: Tree, leaf: int) -> int:
    return (1 << (tree.stop[leaf] - tree.start[leaf])) - 1


@helper
def sibling_of(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@helper
def square_across(tree: Tree, leaf: int, sibling: int) -> float:
    """Return the square from a leaf to an ancestor's sibling, in the column of their cut only."""
    leaf, sibling = unsigned(leaf), unsigned(sibling)
    column = unsigned32(tree.cut_column[unsigned32(tree.parent[sibling])])
    low, high, period = tree.low[:, column], tree.high[:, column], period_of(tree.space, column)
    gap = gap_between(tree.space, low[leaf], high[leaf], low[sibling], high[sibling], period)
    return term(tree.space, gap)


@helper
def square_between_nodes(tree: Tree, a: int, b: int) -> float:
    return square_between(
        tree.space, tree.low[unsigned32(a)], tree.high[unsigned32(a)], tree.low[b], tree.high[b]
    )


@helper
def push_children(tree: Tree, node: int, value: float, stack: Indices, waiting: int) -> int:
    """Stack a node's children, the one nearer to `value` in the cut column on top."""
    child = unsigned32(tree.child[node])
    upper_first = value > tree.high[child, unsigned32(tree.cut_column[node])]
    stack[unsigned(waiting)] = child + 1 - upper_first
    stack[unsigned(waiting + 1)] = child + upper_first
    return waiting + 2


@helper
def squares_to_point(tree: Tree, start: int, points: Floats, point: int) -> Any:
    """Return the squares from the LANES locations at `start` to one point. These decide ties."""
    total = term(tree.space, _steps(tree, 0, start, points, point))
    for column in range(1, len(tree.coordinates)):
        total = grown(tree.space, total, _steps(tree, column, start, points, point))
    return total


@helper
def _steps(tree: Tree, column: int, start: int, points: Floats, point: int) -> Any:
    values, period = load(tree.coordinates[column], start), splat(period_of(tree.space, column))
    return step_between(tree.space, values, splat(points[column, unsigned(point)]), period)


@helper
def squares_to_box(tree: Tree, start: int, low: Floats, high: Floats, box: int) -> Any:
    """Return the squares from the LANES locations at `start` to a box.

    Rounding is monotone, so none exceeds what `squares_to_point` gives for a point in the box.
    """
    total = term(tree.space, _gaps(tree, 0, start, low, high, box))
    for column in range(1, len(tree.coordinates)):
        total = grown(tree.space, total, _gaps(tree, column, start, low, high, box))
    return total


@helper
def _gaps(tree: Tree, column: int, start: int, low: Floats, high: Floats, box: int) -> Any:
    values, period = load(tree.coordinates[column], start), splat(period_of(tree.space, column))
    lows, highs = splat(low[unsigned(box), column]), splat(high[unsigned(box), column])
    if not is_periodic(tree.space):  # one instruction fewer
        return step_between(tree.space, values, smaller(larger(values, lows), highs), period)
    return larger(gap_between(tree.space, values, values, lows, highs, period), splat(0.0))


@kernel
def _build(
    tree: Tree, labels: Ints, runs: Indices, pending: Indices, depths: Indices, words: Ints
) -> tuple[int, int, int, int]:
    tree.start[0], tree.stop[0], tree.parent[0] = 0, len(labels), 0
    pending[0] = depths[0] = 0
    waiting = min(len(labels), 1)
    nodes, leaves, locations, deepest = waiting, 0, 0, 0
    while waiting:
        waiting -= 1
        node, depth = pending[waiting], depths[waiting]
        start, stop = signed(tree.start[node]), signed(tree.stop[node])
        column = _fit_box(tree, node, start, stop)
        low, high = tree.low[node, column], tree.high[node, column]
        if stop - start <= LANES or low == high:
            tree.child[node], tree.leaves[leaves], tree.start[node] = 0, node, locations
            copied = stop - start > LANES or _may_repeat(tree, node, start, stop, depths[waiting:])
            locations = _merge_copies(
                tree.coordinates, labels, start, stop, copied, runs, locations
            )
            tree.stop[node] = locations
            leaves, deepest = leaves + 1, max(deepest, depth)
            continue
        cut = 0.5 * (low + high)
        if stop - start <= _PACKED_POINTS:
            cut = _packing_cut(tree.coordinates[column], start, stop, low, high)
        elif (stop - start) << min(max(depth - _SPARE_DEPTH, 0), 31) > len(labels):
            cut = _within_sample(tree.coordinates[column], start, stop, cut)
        if depth > _HALVING_DEPTH:
            cut = tree.coordinates[column, start + (depth * 2654435761) % (stop - start)]
        if cut <= low:  # both sides must get a point
            cut = np.nextafter(low, high)
        middle = _split(tree.coordinates, labels, start, stop, column, cut, words)
        tree.child[node], tree.cut_column[node] = nodes, column
        tree.start[nodes], tree.stop[nodes] = start, middle
        tree.start[nodes + 1], tree.stop[nodes + 1] = middle, stop
        for side in range(2):
            tree.parent[nodes + side] = node
            pending[waiting + side], depths[waiting + side] = nodes + 1 - side, depth + 1
        nodes, waiting = nodes + 2, waiting + 2
    runs[locations] = len(labels)
    return nodes, leaves, locations, deepest


@helper
def _fit_box(tree: Tree, node: int, start: int, stop: int) -> int:
    """Store the node's tight box and return its widest column.

    A cut also narrows the columns that are correlated with its own, so they are not cut again.
    """
    widest, width = 0, -1.0
    for column in range(len(tree.coordinates)):
        low, high = _extent(tree.coordinates[column], start, stop)
        tree.low[node, column], tree.high[node, column] = low, high
        if high - low > width:
            widest, width = column, high - low
    return widest


@helper
def _extent(values: Floats, start: int, stop: int) -> tuple[float, float]:
    if stop - start < LANES:
        low = high = values[start]
        for point in range(unsigned(start), unsigned(stop)):
            low, high = smaller(low, values[point]), larger(high, values[point])
        return low, high
    lows = highs = load(values, stop - LANES)
    for position in range(start, stop - LANES, LANES):
        lanes = load(values, position)
        lows, highs = smaller(lows, lanes), larger(highs, lanes)
    return least(lows), greatest(highs)


@helper
def _within_sample(values: Floats, start: int, stop: int, cut: float) -> float:
    """Move a cut into the range of a few values, so that it takes off more than a far tail."""
    low = high = values[start]
    for point in range(start, stop, (stop - start) // _SAMPLE):
        low, high = smaller(low, values[point]), larger(high, values[point])
    return smaller(larger(cut, low), high)


@helper
def _packing_cut(values: Floats, start: int, stop: int, low: float, high: float) -> float:
    """Try to find a cut near the middle that needs no extra leaf, since empty lanes cost time."""
    cut, spare = 0.5 * (low + high), (start - stop) % LANES
    below_low, below_high, wanted = 0, stop - start, 0
    for _ in range(_PACKING_TRIES):
        below = 0
        for first in range(start, stop, LANES):
            present = lowest_bits(min(stop - first, LANES))
            below += lane_count(~at_most(splat(cut), load(values, first)) & present)
        if -below % LANES <= spare:
            break
        if not wanted:
            leaves = max((below + (spare + LANES) // 2) // LANES, 1)
            wanted = min(leaves, (stop - start - 1) // LANES) * LANES - spare // 2
        if below < wanted:
            low, below_low = cut, below
        else:
            high, below_high = cut, below
        cut = min(low + (high - low) * ((wanted - below_low) / (below_high - below_low)), high)
    return cut


@helper
def _split(
    coordinates: Floats,
    labels: Ints,
    start: int,
    stop: int,
    column: int,
    cut: float,
    words: Ints,
) -> int:
    """Move the points below `cut` to the front, without a branch on the data. Returns their end."""
    values, middle = coordinates[column], start
    for word in range((stop - start + 63) // 64):
        first, upper = start + 64 * word, 0
        for lane in range(0, min(64, stop - first), LANES):
            upper |= at_most(splat(cut), load(values, first + lane)) << lane
        words[word] = upper
        middle += lane_count(~upper & lowest_bits(stop - first))
    # Upper points before the middle change places with lower points after it.
    front, back = -1, (middle - start) // 64
    uppers, lowers = 0, ~words[back] & ~lowest_bits((middle - start) % 64)
    while True:
        while not uppers:
            front += 1
            if start + 64 * front >= middle:
                return middle
            uppers = words[front] & lowest_bits(middle - start - 64 * front)
        while not lowers:
            back += 1
            lowers = ~words[back]
        a, b = start + 64 * front + first_lane(uppers), start + 64 * back + first_lane(lowers)
        _swap(coordinates, labels, unsigned(a), unsigned(b))
        uppers, lowers = without_first(uppers), without_first(lowers)


@helper
def lowest_bits(bits: int) -> int:
    return -1 if bits >= 64 else ~(-1 << bits)


@helper
def _swap(coordinates: Floats, labels: Ints, a: Any, b: Any) -> None:
    labels[a], labels[b] = labels[b], labels[a]
    for column in range(len(coordinates)):
        values = coordinates[column]
        values[a], values[b] = values[b], values[a]


@helper
def _may_repeat(tree: Tree, leaf: int, start: int, stop: int, room: Indices) -> bool:
    """Whether a leaf may hold copies. They agree in a weighted sum of columns, as few others do."""
    mix = splat(0.0)
    for column in range(min(len(tree.coordinates), 3)):
        offsets = load(tree.coordinates[column], start) - splat(tree.low[leaf, column])
        mix = mix * splat(0.6180339887) + offsets
    keys, same = to_keys(mix), 0
    store(room, 0, keys)
    for lane in range(stop - start):
        same |= equal(keys, splat(room[lane])) & ~(-1 << lane)
    return same != 0


@helper
def _merge_copies(
    coordinates: Floats,
    labels: Ints,
    start: int,
    stop: int,
    copied: bool,
    runs: Indices,
    locations: int,
) -> int:
    """Append a leaf's distinct points to the `locations` so far. Returns the new count."""
    point = start
    while point < stop:
        end = point + 1
        if stop - start > LANES:  # a leaf this large is one pile
            end = stop
        elif copied:
            same = _later_copies(coordinates, point, stop)
            while same:
                _swap(
                    coordinates, labels, unsigned32(end), unsigned32(point + 1 + first_lane(same))
                )
                end += 1
                same &= same - 1
        runs[unsigned(locations)] = point
        if locations != point:
            for column in range(len(coordinates)):
                coordinates[column, unsigned(locations)] = coordinates[column, unsigned(point)]
        locations, point = locations + 1, end
    return locations


@helper
def _later_copies(coordinates: Floats, point: int, stop: int) -> int:
    """The mask of the points after `point` that equal it."""
    same = (1 << (stop - point - 1)) - 1
    for column in range(len(coordinates)):
        values = coordinates[column]
        same &= equal(load(values, point + 1), splat(values[unsigned(point)]))
    return same
