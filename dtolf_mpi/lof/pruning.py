"""Dropping the locations whose scores cannot reach the top: by cell, then by point.

`kernels.bounds` proves the bound. A location is dropped only when its bound is strictly below the
threshold, since an equal score may still win on its row number.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.kernels.bounds import bound_cells, bound_points, cell_ranges
from dtolf_mpi.lof.local import Searched
from dtolf_mpi.lof.results import Ranking
from dtolf_mpi.lof.scoring import Scored

# The proof's 2, squared, and far more than rounding can add to a distance or a score.
FACTOR = 4 * (1 + 1e-8)


def cell_ceilings(searched: Searched) -> Floats:
    """A cell is a leaf. Its bound uses real k-distances, over all columns, so it holds however
    the columns that were not cut behave."""
    tree, values = searched.tree, searched.values
    ranges, ceilings = np.empty((len(tree.child), 2)), np.empty(len(values.squares))
    cell_ranges(tree, values, searched.floors, ranges)
    bound_cells(tree, searched.near, ranges, FACTOR, searched.settings.rooted, ceilings)
    return ceilings


def point_ceilings(searched: Searched, points: Ints) -> Floats:
    ceilings = np.empty(len(points))
    bound_points(
        searched.lists,
        searched.values,
        searched.floors,
        FACTOR,
        searched.settings.rooted,
        points,
        ceilings,
    )
    return ceilings


def finish_contenders(
    searched: Searched, ranking: Ranking, add: Callable[[Scored], None], counts: Counter[str]
) -> Ints:
    """Score the locations that survive pruning. Returns those whose scores are unfinished."""
    copies, settled = searched.values.copies, searched.values.settled
    unfinished = [np.flatnonzero(~settled)]  # their neighbours are not known, so no bound holds

    in_dropped_cell = (cell_ceilings(searched) < ranking.threshold) & settled
    counts["pruned_by_cell"] = copies.sum(where=in_dropped_cell)
    points = np.flatnonzero(settled & ~in_dropped_cell)
    ceilings = point_ceilings(searched, points)

    seeds = 8 * ranking.length
    if not ranking.threshold and seeds < len(points):  # the likeliest outliers set one
        likeliest = np.argpartition(ceilings, -seeds)[-seeds:]
        unfinished.append(searched.finish(points[likeliest], add))
        points, ceilings = np.delete(points, likeliest), np.delete(ceilings, likeliest)

    dropped = ceilings < ranking.threshold
    counts["pruned_by_point"] = copies[points[dropped]].sum()
    unfinished.append(searched.finish(points[~dropped], add))
    return np.concatenate(unfinished)
