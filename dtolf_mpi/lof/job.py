"""The pipeline from rows to scores. Every function here is collective."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.lof.boundary import finish_boundary
from dtolf_mpi.lof.elimination import Remainder, find_unsafe, keep_remainder
from dtolf_mpi.lof.local import search_partition
from dtolf_mpi.lof.pruning import finish_contenders
from dtolf_mpi.lof.results import AllScores, Ranking, Results
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import choose_layout, partitions_per_rank
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Homecoming, Partition, shuffle


def rank_outliers(team: Team, share: Share, settings: Settings, top: int) -> Array:
    """The top list, on every rank."""
    ranking = Ranking(min(top, share.total_rows), share.columns, settings.counts_rows)
    # Where rows are listed, any of a pile's first `top` may be.
    _run(team, share, settings, ranking, travelling=ranking.length if settings.counts_rows else 1)
    with team.monitor.phase("reduce"):
        return ranking.merge(team)


def score_rows(team: Team, share: Share, settings: Settings) -> Floats:
    """The scores of this rank's share of the rows."""
    scores = AllScores()
    homecoming = _run(team, share, settings, scores, travelling=1)
    with team.monitor.phase("reduce"):
        return homecoming.collect(team, scores.results)


def _run(
    team: Team, share: Share, settings: Settings, results: Results, travelling: int
) -> Homecoming:
    _require_more_than_k(settings, share.total_rows, "rows")
    team.monitor.counts.update(pruned_by_cell=0, pruned_by_point=0)  # reported even if none are
    with team.monitor.phase("partition"):
        per_rank = settings.partitions_per_rank or partitions_per_rank(team, share)
        layout = choose_layout(team, share, per_rank)
        partitions, homecoming = shuffle(team, share, layout, travelling)
    with team.monitor.phase("local", len(partitions)):
        remainders = _local_passes(team, share, partitions, settings, results)
    if not settings.counts_rows:
        locations = int(team.reduce(team.monitor.counts["locations"]))
        _require_more_than_k(settings, locations, "distinct locations")
    finish_boundary(team, layout, remainders, settings, results)
    return homecoming


def _local_passes(
    team: Team, share: Share, partitions: list[Partition], settings: Settings, results: Results
) -> list[Remainder]:
    """Search, prune and eliminate. Empties `partitions`, each as soon as it is done."""
    monitor, waiting = team.monitor, dict(enumerate(partitions))
    slots = range(len(partitions))
    partitions.clear()

    def local_pass(slot: int) -> Remainder:
        partition = waiting.pop(slot)
        searched = search_partition(partition, settings)
        count = len(searched.values.copies)
        if isinstance(results, Ranking):
            unfinished = finish_contenders(searched, results, monitor)
        else:
            unfinished = searched.finish(np.arange(count), results)
        box, world = (partition.low, partition.high), (share.low, share.high)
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

    with team.agreeing():
        remainders = team.map(local_pass, slots[: team.threads])
    if isinstance(results, Ranking):
        results.merge(team)  # from here on, every rank prunes against the best of all
    with team.agreeing():
        return remainders + team.map(local_pass, slots[team.threads :])


def _require_more_than_k(settings: Settings, count: int, what: str) -> None:
    if count <= settings.k:
        raise InputError(
            f"k = {settings.k} needs at least {settings.k + 1} {what}, but the input has {count}"
        )
