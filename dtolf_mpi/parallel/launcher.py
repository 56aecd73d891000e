"""The communicator to work on: a launcher's world, if there is one, or a copy of a caller's."""

import functools
import os
from typing import TYPE_CHECKING, cast

from dtolf_mpi.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# SLURM_NTASKS is left out, since it is set for a plain command in a batch script too.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID")


def _first_set(variables: tuple[str, ...]) -> int | None:
    values = (os.getenv(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def launched_rank() -> int:
    """Return this process's rank from the launcher's variables, which works even if MPI fails."""
    return _first_set((*_RANK_VARIABLES, "SLURM_PROCID")) or 0


def launched_world() -> "Intracomm | None":
    """Return COMM_WORLD under a launcher, or None for a lone process, which needs no MPI."""
    size = _first_set(_SIZE_VARIABLES)
    if size == 1 or (size is None and _first_set(_RANK_VARIABLES) is None):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise InputError(
            "a launcher started this command, but no MPI library was found; "
            "load your site's MPI, or install the 'mpich' extra"
        ) from None
    refuse_lone_copies()
    return MPI.COMM_WORLD


def refuse_lone_copies() -> None:
    """Raise if another MPI's launcher started processes that each believe they are alone."""
    from mpi4py import MPI

    size = _first_set(_SIZE_VARIABLES) or 1
    if MPI.COMM_WORLD.size == 1 and (size > 1 or launched_rank() > 0):
        raise InputError(
            f"the launcher started several processes, but {MPI.get_vendor()[0]} sees only one; "
            "use that library's own mpiexec, "
            "or srun with --mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI)"
        )


def private_copy(comm: "Intracomm") -> "Intracomm":
    """Collective. Return a duplicate of `comm`, so that our messages cannot match the caller's.

    It is made once, kept as an attribute of `comm`, and freed with it.
    """
    if comm.Get_attr(_copy_key()) is None:
        comm.Set_attr(_copy_key(), comm.Dup())
    return cast("Intracomm", comm.Get_attr(_copy_key()))


@functools.cache
def _copy_key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, copy: copy.Free())
