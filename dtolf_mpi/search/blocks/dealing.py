"""Dealing near rows into the same block, while all blocks stay equally large.

Clusters are laid along a line, near ones together, and each takes a length in proportion to its
rows. A row's hash gives its place within its cluster's length, and the line is cut evenly.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.words import hash_rows, in_words
from dtolf_mpi.kernels.codes import columns_of
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.kernels.space import EUCLIDEAN
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.search.blocks.clusters import find_centres, nearest_centres
from dtolf_mpi.search.blocks.filters import Uint8Filter
from dtolf_mpi.search.blocks.projection import Projection

LEAST_ROWS = 2**13  # with fewer, the clusters would cost more than they save
_CLUSTERS = 16  # for each block
_SAMPLED = 24  # rows for each cluster, to find the centres
_MOST_COPIES = 0.2  # of the rows; with more, equal rows would make very unequal locations
_HASHES = 2**16  # are enough to count copies
_WEIGHED = 2048  # rows for each block, whose size is then right to about 2%
_SAMPLE_VALUES = 2**22


class Clusters(NamedTuple):
    coder: Uint8Filter  # it does not rotate, since BLAS could round two copies differently
    centres: Indices
    edges: Floats  # (cluster + 1,), from 0 to 1

    def labels(self, points: Array) -> Ints:
        return nearest_centres(self.coder.factors(points)[0], self.centres)

    def places(self, points: Array, fractions: Floats) -> Floats:
        labels = self.labels(points)
        return self.edges[labels] + fractions * np.diff(self.edges)[labels]


def near_rows(rows: Dataset, blocks: int, piles: Array) -> Clusters | None:
    """Collective. The `Spreading` for blocks of vectors. With None, a hash alone deals them."""
    job, storage = rows.job, storage_of(rows.no_rows, False)
    if rows.total_rows < LEAST_ROWS or blocks == 1:
        return None
    values = min(_SAMPLE_VALUES, job.budget.work // 64)
    sample = rows.sample(blocks * _CLUSTERS * _SAMPLED, values).astype(storage, copy=False)
    clusters = job.team.broadcast(_clusters_of(sample) if len(sample) else None)
    assert clusters
    counts, finder, hashes = np.zeros(len(clusters.centres)), Piles(piles, 1), [NO_INTS]
    with job.team.collective_errors():
        for _, points in rows.own_sample(blocks * _WEIGHED):
            points = np.delete(points, finder.find(points)[0], axis=0)  # few of those will move
            points = in_words(points, storage)
            counts += np.bincount(clusters.labels(points), minlength=len(counts))
            own = hash_rows(points)  # thinned by value, so that copies stay or go together
            hashes.append(own[own % (blocks * _WEIGHED // _HASHES + 1) == 0])
    seen = np.concatenate(job.team.allgather(np.concatenate(hashes)))
    if len(np.unique(seen)) < (1 - _MOST_COPIES) * len(seen):
        return None
    edges = np.cumsum([0, *job.team.reduce(counts) + 1])
    return clusters._replace(edges=edges / edges[-1])


def _clusters_of(sample: Array) -> Clusters:
    projection = Projection.around(as_floats(sample[:: len(sample) // 128 + 1]))
    # After the projection, a usual row's largest value is below 1.
    coder = Uint8Filter(projection, EUCLIDEAN, 1 / 64)
    centres = find_centres(coder.factors(sample)[0], len(sample) // _SAMPLED + 1)
    order = _along_a_line(columns_of(centres).astype(np.float32))
    return Clusters(coder, centres[order], np.empty(0))


def _along_a_line(points: Array) -> Ints:
    """An order with near points together, from halving them along their widest direction."""
    if len(points) <= 2:
        return np.arange(len(points))
    centred = points - points.mean(axis=0)
    heights = centred @ centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(4):  # the power method
        heights = centred @ (heights @ centred / (np.abs(heights).max() + 1))
    halves = np.array_split(np.argsort(heights, kind="stable"), 2)
    return np.concatenate([half[_along_a_line(points[half])] for half in halves])
