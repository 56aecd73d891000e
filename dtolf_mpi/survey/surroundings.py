"""The locations nearest to a few points, from one more pass. Public functions are collective."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.words import hash_rows
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import build_tree

_FOUND = np.dtype([("centre", "i8"), ("square", "f8"), ("row", "i8"), ("location", "i8")])


class Surroundings(NamedTuple):
    """One point's nearest other locations, nearest first."""

    rows: Ints  # the first of each
    squares: Floats


def values_of(rows: Dataset, numbers: Ints) -> Floats:
    """The values of the same rows, on every rank."""
    wanted, places = np.unique(numbers, return_inverse=True)
    values = np.zeros((len(wanted), rows.columns))
    with rows.job.team.collective_errors():
        for own, block in rows.pieces():
            found = np.isin(own, wanted)
            values[np.searchsorted(wanted, own[found])] = block[found]
    return rows.job.team.reduce(values)[places]


def values_of_each(rows: Dataset, lists: Sequence[Ints]) -> list[Floats]:
    """The same for several lists, in one pass."""
    return np.split(values_of(rows, np.concatenate(lists)), np.cumsum(list(map(len, lists)))[:-1])


def find_surroundings(
    rows: Dataset, centres: Floats, count: int, space: Space
) -> list[Surroundings]:
    """The first `count` other locations by (distance, row) around each centre, on every rank."""
    job, best, bounds = rows.job, np.empty(0, _FOUND), np.full(len(centres), UNBOUNDED)
    job.budget.require(8 * len(centres) * count * _FOUND.itemsize, "explaining so many results")
    with job.team.collective_errors():
        for numbers, block in rows.pieces():
            labels = numbers.copy()  # the tree reorders them
            tree, runs = build_tree(as_floats(block), labels, space)
            lists, bounds = find_nearest(tree, centres, count + 1, bounds)
            found = np.empty(len(lists.others), _FOUND)
            found["centre"] = np.repeat(np.arange(len(centres)), np.diff(lists.offsets))
            found["square"] = lists.squares
            found["row"] = np.minimum.reduceat(labels, runs[:-1])[lists.others]
            points = np.ascontiguousarray(tree.coordinates.T[lists.others] + 0.0)
            found["location"] = hash_rows(points)
            best = _first(np.concatenate([best, found[lists.squares > 0]]), count)
    for step in range((job.team.size - 1).bit_length()):  # each rank has heard from twice as many
        best = _first(np.concatenate([best, job.shift(best, 1 << step)]), count)
    edges = np.searchsorted(best["centre"], np.arange(len(centres) + 1))
    return [Surroundings(best["row"][a:b], best["square"][a:b]) for a, b in pairwise(edges)]


def _first(found: Array, count: int) -> Array:
    """For each centre, its first `count` locations. Copies may have been met in several pieces."""
    found = found[np.lexsort([found[name] for name in ("row", "location", "square", "centre")])]
    is_new = np.ones(len(found), np.bool_)
    keys = found[["centre", "square", "location"]]
    is_new[1:] = keys[1:] != keys[:-1]
    found = found[is_new]
    found = found[np.lexsort([found[name] for name in ("row", "square", "centre")])]
    return found[np.arange(len(found)) - np.searchsorted(found["centre"], found["centre"]) < count]
