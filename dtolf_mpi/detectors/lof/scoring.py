"""Searching and scoring under the user's settings, for either engine."""

import copy
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.detectors.results import Scored
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import NO_INTS, NeighbourLists, cut_lists
from dtolf_mpi.kernels.scores import UNFINISHED, LofState, finish_scores
from dtolf_mpi.kernels.search import tree_graph
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.partition.locations import Locations


class PerK(NamedTuple):
    """All that belongs to one k.

    The largest k decides what is settled, kept and sent: what is enough for it is enough for each
    smaller one.
    """

    lists: NeighbourLists
    state: LofState


def as_scored(scores: Floats, chosen: Ints, locations: Locations, states: list[LofState]) -> Scored:
    """`scores` is shaped (k, chosen), and there is a state for each k."""
    squares, densities = [each.squares for each in states], [each.density for each in states]
    return Scored(scores, chosen, *locations, states[-1].copies, squares, densities)


def search(
    tree: Tree, copies: Ints, squares: Floats, settings: Settings
) -> tuple[NeighbourLists, Indices]:
    """`tree_graph` under the user's rule for duplicates."""
    weights = copies if settings.counts_rows else NO_INTS
    return tree_graph(tree, settings.demand.size, squares, copies=weights)


def start_levels(
    lists: NeighbourLists, copies: Ints, squares: Floats, settings: Settings
) -> list[PerK]:
    """A level for each k, from final lists and their squares. No density is finished yet.

    The lists must count locations; under the textbook rule they are cut to count rows.
    """
    settled, density = np.ones(len(copies), np.bool_), np.full(len(copies), UNFINISHED)
    largest = PerK(lists, LofState(copies, squares, settled, density))
    if settings.counts_rows:
        cut_to(settings.k, largest, settings)
    return with_smaller_k(largest, unfinished_like(largest.state, settings), settings)


def with_smaller_k(largest: PerK, smaller: list[LofState], settings: Settings) -> list[PerK]:
    """A level for each k, cut from the one search. `smaller` has upper bounds on their squares."""
    levels = [largest]
    for k, state in zip(settings.smaller_k[::-1], smaller[::-1], strict=True):
        levels.insert(0, PerK(copy.deepcopy(levels[0].lists.without_room()), state))
        cut_to(k, levels[0], settings)
    return levels


def unfinished_like(state: LofState, settings: Settings) -> list[LofState]:
    """A state to start from, for each smaller k."""
    return [
        state._replace(
            squares=state.squares.copy(), density=np.full_like(state.density, UNFINISHED)
        )
        for _ in settings.smaller_k
    ]


def cut_to(k: int, level: PerK, settings: Settings) -> None:
    """Cut the level's lists to k, and lower its squares. A new row counts as one copy."""
    copies, count = level.state.copies, len(level.lists.offsets) - 1
    if settings.counts_rows:
        cut_lists(level.lists, k + 1 - copies[:count], copies, level.state.squares)
    else:
        cut_lists(level.lists, np.full(count, k), NO_INTS, level.state.squares)


def score(level: PerK, chosen: Ints, settings: Settings) -> Floats:
    scores = np.empty(len(chosen))
    finish_scores(*level, chosen, settings.metric.form, scores)
    return scores
