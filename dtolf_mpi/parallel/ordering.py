"""Putting values back in row order."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle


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
                rows, *arrays = (array[start : start + step] for array in piece)
                homes = np.searchsorted(starts[1:-1], rows, side="right")
                yield [(rows - starts.take(homes)) // step * job.team.size + homes, rows, *arrays]

    count = -(-int(np.diff(starts).max()) // step) * job.team.size
    shuffled = RowShuffle(job, count, [np.empty(0, np.int64), *empty], batches())

    row_bytes = 8 + sum(array.itemsize * math.prod(array.shape[1:]) for array in empty)
    start, stop = starts[job.team.rank : job.team.rank + 2].tolist()

    def gather(first: int) -> tuple[int, list[Array]]:
        rows, *arrays = shuffled.take((first - start) // step * job.team.size + job.team.rank)
        places = np.empty(min(step, stop - first), np.int64)
        places[rows - first] = np.arange(len(rows))
        return first, [array.take(places, axis=0) for array in arrays]

    return job.imap(gather, range(start, stop, step), 4 * step * row_bytes)
