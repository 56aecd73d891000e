"""Closest pairs of vectors on the block engine."""

from collections.abc import Sequence
from functools import partial

from dtolf_mpi.blocks.block_pair import Bucket, block_pair_footprint, close_pairs, make_blocks
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.tiles import exact_squares
from dtolf_mpi.pairs.collector import Collector, Listing, first_rows
from dtolf_mpi.spill.spill_dict import SpillRef


def join_by_blocks(
    datasets: Sequence[Dataset], filter: Filter, per_rank: int | None, collector: Collector
) -> None:
    """Collective. Drains `datasets`: one input, or the two whose crossing pairs are wanted."""
    job, footprint, needed = (
        datasets[0].job,
        block_pair_footprint(datasets[0]),
        collector.rows_needed,
    )
    sides = []
    for dataset, first_row in zip(datasets, first_rows(datasets), strict=True):
        blocks, locations, count, _ = make_blocks(
            dataset, filter, footprint, needed, per_rank, first_row
        )
        sides.append([SpillRef(blocks, number) for number in job.team.own(count)])
    # The last input's blocks are the ones that travel, each to so many other ranks.
    ranks = job.team.size // 2 if len(datasets) == 1 else job.team.size - 1
    job.monitor.count("sent", ranks * locations)

    with job.monitor.phase("meetings"):
        if len(sides) == 1:
            for block in sides[0]:
                collector.listing.add_copies(block.get().members)
        collector.sync_threshold()
        collector.run_block_pairs("meeting", sides, partial(_join, filter))


def _join(filter: Filter, a: Bucket, b: Bucket, listing: Listing) -> None:
    sides = a.block.side(), b.block.side()
    for found in close_pairs(filter, a.block, b.block, sides, lambda: listing.collector.limit):
        squares = exact_squares(filter.space, a.block.points, b.block.points, found.a, found.b)
        listing.add(found._replace(squares=squares), a.members, b.members)
