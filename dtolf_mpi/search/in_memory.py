"""An index of points that one process holds, for callers who query it many times."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.first_rows import first_rows
from dtolf_mpi.kernels.lists import NO_MEMBERS, UNBOUNDED, ListSize, NeighbourLists
from dtolf_mpi.kernels.tree import near_together
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.schedule import one_blas_thread
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.search.neighbours import DistanceOf, with_distances

_FEW_POINTS = 1024  # for fewer, threads and an order cost more than they save
_BATCH_ENTRIES = 2**18
_TREE_COLUMNS, _TREE_POINTS = 16, 16


def build_index(engine: LocalSearch, points: Array) -> tuple[LocalSearch, LocalIndex]:
    """The index of an array, and the search that goes with it."""
    local = engine.index(Partition.of_points(points))
    if isinstance(engine, Blocks) and points.shape[1] <= _TREE_COLUMNS:
        locations = local.structure.points[:, : points.shape[1]]
        tree = Boxes(engine.filter.space).index(Partition.of_points(locations))
        places = tree.members.rows.astype(np.int32)
        engine = _BlockAndTree(
            engine.filter, tree._replace(members=local.members.take(tree.members.rows)), places
        )
    return engine, local


@dataclass(frozen=True)
class _BlockAndTree(Blocks):
    """A block pays for many points at once, but a few are answered sooner by a tree."""

    tree: LocalIndex
    places: Indices  # in the block, of the tree's locations

    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        if len(points) > _TREE_POINTS:
            return super().nearest(index, points, size, squares)
        lists = Boxes(self.filter.space).nearest(self.tree, points, size, squares)
        return lists._replace(others=self.places[lists.others])


class InMemoryIndex(NamedTuple):
    """It can be pickled, and threads may share it."""

    search: LocalSearch
    local: LocalIndex
    threads: int | None  # None: the cores that this process was given

    def neighbours(
        self, points: Array, k: int, distance_of: DistanceOf, limit: float = UNBOUNDED
    ) -> list[Array]:
        """The first k rows by (distance, row) for each point, and their distances."""
        table = [np.empty((len(points), k), np.int64), np.empty((len(points), k))]

        def answer(own: Ints) -> None:
            squares, members = np.full(len(own), limit), self.local.members
            lists = self.search.nearest(self.local, points[own], ListSize(k, k), squares)
            found = first_rows(lists, np.arange(len(own)), NO_MEMBERS, members, k, limit)
            table[0][own], table[1][own] = with_distances(*found, distance_of)

        self.in_batches(points, k, answer)
        return table

    def in_batches(self, points: Array, k: int, answer: Callable[[Ints], None]) -> None:
        """Call `answer` on threads, each time with the positions of some near points."""
        if len(points) < _FEW_POINTS and len(points) * k <= _BATCH_ENTRIES:
            return answer(np.arange(len(points)))
        job = Job(Team(None))
        job.threads = self.threads or job.threads
        turns = len(points) * k // (job.threads * _BATCH_ENTRIES) + 1
        batches = np.array_split(near_together(points), min(job.threads * turns, len(points)))
        with one_blas_thread() if isinstance(self.search, Blocks) else nullcontext():
            job.run_tasks(answer, batches)
