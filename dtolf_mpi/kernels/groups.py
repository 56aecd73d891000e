"""Connected groups, by union-find. `links[i]` is the parent of item i, and a root is its own."""

from typing import NamedTuple

from dtolf_mpi.arrays import Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import at_most, first_lane, splat
from dtolf_mpi.kernels.space import square_between
from dtolf_mpi.kernels.tree import Tree, leaf_mask, squares_to_box, squares_to_point


class LinkedTree(NamedTuple):
    tree: Tree
    first: int  # the item of its first location
    whole: Ints  # (node,): an item of the node, once all are known to be in one group; else -1


@kernel
def unite_pairs(a: Ints, b: Ints, links: Ints) -> None:
    for pair in range(len(a)):
        _unite(links, a[pair], b[pair])


@kernel
def find_roots(links: Ints) -> None:
    """Link each item straight to its root, which is the first item of its group."""
    for item in range(len(links)):
        links[item] = links[unsigned(links[item])]  # a parent comes before its children


@kernel
def unite_trees(
    a: LinkedTree, b: LinkedTree, same: bool, span: tuple[float, float], links: Ints, stack: Indices
) -> None:
    """Unite the locations whose square s has span[0] < s <= span[1], in one tree or across two.

    Two nodes are skipped only if their boxes are too far apart, or if all their locations are in
    one group already. So the groups are those of all pairs, but a dense cluster takes linear time.
    """
    if not same:
        for side in (a, b):
            for node in range(len(side.whole) - 1, -1, -1):
                _note_if_whole(side, node, links)
    # Children come after their parents. So each node joins two halves that are finished.
    for node in range(len(a.whole) - 1 if same else 0, -1, -1):
        child = signed(a.tree.child[node]) if same else 0
        stack[0], stack[1] = child or node, child + 1 if child else node
        _unite_below(a, b, same, span, links, stack)
        _note_if_whole(a, node, links)


@helper
def _unite_below(
    a: LinkedTree, b: LinkedTree, same: bool, span: tuple[float, float], links: Ints, stack: Indices
) -> None:
    """Unite across the pair of nodes that is on the stack."""
    left, right, waiting = a.tree, b.tree, 2
    while waiting:
        waiting -= 2
        i, j = unsigned(stack[waiting]), unsigned(stack[waiting + 1])
        gap = square_between(left.space, left.low[i], left.high[i], right.low[j], right.high[j])
        if gap > span[1]:
            continue
        if left.child[i]:
            _note_if_whole(a, i, links)
        if right.child[j]:
            _note_if_whole(b, j, links)
        if _are_one(links, a.whole[i], b.whole[j]):
            continue
        if not left.child[i] and not right.child[j]:
            if _unite_leaves(a, i, b, j, same and i == j, span, links):
                _note_if_whole(a, i, links)
                _note_if_whole(b, j, links)
            continue
        splits_left = _width(left, i) >= _width(right, j)
        for half in range(2):
            stack[waiting] = left.child[i] + half if splits_left else signed(i)
            stack[waiting + 1] = signed(j) if splits_left else right.child[j] + half
            waiting += 2


@helper
def _width(tree: Tree, node: int) -> float:
    """That of the column in which a node is cut. A leaf has less than any."""
    if not tree.child[node]:
        return -1.0
    column = unsigned(tree.cut_column[node])
    return float(tree.high[node, column] - tree.low[node, column])


@helper
def _unite_leaves(
    a: LinkedTree, i: int, b: LinkedTree, j: int, same: bool, span: tuple[float, float], links: Ints
) -> bool:
    """Returns whether any pair is close."""
    start, first, has_any = signed(a.tree.start[i]), signed(b.tree.start[j]), False
    to_box = squares_to_box(a.tree, start, b.tree.low, b.tree.high, j)
    lanes, present = at_most(to_box, splat(span[1])) & leaf_mask(a.tree, i), leaf_mask(b.tree, j)
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        squares = squares_to_point(b.tree, first, a.tree.coordinates, start + lane)
        hits = at_most(squares, splat(span[1])) & present & (-2 << lane if same else -1)
        if hits and span[0] >= 0:
            hits &= ~at_most(squares, splat(span[0]))
        while hits:
            _unite(links, a.first + start + lane, b.first + first + first_lane(hits))
            hits, has_any = hits & hits - 1 if b.whole[j] < 0 else 0, True
    return has_any


@helper
def _note_if_whole(side: LinkedTree, node: int, links: Ints) -> None:
    if side.whole[node] >= 0:
        return
    child = side.tree.child[node]
    if child:
        if _are_one(links, side.whole[child], side.whole[child + 1]):
            side.whole[node] = side.whole[child]
        return
    first = side.first + side.tree.start[node]
    root = _root(links, first)
    for item in range(first + 1, side.first + side.tree.stop[node]):
        if _root(links, item) != root:
            return
    side.whole[node] = root


@helper
def _are_one(links: Ints, a: int, b: int) -> bool:
    return a >= 0 and b >= 0 and _root(links, a) == _root(links, b)


@helper
def _unite(links: Ints, a: int, b: int) -> None:
    a, b = _root(links, a), _root(links, b)
    links[unsigned(max(a, b))] = min(a, b)


@helper
def _root(links: Ints, item: int) -> int:
    while links[unsigned(item)] != item:
        above = links[unsigned(links[unsigned(item)])]
        links[unsigned(item)] = above
        item = above
    return item
