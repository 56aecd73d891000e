"""Scoring new rows among a reference, whose own values do not change: the client of `query`."""

import itertools
from dataclasses import replace

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.lof.crowded import CrowdedPoints, Part
from dtolf_mpi.detectors.lof.scoring import PerK, cut_to, score
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.kernels.lists import NeighbourLists
from dtolf_mpi.kernels.scores import DENSITIES, UNFINISHED, LofState
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.search.engine import Found, LocalIndex, Targets
from dtolf_mpi.search.planner import Search
from dtolf_mpi.search.row_values import InRowOrder, RowValues
from dtolf_mpi.spill.spill_dict import SpillDict


def score_new_rows(
    queries: Dataset, search: Search, values: InRowOrder, settings: Settings
) -> InRowOrder:
    """Collective, though iterating is not. As `score_rows`, given what `learn_reference` found."""
    job, levels, (reference,) = queries.job, len(settings.each_k), search.inputs
    states = SpillDict[int, Floats](job.budget)
    states.update((first, block[:, levels:]) for first, (block,) in values)
    reference.attached = replace(
        reference, blocks=states, dtype=np.dtype(float), columns=2 * levels
    )
    results = RowValues(job, [np.empty((0, levels))])
    crowded, keys = CrowdedPoints(job, search.engine, are_own=False), itertools.count()
    waiting = SpillDict[int, Members](job.budget)  # the rows of the crowded points

    def keep(members: Members, scores: Floats) -> None:
        for piece in results.pieces(members, [scores.T.copy()]):
            results.keep(piece)

    def finish(found: Found) -> None:
        is_crowded = settings.are_crowded(found.lists)[found.chosen]
        scores, squares = score_lists(
            found.lists, found.squares, found.chosen, found.targets, settings
        )
        keep(found.queries.members.take(found.chosen[~is_crowded]), scores[:, ~is_crowded])
        if is_crowded.any():
            key, own = next(keys), found.queries.take(found.chosen[is_crowded])
            crowded.add(key, own.points, squares[:, is_crowded])
            waiting[key] = own.members

    with job.aside("new rows"):
        indexes, count, _, pile_rows = search.engine.query(
            queries, reference, settings.demand, finish
        )
        crowded.sweep(settings.metric.form, count, lambda n: parts_of(indexes[n])[0])
        crowded.sweep(DENSITIES, count, lambda n: parts_of(indexes[n])[1])
        for key, members in waiting.drain():
            keep(members, crowded.results(key))
    with job.monitor.phase("reduce"):
        return results.in_row_order(queries.starts, pile_rows)


def parts_of(index: LocalIndex) -> list[Part]:
    """Reference locations for a sweep: with their squares, and with their densities."""
    return [(index, values.copy()) for values in np.split(index.values.T, 2)]


def score_lists(
    lists: NeighbourLists, squares: Floats, chosen: Ints, targets: Targets, settings: Settings
) -> tuple[Floats, Floats]:
    """The (k, chosen) scores and squared k-distances of new points. The lists are used up.

    A target's values are its square under each k, and then its density under each.
    """
    count, copies, values = len(lists.offsets) - 1, targets.copies, targets.values
    if len(lists.others) < len(copies):  # a few points must not cost a pass over all targets
        copies, values = copies[lists.others], values[lists.others]
        lists.others[:] = np.arange(len(copies))
    # The new points come first in the state, each as one copy.
    lists.others[:] += count
    copies, levels = np.concatenate([np.ones(count, np.int64), copies]), len(settings.each_k)
    known = np.full((2 * levels, len(copies)), UNFINISHED)
    known[:, count:], scores = (
        values.T.reshape(2 * levels, len(values)),
        np.empty((levels, len(chosen))),
    )
    known[:levels, :count] = squares
    for place, k in reversed(list(enumerate(settings.each_k))):
        state = LofState(
            copies, known[place], np.ones(len(copies), np.bool_), known[levels + place]
        )
        cut_to(k, PerK(lists, state), settings)
        scores[place] = score(PerK(lists, state), chosen, settings)
    return scores, known[:levels, chosen]
