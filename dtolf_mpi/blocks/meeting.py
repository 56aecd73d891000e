"""One meeting of two blocks of vectors: filter in float32, then decide in float64."""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.projection import Projection, opposite
from dtolf_mpi.errors import underflow_error
from dtolf_mpi.kernels.found import Found, room_for
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.tiles import Side, decide_tile
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.partition.buckets import LEAST_ROWS, into_buckets, merge_copies, storage_of
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Footprint, PileRows
from dtolf_mpi.spill.heap import return_free_pages
from dtolf_mpi.spill.shelf import Shelf

_BLOCK_BYTES = 2**24
_TILE = 512  # its bounds stay in a core's own cache


class Block(NamedTuple):
    locations: Locations
    copies: Ints  # with those that were left behind
    factors: Array
    gain: float

    def stamp(self) -> str:
        """Tells apart orders of the locations, which BLAS may change on another machine."""
        rows, runs = self.locations.members
        return f"{zlib.crc32(rows[runs[:-1]].data):08x}"

    def side(self, nearest: Floats | None = None) -> Side:
        """The block with the heaps that a meeting will update, if any."""
        points = self.locations.points
        filters = np.full(len(points) + LANES, -np.inf, np.float32)
        if nearest is None:
            return Side(points, np.empty((len(points), 0)), filters)
        with np.errstate(over="ignore"):
            filters[: len(points)] = nearest[:, 0] * self.gain
        return Side(points, nearest, filters)


def meeting_footprint(rows: Rows) -> Footprint:
    """Two blocks and their factors, beside visitors that are being packed and unpacked."""
    return Footprint(rows.columns * (6 * max(rows.dtype.itemsize, 2) + 32) + 250, LEAST_ROWS)


def make_blocks(
    share: Share,
    projection: Projection,
    footprint: Footprint,
    travelling: int,
    per_rank: int | None,
    first_row: int = 0,
) -> tuple[Shelf[int, Block], int, PileRows]:
    """Collective. Empties `share`. This rank's blocks, and the count of all ranks'."""
    team = share.team
    blocks: Shelf[int, Block] = Shelf(team.budget)

    def prepare(number: int) -> None:
        partition = buckets.load(number)
        points, members = merge_copies(team, partition, storage_of(share), first_row)
        copies = partition.copies(members)
        del partition
        return_free_pages()
        factors = projection.factors(points)
        # With near points in the same tile, the first tiles give tight limits.
        _, order = index_points(factors[:, :-2][:, :8])
        locations = Locations(points[order], members.take(order))
        blocks[number] = Block(locations, copies[order], factors[order], projection.gain)

    with team.monitor.phase("partition"):
        buckets = into_buckets(share, _BLOCK_BYTES, footprint, travelling, per_rank)
        team.for_own(buckets.count, prepare)
    return blocks, buckets.count, buckets.pile_rows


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
