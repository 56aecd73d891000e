"""Running a client of the join on each group of --by or --recall, in the whole job's numbers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.pairs.pieces import Piece, Pieces
from dtolf_mpi.pairs.recall.candidates import D, Grouped, TopList, group_candidates
from dtolf_mpi.search.collector import row_offsets
from dtolf_mpi.search.grouping import Bundle, Plan, for_bundles

# The first two arrays of each piece are row numbers.
Find = Callable[[Sequence[Dataset], D], Pieces]


def divide(
    datasets: Sequence[Dataset], settings: D, top: TopList | None = None
) -> Grouped[D] | None:
    """Collective. The groups to search one by one, if any. A group of --by may be divided again."""
    if datasets[0].keys:
        return Grouped(datasets, settings)
    return group_candidates(datasets, settings, top)


def find_by_keys(datasets: Sequence[Dataset], settings: D, name: str, find: Find[D]) -> Pieces:
    """Collective. What `find` gives for each group, or for the whole input if it has none."""
    groups = divide(datasets, settings)
    return find_in(groups, name, find) if groups else find(datasets, settings)


def find_in(groups: Grouped[D], name: str, find: Find[D]) -> Pieces:
    """Collective. What `find` gives for each of the groups."""
    found = Pieces(groups.inputs[0].job)
    for_each_key(groups, Plan(name), partial(find_by_keys, name=name, find=find), found.add)
    return found


def for_each_key(
    groups: Grouped[D], plan: Plan, find: Find[D], keep: Callable[[Piece], None]
) -> None:
    """Collective. Give `keep` what `find` gives for each group. Threads may call it at once."""

    def work(bundle: Bundle[D]) -> None:
        found = find(bundle.datasets, bundle.settings)
        turns, pieces = int(found.job.team.reduce(len(found), "MAX")), found.drain()
        renumber = partial(_renumbered, bundle, row_offsets(groups.inputs))
        for _ in range(turns):  # every rank must answer the others
            rows, others, *values = next(pieces, (NO_INTS, NO_INTS))
            rows, others = renumber(rows), renumber(others)
            if len(rows):
                keep((rows, others, *values))

    for_bundles(groups.inputs, groups.settings, plan, work, groups.labelled)


def _renumbered(bundle: Bundle[D], offsets: list[int], rows: Ints) -> Ints:
    """Collective on the bundle's job."""
    numbers, is_second = np.empty_like(rows), rows >= bundle.datasets[0].total_rows
    for side, first in enumerate(row_offsets(bundle.datasets)):
        own = np.flatnonzero(is_second == side)
        numbers[own] = bundle.rows_of(side, rows[own] - first) + offsets[side]
    return numbers
