"""What users may say about cores, memory and disks. None of it changes a result."""

import os
import tempfile
from pathlib import Path
from typing import TypedDict

from dtolf_mpi.arguments import check_whole, parse_memory
from dtolf_mpi.errors import InputError
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.heap import fit_heap

Folder = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    threads: int | None
    memory: int | str | None
    scratch: Folder | None
    checkpoint: Folder | None


def use_resources(
    job: Job,
    threads: int | None = None,
    memory: int | str | None = None,
    scratch: Folder | None = None,
    checkpoint: Folder | None = None,
) -> None:
    """Collective."""
    with job.team.collective_errors():
        if threads is not None:
            job.threads = check_whole("threads", threads)
        cap = None if memory is None else parse_memory(memory)
        folder = _writable("scratch", scratch)
        job.checkpoint.folder = _writable("checkpoint", checkpoint)
    job.limit_memory(cap, folder)
    if cap:
        fit_heap(job.budget)


def _writable(name: str, folder: Folder | None) -> Path | None:
    if folder is None:
        return None
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the {name} folder {folder}: {error.strerror}") from None
    return Path(folder)
