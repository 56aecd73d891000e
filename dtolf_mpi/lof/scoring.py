"""Searching and scoring under the user's settings, for either engine."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.lists import Fits, Neighbours, cut_lists
from dtolf_mpi.kernels.scores import UNFINISHED, LofState, finish_scores
from dtolf_mpi.kernels.search import find_neighbours
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.partition.locations import Members


class PerK(NamedTuple):
    """All that belongs to one k. The largest decides what is settled, kept and sent: what is
    enough for it is enough for each smaller one."""

    lists: Neighbours
    values: LofState


@dataclass
class Scored:
    """Locations whose scores are exact."""

    scores: Floats  # (k, point)
    points: Ints  # positions in the three below
    coordinates: Array  # (column, location)
    values: list[LofState]  # for each k
    members: Members


def search(
    tree: Tree, values: LofState, bounds: Floats, settings: Settings, fits: Fits
) -> tuple[Neighbours, Indices]:
    """`find_neighbours` under the user's rule for duplicates."""
    copies = values.copies if settings.counts_rows else None
    return find_neighbours(tree, settings.k, bounds, copies, fits)


def with_smaller_k(largest: PerK, known: list[LofState], settings: Settings) -> list[PerK]:
    """A level for each k, cut from the one search. `known` has upper bounds on their squares."""
    levels = [largest]
    for k, values in zip(settings.smaller_k[::-1], known[::-1], strict=True):
        lists = copy.deepcopy(levels[0].lists.without_room())
        levels.insert(0, PerK(lists, values))
        cut_to(k, levels[0], settings)
    return levels


def unfinished_like(values: LofState, settings: Settings) -> list[LofState]:
    """To start from, for each smaller k."""
    return [
        values._replace(
            squares=values.squares.copy(), density=np.full_like(values.density, UNFINISHED)
        )
        for _ in settings.smaller_k
    ]


def cut_to(k: int, level: PerK, settings: Settings) -> None:
    copies, count = level.values.copies, len(level.lists.offsets) - 1
    if settings.counts_rows:
        cut_lists(level.lists, k + 1 - copies[:count], copies, level.values.squares)
    else:
        cut_lists(level.lists, np.full(count, k), copies[:0], level.values.squares)


def score(level: PerK, points: Ints, settings: Settings) -> Floats:
    scores = np.empty(len(points))
    finish_scores(*level, points, settings.metric.form, scores)
    return scores
