"""Comparing two blocks of vectors: filter coarsely, then decide in float64."""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.found import PairBuffer, room_for
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.tiles import Margin, Side, decide_tile, set_limits
from dtolf_mpi.kernels.tree import ORDERING_COLUMNS, near_together
from dtolf_mpi.partition.buckets import LEAST_ROWS, into_buckets, merge_copies, storage_of
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.spill.heap import return_free_pages
from dtolf_mpi.spill.spill_dict import SpillDict

_BLOCK_BYTES = 2**24
_TILE = 512  # its bounds stay in a core's own cache


class Block(NamedTuple):
    points: Array  # (location, column)
    factors: Array
    slack: float

    @staticmethod
    def of(filter: Filter, points: Array) -> tuple["Block", Ints]:
        """Also returns its order: with near points in a tile, the first tiles give tight limits."""
        factors, slack = filter.factors(points)
        order = near_together(filter.components_of(factors))
        return Block(points[order], factors[order], slack), order

    def part(self, own: slice) -> "Block":
        return Block(self.points[own], self.factors[own], self.slack)

    def side(self, nearest: Floats | None = None) -> Side:
        """The block with the heaps that comparing it will update, if any."""
        heaps = np.empty((len(self.points), 0)) if nearest is None else nearest
        return Side(self.points, heaps, np.full(len(self.points) + LANES, -np.inf, np.float32))


class Bucket(NamedTuple):
    """A block, and the rows that its locations stand for."""

    block: Block
    members: Members
    copies: Ints  # with those that were left behind

    def stamp(self) -> str:
        """Tells apart orders of the locations, which BLAS may change on another machine."""
        rows, runs = self.members
        return f"{zlib.crc32(rows[runs[:-1]].data):08x}"


class OwnBlocks(NamedTuple):
    buckets: SpillDict[int, Bucket]  # this rank's
    locations: int  # in those
    everyone: int  # the blocks of all ranks
    pile_rows: PileRows


def block_pair_footprint(rows: Dataset) -> Footprint:
    """Two blocks and their factors, beside remote blocks that are being packed and unpacked."""
    return Footprint(rows.columns * (6 * max(rows.dtype.itemsize, 2) + 32) + 250, LEAST_ROWS)


def make_blocks(
    dataset: Dataset,
    filter: Filter,
    footprint: Footprint,
    max_copies_sent: int,
    per_rank: int | None,
    first_row: int = 0,
) -> OwnBlocks:
    """Collective. Drains `dataset`."""
    job = dataset.job
    blocks: SpillDict[int, Bucket] = SpillDict(job.budget)
    sizes: list[int] = []

    def prepare(number: int) -> None:
        partition = buckets.load(number)
        points, members = merge_copies(job, partition, storage_of(dataset), first_row)
        copies = partition.copies(members)
        del partition
        return_free_pages()
        block, order = Block.of(filter, points)
        blocks[number] = Bucket(block, members.take(order), copies[order])
        sizes.append(len(copies))

    with job.monitor.phase("partition"):
        buckets = into_buckets(dataset, _BLOCK_BYTES, footprint, max_copies_sent, per_rank)
        job.for_own(buckets.count, prepare)
    return OwnBlocks(blocks, sum(sizes), buckets.count, buckets.pile_rows)


def close_pairs(
    filter: Filter,
    a: Block,
    b: Block,
    sides: tuple[Side, Side],
    limit: Callable[[], float] = lambda: 0.0,
) -> Iterator[PairBuffer]:
    """Batches of the pairs that may be within `limit()` or either side's heaps, with lower bounds.

    Each batch overwrites the last. A block that meets itself gives each pair once.
    """
    margin = Margin(filter.space, filter.gain, a.slack + b.slack)
    for side in sides:
        set_limits(side, margin)
    # Heaps tighten as the kernel goes, but a limit only between batches.
    found = room_for(16384 if sides[0].nearest.size else 256, _TILE)
    room, place = np.zeros((_TILE + 1) * (_TILE + LANES), np.float32), np.zeros(2, np.int64)
    opposites = [filter.opposite(b.factors[j : j + _TILE]) for j in range(0, len(b.points), _TILE)]

    def batch() -> PairBuffer:
        full, place[1] = found.head(place[1]), 0
        full.refuse_underflow(a.points, b.points)
        return full

    for i, j in _tiles_in_order(filter, a, b):
        tile, place[0] = filter.squares(a.factors[i : i + _TILE], opposites[j // _TILE], room), 0
        corner = i, j, min(_TILE, len(b.points) - j), a is b and i == j
        while place[0] < len(tile):
            reach = max(limit(), TINY)  # so that every distance that underflows is met
            decide_tile(tile, *sides, corner, reach, margin, place, found)
            if place[1] >= found.room:
                yield batch()
    yield batch()


def _tiles_in_order(filter: Filter, a: Block, b: Block) -> Iterator[list[int]]:
    """The corners, with the nearest centres first, since those tighten the limits most."""

    def centres(block: Block) -> Floats:
        leading = filter.components_of(block.factors)[:, :ORDERING_COLUMNS]
        parts = (leading[start : start + _TILE] for start in range(0, len(leading), _TILE))
        return np.array([part.mean(axis=0, dtype=float) for part in parts])

    if len(a.points) and len(b.points):
        gaps = np.square(centres(a)[:, None] - centres(b)).sum(axis=2)
        corners = np.column_stack(np.unravel_index(gaps.argsort(axis=None), gaps.shape)) * _TILE
        yield from (corner for corner in corners.tolist() if corner[0] <= corner[1] or a is not b)
