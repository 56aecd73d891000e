"""One meeting of two blocks of vectors: filter in float32, then decide in float64."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.projection import Projection, opposite
from dtolf_mpi.errors import underflow_error
from dtolf_mpi.kernels.found import Found, room_for
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.tiles import Side, decide_tile
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.partition.buckets import buckets_per_rank, fill_buckets
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.share import Share

_BLOCK_BYTES = 2**24
_TILE = 512  # its bounds stay in a core's own cache


class Block(NamedTuple):
    locations: Locations
    factors: Array
    gain: float

    def side(self, nearest: Floats | None = None) -> Side:
        """The block with the heaps that a meeting will update, if any."""
        points = self.locations.points
        filters = np.full(len(points) + LANES, -np.inf, np.float32)
        if nearest is None:
            return Side(points, np.empty((len(points), 0)), filters)
        with np.errstate(over="ignore"):
            filters[: len(points)] = nearest[:, 0] * self.gain
        return Side(points, nearest, filters)


def make_blocks(
    share: Share, projection: Projection, per_rank: int | None, first_row: int = 0
) -> list[Block]:
    """Collective. Empties `share`."""
    with share.team.monitor.phase("partition"):
        buckets = fill_buckets(share, per_rank or buckets_per_rank(share, _BLOCK_BYTES), first_row)

        def prepare(locations: Locations) -> Block:
            factors = projection.factors(locations.points)
            # With near points in the same tile, the first tiles give tight limits.
            _, order = index_points(factors[:, :-2][:, :8].astype(np.float64))
            points = locations.points
            points[:] = points[order]
            reordered = Locations(points, locations.members.take(order))
            return Block(reordered, factors[order], projection.gain)

        return share.team.map(prepare, buckets)


def close_pairs(
    a: Block, b: Block, side_a: Side, side_b: Side, limit: Callable[[], float] = lambda: 0.0
) -> Iterator[Found]:
    """Batches of the pairs within `limit()` or either side's heaps. Each overwrites the last.

    A block that meets itself gives each pair once.
    """
    # Heaps tighten as the kernel goes, but a limit only between batches.
    right, found = opposite(b.factors), room_for(16384 if side_a.nearest.size else 256, _TILE)
    room = np.zeros(_TILE * _TILE + LANES, np.float32)
    tiles = [
        (i, j)
        for i in range(0, len(a.factors), _TILE)
        for j in range(i if a is b else 0, len(right), _TILE)
    ]
    place = np.zeros(2, np.int64)

    def batch() -> Found:
        full, place[1] = found.head(place[1]), 0
        refuse_underflow(side_a.points, side_b.points, full)
        return full

    for i, j in sorted(tiles, key=lambda corner: corner[0] != corner[1]):  # the likeliest first
        rows, columns = a.factors[i : i + _TILE], right[j : j + _TILE]
        bounds = room[: len(rows) * len(columns)].reshape(len(rows), len(columns))
        np.matmul(rows, columns.T, out=bounds)
        corner, place[0] = (i, j, a is b and i == j), 0
        while place[0] < len(rows):
            reach = max(limit(), TINY)  # so that every distance that underflows is met
            decide_tile(bounds, side_a, side_b, corner, reach, a.gain, place, found)
            if place[1] >= found.room:
                yield batch()
    yield batch()


def refuse_underflow(a: Array, b: Array, found: Found) -> None:
    """`a` and `b` are the (location, column) points of the pairs' two sides."""
    close = found.squares < TINY
    if close.any():
        first, second = a[found.a[close]], b[found.b[close]]
        for point in first[(first != second).any(axis=1)][:1]:
            raise underflow_error((point + 0.0).tolist())
