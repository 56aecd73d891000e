"""Closest pairs of vectors on the block engine."""

from collections.abc import Sequence

from dtolf_mpi.blocks.meeting import Block, close_pairs, make_blocks
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.blocks.schedule import meet_all
from dtolf_mpi.pairs.collector import Collector
from dtolf_mpi.partition.share import Share


def join_by_blocks(
    shares: Sequence[Share], projection: Projection, per_rank: int | None, collector: Collector
) -> None:
    """Collective. Empties `shares`: one input, or the two whose crossing pairs are wanted."""
    team = shares[0].team
    hosts, guests = make_blocks(shares[0], projection, per_rank), None
    if len(shares) == 2:
        guests = make_blocks(shares[1], projection, per_rank, first_row=shares[0].total_rows)

    def meet(a: Block, b: Block) -> None:
        for found in close_pairs(a, b, a.side(), b.side(), lambda: collector.limit):
            collector.add(found, a.locations.members, b.locations.members)

    with team.monitor.phase("meetings"):
        for block in hosts if guests is None else ():
            collector.add_copies(block.locations.members)
        collector.share(team)
        meet_all(team, hosts, meet, guests, between_steps=lambda: collector.share(team))
    visits = team.size // 2 if guests is None else team.size - 1
    team.monitor.count("sent", visits * sum(len(block.factors) for block in guests or hosts))
