"""Step 1: from rows to box partitions that fit the budget."""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.cuts import cut_boxes
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.from_store import StoredBoxes
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.shuffle import Partitions, shuffle

LEAST_ROWS = 4096
_RETRIES = 4


def local_task(number: int) -> str:
    """The name of a partition's local pass in a checkpoint."""
    return f"partition-{number}"


def into_boxes(inputs: Sequence[Dataset], footprint: Footprint) -> tuple[Layout, list[Partitions]]:
    """Collective. Cut all `inputs` into the same boxes, and move their rows there. Drains them.

    If the last input is a store whose own boxes suit the job, its boxes are used.
    """
    job, copies, depth = inputs[0].job, footprint.max_copies_sent, None
    rows = sum(each.total_rows for each in inputs)
    most = footprint.most_rows(job, rows)
    per_rank = job.partitions_per_rank or _boxes_per_rank(job, rows, inputs[0].columns, most)
    count = job.team.size * per_rank
    if stored := inputs[-1].store and StoredBoxes(job.team, inputs[-1].store):
        depth = job.checkpoint.decide("depth", lambda: stored.choose_depth(count, most, copies))
    if stored and depth is not None:
        layout = stored.layout.coarsened(depth)
        sides = [shuffle(dataset, layout, copies) for dataset in inputs[:-1]]
        sides.append(stored.partitions(depth, copies))
    else:
        datasets = [each.in_row_order() for each in inputs]
        layout, expected = job.checkpoint.decide("boxes", lambda: _cut(datasets, count, most))
        finished = [n for n in job.team.own(layout.partitions) if job.checkpoint.has(local_task(n))]
        skipped = job.team.reduce(np.bincount(np.array(finished, int), minlength=layout.partitions))
        sides = [shuffle(dataset, layout, copies, skipped.nonzero()[0]) for dataset in datasets]
        if skipped.any():  # finished partitions got no rows, but their remainders will be loaded
            job.fit_tasks(expected * footprint.row_bytes, "a partition of this checkpoint")
    largest = max(side.largest for side in sides)
    job.fit_tasks(largest * footprint.row_bytes, "the largest partition")
    return layout, sides


def _cut(datasets: Sequence[Dataset], count: int, most_rows: int) -> tuple[Layout, int]:
    """Collective. Call `cut_boxes`, doubling the count while equal values leave a box too full."""
    for attempt in range(_RETRIES):
        layout, largest = cut_boxes(datasets, count << attempt)
        if largest <= most_rows * 9 // 10:
            break
    return layout, largest


def _boxes_per_rank(job: Job, rows: int, columns: int, most: int) -> int:
    """Collective. Return the fewest boxes that balance and memory allow, since faces cost work."""
    threads, rows = int(job.team.reduce(job.threads, "MAX")), rows // job.team.size
    # The share of points near a face grows with the columns, so wider data gets larger boxes.
    size = max(1, min(most * 4 // 5, 400_000 << max(columns - 2, 0), 1_500_000))
    wanted = threads * max(1, -(-rows // (threads * size)))
    return max(min(wanted, rows // 2048), min(job.team.size, 2))
