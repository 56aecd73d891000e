"""The cores, memory and scratch folder that this process was given."""

import math
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_USABLE = 0.8  # the fraction of free memory to use; the launcher, file cache and others need some


class Limits(NamedTuple):
    cores: int
    memory: int  # bytes, including those that the process already uses


def find_limits(comm: "Intracomm | None") -> Limits:
    """Collective. Return this rank's share of the cores and memory that its node offers the job."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
    on_node = [cores]
    if comm:
        from mpi4py import MPI

        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        on_node = node.allgather(cores)
        node.Free()
    groups = _cgroups()
    own_cores = len(cores) // sum(bool(cores & theirs) for theirs in on_node)
    free = min([psutil.virtual_memory().available, *filter(None, map(_free_in, groups))])
    memory = resident_bytes() + int(_USABLE * free) // len(on_node)
    return Limits(
        max(1, min([own_cores, *_granted_cores(groups, len(on_node))])),
        min([memory, *_granted_by_slurm(len(on_node))]),
    )


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def default_scratch() -> Path:
    """Return $TMPDIR if it is set, or else prefer /var/tmp, since /tmp is often in memory."""
    on_disk = not os.getenv("TMPDIR") and os.access("/var/tmp", os.W_OK)
    return Path("/var/tmp" if on_disk else tempfile.gettempdir())


def _slurm(name: str) -> int:
    value = os.getenv(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _granted_cores(groups: list[Path], ranks: int) -> list[int]:
    """List the per-rank core limits of Slurm and cgroup quotas, which affinity may not show."""
    limits = [_slurm("CPUS_PER_TASK")] if _slurm("CPUS_PER_TASK") else []
    if _slurm("CPUS_ON_NODE"):  # mpiexec may start more ranks than Slurm has tasks
        limits.append(_slurm("CPUS_ON_NODE") // ranks)
    for group in groups:
        quota = _words(group / "cpu.max") or [
            word for part in ("quota", "period") for word in _words(group / f"cpu.cfs_{part}_us")
        ]
        if quota and quota[0].isdecimal():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])) // ranks)
    return limits


def _granted_by_slurm(ranks: int) -> list[int]:
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    return [(megabytes << 20) * 19 // 20 // ranks] if megabytes else []  # srun takes some too


def _cgroups() -> list[Path]:
    """Return the folders of this process's cgroups and their ancestors, in cgroup v1 or v2."""
    if not _OWN_CGROUPS.exists():
        return []
    groups = []
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if {"", "cpu", "memory"} & set(controllers.split(",")):
            own = Path(name.lstrip("/"))
            groups += [_CGROUPS / controllers / path for path in (own, *own.parents)]
    return groups


def _free_in(group: Path) -> int | None:
    """Return a cgroup's limit less its anonymous memory, or None. Cached files can be evicted."""
    limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
    if not limit or not limit[0].isdecimal():
        return None
    words = _words(group / "memory.stat")
    used = dict(zip(words[::2], words[1::2], strict=False))
    return max(int(limit[0]) - int(used.get("anon") or used.get("total_rss") or 0), 1)


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []
