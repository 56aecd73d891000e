"""The rankings k-distance and mean-distance: clients of `graph`, or of `query` for a reference."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.data.metric import square_within
from dtolf_mpi.detectors.results import Results, Scored, TopScores
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.first_rows import first_rows
from dtolf_mpi.kernels.lists import NO_MEMBERS, UNBOUNDED
from dtolf_mpi.search.engine import Found
from dtolf_mpi.search.neighbours import ENTRIES_AT_ONCE
from dtolf_mpi.search.planner import Search
from dtolf_mpi.search.settings import Demand, Floor

_ROUNDING = 2.0**-20


def distance_demand(settings: Settings, copies_needed: int = 1) -> Demand:
    """Ties change no distance, so lists of k entries will do."""
    copies = settings.k + 1 if _counts_rows(settings) else 1
    return Demand(settings.k, longest=settings.k, copies=max(copies, copies_needed))


def run_distances(search: Search, settings: Settings, results: Results) -> Any:
    """Collective. Drains the search's points, and returns what `results.reduce` does."""
    job, is_graph = search.inputs[0].job, len(search.inputs) == 1
    demand, shortest = distance_demand(settings, results.copies_needed), [settings.k]
    if isinstance(results, TopScores) and not results.counts_scores:
        # Neither score exceeds the k-distance, but for the rounding of a mean.
        within = partial(square_within, distance_of=settings.metric.distance_of)
        floor = Floor(lambda: within(results.threshold * (1 - _ROUNDING)), results.sync_threshold)
        demand = demand._replace(floor=floor)

    def finish(found: Found) -> None:
        if _counts_rows(settings):
            scores, squares = _among_rows(found, settings, is_graph)
        else:
            scores, squares = (
                settings.metric.distance_of(found.squares[found.chosen]),
                found.squares,
            )
            shortest.append(found.lists.sizes[found.chosen].min(initial=settings.k))
        scored = Scored(scores[None], found.chosen, *found.queries, found.copies, [squares])
        results.add(scored, results.keep)

    # A checkpoint knows the reference alone, so it must not hold work on new rows.
    with nullcontext() if is_graph else job.aside("new rows"):
        searched = search.engine.find_lists(search.inputs, demand, finish)
    searched.indexes.clear()
    if (others := int(job.team.reduce(min(shortest), "MIN"))) < settings.k:
        settings.require_locations(others + is_graph)
    with job.monitor.phase("reduce"):
        return results.reduce(searched.pile_rows)


def _counts_rows(settings: Settings) -> bool:
    return settings.rank_by == "mean-distance" or settings.counts_rows


def _among_rows(found: Found, settings: Settings, is_graph: bool) -> tuple[Floats, Floats]:
    """The chosen queries' scores by their k nearest rows, and all queries' k-th squares."""
    k, own = settings.k, found.queries.members if is_graph else NO_MEMBERS
    scores, kth = np.empty(len(found.chosen)), np.empty(len(found.copies))
    step = max(1, ENTRIES_AT_ONCE // k)
    for start in range(0, len(scores), step):
        chosen: Ints = found.chosen[start : start + step]
        _, squares = first_rows(found.lists, chosen, own, found.targets.members, k, UNBOUNDED)
        kth[chosen] = squares[:, -1]
        if settings.rank_by == "k-distance":
            squares = squares[:, -1:]
        # The distances ascend, so their sum is the same however they were found.
        scores[start : start + step] = settings.metric.distance_of(squares).mean(axis=1)
    return scores, kth
