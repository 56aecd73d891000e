"""The rows that a rank starts with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.hashing import scramble
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.words import hash_rows, in_words
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict

BLOCK_TASK_BYTES = 2**25  # for a thread that converts one block


@dataclass
class Share:
    """Rank r starts with the rows `starts[r]` to `starts[r + 1] - 1`.

    Getting a block may read the input again, and so may fail on one rank alone.
    """

    team: Team
    blocks: SpillDict[int, Array]  # this rank's rows, each block under its first row's number
    starts: Ints
    columns: int
    dtype: np.dtype[Any]  # holds the values of every rank's blocks
    locate: Callable[[int, int], str]  # names the cell at a row and column
    is_packed: bool = False  # whether the values are the words of signatures
    is_kept: bool = False  # whether the rows are needed again after they are shuffled
    vectors: "Share | None" = None  # of kept rows, once a job has converted them

    @property
    def total_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def no_rows(self) -> Array:
        return np.empty((0, self.columns), self.dtype)

    def in_row_order(self) -> "Share":
        return self

    def numbered(self, emptying: bool = False) -> Iterator[tuple[int, Array]]:
        """Each block, after its first row's number."""
        self.team.monitor.done, self.team.monitor.steps = 0, len(self.blocks)
        emptying &= not self.is_kept
        for first in sorted(self.blocks):
            yield first, self.blocks.pop(first) if emptying else self.blocks[first]
            self.team.monitor.advance()
        if emptying:
            self.blocks.clear()

    def pieces(self, emptying: bool = False) -> Iterator[tuple[Ints, Array]]:
        """Each block, after its rows' numbers."""
        return ((first + np.arange(len(block)), block) for first, block in self.numbered(emptying))

    def release(self) -> None:
        if not self.is_kept:
            self.blocks.clear()

    def converted(
        self, convert: Callable[[int, Array], Array], columns: int, dtype: Any
    ) -> "Share":
        """Collective. The same rows in another form; `convert` takes what `numbered` gives."""
        blocks: SpillDict[int, Array] = SpillDict(self.team.budget)
        step = block_rows(columns)

        def task(first: int) -> None:
            block = self.blocks[first]
            for row in range(0, len(block), step):
                blocks[first + row] = convert(first + row, block[row : row + step])

        with self.team.collective_errors():
            self.team.run_tasks(task, self.blocks, BLOCK_TASK_BYTES)
        return Share(self.team, blocks, self.starts, columns, np.dtype(dtype), self.locate)

    def own_sample(self, wanted: int) -> Iterator[tuple[Ints, Array]]:
        """This rank's part of about `wanted` rows that are the same for any rank count.

        One row is drawn from each run of equal length, so no order or period can bias it.
        """
        stride = -(-self.total_rows // wanted)
        for first, stop in pairwise([*sorted(self.blocks), self.starts[self.team.rank + 1]]):
            runs = np.arange(first // stride, (stop - 1) // stride + 1)
            lengths = np.minimum(self.total_rows - runs * stride, stride).astype(np.uint64)
            rows = runs * stride + (scramble(runs) % lengths).astype(np.int64)
            if len(rows := rows[(rows >= first) & (rows < stop)]):
                yield rows, self.blocks[first][rows - first].astype(self.dtype, copy=False)

    def sample(self, most_rows: int, most_values: int) -> Array:
        """Collective. All of that sample on rank 0, and no rows elsewhere."""
        wanted = sample_rows(self.columns, most_rows, most_values)
        with self.team.collective_errors():
            own = np.concatenate([self.no_rows, *(part for _, part in self.own_sample(wanted))])
        return np.concatenate([self.no_rows, *self.team.gather(own)])

    def fetch(self, rows: Ints) -> Array:
        """Collective. The values of any rows, from the ranks that hold them."""
        team, values = self.team, np.empty((len(rows), self.columns), self.dtype)
        places = dict(group_by(np.searchsorted(self.starts[1:], rows, side="right"), team.size))
        asked: list[tuple[int, Ints]] = []

        def place(answer: tuple[int, Array]) -> None:
            values[places[answer[0]]] = answer[1]

        exchange(team, ((to, (team.rank, rows[own])) for to, own in places.items()), asked.append)
        exchange(team, ((to, (team.rank, self.take(wanted))) for to, wanted in asked), place)
        return values

    def fingerprint(self) -> int:
        """Collective. A hash of every value and its place, the same for any rank count."""
        total = 0
        with self.team.collective_errors():
            for rows, block in self.pieces():
                hashes = hash_rows(in_words(block, self.dtype)).view(np.uint64)
                total += int(scramble(hashes ^ scramble(rows)).sum())
        return int(self.team.reduce(np.uint64(total % 2**64)))

    def take(self, rows: Ints) -> Array:
        """The values of some of this rank's own rows."""
        values, firsts = np.empty((len(rows), self.columns), self.dtype), sorted(self.blocks)
        for number, own in group_by(np.searchsorted(firsts[1:], rows, side="right"), len(firsts)):
            values[own] = self.blocks[firsts[number]][rows[own] - firsts[number]]
        return values


def sample_rows(columns: int, most_rows: int, most_values: int) -> int:
    return max(16, min(most_rows, most_values // columns))


def even_starts(rows: int, ranks: int) -> Ints:
    return np.array([rows * rank // ranks for rank in range(ranks + 1)])


def as_singles_or_floats(block: Array) -> Array:
    """For kernels that only compare values, which spares float32 a copy."""
    return (
        np.require(block, None, ("C", "A", "W")) if block.dtype == np.float32 else as_floats(block)
    )


def as_floats(block: Array) -> Floats:
    with np.errstate(over="ignore"):  # a long double that overflows is refused as infinite
        return np.require(block, np.float64, ("C", "A", "W"))
