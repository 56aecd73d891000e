"""The cores, memory and scratch folder that this process was given."""

import math
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil

from dtolf_mpi.parallel.launcher import launched_size

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_USABLE = 0.8  # the fraction of free memory to use; the launcher, file cache and others need some


class Binding(NamedTuple):
    """How a launcher confined the ranks of one node."""

    ranks: int
    bound: int  # the cores that these ranks may run on, together
    offered: int  # the cores that the node, its cgroups and Slurm would let them have

    def advice(self, threads: int | None = None) -> str | None:
        """Say how to free the cores, if most of those wanted for `threads` a rank are idle."""
        wanted = min(self.offered, threads * self.ranks) if threads else self.offered
        if 2 * self.bound >= wanted:
            return None
        return (
            f"the launcher binds the ranks of a node to {self.bound} of its {self.offered} cores; "
            "to use the rest, give mpiexec --bind-to none or srun --cpu-bind=none, "
            "or start more ranks"
        )


class Limits(NamedTuple):
    cores: int
    memory: int  # bytes, including those that the process already uses
    binding: Binding | None  # None where the launcher cannot have left most cores idle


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
    granted = _granted_cores(groups, len(on_node))
    # A lone process was bound by its user, and ranks outside `comm` may be using the other cores.
    is_whole_launch = launched_size() == (comm.size if comm else 1)
    return Limits(
        max(1, min([own_cores, *granted])),
        min([memory, *_granted_by_slurm(len(on_node))]),
        _binding(on_node, groups, granted) if is_whole_launch else None,
    )


def _binding(on_node: list[set[int]], groups: list[Path], granted: list[int]) -> Binding | None:
    ranks, bound = len(on_node), len(set().union(*on_node))
    offered = min([os.cpu_count() or 1, *(cores * ranks for cores in granted)])
    if 2 * bound >= offered:
        return None
    return Binding(ranks, bound, min([offered, *filter(None, map(_cpuset_size, groups))]))


def _cpuset_size(group: Path) -> int:
    """Count the cores in a cgroup's list, such as 0-3,8. Return 0 if it has none."""
    words = _words(group / "cpuset.cpus.effective") or _words(group / "cpuset.effective_cpus")
    spans = [span.split("-") for word in words for span in word.split(",")]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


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
        if {"", "cpu", "cpuset", "memory"} & set(controllers.split(",")):
            own = Path(name.lstrip("/"))
            groups += [_CGROUPS / controllers / path for path in (own, *own.parents)]
    return groups


def _free_in(group: Path) -> int | None:
    """Return a cgroup's limit less what it cannot evict, or None if it has no limit.

    Beyond memory.high a job is not killed, but is slowed almost to a halt. Shared memory, such as
    MPI's buffers and files in /dev/shm, is listed among the cached files but cannot be dropped.
    """
    limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
    limits = [int(word) for word in limit + _words(group / "memory.high") if word.isdecimal()]
    if not limits:
        return None
    words = _words(group / "memory.stat")
    used = dict(zip(words[::2], words[1::2], strict=False))
    kinds = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")  # v2 or v1
    return max(min(limits) - sum(int(used.get(kind, 0)) for kind in kinds), 1)


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []
