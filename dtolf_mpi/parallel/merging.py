"""Merging sorted runs from all ranks into one stream, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.top import best_of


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
