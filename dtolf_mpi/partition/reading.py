"""From an input to the rows that ranks start with. Every public function here is collective."""

from functools import partial

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.joined import Input
from dtolf_mpi.io.source import Source, block_rows, common_dtype
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.share import Share, even_starts
from dtolf_mpi.partition.stored import Stored, sort_input
from dtolf_mpi.spill.spill_dict import SpillDict

Rows = Share | Stored


def read_input(team: Team, source: Input, keeps_boxes: bool = False) -> Rows:
    """Each rank takes a part of an input that all can see.

    A store stays in its partitions if the job `keeps_boxes`: if it measures the stored values.
    """
    if keeps_boxes and source.whole_store:
        return Stored(team, source, source.whole_store)
    return sort_input(team, source) if source.has_stores else read_slice(team, source)


def read_slice(team: Team, source: Source, starts: Ints | None = None) -> Share:
    starts = even_starts(source.rows, team.size) if starts is None else starts
    start, stop = starts[team.rank : team.rank + 2].tolist()
    blocks, dtype = _read(team, source, start, stop, shift=0)
    return Share(team, blocks, starts, source.columns, dtype, source.locate)


def read_own(team: Team, source: Source, name: str = "points") -> Share:
    """Each rank has a source of its own, and rows are numbered in rank order."""
    shapes = team.allgather((source.rows, source.columns, source.dtype))
    widths = sorted({columns for rows, columns, _ in shapes if rows})
    if len(widths) > 1:
        raise InputError(f"the ranks' {name} differ in width: {widths[0]} and {widths[-1]} columns")
    if not widths or not widths[0]:
        raise InputError(f"{name} has no {'columns' if widths else 'rows'}")
    starts = np.cumsum([0] + [rows for rows, _, _ in shapes])
    dtype = common_dtype(dtype for rows, _, dtype in shapes if rows)

    def locate(row: int, column: int) -> str:
        whose = f" on rank {team.rank}" if team.size > 1 else ""
        return f"{name}{whose}, {source.locate(row - starts[team.rank], column)}"

    blocks, _ = _read(team, source, 0, source.rows, shift=int(starts[team.rank]))
    return Share(team, blocks, starts, widths[0], dtype, locate)


def _read(
    team: Team, source: Source, start: int, stop: int, shift: int
) -> tuple[SpillDict[int, Array], np.dtype[np.generic]]:
    """Also returns the dtype, which for text is known only once the longest is read."""
    blocks: SpillDict[int, Array] = SpillDict(team.budget)
    step, dtype = block_rows(max(source.columns, 1)), source.dtype
    with team.monitor.phase("read", stop - start), team.collective_errors():
        if source.buffer_bytes > team.budget.least_work:
            team.budget.require(source.buffer_bytes, "reading this input")
        if source.rereads:
            for row in range(start, stop, step):
                blocks.defer(shift + row, partial(_read_block, source, row, min(row + step, stop)))
        else:
            for piece in source.read(start, stop):
                for row in range(0, len(piece), step):
                    blocks[shift + start + row] = piece[row : row + step]
                start, dtype = start + len(piece), common_dtype([dtype, piece.dtype])
                team.monitor.advance(len(piece))
    if dtype.kind == "S":
        dtype = np.dtype(f"S{team.reduce(max(dtype.itemsize, 1), 'MAX')}")
    return blocks, dtype


def _read_block(source: Source, start: int, stop: int) -> Array:
    pieces = list(source.read(start, stop))
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
