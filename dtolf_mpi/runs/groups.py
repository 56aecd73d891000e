"""The table of connected groups. All of it is collective."""

import logging
from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.ids import rows_at_once
from dtolf_mpi.io.output import Block
from dtolf_mpi.io.tagged import spread
from dtolf_mpi.pairs.chunks import sort_groups
from dtolf_mpi.pairs.pieces import Pieces
from dtolf_mpi.results.groups import group_columns
from dtolf_mpi.runs.run import Run, S

_log = logging.getLogger(__name__)


def list_groups(run: Run[S], found: Pieces, is_for_all: bool) -> tuple[int, Iterator[Block]]:
    """The count of rows, and their blocks. Only rank 0 gets those, unless it `is_for_all`."""
    job, step = run.job, min(rows_at_once(rows.ids) for rows in run.datasets)
    with job.monitor.phase("reduce"):
        count, blocks = sort_groups(found, sum(rows.total_rows for rows in run.datasets))

    def tables() -> Iterator[Block]:
        groups = largest = 0
        for block in blocks:
            groups += int(np.count_nonzero(block[0] == block[1]))
            largest = max(largest, int(block[2].max(initial=0)))
            for start in range(0, max(len(block[0]), 1), step):
                own = slice(start, start + step if is_for_all or not job.team.rank else 0)
                yield _as_reported(run, *(array[own] for array in block))
            job.monitor.advance(len(block[0]))
        _log.info(f"{count:,} rows are in {groups:,} groups, of which the largest has {largest:,}")

    return count, tables()


def _as_reported(run: Run[S], groups: Ints, rows: Ints, sizes: Ints) -> Block:
    """In the inputs' own row numbers, and with their ids. A group starts in the first input."""
    a, b = run.datasets[0], run.datasets[-1]
    groups = a.numbering.reported(groups)
    if a is b:
        rows = a.numbering.reported(rows)
        return group_columns(groups, None, rows, sizes, a.fetch_ids(rows))
    is_b, rows, ids = rows >= a.total_rows, rows.copy(), dict[str, Array]()
    for side, own, first, suffix in ((a, ~is_b, 0, "_a"), (b, is_b, a.total_rows, "_b")):
        rows[own] = side.numbering.reported(rows[own] - first)
        ids |= {n: spread(v, own) for n, v in side.fetch_ids(rows[own], suffix).items()}
    return group_columns(groups, is_b.astype(np.int64), rows, sizes, ids)
