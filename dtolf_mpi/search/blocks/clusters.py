"""Clusters of near points, by k-means on byte codes. They decide the speed, and never a result.

All the arithmetic is in whole numbers, so copies get the same cluster on any rank and processor.
"""

import numpy as np

from dtolf_mpi.arrays import Array, Indices, Ints, block_rows
from dtolf_mpi.kernels.codes import SPARE_ROWS, codes_of, columns_of, in_groups, square_codes
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.space import EUCLIDEAN
from dtolf_mpi.spill.bins import sort_rows

_ROUNDS = 3


def find_centres(codes: Indices, count: int) -> Indices:
    """The codes of at most `count` centres."""
    centres = codes[np.arange(count) * len(codes) // count]
    for _ in range(_ROUNDS):
        starts, (by_cluster,) = sort_rows(nearest_centres(codes, centres), len(centres), [codes])
        centres = codes_of(means_of(columns_of(by_cluster), np.unique(starts)))
    return centres


def nearest_centres(codes: Indices, centres: Indices) -> Ints:
    groups, step = in_groups(EUCLIDEAN, centres), block_rows(4 * (len(centres) + LANES))
    room = np.empty((step + SPARE_ROWS) * (len(centres) + LANES), np.float32)
    labels = np.empty(len(codes), np.int64)
    for start in range(0, len(codes), step):
        squares = square_codes(EUCLIDEAN, codes[start : start + step], groups, room)
        squares[:, len(centres) :] = np.inf
        labels[start : start + step] = squares.argmin(axis=1)
    return labels


def means_of(values: Array, starts: Ints) -> Array:
    """Of some rows of each run, in the type of the values. No run may be empty."""
    sizes = np.diff(starts)
    picks = np.arange(min(sizes.max(initial=1), 32))
    rows = starts[:-1, None] + picks * sizes[:, None] // len(picks)
    if values.dtype.kind == "f":
        return values[rows].mean(axis=1)
    return (values[rows].sum(axis=1, dtype=np.int32) // len(picks)).astype(values.dtype)
