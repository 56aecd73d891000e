"""Putting values back in row order."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle


def to_row_order(
    job: Job, starts: Ints, step: int, empty: Array, pieces: Iterable[tuple[Ints, Array]]
) -> Iterator[tuple[int, Array]]:
    """Collective, though iterating is not. This rank's values, `step` at a time, after their row.

    Rank r gets the rows from `starts[r]` on. All ranks' (rows, values) must name every row.
    """

    def batches() -> Iterator[tuple[Ints, Array, Array]]:
        for rows, values in pieces:
            for start in range(0, len(rows), step):
                own = rows[start : start + step]
                homes = np.searchsorted(starts[1:-1], own, side="right")
                blocks = (own - starts.take(homes)) // step
                yield blocks * job.team.size + homes, own, values[start : start + step]

    count = -(-int(np.diff(starts).max()) // step) * job.team.size
    shuffled = RowShuffle(job, count, [np.empty(0, np.int64), empty], batches())

    row_bytes = 8 + empty.itemsize * math.prod(empty.shape[1:])
    start, stop = starts[job.team.rank : job.team.rank + 2].tolist()

    def gather(first: int) -> tuple[int, Array]:
        rows, values = shuffled.take((first - start) // step * job.team.size + job.team.rank)
        block = np.empty_like(values, shape=(min(step, stop - first), *values.shape[1:]))
        block[rows - first] = values
        return first, block

    return job.imap(gather, range(start, stop, step), 4 * step * row_bytes)
