"""Densities and scores of *crowded* points, whose ties do not fit a list.

From a far value all distances round to a tie, and one-hot columns tie exactly. Such a point still
gets its exact k-distance from the search. Its means are then summed straight from a join with all
locations within that distance, so no list is stored. The sums are those of the scorer, in fixed
point, so the result has the same bits as it would have from a list.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.kernels.scores import Sums, add_pairs, finish_sums
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.schedule import one_blas_thread
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.spill.spill_dict import SpillDict

_MOST_BATCH_BYTES = 2**26

# Some locations, and their (k, location) squared k-distances or densities.
Part = tuple[LocalIndex, Floats]
ForEachPart = Callable[[Callable[[Part], None]], None]


class Crowded(NamedTuple):
    points: Array  # (point, column)
    squares: Floats  # (k, point): the squared k-distances
    own: Floats  # (k, point): the same, while densities are sought; for scores, the densities


class Sweep(NamedTuple):
    """Means over the neighbours of crowded points."""

    search: LocalSearch
    are_own: bool  # whether the points are among the locations, and not new rows
    team: Team = Team(None)

    def run(self, crowded: Crowded, form: int, for_each_part: ForEachPart) -> Floats:
        """Collective. The (k, point) densities; or, if `form` is DENSITIES, the scores.

        All ranks pass the same points, and each visits the parts that it has.
        """
        queries = self.search.index(Partition.of_points(crowded.points))
        squares, own = (values.take(queries.members.first_rows, 1) for values in crowded[1:])
        scales, results, lock = np.zeros_like(own), np.empty_like(own), threading.Lock()

        def blank() -> Sums:
            return Sums(np.zeros((*own.shape, 3), np.int64), own.copy(), scales)

        def add(part: Part) -> None:
            (index, values), sums = part, blank()
            for pairs in self.search.close_pairs(queries, index, squares[-1]):
                for level, each in enumerate(map(Sums, *sums)):
                    add_pairs(
                        pairs, squares[level], index.copies, values[level], form, self.are_own, each
                    )
            with lock:
                np.add(whole.totals, sums.totals, out=whole.totals)
                np.maximum(whole.largest, sums.largest, out=whole.largest)

        for _ in range(2):  # the first pass finds the scales of the second
            whole = blank()
            for_each_part(add)
            totals, largest = self.team.reduce(whole.totals), self.team.reduce(whole.largest, "MAX")
            for level, each in enumerate(map(Sums, totals, largest, scales)):
                finish_sums(each, own[level], form, results[level])
        for_points = np.empty_like(crowded.own)
        for_points[:, queries.members.rows] = results.repeat(queries.members.sizes, axis=1)
        return for_points


class CrowdedPoints:
    """Those that this rank has met, which wait until all ranks can sweep together."""

    def __init__(self, job: Job, search: LocalSearch, are_own: bool) -> None:
        self._job, self._sweep = job, Sweep(search, are_own, job.team)
        self._pieces: SpillDict[tuple[Hashable, int], Crowded] = SpillDict(job.budget)
        self._starts: defaultdict[Hashable, list[int]] = defaultdict(list)
        # Each rank holds the batches of all, in an index and with sums on every thread.
        self._batch_bytes = min(job.budget.work // 8, _MOST_BATCH_BYTES) // job.team.size

    def add(self, key: Hashable, points: Array, squares: Floats) -> None:
        """Not collective. Any thread may call it."""
        step = max(1, self._batch_bytes // self._bytes_of(Crowded(points[:1], squares, squares), 1))
        for start in range(0, len(points), step):
            own = squares[:, start : start + step].copy()
            self._pieces[key, start] = Crowded(points[start : start + step], own, own)
            self._starts[key].append(start)

    def sweep(self, form: int, partitions: int, part_of: Callable[[int], Part]) -> None:
        """Collective. Find the densities; or after those, if `form` is DENSITIES, the scores."""
        job, batches = self._job, self._batches()

        def for_each_part(add: Callable[[Part], None]) -> None:
            with one_blas_thread():
                job.for_own(partitions, lambda number: add(part_of(number)))

        while True:
            batch = next(batches, {})
            by_rank = job.team.allgather(list(batch.values()))
            if not (pieces := [piece for own in by_rank for piece in own]):
                return
            points, squares, own = zip(*pieces, strict=True)
            whole = Crowded(np.concatenate(points), np.hstack(squares), np.hstack(own))
            results = self._sweep.run(whole, form, for_each_part)
            start = sum(len(piece.points) for own in by_rank[: job.team.rank] for piece in own)
            for key, piece in batch.items():
                stop = start + len(piece.points)
                self._pieces[key], start = piece._replace(own=results[:, start:stop].copy()), stop

    def results(self, key: Hashable) -> Floats:
        """The last sweep's (k, point) results for the points that were added under this key."""
        return np.hstack([self._pieces[key, start].own for start in self._starts[key]])

    def _batches(self) -> Iterator[dict[tuple[Hashable, int], Crowded]]:
        batch: dict[tuple[Hashable, int], Crowded] = {}
        size = 0
        for key, piece in self._pieces.items():
            if batch and size + self._bytes_of(piece, len(piece.points)) > self._batch_bytes:
                yield batch
                batch, size = {}, 0
            batch[key], size = piece, size + self._bytes_of(piece, len(piece.points))
        yield batch

    def _bytes_of(self, piece: Crowded, points: int) -> int:
        sums = 32 * len(piece.squares) * (self._job.threads + 3)
        return points * (2 * piece.points.shape[1] * piece.points.itemsize + sums + 100)
