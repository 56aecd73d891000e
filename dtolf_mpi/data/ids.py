"""Columns that are carried from an input into results, by the input's own row numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints, common_dtype, is_masked
from dtolf_mpi.data.blocks import RowBlocks
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.io.arrow_columns import among_gaps
from dtolf_mpi.io.reader import Values
from dtolf_mpi.io.texts import OBJECT_BYTES, Texts, text_dtype
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict

_BLOCK_BYTES = 2**23


@dataclass
class IdColumn(RowBlocks):
    """A column of ids. Text is kept as `Texts`, and returned padded or, if wasteful, as objects."""

    row_bytes: int  # the average size of one id, as it is returned

    def fetch(self, rows: Ints) -> Array:
        """Collective. Return the ids of any rows. A long id that is repeated is sent only once."""
        if self.dtype != object:
            return super().fetch(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        return super().fetch(distinct)[places]


def rows_at_once(ids: Mapping[str, IdColumn]) -> int:
    """Return how many rows to fetch at a time, so that their ids take little memory."""
    return max(1, _BLOCK_BYTES // (1 + sum(column.row_bytes for column in ids.values())))


def take_reported(values: RowBlocks, numbering: Numbering, reported: Ints) -> Array:
    """Return this rank's values by the input's row numbers, with gaps for the dropped rows."""
    places = numbering.kept_before(reported)
    is_kept = numbering.reported(places) == reported
    return among_gaps(values.take(places[is_kept]), is_kept)


def settle_ids(job: Job, blocks: SpillDict[int, Values], starts: Ints, is_binary: bool) -> IdColumn:
    """Collective. Give all blocks one type: numbers if none would be rounded, and else text.

    Bytes that are not all text become their hexadecimal digits.
    """
    with job.team.collective_errors():
        own = {_type_of(block, is_binary) for block in blocks.values()}
    types = set().union(*job.team.allgather(own))
    kinds = {np.dtype(each).kind for each in types}
    if not kinds & set("SV") and (kinds == {"f"} or common_dtype(map(np.dtype, types)).kind != "f"):
        dtype = common_dtype(map(np.dtype, types))
        return IdColumn(job, blocks, starts, dtype, dtype.itemsize)
    longest, total = 1, 0
    with job.team.collective_errors():
        for first in blocks:
            block = blocks[first]
            texts = block if isinstance(block, Texts) else Texts.of_array(block)
            if "V" in kinds:
                texts = Texts.of(cell.hex() for cell in texts.tolist())
            if texts is not block:
                blocks[first] = texts
            longest, total = max(longest, texts.lengths.max()), total + len(texts.data)
    width, mean = int(job.team.reduce(longest, "MAX")), int(job.team.reduce(total) // starts[-1])
    dtype = text_dtype(width, mean)
    return IdColumn(job, blocks, starts, dtype, row_bytes_of(dtype, mean))


def row_bytes_of(dtype: np.dtype[Any], mean_length: int) -> int:
    return mean_length + OBJECT_BYTES if dtype.kind == "O" else dtype.itemsize


def _type_of(block: Values, is_binary: bool) -> str:
    """Return a block's dtype code: S for text and for masked integers, and V for other bytes."""
    if not isinstance(block, Texts):
        return "S" if is_masked(block) else block.dtype.str
    is_other = is_binary and (block.first_undecodable() is not None or not block.data.all())
    return "V" if is_other else "S"
