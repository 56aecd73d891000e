"""The rule of `dedup` within one index."""

import numpy as np

from dtolf_mpi.arrays import Flags, Ints
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.partners import Partners, offer_partners, thin_pairs, thin_tree
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.pairs.partners import local_partners, part_of, within
from dtolf_mpi.search.engine import LocalIndex, LocalSearch

_HEAD = 256  # locations of a block; all their pairs are held at once


def thin(search: LocalSearch, index: LocalIndex, alive: Flags, limit: float) -> Partners:
    """Give each location that is `alive` the first kept one within the limit, which may be itself.

    What the others get has no meaning.
    """
    rows, waiting = index.members.first_rows, np.flatnonzero(alive)
    best, waiting = Partners.none(len(rows), by_row=True), waiting[np.argsort(rows[waiting])]
    if isinstance(tree := index.structure, Tree):
        room = np.empty(len(tree.coordinates)), np.empty(LANES)
        thin_tree(tree, rows, waiting, limit, best, np.empty(tree.depth + 2, np.int32), room)
        return best
    while len(waiting):
        head, waiting = np.split(waiting, [_HEAD])
        offer_partners(best, head, rows[head], np.zeros(len(head)))
        thin_pairs(_sorted_pairs(search, index, head, limit), rows, best)
        kept = part_of(search, index, head[best.rows[head] == rows[head]])
        reaches = np.full(len(rows), -1.0)
        reaches[waiting] = limit
        offer_partners(best, *local_partners(search, index, kept, reaches, by_row=True).found())
        waiting = waiting[best.rows[waiting] == np.inf]
    return best


def _sorted_pairs(search: LocalSearch, index: LocalIndex, head: Ints, limit: float) -> PairBuffer:
    """The close pairs among locations that ascend by row, sorted by the earlier of the two."""
    part = part_of(search, index, head)
    batches = search.close_pairs(part, part, np.full(len(head), limit))
    near = (within(found, found.squares <= limit)[:3] for found in batches)
    a, b, squares = map(np.concatenate, zip(*near, strict=True))
    order = np.argsort(a, kind="stable")  # a block gives each of its own pairs as a < b
    return PairBuffer(head[a[order]], head[b[order]], squares[order], 0)
