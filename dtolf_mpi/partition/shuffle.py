"""Moving rows to their partitions, and their values back to row order."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.rows import Piles, label_rows
from dtolf_mpi.kernels.tree import padded
from dtolf_mpi.parallel.route import Route
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.share import Share, as_floats


@dataclass
class Partition:
    """A box and its rows, in no set order."""

    number: int
    low: Floats
    high: Floats
    coordinates: Floats  # (column, row + padding)
    rows: Ints
    piles: Floats  # (pile, column)
    left_behind: Ints  # (pile,): its copies that are not among `rows`


@dataclass
class Homecoming:
    """What a rank needs to put values back in the order of the rows that it started with."""

    starts: Ints
    stand_ins: Ints  # (pile,): a copy that did travel
    left_behind: list[tuple[Ints, Array]]  # rows, and the pile of each

    def collect(self, team: Team, results: list[tuple[Ints, Floats]]) -> Floats:
        """Collective. Empty (rows, values) pairs into each rank's values in row order."""
        first = self.starts[team.rank]
        ordered = np.empty(self.starts[team.rank + 1] - first)
        for _ in range(int(team.reduce(len(results), "MAX"))):
            rows, values = results.pop() if results else (np.empty(0, np.int64), np.empty(0))
            homes = np.searchsorted(self.starts[1:], rows, side="right")
            route = Route(team, homes.astype(np.min_scalar_type(team.size)))
            ordered[route.deliver(rows)[0] - first] = route.deliver(values)[0]
        for rows, piles in self.left_behind:
            ordered[rows - first] = ordered[self.stand_ins[piles] - first]
        return ordered


def shuffle(share: Share, layout: Layout, travelling: int) -> tuple[list[Partition], Homecoming]:
    """Collective. Empties `share`. Of each pile, a rank sends its first `travelling` copies."""
    team, count = share.team, layout.partitions
    piles = _sorted_piles(layout)
    homecoming = Homecoming(share.starts, piles.stand_in, [])
    sizes = np.zeros(count + len(piles.points), np.int64)
    outgoing: deque[tuple[int, Array, Array]] = deque()
    for row, block in share.numbered():
        labels = np.empty(len(block), np.min_scalar_type(len(sizes)))
        label_rows(as_floats(block), row, layout.cuts, piles, travelling, labels, sizes)
        if len(piles.points):
            staying = np.flatnonzero(labels >= count)
            homecoming.left_behind.append((row + staying, labels[staying] - count))
        outgoing.append((row, block, labels))
    share.blocks.clear()

    sizes = team.reduce(sizes)
    left_behind = team.reduce(np.maximum(piles.seen - travelling, 0))
    partitions = []
    for number in range(team.rank * layout.per_rank, (team.rank + 1) * layout.per_rank):
        own = slice(piles.first[number], piles.first[number + 1])
        room = padded(share.columns, sizes[number]), np.empty(sizes[number], np.int64)
        partitions.append(
            Partition(number, *layout.box(number), *room, piles.points[own], left_behind[own])
        )
    _fill(share, outgoing, partitions)
    return partitions, homecoming


def _fill(
    share: Share, outgoing: deque[tuple[int, Array, Array]], partitions: list[Partition]
) -> None:
    """Send one block a round, and free it, so that the rows are held about once."""
    team, filled = share.team, [0] * len(partitions)
    nothing = 0, np.empty((0, share.columns)), np.empty(0, np.uint8)
    rounds = team.monitor.steps = int(team.reduce(len(outgoing), "MAX"))
    for _ in range(rounds):
        row, block, labels = outgoing.popleft() if outgoing else nothing
        route = Route(team, labels, len(partitions))
        arrivals = (
            route.pieces(np.arange(row, row + len(block))),
            route.pieces(block.astype(share.dtype, copy=False)),
        )
        for (slot, rows), (_, points) in zip(*arrivals, strict=True):
            span = slice(filled[slot], filled[slot] + len(rows))
            partitions[slot].rows[span] = rows
            partitions[slot].coordinates[:, span] = points.T
            filled[slot] = span.stop
        team.monitor.advance()


def _sorted_piles(layout: Layout) -> Piles:
    """A pile on a face is listed on both sides of it, and meets its rows on one."""
    homes = layout.within_reach(layout.piles, layout.piles, np.zeros(len(layout.piles)))
    pile, partition = (array[np.argsort(homes[1], kind="stable")] for array in homes)
    first = np.searchsorted(partition, np.arange(layout.partitions + 1))
    return Piles(layout.piles[pile], first, np.zeros_like(pile), np.zeros_like(pile))
