"""The Local Outlier Factor on an index that one process holds, with no job around it."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.detectors.lof.crowded import Crowded, Part, Sweep
from dtolf_mpi.detectors.lof.new_rows import parts_of, score_lists
from dtolf_mpi.detectors.lof.scoring import score, start_levels
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import UNBOUNDED, NeighbourLists
from dtolf_mpi.kernels.scores import DENSITIES, finish_densities
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.search.in_memory import InMemoryIndex


def score_locations(
    search: LocalSearch,
    index: LocalIndex,
    lists: NeighbourLists,
    squares: Floats,
    settings: Settings,
) -> Floats:
    """The (location, value) scores, squares and densities under each k, as `AllScores` has them.

    `lists` and `squares` are the index's own graph, of the size that the settings demand.
    """
    settings.require_locations(len(index.copies))
    levels, everyone = start_levels(lists, index.copies, squares, settings), np.arange(len(squares))
    form, crowded = settings.metric.form, np.flatnonzero(settings.are_crowded(lists))
    points, sweep = index.structure.points[crowded], Sweep(search, are_own=True)
    by_k = np.array([level.state.squares for level in levels])
    own = Crowded(points, by_k[:, crowded], by_k[:, crowded])
    own = own._replace(own=_swept(sweep, own, form, (index, by_k)))
    for level, density in zip(levels, own.own, strict=True):
        level.state.density[crowded] = density
        finish_densities(*level, everyone, form)
    densities = np.array([level.state.density for level in levels])
    scores = np.array([score(level, everyone, settings) for level in levels])
    scores[:, crowded] = _swept(sweep, own, DENSITIES, (index, densities))
    return np.vstack([scores, by_k, densities]).T


def score_new_points(reference: InMemoryIndex, points: Array, settings: Settings) -> Floats:
    """The (k, point) scores among an index whose values are the squares and the densities."""
    search, index, _ = reference
    scores, sweep = np.empty((len(settings.each_k), len(points))), Sweep(search, are_own=False)

    def answer(own: Ints) -> None:
        batch, bounds = points[own], np.full(len(own), UNBOUNDED)
        lists = search.nearest(index, batch, settings.demand.size, bounds)
        crowded = np.flatnonzero(settings.are_crowded(lists))
        scores[:, own], squares, _ = score_lists(
            lists, bounds, np.arange(len(own)), index.targets, settings
        )
        if len(crowded):
            with_squares, with_densities = parts_of(index)
            new = Crowded(as_floats(batch[crowded]), squares[:, crowded], squares[:, crowded])
            new = new._replace(own=_swept(sweep, new, settings.metric.form, with_squares))
            scores[:, own[crowded]] = _swept(sweep, new, DENSITIES, with_densities)

    reference.in_batches(points, settings.k, answer)
    return scores


def _swept(sweep: Sweep, crowded: Crowded, form: int, part: Part) -> Floats:
    return sweep.run(crowded, form, lambda add: add(part)) if crowded.own.size else crowded.own
