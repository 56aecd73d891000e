"""The communicator to work on: a launcher's world, if there is one, or a copy of a caller's."""

import functools
import os
from typing import TYPE_CHECKING, cast

import psutil

from dtolf_mpi.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# SLURM_NTASKS is left out, since it is set for a plain command in a batch script too.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID")
# Only an mpiexec sets these, so they cannot be left over from the srun that started a shell.
_MPIEXEC_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "PMI_ID", "PALS_RANKID")


def _first_set(variables: tuple[str, ...]) -> int | None:
    inherited = _inherited_prefixes()
    values = (os.getenv(name, "") for name in variables if not name.startswith(inherited))
    return next((int(value) for value in values if value.isdecimal()), None)


def _inherited_prefixes() -> tuple[str, ...]:
    """Return how the variables begin that describe a shell from `srun --pty`, and not this process.

    Everything started from that shell inherits them, and SLURM_PTY_PORT too, even real ranks.
    """
    if "SLURM_PTY_PORT" not in os.environ or any(map(os.getenv, _MPIEXEC_VARIABLES)):
        return ()
    if _task_is_alone():
        return "PMI_", "PMIX_", "SLURM_STEP", "SLURM_PROCID"
    # A further srun replaces the shell's PMI variables only under --mpi=pmi2, which names the step.
    job, dot, step = os.getenv("PMI_JOBID", "").partition(".")
    is_stale = dot and (job, step) != (os.getenv("SLURM_JOB_ID"), os.getenv("SLURM_STEP_ID"))
    return ("PMI_",) if is_stale else ()


def _task_is_alone() -> bool:
    """Tell whether Slurm's task is a prompt or a batch job, whose commands no other task runs."""
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        if not task.terminal():  # a further srun or sbatch gives its tasks none
            return any(word.endswith("/slurm_script") for word in task.cmdline())
        # `srun --pty dtolf` and scripts run on every task. They have arguments, and keep their
        # commands in their own process group, which a prompt does only within $(...).
        is_bare = all(word.startswith("-") for word in task.cmdline()[1:])
        return is_bare or os.getpgid(task.pid) != os.getpgrp()
    except (KeyError, ValueError, OSError, psutil.Error):  # a container may hide the task
        return os.isatty(0)


def launched_size() -> int | None:
    """Return how many processes the launcher started, or None if there is none that says so."""
    return _first_set(_SIZE_VARIABLES)


def launched_rank() -> int:
    """Return this process's rank from the launcher's variables, which works even if MPI fails."""
    return _first_set((*_RANK_VARIABLES, "SLURM_PROCID")) or 0


def launched_world() -> "Intracomm | None":
    """Return COMM_WORLD under a launcher, or None for a lone process, which needs no MPI."""
    # An MPI library that saw these would wait for tasks that never join it.
    inherited = _inherited_prefixes()
    for name in [name for name in os.environ if name.startswith(inherited)]:
        del os.environ[name]
    size = launched_size()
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

    size = launched_size() or 1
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
