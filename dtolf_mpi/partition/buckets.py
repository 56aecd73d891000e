"""Dealing locations into even buckets by their values, with copies merged."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.words import hash_rows, in_words, number_distinct
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Locations, group_rows
from dtolf_mpi.partition.piles import find_piles
from dtolf_mpi.partition.shuffle import Partition, Partitions, shuffle

LEAST_ROWS = 512
_SAMPLE_VALUES = 2**20


class Spread(Protocol):
    def places(self, points: Array, fractions: Floats) -> Floats:
        """Uniform places in [0, 1] for the points, given uniform `fractions` from their hashes."""


# Collective. It gets the rows, the number of buckets and the piles.
Spreading = Callable[[Dataset, int, Array], Spread | None]


class _Buckets(NamedTuple):
    partitions: int
    piles: Array
    storage: np.dtype[Any]
    spread: Spread | None

    def label(self, block: Array) -> Array:
        points = in_words(block, self.storage)
        hashes = hash_rows(points) >> 32 & 0x7FFFFFFF
        if not self.spread:
            return hashes % self.partitions
        places = self.spread.places(points, hashes / 2**31)
        return np.minimum((places * self.partitions).astype(np.int64), self.partitions - 1)


def into_buckets(
    dataset: Dataset,
    largest_bytes: int,
    footprint: Footprint,
    spreading: Spreading | None = None,
    visitors: int = 0,
) -> Partitions:
    """Collective. Move each row to the bucket that its values select. Drains `dataset`.

    Buckets with `visitors` stay on their ranks, and each meets that many others at a time.
    """
    job, rows, storage = (
        dataset.job,
        dataset.total_rows,
        storage_of(dataset.no_rows, dataset.is_packed),
    )
    most = footprint.most_rows(job, rows) * 4 // 5
    size = max(1, min(most, largest_bytes // (dataset.columns * storage.itemsize)))
    per_rank = _buckets_per_rank(job, rows, size, visitors)

    def choose() -> _Buckets:
        count = per_rank * job.team.size
        sample = dataset.sample(128 * count, _SAMPLE_VALUES)
        piles = job.team.broadcast(find_piles(sample, len(sample) // count // 16)[0])
        return _Buckets(count, piles, storage, spreading and spreading(dataset, count, piles))

    partitions = shuffle(
        dataset, job.checkpoint.decide("buckets", choose), footprint.max_copies_sent
    )
    # Copies make buckets uneven in rows, but cost memory only until they are merged.
    merging = dataset.columns * (2 * dataset.dtype.itemsize + 2 * storage.itemsize) + 100
    job.fit_tasks(partitions.largest * merging, "the largest bucket")
    return partitions


def _buckets_per_rank(job: Job, rows: int, size: int, visitors: int) -> int:
    """Collective. Enough that each has at most `size` rows, and that every thread is busy."""
    ranks, tasks = job.team.size, 2 * int(job.team.reduce(job.threads, "MAX"))
    if job.partitions_per_rank:
        return job.partitions_per_rank
    for_size, most_tasks = -(-rows // (ranks * size)), rows // ranks // 1024
    if visitors:  # each bucket makes a task with each visitor
        return max(for_size, min(-(-(tasks - 1) // visitors), most_tasks), 1)
    # With two or more, a remote bucket is small beside a rank's rows.
    count = max(for_size, min(tasks, most_tasks), min(ranks, 2))
    # With an even count, two ranks that swap buckets can share their pairs evenly.
    return count + count % 2 if ranks % 2 == 0 else count


def fit_buckets(job: Job, locations: Iterable[int], footprint: Footprint) -> None:
    """Collective. Given the sizes of this rank's merged buckets, check that the largest fits."""
    largest = int(job.team.reduce(max(locations, default=0), "MAX"))
    job.fit_tasks(largest * footprint.row_bytes, "the largest bucket")


def merge_copies(partition: Partition, is_packed: bool) -> Locations:
    """Return the locations, padded by `in_words`, in order of first row, with sorted members."""
    order = np.argsort(partition.rows)
    points = in_words(partition.points.take(order, axis=0), storage_of(partition.points, is_packed))
    groups, firsts = number_distinct(points)
    members = group_rows(groups, partition.rows[order], len(firsts))
    return Locations(points[firsts] if len(firsts) < len(points) else points, members)


def storage_of(points: Array, is_packed: bool) -> np.dtype[Any]:
    """The smallest of the kernels' dtypes that holds the values. Signatures stay packed words."""
    if is_packed:
        return np.dtype(np.int64)
    if np.can_cast(points.dtype, np.uint8) and points.shape[1] <= 2**15:
        return np.dtype(np.uint8)  # its squares fit an int32
    return np.dtype(np.float32 if np.can_cast(points.dtype, np.float32) else np.float64)
