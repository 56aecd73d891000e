"""What every job does before it searches."""

from collections.abc import Callable, Sequence
from typing import Any

from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.screening import check_values
from dtolf_mpi.kernels.jit import is_cached, source_digest
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.spill.budget import MIB
from dtolf_mpi.version import __version__

_COMPILING_ALL, _COMPILING_ONE = 140 * MIB, 80 * MIB


def start_job(
    inputs: Sequence[Dataset], footprint: Footprint, kernel: Callable[..., Any], job: dict[str, Any]
) -> None:
    """Collective. Refuse a job that cannot fit, then missing values, then another's checkpoint.

    Where `kernel` is not cached, this is the job's first run, and the compiler needs memory too.
    """
    team = inputs[0].team
    is_first_run = team.reduce(int(not is_cached(kernel)))
    needed = footprint.least_bytes(sum(rows.total_rows for rows in inputs))
    spare = max(team.budget.work - max(needed, team.budget.least_work), 0)
    team.budget.set_aside(_COMPILING_ALL if is_first_run else min(_COMPILING_ONE, spare // 2))
    purpose = "this job, with its first compiling," if is_first_run else "this job"
    team.budget.require(needed, purpose)
    with team.monitor.phase("read"):
        for rows in inputs:
            check_values(rows)
    if team.checkpoint.folder:
        team.monitor.counts.update(resumed=0)
        with team.monitor.phase("read"):
            data = [(rows.total_rows, rows.columns, rows.fingerprint()) for rows in inputs]
        team.checkpoint.begin({"version": f"{__version__}+{source_digest()}", **job, "data": data})
