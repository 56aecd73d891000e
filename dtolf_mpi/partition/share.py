"""The rows that a rank starts with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.hashing import scramble
from dtolf_mpi.io.source import Source, block_rows
from dtolf_mpi.parallel.route import Lookup
from dtolf_mpi.parallel.team import Team


@dataclass
class Share:
    """Rank r starts with the rows `starts[r]` to `starts[r + 1] - 1`."""

    team: Team
    blocks: list[Array]  # this rank's rows, in order
    starts: Ints
    columns: int
    dtype: np.dtype[Any]  # holds the values of every rank's blocks
    locate: Callable[[int, int], str]  # names the cell at a row and column
    is_packed: bool = False  # whether the values are the words of signatures

    @property
    def total_rows(self) -> int:
        return int(self.starts[-1])

    def numbered(self) -> Iterator[tuple[int, Array]]:
        """Each block, after its first row's number."""
        row = int(self.starts[self.team.rank])
        for block in self.blocks:
            yield row, block
            row += len(block)

    def converted(
        self, convert: Callable[[int, Array], Array], columns: int, dtype: Any
    ) -> "Share":
        """Collective. The same rows in another form; `convert` takes what `numbered` gives."""
        with self.team.agreeing():
            blocks = self.team.map(lambda numbered: convert(*numbered), self.numbered())
        return replace(self, blocks=blocks, columns=columns, dtype=np.dtype(dtype))

    def sample(self, wanted: int) -> Array:
        """Collective. About `wanted` rows on rank 0, the same for any rank count; none elsewhere.

        One row is drawn from each run of equal length, so no order or period can bias it.
        """
        stride = -(-self.total_rows // wanted)
        first, stop = self.starts[self.team.rank : self.team.rank + 2]
        runs = np.arange(first // stride, stop // stride + 1)
        lengths = np.clip(self.total_rows - runs * stride, 1, stride).astype(np.uint64)
        rows = runs * stride + (scramble(runs) % lengths).astype(np.int64)
        own = self._take(rows[(rows >= first) & (rows < stop)])
        return np.concatenate([own[:0], *self.team.gather(own)])

    def fetch(self, rows: Ints) -> Array:
        """Collective. The values of any rows, from the ranks that hold them."""
        lookup = Lookup(self.team, rows, self.starts)
        return lookup.answer(self._take(lookup.asked + self.starts[self.team.rank]))

    def _take(self, rows: Ints) -> Array:
        values, order = np.empty((len(rows), self.columns), self.dtype), np.argsort(rows)
        ordered = rows[order]
        for first, block in self.numbered():
            span = slice(*np.searchsorted(ordered, [first, first + len(block)]))
            values[order[span]] = block[ordered[span] - first]
        return values


def as_floats(block: Array) -> Floats:
    with np.errstate(over="ignore"):  # a long double that overflows is refused as infinite
        return np.require(block, np.float64, ("C", "A", "W"))


def read_slice(team: Team, source: Source) -> Share:
    """Collective. Each rank reads an even slice of a source that all can see."""
    starts = np.array([source.rows * rank // team.size for rank in range(team.size + 1)])
    blocks = _read(team, source, *starts[team.rank : team.rank + 2].tolist())
    return Share(team, blocks, starts, source.columns, source.dtype, source.locate)


def read_own(team: Team, source: Source, name: str = "points") -> Share:
    """Collective. Each rank has a source of its own, and rows are numbered in rank order."""
    shapes = team.gather_everywhere((source.rows, source.columns, source.dtype))
    widths = sorted({columns for rows, columns, _ in shapes if rows})
    if len(widths) > 1:
        raise InputError(f"the ranks' {name} differ in width: {widths[0]} and {widths[-1]} columns")
    if not widths or not widths[0]:
        raise InputError(f"{name} has no {'columns' if widths else 'rows'}")
    starts = np.cumsum([0] + [rows for rows, _, _ in shapes])
    dtype = np.result_type(*{dtype for rows, _, dtype in shapes if rows})

    def locate(row: int, column: int) -> str:
        whose = f" on rank {team.rank}" * (team.size > 1)
        return f"{name}{whose}, {source.locate(row - starts[team.rank], column)}"

    return Share(team, _read(team, source, 0, source.rows), starts, widths[0], dtype, locate)


def _read(team: Team, source: Source, start: int, stop: int) -> list[Array]:
    blocks = []
    with team.monitor.phase("read", stop - start), team.agreeing():
        for piece in source.read(start, stop) if start < stop else ():
            step = block_rows(source.columns)
            blocks += [piece[row : row + step] for row in range(0, len(piece), step)]
            team.monitor.advance(len(piece))
    return blocks
