"""How many cores this process was given."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores_per_rank(comm: "Intracomm | None") -> int:
    """Collective. The cores that this rank may run on, split among the ranks that share them."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
    on_node = [cores]
    if comm:
        from mpi4py import MPI

        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        on_node = node.allgather(cores)
        node.Free()
    limits = [len(cores) // sum(bool(cores & theirs) for theirs in on_node)]
    # Neither Slurm without task binding nor a container's quota shows in the affinity.
    if (per_task := os.getenv("SLURM_CPUS_PER_TASK", "")).isdecimal():
        limits.append(int(per_task))
    elif (allocated := os.getenv("SLURM_CPUS_ON_NODE", "")).isdecimal():
        limits.append(int(allocated) // len(on_node))
    if os.access(_QUOTA, os.R_OK):
        quota, period = _QUOTA.read_text().split()
        if quota != "max":
            limits.append(math.ceil(int(quota) / int(period)) // len(on_node))
    return max(1, min(limits))
