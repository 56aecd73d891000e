"""Writing an input again without some of its rows. Rank 0 reads and writes the files.

It does so in the same chunks for any ranks and budget, so the output always has the same bytes.
"""

import importlib
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.whole_tables import Chunks, gather_chunks, write_tables
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import drafts
from dtolf_mpi.io.cleaned.rows import Copier, Kept
from dtolf_mpi.io.formats import format_named, format_of, plain_suffix
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.output import HDF5_SUFFIXES, PARQUET_SUFFIXES
from dtolf_mpi.io.text import CODECS
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.bins import Bins
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

_log = logging.getLogger(__name__)

# Any input can be written with these suffixes. A file can also keep its own, such as .jsonl or .nc.
SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, *HDF5_SUFFIXES, ".npy", ".fits", ".las", ".laz")
_MODULES = dict.fromkeys(["csv", "ecsv", "jsonl"], "text")
_MODULES |= {name: name for name in ("parquet", "hdf5", "npy", "fits", "las")}
_MASK_ROWS = 2**20


def check_cleaned(source: Input, path: Path) -> None:
    """Refuse an output that cannot hold this input, or that lacks its library."""
    module = _module_for(path)
    if _copier(source, path) is None:
        if plain_suffix(path) not in (*SUFFIXES, ".fit", ".fts", ".geoparquet"):
            raise _unknown_suffix(path, "this input cannot be copied into one such file, so ")
        arrow("compute")  # now, so that the memory budget counts it
        if hasattr(module, "check"):
            schema = source.schema
            names = dict.fromkeys(map(schema.title_of, range(len(schema.names))))
            module.check(list(names), schema.is_named, path)
    elif format_named(path) == "las":
        module.check(["x", "y", "z"], True, path)


def write_cleaned(source: Input, rows: Dataset, removed: Iterable[Ints], path: Path) -> int:
    """Collective. Write the input without the rows `removed`, and return how many remain.

    Any rank may yield any of those rows, in any order, by their distinct numbers in the input.
    Rows that the job skipped for missing values stay.
    """
    job, team = rows.job, rows.job.team
    with job.monitor.phase("write"):
        kept = _kept(job, int(rows.input_starts[-1]), removed)
        chunks = gather_chunks(job, source, path)
        draft = team.broadcast(drafts.draft_for(path))
        with drafts.unfinished(draft), team.collective_errors():
            if team.rank == 0:
                with drafts.atomic_write(path, draft), drafts.syncing(draft):
                    _write(source, chunks, kept, path, draft)
    skipped = len(rows.numbering.dropped)
    _log.info(
        f"{path}: kept {kept.count:,} rows and removed {kept.total - kept.count:,}"
        + f"; {skipped:,} of those kept were skipped for missing values" * bool(skipped)
    )
    return kept.count


def _write(source: Input, chunks: Chunks, kept: Kept, path: Path, draft: Path) -> None:
    try:
        if copy := _copier(source, path):
            copy(draft, kept)
        else:
            write_tables(source, chunks, kept, path, partial(_module_for(path).write, draft, path))
    finally:  # also after a fault, of which a change is the likely cause
        for reader in source.readers:
            reader.check_unchanged()


def _module_for(path: Path) -> Any:
    name = _MODULES.get(format_named(path))
    if not name or (path.suffix.lower() in CODECS and name != "text"):
        raise _unknown_suffix(path)
    return importlib.import_module(f"dtolf_mpi.io.cleaned.{name}")


def _unknown_suffix(path: Path, why: str = "") -> InputError:
    return InputError(f"cannot write {path}: {why}cleaned data needs one of {', '.join(SUFFIXES)}")


def _copier(source: Input, path: Path) -> Copier | None:
    """Return a function that copies the input's files, if they all have the output's format."""
    readers, wanted = [each for each in source.readers if each.has_rows], format_named(path)
    if wanted == "parquet" or not source.paths or any(isinstance(r, Store) for r in readers):
        return None
    if any(p.is_dir() or format_of(p, source.hints.format) != wanted for p in source.paths):
        return None
    if wanted == "hdf5":
        return _module_for(path).copier(readers, source.paths)
    return _module_for(path).copier(readers, path)


def _kept(job: Job, total: int, removed: Iterable[Ints]) -> Kept:
    """Collective. Gather the removed rows on rank 0, as a bit for each row of the input."""
    # They are drawn first, since drawing them may itself communicate.
    own, count = SpillDict[int, Ints](job.budget), 0
    for numbers in removed:
        count += len(numbers)
        for start in range(0, len(numbers), _MASK_ROWS):
            own[len(own)] = np.asarray(numbers[start : start + _MASK_ROWS], np.int64)
    bins = Bins(job.budget, total // _MASK_ROWS + 1, [np.empty(0, np.int64)])
    packets = ((0, own.pop(key)) for key in list(own))
    exchange(job, packets, lambda numbers: bins.add(*np.divmod(numbers, _MASK_ROWS)))
    bins.flush()
    masks = SpillDict[int, Array](job.budget)
    for block in range(len(bins.sizes) if job.team.rank == 0 else 0):
        flags = np.ones(_MASK_ROWS, np.bool_)
        flags[bins.take(block)[0]] = False
        masks[block] = np.packbits(flags)

    def between(start: int, stop: int) -> Flags:
        blocks = range(start // _MASK_ROWS, stop // _MASK_ROWS + 1)
        first, last = start - blocks[0] * _MASK_ROWS, stop - blocks[0] * _MASK_ROWS
        bits = np.concatenate([masks[block] for block in blocks])[first // 8 : last // 8 + 1]
        return np.unpackbits(bits)[first % 8 :][: stop - start].view(np.bool_)

    imap = partial(job.imap, size=BLOCK_TASK_BYTES)
    return Kept(total, total - int(job.team.reduce(count)), between, imap)
