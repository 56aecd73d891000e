"""From values for locations, finished in any order on any rank, to values for rows in order."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Ints, block_rows
from dtolf_mpi.kernels.first_rows import scatter_rows
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.ordering import to_row_order
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.spill.spill_dict import SpillDict

InRowOrder = Iterator[
    tuple[int, list[Array]]
]  # (row, value) arrays, after their first row's number
Piece = tuple[Array, ...]  # row numbers, and then their arrays
ForCopies = Callable[[Ints, Ints, list[Array]], list[Array]]


class RowValues:
    """Each row has an entry in each of some (row, value) arrays, like the `empty` ones.

    A location's values are those of its first row. Its other rows get the same, or else what
    `for_copies(rows, their first rows, those rows' values)` gives. A lone process may pass whole
    arrays as `out`, which are then filled at once, and no block is yielded later.
    """

    def __init__(
        self,
        job: Job,
        empty: Sequence[Array],
        for_copies: ForCopies = lambda rows, first_rows, values: values,
        out: Sequence[Array] | None = None,
    ) -> None:
        self._job, self._empty, self._for_copies, self._out = job, empty, for_copies, out
        self._step, self._numbers = block_rows(2 * empty[0].shape[1]), itertools.count()
        self._pieces: SpillDict[int, Piece] = SpillDict(job.budget)

    def pieces(self, members: Members, values: list[Array]) -> Iterator[Piece]:
        """For all rows of some locations, which have these values."""
        first_rows = members.first_rows
        yield first_rows, *values
        if members.has_copies:
            owners = np.repeat(np.arange(len(first_rows)), members.sizes - 1)
            later = np.delete(members.rows, members.runs[:-1])
            yield from self._of_copies(later, owners, first_rows, values)

    def keep(self, piece: Any) -> None:
        """Threads may call it at once."""
        if self._out is None:
            self._pieces[next(self._numbers)] = piece
            return
        for whole, values in zip(self._out, piece[1:], strict=True):
            scatter_rows(piece[0], values, whole)

    def in_row_order(self, starts: Ints, pile_rows: PileRows) -> InRowOrder:
        """Collective, though iterating is not. Rank r gets the rows from `starts[r]` on."""
        of_piles: Iterator[Piece] = iter(())
        if pile_rows.piles:
            first_rows, values = self._pile_values(pile_rows)
            copies = (self._of_copies(*each, first_rows, values) for each in pile_rows.scan())
            of_piles = itertools.chain.from_iterable(copies)
        if self._out is not None:
            for piece in of_piles:
                self.keep(piece)
            return iter(())
        pieces = itertools.chain((piece for _, piece in self._pieces.drain()), of_piles)
        return to_row_order(self._job, starts, self._step, self._empty, pieces)

    def _of_copies(
        self, rows: Ints, owners: Ints, first_rows: Ints, values: list[Array]
    ) -> Iterator[Piece]:
        for start in range(0, len(rows), self._step):
            own, of = rows[start : start + self._step], owners[start : start + self._step]
            yield own, *self._for_copies(own, first_rows[of], [array[of] for array in values])

    def _pile_values(self, pile_rows: PileRows) -> tuple[Ints, list[Array]]:
        """Collective. Each pile's first row, which always travels, and that row's values."""
        team, first_rows = self._job.team, np.full(pile_rows.piles, NO_ROW)
        with team.collective_errors():
            for rows, piles in pile_rows.scan():
                np.minimum.at(first_rows, piles, rows)
        first_rows = team.reduce(first_rows, "MIN")
        if self._out is not None:  # a pile of the other input has no row here
            return first_rows, [whole.take(first_rows, axis=0, mode="clip") for whole in self._out]
        order, own = np.argsort(first_rows), []
        for rows, *arrays in self._pieces.values():
            if len(found := np.flatnonzero(np.isin(rows, first_rows))):
                piles = order[np.searchsorted(first_rows, rows[found], sorter=order)]
                own.append((piles, [array[found] for array in arrays]))
        values = [np.zeros((len(order), each.shape[1]), each.dtype) for each in self._empty]
        for piles, arrays in itertools.chain.from_iterable(team.allgather(own)):
            for whole, array in zip(values, arrays, strict=True):
                whole[piles] = array
        return first_rows, values
