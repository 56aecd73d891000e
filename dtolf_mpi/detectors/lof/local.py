"""Step 2: the local pass over one partition, which knows nothing of the others' points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Box, Floats, Indices, Ints
from dtolf_mpi.detectors.lof.scoring import (
    PerK,
    as_scored,
    score,
    search,
    unfinished_like,
    with_smaller_k,
)
from dtolf_mpi.detectors.results import Scored
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.bounds import squares_to_faces
from dtolf_mpi.kernels.lists import UNBOUNDED, NeighbourLists
from dtolf_mpi.kernels.scores import UNFINISHED, LofState
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.search.engine import LocalIndex


@dataclass
class LocalKnn:
    """A partition's locations, each with its neighbours among them."""

    tree: Tree
    members: Members
    levels: list[PerK]
    floors: Floats  # lower bounds on the squared k-distances
    near: Indices  # for each leaf, the leaves that may hold its neighbours
    settings: Settings

    @property
    def lists(self) -> NeighbourLists:
        return self.levels[-1].lists

    @property
    def state(self) -> LofState:
        return self.levels[-1].state

    def finish(self, chosen: Ints, add: Callable[[Scored], None]) -> Ints:
        """Hand over each score that rests on settled values only. Returns the other locations."""
        scores = np.array([score(level, chosen, self.settings) for level in self.levels])
        done, states = scores[-1] != UNFINISHED, [level.state for level in self.levels]
        add(
            as_scored(
                scores.compress(done, 1),
                chosen[done],
                Locations(self.tree.points, self.members),
                states,
            )
        )
        return chosen[~done]


def search_partition(index: LocalIndex, box: Box, settings: Settings) -> LocalKnn:
    tree, count = index.structure, len(index.copies)
    squares, floors = np.full(count, UNBOUNDED), np.empty(count)
    lists, near = search(tree, index.copies, squares, settings)

    # A foreign point exactly at the k-distance would tie, so a ball that touches a face is
    # unsettled. A crowded point counts as unsettled too, since its list may be incomplete.
    squares_to_faces(tree, *box, floors)
    settled = (floors > squares) & ~settings.are_crowded(lists)
    # No foreign point is nearer than the face, so the k-distance cannot shrink below it.
    np.minimum(floors, squares, out=floors)
    state = LofState(index.copies, squares, settled, np.full(count, UNFINISHED))
    levels = with_smaller_k(PerK(lists, state), unfinished_like(state, settings), settings)
    return LocalKnn(tree, index.members, levels, floors, near, settings)
