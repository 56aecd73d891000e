"""`dtolf doctor`: what is in use, and whether ranks can reach each other."""

import os
import shutil
import socket
import subprocess
import sys

import h5py
import mpi4py
import numba
import numpy as np

from dtolf_mpi.kernels.jit import cache_root, is_writable
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.top import merge_tops
from dtolf_mpi.version import __version__

_NO_CACHE = "is not writable, so every run compiles; set NUMBA_CACHE_DIR"
_NO_MPI = "none, so commands run on threads; for ranks, load your site's MPI or the 'mpich' extra"


def examine(job: Job) -> None:
    """Collective. Print the setup. Raise OSError, with a remedy, if ranks cannot work together."""
    nodes, threads = set(job.team.gather(socket.gethostname())), job.team.gather(job.threads)
    advice = job.binding_advice()
    if job.team.comm:
        _try_collectives(job)
    if job.team.rank:
        return
    library, launcher, budget = _mpi_library(), shutil.which("mpiexec"), job.budget
    python, hdf5, cache = sys.version.split()[0], h5py.version.hdf5_version, cache_root()
    tools = f"Python {python}, NumPy {np.__version__}, numba {numba.__version__}"
    mpi_io = "with" if h5py.get_config().mpi else "without"
    counts = " or ".join(map(str, sorted(set(threads))))
    _say("dtolf-mpi", f"{__version__}; {tools}")
    _say("HDF5", f"{hdf5}; h5py {h5py.__version__}, {mpi_io} MPI-IO")
    _say("cache", str(cache) if is_writable(cache) else f"{cache} {_NO_CACHE}")
    _say("ranks", f"{job.team.size}, on {', '.join(sorted(nodes))}")
    _say("threads", f"{counts} a rank, of {os.cpu_count()} cores here")
    if advice:
        _say("binding", advice)
    _say("memory", f"{budget.cap >> 20:,} MiB a rank; scratch files go to {budget.scratch}")
    _say("MPI", library or _NO_MPI)
    _say("mpiexec", launcher or "not on PATH")
    if job.team.comm:
        _say("collectives", f"work on {job.team.size} ranks")
    elif library and launcher:
        _try_launcher(launcher)
        _say("collectives", "work on 2 ranks started by that mpiexec")


def _say(topic: str, finding: str) -> None:
    print(f"{topic:<12} {finding}", flush=True)


def _mpi_library() -> str | None:
    mpi4py.rc.initialize = False  # a process that starts mpiexec must not have joined MPI itself
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}; mpi4py {mpi4py.__version__}"


def _try_collectives(job: Job) -> None:
    everyone = np.arange(job.team.size)
    senders: list[int] = []
    exchange(job, ((rank, job.team.rank) for rank in range(job.team.size)), senders.append)
    merged = merge_tops(job, np.array([job.team.rank], [("rank", "i8")]), job.team.size)["rank"]
    if not sorted(senders) == merged.tolist() == everyone.tolist():
        raise OSError(
            f"MPI delivered wrong values to rank {job.team.rank}; try another MPI library"
        )


def _try_launcher(launcher: str) -> None:
    code = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2, 'each rank is alone'"
    try:
        subprocess.run(
            [launcher, "-n", "2", sys.executable, "-c", code],
            # os.environ omits the variables that MPI set in C, if h5py started it. Without
            # overlap, mpiexec would wait for the cores that a shell from `srun --pty` holds.
            env=os.environ | {"SLURM_OVERLAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        raise OSError(
            f"{launcher} cannot start two ranks of this MPI library. Put the library's own mpiexec "
            "first on PATH; or, to use the launcher's library, uninstall any MPI wheel or set "
            f"MPI4PY_LIBMPI. The trial said:\n{getattr(error, 'stderr', None) or error}"
        ) from None
