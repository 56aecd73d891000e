"""What every call from Python does before and after its run."""

from __future__ import annotations  # so that help() shows the short names of types

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dtolf_mpi.api.options import Options, Table
from dtolf_mpi.arrays import Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.memory import index_of
from dtolf_mpi.kernels import jit
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.launcher import private_copy, refuse_lone_copies
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.runs.run import Run, S

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def new_job(comm: Intracomm | None, options: Mapping[str, Any]) -> Job:
    """Collective. A job for a call from Python, once its keywords are known to exist."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if comm is not None:
        if not hasattr(comm, "Alltoallv"):
            raise InputError(f"comm must be an mpi4py communicator, not {comm!r}")
        refuse_lone_copies()
        comm = private_copy(comm)
    team = Team(comm, shared_errors=Exception)  # a library may not abort its caller's job
    logging.getLogger(jit.__name__).disabled = team.rank > 0  # one rank tells of compiling
    return Job(team)


def labels_of(run: Run[S], number: int, points: Table, rows: Ints) -> Any:
    """Collective. The index labels of some rows of an input, if pandas holds all of its rows."""
    job, index = run.job, index_of(points)
    start, stop = run.datasets[number].input_starts[job.team.rank : job.team.rank + 2]
    if job.team.reduce(int(index is None and start < stop)):
        return None
    places = np.flatnonzero((start <= rows) & (rows < stop))
    own = None if index is None else (places, index.take(rows[places] - start))
    places_of, (first, *others) = zip(*filter(None, job.team.allgather(own)), strict=True)
    return first.append(others).take(np.argsort(np.concatenate(places_of)))
