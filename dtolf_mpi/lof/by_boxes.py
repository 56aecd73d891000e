"""The pipeline on box partitions. Every function here is collective."""

import numpy as np

from dtolf_mpi.lof.boundary import finish_boundary
from dtolf_mpi.lof.elimination import Remainder, find_unsafe, keep_remainder
from dtolf_mpi.lof.local import search_partition
from dtolf_mpi.lof.pruning import finish_contenders
from dtolf_mpi.lof.results import Ranking, Results
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import choose_layout, partitions_per_rank
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Homecoming, Partition, shuffle
from dtolf_mpi.partition.vectors import Box


def score_by_boxes(
    share: Share, world: Box, settings: Settings, results: Results, travelling: int
) -> Homecoming:
    """Empties `share`, and hands to `results` every score that it may need."""
    team = share.team
    with team.monitor.phase("partition"):
        layout = choose_layout(
            [share], settings.partitions_per_rank or partitions_per_rank([share])
        )
        partitions, homecoming = shuffle(share, layout, travelling)
    with team.monitor.phase("local", len(partitions)):
        remainders = _local_passes(team, world, partitions, settings, results)
    settings.require_locations(int(team.reduce(team.monitor.counts["locations"])))
    finish_boundary(team, layout, remainders, settings, results)
    return homecoming


def _local_passes(
    team: Team, world: Box, partitions: list[Partition], settings: Settings, results: Results
) -> list[Remainder]:
    """Search, prune and eliminate. Empties `partitions`, each as soon as it is done."""
    monitor, waiting = team.monitor, dict(enumerate(partitions))
    partitions.clear()

    def local_pass(slot: int) -> Remainder:
        partition = waiting.pop(slot)
        searched = search_partition(partition, settings)
        count = len(searched.values.copies)
        if isinstance(results, Ranking):
            unfinished = finish_contenders(searched, results, monitor)
        else:
            unfinished = searched.finish(np.arange(count), results)
        box = partition.low, partition.high
        unsafe = find_unsafe(searched.tree, count, box, world, settings.k)
        remainder = keep_remainder(partition.number, searched, unsafe, unfinished)

        rows = searched.values.copies.sum()
        monitor.count("partitions", 1)
        monitor.count("rows", rows)
        monitor.count("rows_held", len(partition.rows))
        monitor.count("locations", count)
        monitor.count("unsafe", len(unsafe))
        monitor.count("eliminated", rows - remainder.values.copies.sum())
        monitor.advance()
        return remainder

    def share_threshold() -> None:
        if isinstance(results, Ranking):
            results.merge(team)

    return team.map_sharing_early(local_pass, len(waiting), share_threshold)
