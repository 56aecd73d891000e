"""Closest pairs of vectors on the block engine."""

from collections.abc import Sequence

from dtolf_mpi.blocks.meeting import Block, close_pairs, make_blocks, meeting_footprint
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.blocks.schedule import meet_all
from dtolf_mpi.pairs.collector import Collector, Listing, meeting_task
from dtolf_mpi.partition.share import Share
from dtolf_mpi.spill.shelf import Held


def join_by_blocks(
    shares: Sequence[Share], projection: Projection, per_rank: int | None, collector: Collector
) -> None:
    """Collective. Empties `shares`: one input, or the two whose crossing pairs are wanted."""
    team, footprint, sides = shares[0].team, meeting_footprint(shares[0]), []
    for share, first_row in zip(shares, (0, shares[0].total_rows), strict=False):
        before = team.monitor.counts["locations"]
        blocks, count, _ = make_blocks(
            share, projection, footprint, collector.rows_needed, per_rank, first_row
        )
        sides.append([Held(blocks, number) for number in team.own(count)])
    visits = team.size // 2 if len(shares) == 1 else team.size - 1
    team.monitor.count("sent", visits * (team.monitor.counts["locations"] - before))

    def meet(host: Held[Block], guest: Held[Block]) -> None:
        def work(listing: Listing) -> None:
            a = host.get()
            b = a if host is guest else guest.get()
            for found in close_pairs(a, b, a.side(), b.side(), lambda: collector.limit):
                listing.add(found, a.locations.members, b.locations.members)

        collector.run(meeting_task(host.key, guest.key, len(shares)), work)

    with team.monitor.phase("meetings"):
        for block in sides[0] if len(shares) == 1 else ():
            collector.add_copies(block.get().locations.members)
        collector.share()
        meet_all(
            team,
            sides[0],
            meet,
            sides[1] if len(sides) == 2 else None,
            between_steps=collector.share,
        )
