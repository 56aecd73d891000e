"""From points to scores: DTOLF's five steps on boxes, or else the scores of the whole graph."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Box
from dtolf_mpi.detectors.lof.boundary import HaloSearch, route_unsafe
from dtolf_mpi.detectors.lof.elimination import Remainder, find_unsafe, keep_remainder
from dtolf_mpi.detectors.lof.finishing import Neighbourhood, Neighbourhoods
from dtolf_mpi.detectors.lof.local import search_partition
from dtolf_mpi.detectors.lof.pruning import finish_contenders
from dtolf_mpi.detectors.results import Results, TopScores
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.boxes import into_boxes, local_task
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.shuffle import Partitions
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.engine import Found
from dtolf_mpi.search.planner import Search
from dtolf_mpi.search.settings import Demand
from dtolf_mpi.spill.spill_dict import SpillDict

# Lists get room for many ties only if partitions can still have this many rows.
_WANTED_BOX, _WANTED_BLOCK = 2**19, 2**13


def run_lof(search: Search, settings: Settings, results: Results) -> Any:
    """Collective. Drains the search's points, and returns what `results.reduce` does."""
    job = search.inputs[0].job
    job.monitor.counts.update(pruned_by_cell=0, pruned_by_point=0)
    longest = job.checkpoint.decide("lists", lambda: _longest_lists(search, settings))
    settings = settings.with_lists_of(longest)
    demand = settings.demand._replace(copies=results.copies_needed)
    run = _five_steps if isinstance(search.engine, Boxes) else _score_graph
    return run(search, demand, settings, results)


def _longest_lists(search: Search, settings: Settings) -> int:
    """Collective. The longest lists that the budget allows. The result is the same for any."""
    (rows,), job, usual = search.inputs, search.inputs[0].job, settings.demand.longest
    threads, is_boxes = int(job.team.reduce(job.threads, "MAX")), isinstance(search.engine, Boxes)
    wanted = min(
        rows.total_rows // job.team.size + 1, threads * (_WANTED_BOX if is_boxes else _WANTED_BLOCK)
    )
    # A sweep over blocks costs as much as their search, so they get room for more ties.
    for longest in [usual] if is_boxes else [3 * usual, usual]:
        footprint = search.engine.footprint(rows, settings.with_lists_of(longest).demand)
        if (
            max(wanted * footprint.row_bytes, footprint.least_bytes(rows.total_rows))
            <= job.budget.work
        ):
            return longest
    return settings.shortest_lists.demand.longest


def _five_steps(search: Search, demand: Demand, settings: Settings, results: Results) -> Any:
    (rows,), job = search.inputs, search.inputs[0].job
    footprint, remainders = Boxes.footprint(rows, demand), SpillDict[int, Remainder](job.budget)

    with job.monitor.phase("partition"):  # 1. Cut space into boxes, and move the rows.
        layout, (partitions,) = into_boxes([rows], footprint)

    with job.monitor.phase("local"):  # 2. Search and prune. 3. Eliminate the safe points.
        world = search.vectors.world
        local = _LocalPasses(job, layout, partitions, world, settings, results, remainders)
        job.for_own(layout.partitions, local.run_or_resume, sync=results.sync_threshold)
    settings.require_locations(int(job.team.reduce(sum(local.locations))))

    with job.monitor.phase("exchange"):  # 4. Send the unsafe points, and finish the remainders.
        route = route_unsafe(job, layout, remainders, settings)
        halo = route.carry(lambda number: remainders[number].as_halo())
    with job.monitor.phase("boundary"):
        among_halo = HaloSearch(settings, job.task_bytes // footprint.row_bytes).search
        boundary = Neighbourhoods(job, search.engine, settings)
        job.for_own(
            layout.partitions,
            lambda n: boundary.add(n, among_halo(remainders.pop(n), halo.take(n))),
        )
        remainders.clear()
        boundary.finish(route, layout.partitions, results)

    with job.monitor.phase("reduce"):  # 5. Merge the ranks' results.
        return results.reduce(partitions.pile_rows)


def _score_graph(search: Search, demand: Demand, settings: Settings, results: Results) -> Any:
    """Blocks have no faces, so nothing is safe, and every location is scored."""
    (rows,), job, locations = search.inputs, search.inputs[0].job, []
    neighbourhoods = Neighbourhoods(job, search.engine, settings)

    def add(found: Found) -> None:
        locations.append(len(found.chosen))
        neighbourhoods.add(found.partition, Neighbourhood.of_graph(found, settings))

    indexes, partitions, route, pile_rows = search.engine.graph(rows, demand, add)
    indexes.clear()
    settings.require_locations(int(job.team.reduce(sum(locations))))
    with job.monitor.phase("boundary"):
        neighbourhoods.finish(route, partitions, results)
    with job.monitor.phase("reduce"):
        return results.reduce(pile_rows)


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
        space, add = self.settings.metric.space, partial(self.results.add, keep=keep)
        index, box = (
            Boxes(space).index(self.partitions.load(number)),
            self.layout.box(number, space),
        )
        knn, counts = search_partition(index, box, self.settings), index.counts()
        if isinstance(self.results, TopScores) and not self.results.counts_scores:
            unfinished = finish_contenders(knn, self.results, add, counts)
        else:
            unfinished = knn.finish(np.arange(len(index.copies)), add)
        unsafe = find_unsafe(knn.tree, box, self.world, self.settings)
        remainder = keep_remainder(knn, unsafe, unfinished)
        counts.update(partitions=1, rows_held=len(index.members.rows), unsafe=len(unsafe))
        counts.update(eliminated=counts["rows"] - remainder.state.copies.sum())
        return remainder, counts
