"""Dropping the locations whose scores cannot reach the top: by cell, then by point.

`kernels.bounds` proves the bound. A location is dropped only when its bound is strictly below the
threshold, since an equal score may still win on its row number.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.detectors.lof.local import LocalKnn
from dtolf_mpi.detectors.lof.scoring import PerK
from dtolf_mpi.detectors.results import Scored, TopScores
from dtolf_mpi.kernels import libm
from dtolf_mpi.kernels.bounds import (
    bound_cells,
    bound_densities,
    bound_points,
    cell_ranges,
    to_lengths,
)
from dtolf_mpi.kernels.lists import NO_INTS

MARGIN = 1 + 1e-6  # far above what rounding can add to a distance or a score
FACTOR = 2 * MARGIN  # a density is at most this over the k-distance; see kernels/bounds.py
# Under a higher threshold, the first bound on densities prunes nearly all, and the second costs
# more than it saves.
_HIGH_THRESHOLD = 3


def cell_ceilings(knn: LocalKnn) -> Floats:
    """An upper bound on each settled location's score, shared by its cell: a leaf of the tree.

    It uses real k-distances, over all columns, so it holds however the uncut columns behave.
    """
    tree, settings, factor = knn.tree, knn.settings, _factor(knn)

    def of_level(level: PerK, floors: Floats) -> Floats:
        ranges, ceilings = np.empty((len(tree.child), 2)), np.empty(len(floors))
        cell_ranges(tree, level.state, floors, ranges)
        bound_cells(tree, knn.near, ranges, factor, settings.metric.form, ceilings)
        return ceilings

    return _highest(knn, of_level)


def point_ceilings(knn: LocalKnn, points: Ints, is_tight: bool) -> Floats:
    """An upper bound on the score of each of these settled locations.

    If `is_tight`, it also uses the second bound on densities, which takes a pass over all lists.
    """
    form, factor = knn.settings.metric.form, _factor(knn)
    weights = knn.state.copies if knn.state.copies.max(initial=1) > 1 else NO_INTS

    def of_level(level: PerK, floors: Floats) -> Floats:
        (lengths, least), ceilings = np.empty((2, len(floors))), np.empty(len(points))
        to_lengths(level.state.squares, form, lengths)
        to_lengths(floors, form, least)
        with np.errstate(divide="ignore", over="ignore"):
            densities = factor / least
        if is_tight:
            bound_densities(level.lists, weights, level.state.settled, least, MARGIN, densities)
        bound_points(level.lists, weights, lengths, densities, points, ceilings)
        return ceilings

    return _highest(knn, of_level)


def _factor(knn: LocalKnn) -> float:
    if knn.settings.metric.name == "cosine":  # the square of a metric
        return FACTOR**2
    if knn.settings.metric.is_spherical:  # bounded by chords; the longest arc gains most
        sine = np.sqrt(knn.state.squares.max(initial=2.0**-1000)).clip(max=2) / 2
        return FACTOR * float(libm.arcsin(sine) / sine)
    return FACTOR


def _highest(knn: LocalKnn, of_level: Callable[[PerK, Floats], Floats]) -> Floats:
    """With several k, the largest score counts, and so does the largest ceiling."""
    ceilings = of_level(knn.levels[-1], knn.floors)
    for level in knn.levels[:-1]:
        floors = np.minimum(knn.floors, level.state.squares)
        np.maximum(ceilings, of_level(level, floors), out=ceilings)
    return ceilings


def finish_contenders(
    knn: LocalKnn, ranking: TopScores, add: Callable[[Scored], None], counts: Counter[str]
) -> Ints:
    """Score the locations that survive pruning. Returns those whose scores are unfinished."""
    copies, settled = knn.state.copies, knn.state.settled
    unfinished = [np.flatnonzero(~settled)]  # their neighbours are not known, so no bound holds

    if knn.settings.rank_by == "lof":
        is_open = settled
        if ranking.threshold > FACTOR:  # no cell's ceiling is lower
            in_dropped_cell = (cell_ceilings(knn) < ranking.threshold) & settled
            counts["pruned_by_cell"] = copies.dot(in_dropped_cell)
            is_open = settled & ~in_dropped_cell
        points = np.flatnonzero(is_open)
        ceilings = point_ceilings(knn, points, ranking.threshold < _HIGH_THRESHOLD)
    else:  # a settled k-distance is its own bound
        points = np.flatnonzero(settled)
        ceilings = knn.settings.metric.distance_of(knn.state.squares[points])

    seeds = 8 * ranking.length
    if not ranking.threshold and seeds < len(points):  # the likeliest outliers set one
        # argpartition would choose among ties by processor, and so change the counts.
        likeliest = np.flatnonzero(ceilings >= np.partition(ceilings, -seeds)[-seeds])
        likeliest = likeliest[np.argsort(ceilings[likeliest], kind="stable")[-seeds:]]
        unfinished.append(knn.finish(points[likeliest], add))
        points, ceilings = np.delete(points, likeliest), np.delete(ceilings, likeliest)

    dropped = ceilings < ranking.threshold
    counts["pruned_by_point"] = copies.take(points).dot(dropped)
    unfinished.append(knn.finish(points.compress(~dropped), add))
    return np.concatenate(unfinished)
