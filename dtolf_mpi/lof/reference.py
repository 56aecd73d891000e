"""Reference locations, among which new points are scored. Their own values do not change."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, as_floats
from dtolf_mpi.blocks.block_pair import Block
from dtolf_mpi.blocks.edges import nearest_in
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.kernels.found import PairBuffer
from dtolf_mpi.kernels.lists import Fits, Neighbours, cut_lists
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.scores import UNFINISHED, LofState
from dtolf_mpi.kernels.search import TINY, UNBOUNDED
from dtolf_mpi.kernels.tree import Tree, build_tree
from dtolf_mpi.lof.scoring import PerK, score
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.locations import Members


class Reference(NamedTuple):
    locations: Tree | tuple[Filter, Block]  # a block, where boxes do not separate points
    members: Members
    known: Floats  # (location, value), as `AllValues` lays them out

    @staticmethod
    def of(points: Array, known: Floats, filter: Filter | None, settings: Settings) -> "Reference":
        rows = np.arange(len(points))
        tree, runs = build_tree(points, rows, settings.metric.space)
        members, firsts = Members(rows, runs).ascending(), rows[runs[:-1]]
        if filter is None:
            return Reference(tree, members, known[firsts])
        del tree  # it has merged the copies
        block, order = Block.of(filter, as_floats(points[firsts]))
        return Reference((filter, block), members.take(order), known[firsts[order]])

    def nearest(
        self, points: Array, count: int, fits: Fits, bounds: Floats | None = None
    ) -> tuple[Neighbours, Floats]:
        """As `find_nearest`."""
        bounds = np.full(len(points), UNBOUNDED) if bounds is None else bounds
        points = as_floats(points)
        if not isinstance(self.locations, Tree):
            count = min(count, len(self.known) + 1)
            return nearest_in(*self.locations, points, count, bounds, fits)
        lists, bounds = find_nearest(self.locations, points, count, bounds, fits)
        close = np.flatnonzero(lists.squares < TINY)
        owners = np.searchsorted(lists.offsets, close, side="right") - 1
        found = PairBuffer(owners, lists.others[close].astype(np.int64), lists.squares[close], 0)
        found.refuse_underflow(points, self.locations.coordinates.T)
        return lists, bounds


def score_new(lists: Neighbours, known: Floats, settings: Settings) -> Floats:
    """(k, point), given each point's k nearest, of which one may coincide. Changes the lists."""
    count, levels, scores = len(lists.offsets) - 1, len(settings.each_k), []
    lists.others[:] += count  # the points come first among the values
    copies = np.concatenate([np.ones(count, np.int64), known[:, -1].astype(np.int64)])
    for level, k in reversed(list(enumerate(settings.each_k))):
        squares, density = (
            np.concatenate([np.full(count, UNFINISHED), known[:, part * levels + level]])
            for part in (1, 2)
        )
        cut_lists(lists, np.full(count, k), copies if settings.counts_rows else copies[:0], squares)
        values = LofState(copies, squares, np.ones(len(copies), np.bool_), density)
        scores.append(score(PerK(lists, values), np.arange(count), settings))
    return np.array(scores[::-1])
