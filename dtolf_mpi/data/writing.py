"""Results that all ranks write. Every function here is collective."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dtolf_mpi.io import drafts
from dtolf_mpi.io.hdf5.files import has_mpi_io, open_file
from dtolf_mpi.io.output import (
    HDF5_SUFFIXES,
    Block,
    Mapper,
    create_columns,
    fill_columns,
    write_table,
)
from dtolf_mpi.parallel.ordering import stream_to_root
from dtolf_mpi.parallel.team import Team


def write_blocks(
    team: Team,
    path: Path,
    owners: Iterable[int],
    own_blocks: Iterator[tuple[int, Block]],
    rows: int,
    attributes: Mapping[str, Any],
    is_fixed_width: bool = True,
    imap: Mapper = map,
) -> None:
    """Write all ranks' blocks to one file. `owners` has the rank of each block, in file order.

    `own_blocks` yields (first row, block). MPI-IO can write text only if it `is_fixed_width`.
    """
    draft, blocks = team.broadcast(drafts.draft_for(path)), (block for _, block in own_blocks)
    # Whichever rank fails must remove the draft, since the others are then killed.
    with drafts.unfinished(draft):
        if team.comm and is_fixed_width and has_mpi_io() and path.suffix.lower() in HDF5_SUFFIXES:
            with contextlib.nullcontext() if team.rank else drafts.atomic_write(path, draft):
                _write_in_parallel(team, path, draft, own_blocks, rows, attributes)
        else:
            write = partial(
                write_table, path, rows=rows, attributes=attributes, draft=draft, imap=imap
            )
            stream_to_root(team, owners, blocks, write)
        team.reduce(0)


def _write_in_parallel(
    team: Team,
    path: Path,
    draft: Path,
    own_blocks: Iterator[tuple[int, Block]],
    rows: int,
    attributes: Mapping[str, Any],
) -> None:
    first = list(islice(own_blocks, 1))
    own = [{name: values[:0] for name, values in block.items()} for _, block in first]
    like = team.broadcast(own, team.first_rank(bool(own)))[0]
    file = open_file(draft, "w", team.comm)
    with drafts.naming_faults(path):
        create_columns(file, like, rows, attributes)
        if team.rank == 0:
            ends = ((each.id.get_offset() or 0) + each.nbytes for each in file.values())
            drafts.reserve_space(draft, max(ends))
        team.reduce(0)
        # Independent writes: collective ones would hang on a rank that has no block.
        for start, block in chain(first, own_blocks):
            fill_columns(file, start, block)
        file.close()  # skipped on an error, since closing waits for the other ranks
        drafts.sync(draft)
    team.reduce(0)
