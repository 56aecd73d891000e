"""Dropping the locations whose scores cannot reach the top: by cell, then by point.

`kernels.bounds` proves the bound. A location is dropped only when its bound is strictly below the
threshold, since an equal score may still win on its row number.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.kernels.bounds import bound_cells, bound_points, cell_ranges
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.lof.local import LocalKnn
from dtolf_mpi.lof.results import Ranking
from dtolf_mpi.lof.scoring import PerK, Scored

# The proof's 2, and far more than rounding can add to a distance or a score.
FACTOR = 2 * (1 + 1e-6)


def cell_ceilings(searched: LocalKnn) -> Floats:
    """A cell is a leaf. Its bound uses real k-distances, over all columns, so it holds however
    the columns that were not cut behave."""
    tree, settings, factor = searched.tree, searched.settings, _factor(searched)

    def of_level(level: PerK, floors: Floats) -> Floats:
        ranges, ceilings = np.empty((len(tree.child), 2)), np.empty(len(floors))
        cell_ranges(tree, level.values, floors, ranges)
        bound_cells(tree, searched.near, ranges, factor, settings.metric.form, ceilings)
        return ceilings

    return _highest(searched, of_level)


def point_ceilings(searched: LocalKnn, points: Ints) -> Floats:
    settings, factor = searched.settings, _factor(searched)

    def of_level(level: PerK, floors: Floats) -> Floats:
        ceilings = np.empty(len(points))
        with np.errstate(divide="ignore", over="ignore"):
            bound_points(*level, 1 / floors, factor, settings.metric.form, points, ceilings)
        return ceilings

    return _highest(searched, of_level)


def _factor(searched: LocalKnn) -> float:
    if searched.settings.metric.name == "cosine":  # the square of a metric
        return FACTOR**2
    if searched.settings.metric.is_spherical:  # bounded by chords; the longest arc gains most
        sine = np.sqrt(searched.values.squares.max(initial=TINY)).clip(max=2) / 2
        return FACTOR * float(np.arcsin(sine) / sine)
    return FACTOR


def _highest(searched: LocalKnn, of_level: Callable[[PerK, Floats], Floats]) -> Floats:
    ceilings = of_level(searched.levels[-1], searched.floors)
    for level in searched.levels[:-1]:
        floors = np.minimum(searched.floors, level.values.squares)
        np.maximum(ceilings, of_level(level, floors), out=ceilings)
    return ceilings


def finish_contenders(
    searched: LocalKnn, ranking: Ranking, add: Callable[[Scored], None], counts: Counter[str]
) -> Ints:
    """Score the locations that survive pruning. Returns those whose scores are unfinished."""
    copies, settled = searched.values.copies, searched.values.settled
    unfinished = [np.flatnonzero(~settled)]  # their neighbours are not known, so no bound holds

    if searched.settings.rank_by == "lof":
        if 0 < ranking.threshold < FACTOR:  # no ceiling is so low
            return searched.finish(np.arange(len(copies)), add)
        in_dropped_cell = (cell_ceilings(searched) < ranking.threshold) & settled
        counts["pruned_by_cell"] = copies.dot(in_dropped_cell)
        points = np.flatnonzero(settled & ~in_dropped_cell)
        ceilings = point_ceilings(searched, points)
    else:  # a settled k-distance is its own bound
        points = np.flatnonzero(settled)
        ceilings = searched.settings.metric.distance_of(searched.values.squares[points])

    seeds = 8 * ranking.length
    if not ranking.threshold and seeds < len(points):  # the likeliest outliers set one
        likeliest = np.argpartition(ceilings, -seeds)[-seeds:]
        unfinished.append(searched.finish(points[likeliest], add))
        points, ceilings = np.delete(points, likeliest), np.delete(ceilings, likeliest)

    dropped = ceilings < ranking.threshold
    counts["pruned_by_point"] = copies.take(points).dot(dropped)
    unfinished.append(searched.finish(points.compress(~dropped), add))
    return np.concatenate(unfinished)
