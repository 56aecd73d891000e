"""Leaving out the rows that have a missing value."""

from dataclasses import replace

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.numbering import BYTES_A_DROPPED_ROW, Numbering
from dtolf_mpi.partition.share import Share
from dtolf_mpi.spill.spill_dict import SpillDict


def drop_missing(share: Share) -> tuple[Share, Ints]:
    """Collective. The other rows, each still on its rank, and the numbers of the dropped ones."""
    team, own = share.team, [np.empty(0, np.int64)]
    with team.monitor.phase("read"):
        with team.collective_errors():
            count = sum(int(_lack_values(block).sum()) for _, block in share.numbered())
        before = np.cumsum([0, *team.allgather(count)])
        if not before[-1]:
            return share, own[0]
        if before[-1] == share.total_rows:
            raise InputError("every row has a missing value; choose fuller columns with --columns")
        team.budget.set_aside(BYTES_A_DROPPED_ROW * int(before[-1]))
        team.budget.require(0, "dropping so many rows")
        starts, blocks = share.starts - before, SpillDict[int, Array](team.budget)
        row = int(starts[team.rank])
        with team.collective_errors():
            for first, block in share.numbered(emptying=True):
                lacking = _lack_values(block)
                own.append(first + np.flatnonzero(lacking))
                if not lacking.all():
                    blocks[row] = block[~lacking]
                    row += len(block) - len(own[-1])
        numbering = Numbering(np.concatenate(team.allgather(np.concatenate(own))))

    def locate(row: int, column: int) -> str:
        return share.locate(int(numbering.reported(np.array([row]))[0]), column)

    return replace(share, blocks=blocks, starts=starts, locate=locate), numbering.dropped


def _lack_values(block: Array) -> Flags:
    return np.logical_or.reduce(np.isnan(block), axis=1)
