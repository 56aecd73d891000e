"""The box engine: a k-d tree in each box. `lists` and `join` search across the boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.join import OVERSHOOT, join_trees
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import ENTRY_BYTES, ListSize, NeighbourLists
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.pairs import PairBuffer, room_for
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import build_tree
from dtolf_mpi.partition.boxes import LEAST_ROWS
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.boxes.join import join_boxes
from dtolf_mpi.search.boxes.lists import list_in_boxes
from dtolf_mpi.search.collector import Collector
from dtolf_mpi.search.edges import EDGE_BYTES
from dtolf_mpi.search.engine import Engine, Finish, Limit, LocalIndex, Searched
from dtolf_mpi.search.settings import Demand


@dataclass(frozen=True)
class Boxes(Engine):
    space: Space

    @staticmethod
    def footprint(rows: Dataset, demand: Demand) -> Footprint:
        """A row in a tree, and a halo point beside it: more of those with more columns."""
        if not demand.k:
            return Footprint(60 * rows.columns + 200, LEAST_ROWS, demand.copies)
        in_trees = int(min(1 + rows.columns / 2, 6) * (28 * rows.columns + 100)) + 8 * rows.columns
        row_bytes = in_trees + ENTRY_BYTES * demand.longest + 80 + demand.row_bytes
        return Footprint(row_bytes, max(LEAST_ROWS, 4 * demand.k), demand.copies)

    def index(self, partition: Partition) -> LocalIndex:
        rows = partition.rows.copy()  # the tree reorders them
        tree, runs = build_tree(partition.points, rows, self.space)
        return LocalIndex.of(tree, Members(rows, runs).ascending(), partition)

    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        return find_nearest(index.structure, points, size, squares, index.members)

    def close_pairs(
        self, a: LocalIndex, b: LocalIndex, limit: Limit | Floats
    ) -> Iterator[PairBuffer]:
        found, place = room_for(4096, OVERSHOOT), np.zeros(2, np.int64)
        stack, scanned = np.empty(2 * b.structure.depth + 2, np.int32), np.empty(LANES)
        reaches = np.empty(0) if callable(limit) else np.append(limit, np.zeros(LANES))
        while len(b.copies) and (place[0] < len(a.structure.leaves) or place[1]):
            limits = limit() if callable(limit) else 0.0, reaches
            trees = a.structure, b.structure
            yield found.head(join_trees(*trees, a is b, *limits, stack, scanned, place, found))

    def list_footprint(self, rows: Dataset, demand: Demand) -> Footprint:
        """At worst, every query reaches a face, and its list becomes edges."""
        in_edges = EDGE_BYTES * demand.longest
        return self.footprint(rows, demand._replace(row_bytes=demand.row_bytes + in_edges))

    def find_lists(self, inputs: Sequence[Dataset], demand: Demand, finish: Finish) -> Searched:
        return list_in_boxes(self, self.space, inputs, demand, finish)

    def join(self, inputs: Sequence[Dataset], demand: Demand, collector: Collector) -> None:
        join_boxes(self, self.space, inputs, self.footprint(inputs[0], demand), collector)
