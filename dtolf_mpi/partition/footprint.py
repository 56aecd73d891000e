"""The memory that a job needs, and the checks that every job makes before it moves any row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dtolf_mpi.data.checks import check_values
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.jit import is_cached, source_digest
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.budget import MIB
from dtolf_mpi.version import __version__

COMPILING_ALL, _COMPILING_ONE = 140 * MIB, 80 * MIB


class Footprint(NamedTuple):
    """What the work on one partition takes."""

    row_bytes: int
    least_rows: int  # smaller partitions would be nearly all boundary
    max_copies_sent: int = 1  # of a pile, by each rank; of the other copies only a count moves

    def least_bytes(self, rows: int) -> int:
        return min(rows, self.least_rows * 5 // 4) * self.row_bytes

    def most_rows(self, job: Job, rows: int) -> int:
        """Collective. The most rows of a partition, with one at work on every thread.

        Where that would leave them very small, the job uses fewer threads.
        """
        job.budget.require(self.least_bytes(rows), "this job")
        decent = min(rows, 8 * self.least_rows) * self.row_bytes
        job.threads = max(1, min(job.threads, job.budget.work // decent))
        return job.budget.work // (int(job.team.reduce(job.threads, "MAX")) * self.row_bytes)


def start_job(
    inputs: Sequence[Dataset],
    footprint: Footprint,
    kernel: Callable[..., Any],
    identity: dict[str, Any],
) -> None:
    """Collective. Refuse a job that cannot fit, then missing values, then another's checkpoint.

    `identity` is what tells this job's checkpoint from another's.
    Where `kernel` is not cached, this is the job's first run, and the compiler needs memory too.
    """
    job = inputs[0].job
    if job.whole:  # which has made these checks
        return
    is_first_run = job.team.reduce(int(not is_cached(kernel)))
    needed = footprint.least_bytes(sum(rows.total_rows for rows in inputs))
    spare = max(job.budget.work - max(needed, job.budget.least_work), 0)
    job.budget.set_aside(COMPILING_ALL if is_first_run else min(_COMPILING_ONE, spare // 2))
    purpose = "this job, with its first compiling," if is_first_run else "this job"
    job.budget.require(needed, purpose)
    with job.monitor.phase("read"):
        for rows in inputs:
            check_values(rows)
    if job.checkpoint.folder:
        job.monitor.counts.update(resumed=0)
        with job.monitor.phase("read"):
            data = [(rows.total_rows, rows.columns, rows.fingerprint()) for rows in inputs]
        job.checkpoint.begin(
            {"version": f"{__version__}+{source_digest()}", **identity, "data": data}
        )
