"""Each column's centre and spread, bit-identical for any number of ranks. All are collective."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Box, Floats, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.rows import count_digits
from dtolf_mpi.parallel.job import Job

_WORD = 2**31


class Scaling(NamedTuple):
    centre: Floats
    spread: Floats


def fit_scaling(datasets: Sequence[Dataset], method: str, box: Box) -> Scaling:
    """Fit as scikit-learn's StandardScaler, RobustScaler or MinMaxScaler. `box` bounds all rows."""
    job, rows = datasets[0].job, sum(dataset.total_rows for dataset in datasets)
    low, width = box[0], box[1] - box[0]

    def blocks() -> Iterator[Floats]:
        return (as_floats(block) for dataset in datasets for _, block in dataset.numbered())

    centre, spread = low, width
    if method == "standard":
        unit = np.ldexp(1.0, np.frexp(width)[1])
        centre = low + unit * _mean(job, ((block - low) / unit for block in blocks()), rows)
        spread = unit * np.sqrt(_mean(job, (((b - centre) / unit) ** 2 for b in blocks()), rows))
    elif method == "robust":
        below, quarters = np.divmod((rows - 1) * np.arange(1, 4), 4)
        places = np.concatenate([below, np.minimum(below + 1, rows - 1)])
        under, over = np.split(_values_at(job, blocks, len(low), places).T, 2)
        first, centre, third = under + (over - under) * quarters[:, None] / 4
        spread = third - first
    return Scaling(centre, np.where(spread > 0, spread, 1.0))


def _mean(job: Job, blocks: Iterator[Floats], rows: int) -> Floats:
    """Average values in [0, 1] by column. Three-word fixed point makes the order irrelevant."""
    total = np.zeros(1, object)
    with job.team.collective_errors():
        for block in blocks:
            own = np.zeros(1, object)
            for _ in range(3):
                block *= _WORD
                words = block.astype(np.int64)
                block -= words
                own = own * _WORD + words.sum(axis=0).astype(object)
            total = total + own
    return np.array(sum(job.team.allgather(total)) / (rows * _WORD**3), np.float64)


def _values_at(
    job: Job, blocks: Callable[[], Iterator[Floats]], columns: int, places: Floats
) -> Floats:
    """Return the values at these sorted positions as (column, place), by radix selection."""
    keys, left = np.zeros((columns, len(places)), np.uint64), np.tile(places, (columns, 1))
    for shift in range(56, -1, -8):
        counts = np.zeros((*keys.shape, 256), np.int64)
        with job.team.collective_errors():
            for block in blocks():
                count_digits(block.view(np.int64), keys, shift, counts)
        counts = job.team.reduce(counts)
        is_before = counts.cumsum(axis=2) <= left[:, :, None]
        keys |= is_before.sum(axis=2).astype(np.uint64) << np.uint64(shift)
        left = left - counts.sum(axis=2, where=is_before)
    sign = np.uint64(2**63)
    return np.where(keys >= sign, keys ^ sign, ~keys).view(np.float64)
