"""The locations around a few results, and their values. Every function is collective."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset, dataset_of, values_of
from dtolf_mpi.search.engine import Engine
from dtolf_mpi.search.neighbours import BYTES_A_NEIGHBOUR, list_rows
from dtolf_mpi.search.settings import Demand


class Surroundings(NamedTuple):
    """One point's nearest other locations, nearest first."""

    rows: Ints  # the first of each
    squares: Floats


def find_surroundings(
    engine: Engine, rows: Dataset, centres: Array, k: int, most: int, are_own: bool = True
) -> list[Surroundings]:
    """The k nearest other locations of each centre, and their ties up to `most`, on every rank.

    Unless the centres `are_own` rows, a location that coincides with one is among its nearest.
    """
    job, demand = rows.job, Demand(k + 1, longest=most + 1)  # the centre may be a location too
    if not len(centres):
        return []
    in_lists = len(centres) * (demand.longest * BYTES_A_NEIGHBOUR + 100)
    job.budget.require(4 * in_lists + centres.nbytes, "explaining so many results")
    inputs = [dataset_of(job, centres.astype(rows.dtype, copy=False), "centres"), rows.copy()]
    own = [table for _, table in list_rows(engine, inputs, demand, demand.longest, np.asarray)]
    tables = (table for each in job.team.allgather(own) for table in each)
    return [
        Surroundings(found[is_other][:most], squares[is_other][:most])
        for table in tables
        for found, squares in zip(*table, strict=True)
        for is_other in [(found >= 0) & ((squares > 0) | (not are_own))]
    ]


def values_of_each(rows: Dataset, lists: Sequence[Ints]) -> Iterator[Floats]:
    """The values of each list's rows in turn. Iterating is collective too."""
    list_bytes = max(map(len, lists), default=0) * rows.columns * rows.dtype.itemsize
    step = max(1, rows.job.budget.work // 8 // max(list_bytes, 1))
    for start in range(0, len(lists), step):
        some = lists[start : start + step]
        values = values_of(rows, np.concatenate(some))
        yield from map(as_floats, np.split(values, np.cumsum(list(map(len, some)))[:-1]))
