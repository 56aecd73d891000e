"""Each column's centre and spread, bit-identical for any number of ranks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Box, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.rows import count_digits
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.bins import sort_rows

_WORD = 2**31


class Scaling(NamedTuple):
    centre: Floats
    spread: Floats


def fit_scaling(datasets: Sequence[Dataset], method: str, box: Box) -> Scaling:
    """Collective. As scikit-learn's StandardScaler, RobustScaler or MinMaxScaler, within `box`."""
    job, rows = datasets[0].job, sum(dataset.total_rows for dataset in datasets)

    def blocks() -> Iterator[Floats]:
        return (as_floats(block) for dataset in datasets for _, block in dataset.numbered())

    def sum_of(centre: Floats, unit: Floats, power: int) -> Array:
        add = partial(np.sum, axis=0)
        with job.team.collective_errors():
            sums = (_exact_sum(((each - centre) / unit) ** power, add) for each in blocks())
            own = sum(sums, np.zeros(len(unit), object))
        return np.sum(job.team.allgather(own), axis=0)

    def values_at(places: Ints) -> Floats:
        return _values_at(job, blocks, len(box[0]), places[:, 0]).T

    return _fit(method, box, np.array([rows]), sum_of, values_at)


def fit_groups(values: Floats, labels: Ints, groups: int, method: str) -> Scaling:
    """What `fit_scaling` gives for each group of these rows, shaped (group, column)."""
    scaling = Scaling(np.zeros((groups, values.shape[1])), np.ones((groups, values.shape[1])))
    edges, (values,) = sort_rows(labels, groups, [values])
    if not len(present := np.flatnonzero(np.diff(edges))):
        return scaling
    starts, sizes = edges[present], np.diff(edges)[present]
    owners = np.arange(len(present)).repeat(sizes)

    def sum_of(centre: Floats, unit: Floats, power: int) -> Array:
        terms = ((values - centre[owners]) / unit[owners]) ** power
        return _exact_sum(terms, lambda words: np.add.reduceat(words, starts))

    def values_at(places: Ints) -> Floats:
        ordered = np.column_stack([column[np.lexsort([column, owners])] for column in values.T])
        return ordered[starts + places[..., 0]]

    box = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    fitted = _fit(method, box, sizes[:, None], sum_of, values_at)
    scaling.centre[present], scaling.spread[present] = fitted
    return scaling


def _fit(
    method: str,
    box: Box,
    rows: Ints,
    sum_of: Callable[[Floats, Floats, int], Array],
    values_at: Callable[[Ints], Floats],
) -> Scaling:
    """`sum_of` adds up ((value - centre) / unit) ** power, and `values_at` takes sorted values."""
    centre, spread = box[0], box[1] - box[0]
    if method == "standard":
        unit, divisor = np.ldexp(1.0, np.frexp(spread)[1]), rows.astype(object) * _WORD**3
        centre = centre + unit * (sum_of(centre, unit, 1) / divisor).astype(float)
        spread = unit * np.sqrt((sum_of(centre, unit, 2) / divisor).astype(float))
    elif method == "robust":
        below, quarters = np.divmod(np.multiply.outer(np.arange(1, 4), rows - 1), 4)
        places = np.concatenate([below, np.minimum(below + 1, rows - 1)])
        under, over = np.split(values_at(places), 2)
        first, centre, third = under + (over - under) * quarters / 4
        spread = third - first
    return Scaling(centre, np.where(spread > 0, spread, 1.0))


def _exact_sum(terms: Floats, add: Callable[[Ints], Ints]) -> Array:
    """Add terms in [0, 1], which are used up. Three-word fixed point makes the order irrelevant."""
    total = np.zeros(1, object)
    for _ in range(3):
        terms *= _WORD
        words = terms.astype(np.int64)
        terms -= words
        total = total * _WORD + add(words).astype(object)
    return total


def _values_at(
    job: Job, blocks: Callable[[], Iterator[Floats]], columns: int, places: Ints
) -> Floats:
    """Collective. The values at these sorted positions as (column, place), by radix selection."""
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
