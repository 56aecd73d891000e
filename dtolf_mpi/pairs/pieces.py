"""Results that are found in any order on any rank, and wait within the budget.

As in a join, a second input's rows are numbered after those of the first.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.spill.spill_dict import SpillDict

Piece = tuple[Array, ...]  # row numbers, and then a value of each in further arrays

PIECE_ROWS = 2**18


class Pieces:
    """This rank's pieces. Threads may add at once."""

    def __init__(self, job: Job) -> None:
        self.job, self._numbers = job, itertools.count()
        self._pieces, self._sizes = SpillDict[int, Piece](job.budget), list[int]()

    def add(self, piece: Piece) -> None:
        self._sizes.append(len(piece[0]))
        for start in range(0, len(piece[0]), PIECE_ROWS):
            part = tuple(array[start : start + PIECE_ROWS] for array in piece)
            self._pieces[next(self._numbers)] = part

    def __len__(self) -> int:
        return len(self._pieces)

    def __iter__(self) -> Iterator[Piece]:
        return iter(self._pieces.values())

    def drain(self) -> Iterator[Piece]:
        return (piece for _, piece in self._pieces.drain())

    def total_rows(self) -> int:
        """Collective. How many were added on all ranks."""
        return int(self.job.team.reduce(sum(self._sizes)))


class ToSpans:
    """Collective to make. Pieces, sent to the runs of consecutive rows that hold their rows.

    `firsts` has the first row of each of this rank's runs, and the pieces are typed as `empty`.
    """

    def __init__(
        self, job: Job, firsts: Sequence[int], empty: Sequence[Array], pieces: Iterable[Piece]
    ) -> None:
        team, by_rank = job.team, job.team.allgather(list(firsts))
        self._numbers = dict(zip(firsts, itertools.count(team.rank, team.size)))
        edges = np.array([first for own in by_rank for first in own][1:], np.int64)
        places = [np.arange(len(own)) * team.size + rank for rank, own in enumerate(by_rank)]
        numbers: Ints = np.concatenate(places)

        def labelled(piece: Piece) -> list[Array]:
            return [numbers[edges.searchsorted(piece[0], "right")], *piece]

        count = max(map(len, by_rank)) * team.size
        self._shuffled = RowShuffle(job, count, empty, pieces, labelled)
        self.largest = self._shuffled.largest

    def take(self, first: int) -> list[Array]:
        """What belongs to one of this rank's runs, once, in no set order."""
        return self._shuffled.take(self._numbers[first])
