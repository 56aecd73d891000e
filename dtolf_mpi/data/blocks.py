"""A distributed array: consecutive rows on each rank, in blocks that may be spilled to disk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict


@dataclass
class RowBlocks:
    """Rank r holds the rows `starts[r]` to `starts[r + 1] - 1`.

    Getting a block may read the input again, and so may fail on one rank alone.
    """

    job: Job
    blocks: SpillDict[int, Any]  # keyed by the number of each block's first row
    starts: Ints
    dtype: np.dtype[Any]  # wide enough for the blocks of every rank

    @property
    def total_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def no_rows(self) -> Array:
        return np.empty(0, self.dtype)

    def firsts(self) -> Iterator[int]:
        """Yield the first row's number for each of this rank's blocks, in row order."""
        self.job.monitor.done, self.job.monitor.steps = 0, len(self.blocks)
        for first in sorted(self.blocks):
            yield first
            self.job.monitor.advance()

    def numbered(self) -> Iterator[tuple[int, Any]]:
        """Yield (first row's number, block) for each of those."""
        return ((first, self.blocks[first]) for first in self.firsts())

    def drain(self) -> Iterator[tuple[int, Any]]:
        """Yield (first row's number, block) and remove each block. `copy` first to keep them."""
        for first, block in self.numbered():
            del self.blocks[first]
            yield first, block
        self.blocks.clear()

    def copy(self) -> Self:
        """Return a copy that shares the blocks, and costs nothing until the original is drained."""
        return replace(self, blocks=self.blocks.copy())

    def holders(self, rows: Ints | int) -> Ints:
        """Return the rank that holds each row."""
        return np.asarray(np.searchsorted(self.starts[1:], rows, side="right"))

    def take(self, rows: Ints) -> Array:
        """Return the values of these rows, which this rank must hold."""
        values, firsts = self._empty(len(rows)), sorted(self.blocks)
        for number, own in group_by(np.searchsorted(firsts[1:], rows, side="right"), len(firsts)):
            block = self.blocks[firsts[number]]
            values[own] = np.asarray(block[rows[own] - firsts[number]], self.dtype)
        return values

    def fetch(self, rows: Ints) -> Array:
        """Collective. Return the values of any rows, from the ranks that hold them."""
        job, values = self.job, self._empty(len(rows))
        places = dict(group_by(self.holders(rows), job.team.size))
        asked: list[tuple[int, Ints]] = []

        def place(answer: tuple[int, Array]) -> None:
            values[places[answer[0]]] = answer[1]

        exchange(
            job, ((to, (job.team.rank, rows[own])) for to, own in places.items()), asked.append
        )
        exchange(job, ((to, (job.team.rank, self.take(wanted))) for to, wanted in asked), place)
        return values

    def moved_to(self, starts: Ints) -> Self:
        """Collective. Return the rows redistributed by `starts`. Moving them drains this object."""
        if np.array_equal(starts, self.starts):
            return self
        blocks = SpillDict[int, Any](self.job.budget)

        def packets() -> Iterator[tuple[int, tuple[int, Any]]]:
            for first, block in self.drain():
                edges = np.clip(starts - first, 0, len(block)).tolist()
                for rank, (low, high) in enumerate(pairwise(edges)):
                    if low < high:
                        yield rank, (first + low, block[low:high])

        exchange(self.job, packets(), lambda packet: blocks.update([packet]))
        return replace(self, blocks=blocks, starts=starts)

    def _empty(self, rows: int) -> Array:
        return np.empty((rows, *self.no_rows.shape[1:]), self.dtype)


def even_starts(rows: int, ranks: int) -> Ints:
    return np.array([rows * rank // ranks for rank in range(ranks + 1)])
