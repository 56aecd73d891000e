"""The rows that a rank starts with: read once, checked, and measured."""

from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.source import Source, block_rows
from dtolf_mpi.kernels.rows import widen_box
from dtolf_mpi.parallel.team import Team


@dataclass
class Share:
    """Rank r starts with the rows `starts[r]` to `starts[r + 1] - 1`."""

    blocks: list[Array]  # this rank's, in order and in the input's own dtype
    starts: Ints
    low: Floats  # the box of all ranks' rows
    high: Floats

    @property
    def total_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def columns(self) -> int:
        return len(self.low)


def as_floats(block: Array) -> Floats:
    with np.errstate(over="ignore"):  # a long double that overflows is refused as infinite
        return np.require(block, np.float64, ("C", "A", "W"))


def read_slice(team: Team, source: Source) -> Share:
    """Collective. Each rank reads an even slice of a source that all can see."""
    starts = np.array([source.rows * rank // team.size for rank in range(team.size + 1)])
    return _read(
        team, source, range(starts[team.rank], starts[team.rank + 1]), starts, source.columns
    )


def read_own(team: Team, source: Source) -> Share:
    """Collective. Each rank has a source of its own, and rows are numbered in rank order."""
    shapes = team.gather_everywhere((source.rows, source.columns))
    widths = sorted({columns for rows, columns in shapes if rows})
    if len(widths) > 1:
        raise InputError(f"the ranks' points differ in width: {widths[0]} and {widths[-1]} columns")
    if not widths or not widths[0]:
        raise InputError(f"points has no {'columns' if widths else 'rows'}")
    starts = np.cumsum([0] + [rows for rows, _ in shapes])
    return _read(
        team, source, range(source.rows), starts, widths[0], f"rank {team.rank}, " * (team.size > 1)
    )


def _read(
    team: Team, source: Source, rows: range, starts: Ints, columns: int, whose: str = ""
) -> Share:
    # Any two rows within this limit have a finite squared distance, with room for rounding.
    limit = float(np.sqrt(np.finfo(np.float64).max / columns) / 2.01)
    low, high = np.full(columns, np.inf), np.full(columns, -np.inf)
    blocks, row, step = [], rows.start, block_rows(columns)
    with team.monitor.phase("read", len(rows)), team.agreeing():
        for piece in source.read(rows.start, rows.stop):
            for start in range(0, len(piece), step):
                block = piece[start : start + step]
                if not widen_box(as_floats(block), limit, low, high):
                    at, column = np.argwhere(~(np.abs(as_floats(block)) <= limit))[0].tolist()
                    cell = whose + source.locate(row + at, column)
                    raise InputError(f"{cell}: {_fault(block[at, column], limit)}")
                blocks.append(block)
                row += len(block)
                team.monitor.advance(len(block))
    return Share(blocks, starts, team.reduce(low, "MIN"), team.reduce(high, "MAX"))


def _fault(value: float, limit: float) -> str:
    if np.isnan(value):
        return "the value is NaN, or missing"
    if np.isinf(value):
        return "the value is infinite"
    return f"{value} is too large: squared distances overflow beyond {limit:.2g}; rescale the data"
