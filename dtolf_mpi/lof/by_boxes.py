"""The pipeline on box partitions."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.lof.boundary import finish_boundary
from dtolf_mpi.lof.elimination import Remainder, find_unsafe, keep_remainder
from dtolf_mpi.lof.local import search_partition
from dtolf_mpi.lof.pruning import finish_contenders
from dtolf_mpi.lof.results import Ranking, Results
from dtolf_mpi.lof.scoring import Scored
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.partition.boxes import LEAST_ROWS, into_boxes, local_task
from dtolf_mpi.partition.layout import Box
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.shuffle import Footprint, PileRows
from dtolf_mpi.spill.shelf import Shelf


def box_footprint(rows: Rows, settings: Settings) -> Footprint:
    """A row's list and values, and a tree over it and its guests, of which wide data has more."""
    in_tree = min(1 + rows.columns / 2, 6) * (28 * rows.columns + 100)
    in_lists = sum(15 * k + 80 for k in settings.each_k)
    return Footprint(int(in_lists + 8 * rows.columns + in_tree), max(LEAST_ROWS, 4 * settings.k))


def score_by_boxes(
    rows: Rows, world: Box, settings: Settings, results: Results, travelling: int
) -> PileRows:
    """Collective. Empties `rows`, and hands to `results` every score that it may need."""
    team, footprint = rows.team, box_footprint(rows, settings)
    remainders: Shelf[int, Remainder] = Shelf(team.budget)
    with team.monitor.phase("partition"):
        layout, (partitions,) = into_boxes(
            [rows], footprint, travelling, settings.partitions_per_rank
        )

    def local_pass(number: int, keep: Keep[Any]) -> tuple[Remainder, Counter[str]]:
        def add(scored: Scored) -> None:
            keep(results.select(scored))

        box, counts = layout.box(number, settings.space), Counter(partitions=1)
        searched = search_partition(partitions.load(number), box, settings)
        count = len(searched.values.copies)
        if isinstance(results, Ranking):
            unfinished = finish_contenders(searched, results, add, counts)
        else:
            unfinished = searched.finish(np.arange(count), add)
        unsafe = find_unsafe(searched.tree, count, box, world, settings)
        remainder = keep_remainder(searched, unsafe, unfinished)
        counts.update(rows=searched.values.copies.sum(), rows_held=len(searched.members.rows))
        counts.update(locations=count, unsafe=len(unsafe))
        counts.update(eliminated=counts["rows"] - remainder.values.copies.sum())
        return remainder, counts

    def local_or_resumed(number: int) -> None:
        work = partial(local_pass, number)
        remainders[number], counts = team.checkpoint.run(local_task(number), work, results.keep)
        team.monitor.count_all(counts)

    with team.monitor.phase("local"):
        team.for_own(layout.partitions, local_or_resumed, share=lambda: results.share(team))
    settings.require_locations(int(team.reduce(team.monitor.counts["locations"])))
    most_guests = team.budget.work // (team.threads * footprint.row_bytes)
    finish_boundary(team, layout, remainders, most_guests, settings, results)
    return partitions.pile_rows
