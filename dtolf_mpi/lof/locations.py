"""Indexed locations with their rows and neighbours: what the local kernels work on."""

from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.scores import Values, finish_scores
from dtolf_mpi.kernels.search import DistanceUnderflowError, Neighbours, find_neighbours
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.lof.settings import Settings


@dataclass
class Members:
    """Location i stands for `rows[runs[i] : runs[i + 1]]`, and for any copies left behind."""

    rows: Ints
    runs: Indices | Ints

    def take(self, points: Ints) -> "Members":
        starts = self.runs[points]
        sizes = self.runs[points + 1] - starts
        runs = np.concatenate([[0], np.cumsum(sizes)])
        return Members(self.rows[np.repeat(starts - runs[:-1], sizes) + np.arange(runs[-1])], runs)


@dataclass
class Scored:
    """Locations whose scores are exact."""

    scores: Floats
    points: Ints  # positions in the three below
    coordinates: Floats  # (column, location)
    values: Values
    members: Members


def search(
    tree: Tree, values: Values, bounds: Floats, settings: Settings
) -> tuple[Neighbours, Indices]:
    """`find_neighbours` under the user's rule for duplicates."""
    try:
        return find_neighbours(
            tree, settings.k, bounds, values.copies if settings.counts_rows else None
        )
    except DistanceUnderflowError as error:
        point = (tree.coordinates[:, error.args[0]] + 0.0).tolist()
        raise InputError(
            f"the location {point[:8]} differs from another by less than 1.5e-154, "
            "where squared distances underflow; rescale or round the data"
        ) from None


def score(lists: Neighbours, values: Values, points: Ints) -> Floats:
    scores = np.empty(len(points))
    finish_scores(lists, values, points, scores)
    return scores
