"""How large a partition the budget allows."""

from typing import NamedTuple

from dtolf_mpi.parallel.job import Job


class Footprint(NamedTuple):
    """The memory that work on a partition takes."""

    row_bytes: int
    least_rows: int  # smaller partitions would be nearly all boundary

    def least_bytes(self, rows: int) -> int:
        return min(rows, self.least_rows * 5 // 4) * self.row_bytes

    def most_rows(self, job: Job, rows: int) -> int:
        """Collective. For a partition on every thread; those with too little are given up."""
        job.budget.require(self.least_bytes(rows), "this job")
        decent = min(rows, 8 * self.least_rows) * self.row_bytes
        job.threads = max(1, min(job.threads, job.budget.work // decent))
        return job.budget.work // (int(job.team.reduce(job.threads, "MAX")) * self.row_bytes)
