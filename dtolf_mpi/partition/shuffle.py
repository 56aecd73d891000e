"""Moving rows to their partitions, whether those are boxes or buckets."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.spill.spill_dict import SpillDict


class Labeller(Protocol):
    @property
    def partitions(self) -> int: ...

    @property
    def piles(self) -> Array: ...

    def label(self, block: Array) -> Array:
        """Return the partition of each row. Copies must get the same partition."""


class Partition(NamedTuple):
    """The rows of one partition, in no particular order."""

    points: Array  # (row, column)
    rows: Ints
    stand_ins: Ints  # (pile,), ascending: a row for each pile that left copies behind
    left_behind: Ints  # (pile,): the number of copies that were not sent
    values: Floats | None = None  # (row, value): the dataset's `attached` values, if any

    @staticmethod
    def of_points(points: Array) -> "Partition":
        """Make a partition of an array's rows, numbered from 0."""
        rows = np.arange(len(points))
        return Partition(points, rows, rows[:0], rows[:0])

    @staticmethod
    def of(points: Array, rows: Ints, first_rows: Ints, left_behind: Ints) -> "Partition":
        """Make a partition. `first_rows` and `left_behind` cover all piles; it keeps its own."""
        own = np.flatnonzero(left_behind)
        own = own[np.isin(first_rows[own], rows)] if len(own) else own
        own = own[np.argsort(first_rows[own])]
        return Partition(points, rows, first_rows[own], left_behind[own])

    def numbered_from(self, first_row: int) -> "Partition":
        return self._replace(rows=self.rows + first_row, stand_ins=self.stand_ins + first_row)

    def copies(self, members: Members) -> Ints:
        """Return the row count of each location in `members`, including copies left behind."""
        copies = members.sizes
        if len(self.stand_ins):
            places = np.flatnonzero(np.isin(members.rows, self.stand_ins))
            piles = np.searchsorted(self.stand_ins, members.rows[places])
            locations = np.searchsorted(members.runs, places, side="right") - 1
            np.add.at(copies, locations, self.left_behind[piles])
        return copies


class PileRows(NamedTuple):
    """The row numbers of all copies of piles, sent or not. Each is on exactly one rank."""

    piles: int
    scan: Callable[[], Iterator[tuple[Ints, Ints]]]  # rows, and the pile of each


class Partitions(NamedTuple):
    count: int  # type: ignore[assignment]
    largest: int
    load: Callable[[int], Partition]  # loads one of this rank's partitions; call it once for each
    pile_rows: PileRows


def shuffle(
    dataset: Dataset, layout: Labeller, max_copies_sent: int, skipped: Ints | None = None
) -> Partitions:
    """Collective. Send each row to its partition, with its `attached` values. Drains `dataset`.

    A rank sends only its first `max_copies_sent` copies of each pile. The partitions in `skipped`
    get no rows.
    """
    job, piles = dataset.job, Piles(layout.piles, max_copies_sent)
    copies: SpillDict[int, tuple[Ints, Ints]] = SpillDict(job.budget)
    no_numbers = np.empty(0, np.uint32 if dataset.total_rows < 2**32 else np.int64)
    attached = [dataset.attached] if dataset.attached else []

    def thinned() -> Iterator[tuple[Ints | range, Array]]:
        """Piles are counted in row order, so this is no work for the threads."""
        for first, block in dataset.drain():
            rows: Ints | range = range(first, first + len(block))
            if len(layout.piles):
                rows, block, found = piles.thin(np.arange(first, first + len(block)), block)
                if len(found[0]):
                    copies[first] = found
            yield rows, block

    def labelled(batch: tuple[Ints | range, Array]) -> list[Array]:
        (rows, block), labels = batch, layout.label(batch[1])
        if isinstance(rows, range):
            rows = np.arange(rows.start, rows.stop)
        if skipped is not None and len(skipped):
            wanted = np.isin(labels, skipped, invert=True)
            labels, block, rows = labels[wanted], block[wanted], rows[wanted]
        return [labels, block, rows, *(each.take(rows) for each in attached)]

    empty = [dataset.no_rows, no_numbers, *(each.no_rows for each in attached)]
    shuffled = RowShuffle(job, layout.partitions, empty, thinned(), labelled)
    first_rows = job.team.reduce(piles.first_rows, "MIN")
    left_behind = job.team.reduce(piles.left_behind)

    def load(number: int) -> Partition:
        points, rows, *values = shuffled.take(number)
        partition = Partition.of(points, rows.astype(np.int64, copy=False), first_rows, left_behind)
        return partition._replace(values=values[0]) if values else partition

    pile_rows = PileRows(len(layout.piles), lambda: iter(copies.values()))
    return Partitions(layout.partitions, shuffled.largest, load, pile_rows)
