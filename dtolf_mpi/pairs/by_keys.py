"""Running a client of the join on each group of --by, with results in the whole job's numbers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.pairs.pieces import Piece, Pieces
from dtolf_mpi.search.collector import row_offsets
from dtolf_mpi.search.grouping import Bundle, Plan, S, for_bundles

# The first two arrays of each piece are row numbers.
Find = Callable[[Sequence[Dataset], S], Pieces]


def find_by_keys(datasets: Sequence[Dataset], settings: S, name: str, find: Find[S]) -> Pieces:
    """Collective. What `find` gives for each group, or for the whole input if it has no keys."""
    if not datasets[0].keys:
        return find(datasets, settings)
    found = Pieces(datasets[0].job)
    for_each_key(datasets, settings, Plan(name), find, found.add)
    return found


def for_each_key(
    datasets: Sequence[Dataset],
    settings: S,
    plan: Plan,
    find: Find[S],
    keep: Callable[[Piece], None],
) -> None:
    """Collective. Give `keep` what `find` gives for each group. Threads may call it at once."""

    def work(bundle: Bundle[S]) -> None:
        found = find(bundle.datasets, bundle.settings)
        turns, pieces = int(found.job.team.reduce(len(found), "MAX")), found.drain()
        renumber = partial(_renumbered, bundle, row_offsets(datasets))
        for _ in range(turns):  # every rank must answer the others
            rows, others, *values = next(pieces, (NO_INTS, NO_INTS))
            rows, others = renumber(rows), renumber(others)
            if len(rows):
                keep((rows, others, *values))

    for_bundles(datasets, settings, plan, work)


def _renumbered(bundle: Bundle[S], offsets: list[int], rows: Ints) -> Ints:
    """Collective on the bundle's job."""
    numbers, is_second = np.empty_like(rows), rows >= bundle.datasets[0].total_rows
    for side, first in enumerate(row_offsets(bundle.datasets)):
        own = np.flatnonzero(is_second == side)
        numbers[own] = bundle.rows_of(side, rows[own] - first) + offsets[side]
    return numbers
