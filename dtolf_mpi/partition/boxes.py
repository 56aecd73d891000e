"""Step 1: from rows to box partitions that fit the budget."""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.cutting import cut_boxes
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.shuffle import Partitions, shuffle
from dtolf_mpi.partition.stored import StoredBoxes

LEAST_ROWS = 4096
_RETRIES = 4


def local_task(number: int) -> str:
    """The name of a partition's local pass in a checkpoint."""
    return f"partition-{number}"


def into_boxes(
    inputs: Sequence[Dataset], footprint: Footprint, max_copies_sent: int, per_rank: int | None
) -> tuple[Layout, list[Partitions]]:
    """Collective. Drains `inputs`."""
    first, job, depth = inputs[0], inputs[0].job, None
    if stored := first.store and StoredBoxes(job.team, first.store):
        count, most = _plan(inputs, footprint, per_rank)
        depth = job.checkpoint.decide(
            "depth", lambda: stored.choose_depth(count, most, max_copies_sent)
        )
    if stored and depth is not None:
        layout, sides = stored.layout.coarsened(depth), [stored.partitions(depth, max_copies_sent)]
    else:
        datasets = [each.in_row_order() for each in inputs]
        layout, expected = choose_boxes(datasets, footprint, per_rank)
        finished = [n for n in job.team.own(layout.partitions) if job.checkpoint.has(local_task(n))]
        skipped = job.team.reduce(np.bincount(np.array(finished, int), minlength=layout.partitions))
        sides = [
            shuffle(dataset, layout, max_copies_sent, skipped.nonzero()[0]) for dataset in datasets
        ]
        if skipped.any():  # they got no rows, but their remainders will be loaded
            job.fit_tasks(expected * footprint.row_bytes, "a partition of this checkpoint")
    largest = max(side.largest for side in sides)
    job.fit_tasks(largest * footprint.row_bytes, "the largest partition")
    return layout, sides


def choose_boxes(
    datasets: Sequence[Dataset], footprint: Footprint, per_rank: int | None
) -> tuple[Layout, int]:
    """Collective. Also returns an estimate of the largest one's rows."""
    count, most = _plan(datasets, footprint, per_rank)

    def cut() -> tuple[Layout, int]:
        # Many equal values in a column can keep boxes from being even.
        for attempt in range(_RETRIES):
            layout, largest = cut_boxes(datasets, count << attempt)
            if largest <= most * 9 // 10:
                break
        return layout, largest

    return datasets[0].job.checkpoint.decide("boxes", cut)


def _plan(inputs: Sequence[Dataset], footprint: Footprint, per_rank: int | None) -> tuple[int, int]:
    """Collective. How many partitions to aim for, and the most rows that one may have."""
    job, rows = inputs[0].job, sum(each.total_rows for each in inputs)
    most = footprint.most_rows(job, rows)
    per_rank = per_rank or _boxes_per_rank(job, rows, inputs[0].columns, most * 4 // 5)
    return job.team.size * per_rank, most


def _boxes_per_rank(job: Job, rows: int, columns: int, most: int) -> int:
    """Collective. As few as balance and memory allow, since every face costs."""
    threads, rows = int(job.team.reduce(job.threads, "MAX")), rows // job.team.size
    # The share of points near a face grows with the columns, so wider data gets larger boxes.
    size = max(1, min(most, 400_000 << max(columns - 2, 0), 1_500_000))
    wanted = threads * max(1, -(-rows // (threads * size)))
    return max(min(wanted, rows // 2048), min(job.team.size, 2))
