"""Searching and scoring under the user's settings, for either engine."""

from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.errors import underflow_error
from dtolf_mpi.kernels.lists import Neighbours
from dtolf_mpi.kernels.scores import Values, finish_scores
from dtolf_mpi.kernels.search import DistanceUnderflowError, find_neighbours
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.locations import Members


@dataclass
class Scored:
    """Locations whose scores are exact."""

    scores: Floats
    points: Ints  # positions in the three below
    coordinates: Array  # (column, location)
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
        raise underflow_error((tree.coordinates[:, error.args[0]] + 0.0).tolist()) from None


def score(lists: Neighbours, values: Values, points: Ints, settings: Settings) -> Floats:
    scores = np.empty(len(points))
    finish_scores(lists, values, points, settings.rooted, scores)
    return scores
