"""The rows that a job works on, their numbers in the input, and their ids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from dtolf_mpi.arrays import Array, Box, Ints, block_rows, bytes_of
from dtolf_mpi.data.blocks import RowBlocks, even_starts
from dtolf_mpi.data.ids import IdColumn, rows_at_once
from dtolf_mpi.data.missing import MissingRule
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.data.words import hash_rows, in_words
from dtolf_mpi.hashing import scramble
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.ordering import to_row_order
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

NO_COLUMN = -1  # for `Dataset.locate`, to name a whole row
BLOCK_TASK_BYTES = 2**25  # for a thread that converts one block


@dataclass
class Dataset(RowBlocks):
    """A job numbers its rows without gaps. `numbering` gives the input's numbers for results.

    The rows of a `store` stay in its partitions, and there are no blocks until `in_row_order`.
    """

    columns: int
    names: list[str]  # of the input's columns, also once they are converted to others
    locate: Callable[[int, int], str]  # names the cell at a row and column
    missing: MissingRule = field(default_factory=MissingRule)
    numbering: Numbering = field(default_factory=Numbering)
    # As `starts`, but in the input's numbers. The ids follow these, since dropped rows have theirs.
    input_starts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    ids: dict[str, IdColumn] = field(default_factory=dict)
    periods: tuple[float, ...] = ()  # of the box that its files declare
    store: Store | None = None
    box: Box | None = None  # once its values have been checked
    has_tiny: bool = False  # whether that check met a value that will count as 0
    attached: "Dataset | None" = None  # values that a search hands back with each neighbour
    keys: dict[str, IdColumn] = field(default_factory=dict)  # those of --by; they lie as the ids do
    placed: "Dataset | None" = None  # its points, where they were made group by group
    is_packed: bool = False  # whether the values are the words of signatures

    @property
    def no_rows(self) -> Array:
        return np.empty((0, self.columns), self.dtype)

    def copy(self) -> Self:
        return replace(super().copy(), placed=self.placed and self.placed.copy())

    def spans(self) -> list[tuple[int, int]]:
        """The first row and the length of each of this rank's blocks."""
        edges = [*sorted(self.blocks), int(self.starts[self.job.team.rank + 1])]
        return [(first, stop - first) for first, stop in pairwise(edges)]

    def in_row_order(self) -> "Dataset":
        """Collective. These rows in blocks of consecutive ones, which a store's are not."""
        if not self.store:
            return self
        blocks = SpillDict[int, Array](self.job.budget)
        with self.job.monitor.phase("read"):
            blocks.update(sort_store(self.job, self.store, self.starts))
        return replace(self, blocks=blocks, store=None)

    def as_array(self) -> Array:
        """Drains the dataset, whose rows must all be on this rank."""
        values = np.empty((self.total_rows, self.columns), self.dtype)
        for first, block in self.in_row_order().drain():
            values[first : first + len(block)] = block
        return values

    def pieces(self) -> Iterator[tuple[Ints, Array]]:
        """This rank's part in no set order, as (rows, values)."""
        if self.store:
            return self.store.read_part(self.job.team.rank, self.job.team.size)
        return ((first + np.arange(len(block)), block) for first, block in self.numbered())

    def converted(
        self, convert: Callable[[int, Array], Array], columns: int, dtype: Any
    ) -> "Dataset":
        """Collective. The same rows in another form; `convert` takes what `numbered` gives."""
        blocks, step = SpillDict[int, Array](self.job.budget), block_rows(columns)

        def task(first: int) -> None:
            block = self.blocks[first]
            for row in range(0, len(block), step):
                blocks[first + row] = convert(first + row, block[row : row + step])

        with self.job.team.collective_errors():
            self.job.run_tasks(task, self.blocks, BLOCK_TASK_BYTES)
        return Dataset(
            self.job, blocks, self.starts, np.dtype(dtype), columns, self.names, self.locate
        )

    def own_sample(self, wanted: int) -> Iterator[tuple[Ints, Array]]:
        """This rank's part of about `wanted` rows that are the same for any rank count.

        One row is drawn from each run of equal length, so no order or period can bias it.
        """
        stride = -(-self.total_rows // wanted)
        for first, count in self.spans():
            stop = first + count
            runs = np.arange(first // stride, (stop - 1) // stride + 1)
            lengths = np.minimum(self.total_rows - runs * stride, stride).astype(np.uint64)
            rows = runs * stride + (scramble(runs) % lengths).astype(np.int64)
            if len(rows := rows[(rows >= first) & (rows < stop)]):
                yield rows, self.blocks[first][rows - first].astype(self.dtype, copy=False)

    def sample(self, most_rows: int, most_values: int) -> Array:
        """Collective. An even sample, on rank 0 alone. A store's depends on the rank count."""
        wanted = max(16, min(most_rows, most_values // self.columns))
        with self.job.team.collective_errors():
            parts = self._strided(wanted) if self.store else (p for _, p in self.own_sample(wanted))
            own = np.concatenate([self.no_rows, *parts])
        return np.concatenate([self.no_rows, *self.job.team.gather(own)])

    def _strided(self, wanted: int) -> Iterator[Array]:
        stride, place = -(-self.total_rows // wanted), 0
        for _, block in self.pieces():
            yield block[place::stride].copy()
            place = (place - len(block)) % stride

    def fingerprint(self) -> int:
        """Collective. A hash of every value and its place, the same for any rank count."""
        if self.store:
            return self.store.manifest.fingerprint()
        total = 0
        with self.job.team.collective_errors():
            for rows, block in self.pieces():
                hashes = hash_rows(in_words(block, self.dtype)).view(np.uint64)
                total += int(scramble(hashes ^ scramble(rows)).sum())
        return int(self.job.team.reduce(np.uint64(total % 2**64)))

    def fetch_ids(self, reported: Ints, suffix: str = "") -> dict[str, Array]:
        """Collective. The ids of any rows, by the input's numbers. Each rank asks for its own."""
        return {name + suffix: column.fetch(reported) for name, column in self.ids.items()}

    def result_spans(self, width: int) -> list[tuple[int, int]]:
        """This rank's rows of the input, in runs that can be written with `width` values each."""
        start, stop = self.input_starts[self.job.team.rank : self.job.team.rank + 2].tolist()
        step = min(block_rows(2 * width), max(rows_at_once(self.ids) // width, 1))
        edges = {*range(start, stop, step), stop}
        uneven = (column for column in self.ids.values() if column.dtype == object)
        return list(pairwise(sorted(edges.union(*(column.blocks for column in uneven)))))

    def every_row(
        self, blocks: Iterable[Sequence[Array]], fills: Sequence[Any], width: int
    ) -> Iterator[tuple[Ints, list[Array]]]:
        """For each of the `result_spans`: the input's row numbers, and their values.

        `blocks` has (row, width) arrays for this rank's rows in order. A dropped row gets `fills`.
        """
        waiting, rest = iter(blocks), [np.empty(0)]
        for span in self.result_spans(width):
            places = np.flatnonzero(self.numbering.are_kept(*span))
            filled = [np.full((span[1] - span[0], width), fill) for fill in fills]
            while len(places):
                rest = rest if len(rest[0]) else list(next(waiting))
                count = min(len(places), len(rest[0]))
                first, last = places[0], places[count - 1]
                # Unless rows were dropped, a slice will do, which is several times quicker.
                where = slice(first, last + 1) if last - first < count else places[:count]
                for array, values in zip(filled, rest, strict=True):
                    array[where] = values[:count]
                places, rest = places[count:], [values[count:] for values in rest]
            yield np.arange(*span), filled


def dataset_of(job: Job, points: Array, name: str) -> Dataset:
    """All ranks pass the same (row, column) array, which they share evenly. Nothing is copied."""
    blocks, starts = SpillDict[int, Array](job.budget), even_starts(len(points), job.team.size)
    (start, stop), columns = starts[job.team.rank : job.team.rank + 2].tolist(), points.shape[1]
    for first in range(start, stop, block_rows(columns)):
        own = slice(first, min(first + block_rows(columns), stop))
        blocks.defer(first, partial(points.__getitem__, own))
    names, locate = plain_names(columns), partial(name_cell, name)
    return Dataset(job, blocks, starts, points.dtype, columns, names, locate, input_starts=starts)


def values_of(rows: Dataset, numbers: Ints) -> Array:
    """Collective. The values of the same rows, on every rank, from one pass over the dataset."""
    wanted, places = np.unique(numbers, return_inverse=True)
    values = np.zeros((len(wanted), rows.columns), rows.dtype)
    with rows.job.team.collective_errors():
        for own, block in rows.pieces():
            found = np.isin(own, wanted)
            values[np.searchsorted(wanted, own[found])] = block[found]
    # Only one rank has each row, so the sum of the bytes is that row.
    return rows.job.team.reduce(bytes_of(values)).view(rows.dtype).reshape(values.shape)[places]


def name_cell(name: str, row: int, column: int) -> str:
    return f"{name}, column {column}, row {row}"


def sort_store(job: Job, store: Store, starts: Ints) -> Iterator[tuple[int, Array]]:
    """Collective, though iterating is not. This rank's rows by `starts`, in ordered blocks."""
    empty = np.empty((0, store.columns), store.dtype)
    pieces = store.read_part(job.team.rank, job.team.size)
    blocks = to_row_order(job, starts, block_rows(store.columns), [empty], pieces)
    return ((first, block) for first, (block,) in blocks)
