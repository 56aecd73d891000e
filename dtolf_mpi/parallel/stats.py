"""Gathering the ranks' counts, timings and peak memory into one report."""

import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from dtolf_mpi.parallel.job import Job

_PER_RANK = "threads", "peak_bytes", "seconds", "bytes"


def gather_stats(job: Job) -> dict[str, Any]:
    """Collective. Return to rank 0 the summed counts, each phase's slowest time, and rank loads."""
    monitor = job.monitor
    counts = {**monitor.counts, "spilled_bytes": job.budget.spilled}
    own = {
        "threads": job.threads,
        **counts,
        "peak_bytes": _peak_bytes(),
        "seconds": dict(monitor.seconds),
        "bytes": {phase: monitor.bytes_sent[phase] for phase in monitor.seconds},
    }
    ranks: list[dict[str, Any]] = job.team.gather(own)
    if job.team.rank:
        return {}
    phases = {
        phase: {
            "seconds": max(rank["seconds"][phase] for rank in ranks),
            "bytes": sum(rank["bytes"][phase] for rank in ranks),
        }
        for phase in monitor.seconds
    }
    # A rank that never counted something lacks its name.
    names = {name: None for rank in ranks for name in rank if name not in _PER_RANK}
    totals = {name: sum(rank.get(name, 0) for rank in ranks) for name in names}
    budget = {"budget_bytes": job.budget.cap}
    return {**monitor.facts, **totals, **budget, "phases": phases, "ranks": ranks}


def _peak_bytes() -> int:
    """Return the peak resident memory. Linux's `ru_maxrss` survives exec, so VmHWM is preferred."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
