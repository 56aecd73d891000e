"""The pipeline on box partitions."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Box
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.lof.boundary import HaloSearch, route_unsafe
from dtolf_mpi.lof.elimination import Remainder, find_unsafe, keep_remainder
from dtolf_mpi.lof.finishing import Neighbourhoods
from dtolf_mpi.lof.local import search_partition
from dtolf_mpi.lof.pruning import finish_contenders
from dtolf_mpi.lof.results import Ranking, Results
from dtolf_mpi.lof.scoring import Scored
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.boxes import LEAST_ROWS, into_boxes, local_task
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.shuffle import Partitions, PileRows
from dtolf_mpi.spill.spill_dict import SpillDict


def box_footprint(rows: Dataset, settings: Settings) -> Footprint:
    """A row's list and values, and a tree over it and the halo, which grows with the columns."""
    in_tree = min(1 + rows.columns / 2, 6) * (28 * rows.columns + 100)
    in_lists = sum(15 * k + 80 for k in settings.each_k)
    return Footprint(int(in_lists + 8 * rows.columns + in_tree), max(LEAST_ROWS, 4 * settings.k))


def score_by_boxes(
    rows: Dataset, world: Box, settings: Settings, results: Results, max_copies_sent: int
) -> PileRows:
    """Collective. Drains `rows`, and hands to `results` every score that it may need.

    These are the first four steps. The fifth, the reduction, is that of `results`.
    """
    job, per_rank = rows.job, settings.partitions_per_rank
    footprint = box_footprint(rows, settings)
    with job.monitor.phase("partition"):
        layout, (partitions,) = into_boxes([rows], footprint, max_copies_sent, per_rank)
    with job.monitor.phase("local"):
        remainders: SpillDict[int, Remainder] = SpillDict(job.budget)
        local = _LocalPasses(job, layout, partitions, world, settings, results, remainders)
        job.for_own(
            layout.partitions, local.run_or_resume, sync=lambda: results.sync_threshold(job)
        )
    settings.require_locations(int(job.team.reduce(sum(local.locations))))
    with job.monitor.phase("exchange"):
        route = route_unsafe(job, layout, remainders, settings)
        halo = route.carry(lambda number: remainders[number].as_halo())
    with job.monitor.phase("boundary"):
        halo_search = HaloSearch(settings, job.task_bytes // footprint.row_bytes, job.fits)
        neighbourhoods = Neighbourhoods(job, route, layout.partitions, settings)
        neighbourhoods.find(lambda n: halo_search.search(remainders.pop(n), halo.take(n)))
        remainders.clear()
        neighbourhoods.finish(results)
    return partitions.pile_rows


@dataclass
class _LocalPasses:
    """Steps 2 and 3 on each of this rank's partitions, which leave its remainder."""

    job: Job
    layout: Layout
    partitions: Partitions
    world: Box
    settings: Settings
    results: Results
    remainders: SpillDict[int, Remainder]
    locations: list[int] = field(default_factory=list)  # of each partition that is done

    def run_or_resume(self, number: int) -> None:
        task, work = local_task(number), partial(self._run, number)
        self.remainders[number], counts = self.job.checkpoint.run(task, work, self.results.keep)
        self.locations.append(counts["locations"])
        self.job.monitor.count_all(counts)

    def _run(self, number: int, keep: Keep[Any]) -> tuple[Remainder, Counter[str]]:
        def add(scored: Scored) -> None:
            keep(self.results.select(scored))

        box, counts = self.layout.box(number, self.settings.metric.space), Counter(partitions=1)
        load, fits = self.partitions.load, self.job.fits
        searched = search_partition(load(number), box, self.settings, fits)
        count = len(searched.values.copies)
        if isinstance(self.results, Ranking):
            unfinished = finish_contenders(searched, self.results, add, counts)
        else:
            unfinished = searched.finish(np.arange(count), add)
        unsafe = find_unsafe(searched.tree, count, box, self.world, self.settings)
        remainder = keep_remainder(searched, unsafe, unfinished)
        counts.update(rows=searched.values.copies.sum(), rows_held=len(searched.members.rows))
        counts.update(locations=count, unsafe=len(unsafe))
        counts.update(eliminated=counts["rows"] - remainder.values.copies.sum())
        return remainder, counts
