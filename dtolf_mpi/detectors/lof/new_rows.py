"""Scoring new rows among a reference, whose own values do not change: the client of `query`."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.lof.crowded import CrowdedPoints, Part
from dtolf_mpi.detectors.lof.pipeline import run_lof
from dtolf_mpi.detectors.lof.scoring import PerK, cut_to, score
from dtolf_mpi.detectors.results import AllScores, Results, Scored
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import NeighbourLists
from dtolf_mpi.kernels.scores import DENSITIES, UNFINISHED, LofState
from dtolf_mpi.search.engine import Found, LocalIndex, Targets
from dtolf_mpi.search.planner import Search
from dtolf_mpi.spill.spill_dict import SpillDict


def score_new_rows(search: Search, settings: Settings, results: Results) -> Any:
    """Collective. As `run_lof`, for a search whose inputs are new rows and then their reference."""
    (queries, reference), job = search.inputs, search.inputs[0].job
    demand = settings.demand._replace(copies=results.copies_needed)
    needed = search.engine.list_footprint(reference, demand)
    job.budget.require(
        needed.least_bytes(queries.total_rows + reference.total_rows), "scoring new rows"
    )
    reference.attached = _states_of(search.among([reference.copy()]), settings)
    crowded, keys = CrowdedPoints(job, search.engine, are_own=False), itertools.count()
    waiting = SpillDict[int, Scored](job.budget)  # the crowded points

    def finish(found: Found) -> None:
        is_crowded = settings.are_crowded(found.lists)[found.chosen]
        scores, squares, densities = score_lists(
            found.lists, found.squares, found.chosen, found.targets, settings
        )
        scored = Scored(
            scores, found.chosen, *found.queries, found.copies, [*squares], [*densities]
        )
        if is_crowded.any():
            key, own = next(keys), found.chosen[is_crowded]
            points, members = found.queries.take(own)
            crowded.add(key, points, squares[:, own])
            rest = found.copies[own], [*squares[:, own]]
            waiting[key] = Scored(scores[:, :0], np.arange(len(own)), points, members, *rest)
            scored = scored._replace(
                scores=scores[:, ~is_crowded], chosen=found.chosen[~is_crowded]
            )
        results.add(scored, results.keep)

    with job.aside("new rows"):
        indexes, count, _, pile_rows = search.engine.query(queries, reference, demand, finish)
        crowded.sweep(settings.metric.form, count, lambda n: parts_of(indexes[n])[0])
        for key, scored in waiting.items():
            waiting[key] = scored._replace(densities=[*crowded.results(key)])
        crowded.sweep(DENSITIES, count, lambda n: parts_of(indexes[n])[1])
        for key, scored in waiting.drain():
            results.add(scored._replace(scores=crowded.results(key)), results.keep)
    with job.monitor.phase("reduce"):
        return results.reduce(pile_rows)


def _states_of(search: Search, settings: Settings) -> Dataset:
    """Collective. Score a reference, and return each row's squares and densities."""
    (rows,), levels = search.inputs, len(settings.each_k)
    values = run_lof(search, settings, AllScores(rows, settings, with_states=True))
    states = SpillDict[int, Floats](rows.job.budget)
    states.update((first, block[:, levels:]) for first, (block,) in values)
    return replace(rows, blocks=states, dtype=np.dtype(float), columns=2 * levels)


def parts_of(index: LocalIndex) -> list[Part]:
    """Reference locations for a sweep: with their squares, and with their densities."""
    return [(index, values.copy()) for values in np.split(index.values.T, 2)]


def score_lists(
    lists: NeighbourLists, squares: Floats, chosen: Ints, targets: Targets, settings: Settings
) -> tuple[Floats, Floats, Floats]:
    """New points' (k, chosen) scores, and (k, point) squares and densities. The lists are used up.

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
    return scores, known[:levels, :count], known[levels:, :count]
