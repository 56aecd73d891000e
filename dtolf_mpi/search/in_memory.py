"""An index of points that one process holds, for callers who query it many times."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import NO_MEMBERS, UNBOUNDED, ListSize
from dtolf_mpi.kernels.tree import near_together
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.schedule import one_blas_thread
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.search.neighbours import DistanceOf, first_rows

_FEW_POINTS = 1024  # for fewer, threads and an order cost more than they save
_BATCH_ENTRIES = 2**18


class InMemoryIndex(NamedTuple):
    """It can be pickled, and threads may share it."""

    search: LocalSearch
    local: LocalIndex
    threads: int | None  # None: the cores that this process was given

    @staticmethod
    def of(search: LocalSearch, rows: Dataset, threads: int | None) -> "InMemoryIndex":
        """Drains `rows`, which must all be on this rank."""
        return InMemoryIndex(search, search.index(Partition.of_points(rows.as_array())), threads)

    def neighbours(
        self, points: Array, k: int, distance_of: DistanceOf, limit: float = UNBOUNDED
    ) -> list[Array]:
        """The first k rows by (distance, row) for each point, and their distances."""
        table = [np.empty((len(points), k), np.int64), np.empty((len(points), k))]

        def answer(own: Ints) -> None:
            squares, members = np.full(len(own), limit), self.local.members
            lists = self.search.nearest(self.local, points[own], ListSize(k, k), squares)
            found = first_rows(
                lists, np.arange(len(own)), NO_MEMBERS, members, k, limit, distance_of
            )
            table[0][own], table[1][own] = found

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
