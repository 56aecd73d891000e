"""Putting results from all ranks in order, in bounded memory: by row, by value, or for a writer."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import best_of
from dtolf_mpi.spill.scratch import Runs

T = TypeVar("T")


def to_row_order(
    job: Job, starts: Ints, step: int, empty: Sequence[Array], pieces: Iterable[Sequence[Array]]
) -> Iterator[tuple[int, list[Array]]]:
    """Collective, though iterating is not. This rank's values, `step` rows at a time.

    A piece is row numbers and then arrays like the `empty` ones. All ranks' pieces together must
    name every row. Rank r gets the rows from `starts[r]` on, each block after its first row.
    """

    def batches() -> Iterator[list[Array]]:
        for piece in pieces:
            for start in range(0, len(piece[0]), step):
                yield [array[start : start + step] for array in piece]

    def labelled(batch: list[Array]) -> list[Array]:
        homes = np.searchsorted(starts[1:-1], batch[0], side="right")
        return [(batch[0] - starts.take(homes)) // step * job.team.size + homes, *batch]

    count = -(-int(np.diff(starts).max()) // step) * job.team.size
    shuffled = RowShuffle(job, count, [np.empty(0, np.int64), *empty], batches(), labelled)

    row_bytes = 8 + sum(array.itemsize * math.prod(array.shape[1:]) for array in empty)
    start, stop = starts[job.team.rank : job.team.rank + 2].tolist()

    def gather(first: int) -> tuple[int, list[Array]]:
        rows, *arrays = shuffled.take((first - start) // step * job.team.size + job.team.rank)
        places = np.empty(min(step, stop - first), np.int64)
        places[rows - first] = np.arange(len(rows))
        return first, [array.take(places, axis=0) for array in arrays]

    return job.imap(gather, range(start, stop, step), 4 * step * row_bytes)


class SortedRuns:
    """Any number of records, sorted in runs of about `most_held` that wait on disk.

    Threads may share it.
    """

    def __init__(self, job: Job, dtype: np.dtype[Any], most_held: int) -> None:
        self._job, self._most_held, self._runs = job, most_held, Runs(job.budget, dtype)
        self._unsorted, self._fresh, self._lock = [np.empty(0, dtype)], 0, threading.Lock()

    def keep(self, records: Array) -> None:
        with self._lock:
            self._unsorted.append(records)
            self._fresh += len(records)
            if self._fresh >= self._most_held:
                self._end_run()

    def merged(self) -> tuple[int, Iterator[Array]]:
        """Collective, as is iterating. The count of all ranks' records, and those in order."""
        self._end_run()
        count = int(self._job.team.reduce(sum(self._runs.sizes)))
        return count, merge_runs(self._job, self._runs.readers(), self._most_held)

    def _end_run(self) -> None:
        self._runs.append(best_of(self._unsorted))
        self._unsorted, self._fresh = self._unsorted[:1], 0


def merge_runs(job: Job, readers: Sequence[Callable[[int], Array]], budget: int) -> Iterator[Array]:
    """Collective. Yield all records in order on every rank, in blocks of about `budget` records.

    At least one block is yielded. Each rank must have at least one run, in the order of
    `best_of`.
    """
    window = max(64, budget // int(job.team.reduce(len(readers))))
    heads = [read(0) for read in readers]

    def everywhere(parts: list[Array]) -> Array:
        return best_of(job.team.allgather(np.concatenate(parts)))

    while True:
        for run, (head, read) in enumerate(zip(heads, readers, strict=True)):
            if len(head) < window:
                heads[run] = np.concatenate([head, read(window - len(head))])
        # Every unread record sorts after the smallest of the full windows' last records.
        ends = everywhere([head[window - 1 :] for head in heads])
        if not len(ends):
            yield everywhere(heads)
            return
        cuts = [int(np.searchsorted(head, ends[0], side="right")) for head in heads]
        yield everywhere([head[:cut] for head, cut in zip(heads, cuts, strict=True)])
        heads = [head[cut:] for head, cut in zip(heads, cuts, strict=True)]


def stream_to_root(
    team: Team,
    owners: Iterable[int],
    own_blocks: Iterator[T],
    consume: Callable[[Iterator[T]], None],
) -> None:
    """Collective. Rank 0 consumes every block in turn; `owners` names the rank that has each."""

    def arrivals() -> Iterator[T]:
        for owner in owners:
            yield team.comm.recv(source=owner) if team.comm and owner else next(own_blocks)

    if team.comm and team.rank:
        for block in own_blocks:
            team.comm.ssend(block, dest=0)  # waits for the writer, so blocks cannot pile up there
    else:
        consume(arrivals())
