"""Step 2: the local pass over one partition, which knows nothing of the others' points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Box, Floats, Indices, Ints
from dtolf_mpi.kernels.bounds import squares_to_faces
from dtolf_mpi.kernels.lists import Fits, Neighbours
from dtolf_mpi.kernels.scores import UNFINISHED, LofState
from dtolf_mpi.kernels.search import TINY, UNBOUNDED
from dtolf_mpi.kernels.tree import Tree, build_tree
from dtolf_mpi.lof.scoring import PerK, Scored, score, search, unfinished_like, with_smaller_k
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import Partition


@dataclass
class LocalKnn:
    """A partition's locations, each with its neighbours among them."""

    tree: Tree
    members: Members
    levels: list[PerK]
    floors: Floats  # lower bounds on the squared k-distances
    near: Indices
    settings: Settings

    @property
    def lists(self) -> Neighbours:
        return self.levels[-1].lists

    @property
    def values(self) -> LofState:
        return self.levels[-1].values

    def finish(self, points: Ints, add: Callable[[Scored], None]) -> Ints:
        """Hand over each score that rests on settled values only. Returns the other points."""
        scores = np.array([score(level, points, self.settings) for level in self.levels])
        done, values = scores[-1] != UNFINISHED, [level.values for level in self.levels]
        add(
            Scored(
                scores.compress(done, 1), points[done], self.tree.coordinates, values, self.members
            )
        )
        return points[~done]


def search_partition(partition: Partition, box: Box, settings: Settings, fits: Fits) -> LocalKnn:
    tree, runs = build_tree(partition.points, partition.rows, settings.metric.space)
    count, members = len(runs) - 1, Members(partition.rows, runs)
    copies = partition.copies(members)
    del partition  # the tree has its own copy of the points
    squares = np.full(count, UNBOUNDED)
    values = LofState(copies, squares, np.empty(count, np.bool_), np.full(count, UNFINISHED))
    lists, near = search(tree, values, squares, settings, fits)

    # A foreign point exactly at the k-distance would tie, so a ball that touches a face is
    # unsettled. So is one within TINY of it, for the search to meet every distance that underflows.
    floors = np.empty(count)
    squares_to_faces(tree, *box, floors)
    np.logical_and(floors > squares, floors > TINY, out=values.settled)
    # No foreign point is nearer than the face, so the k-distance cannot shrink below it.
    np.minimum(floors, squares, out=floors)
    levels = with_smaller_k(PerK(lists, values), unfinished_like(values, settings), settings)
    return LocalKnn(tree, members, levels, floors, near, settings)
