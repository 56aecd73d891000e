"""A block: locations with their factors, in tiles of near ones."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.codes import LARGEST_SQUARE, SPARE_ROWS
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.tiles import Margin, bound_nearest
from dtolf_mpi.kernels.tree import near_together
from dtolf_mpi.search.blocks.clusters import find_centres, nearest_centres
from dtolf_mpi.search.blocks.filters import Filter, Uint8Filter
from dtolf_mpi.spill.bins import sort_rows

TILE = 512  # its factors stay in a core's own cache; a multiple of LANES
_MOST_CLUSTERS = 256  # in one block
_SAMPLED = 32  # rows for each cluster, to find the centres


class Block(NamedTuple):
    points: Array  # (location, column)
    factors: Array  # what the filter compares in their place
    slack: float
    starts: Ints  # (tile + 1,): multiples of LANES, but for the last

    @staticmethod
    def of(filter: Filter, points: Array) -> tuple["Block", Ints]:
        """Also returns its order: with near points in a tile, the first tiles give tight limits."""
        (factors, slack), edges = filter.factors(points), np.array([0, len(points)])
        # The squares of byte codes are never stored, so larger tiles of them fit the cache.
        size = TILE * (2 if isinstance(filter, Uint8Filter) else 1)
        if len(points) <= TILE:
            order = np.arange(len(points))
        elif isinstance(filter, Uint8Filter):
            count = min(3 * len(points) // (2 * size) + 1, _MOST_CLUSTERS)
            sample = factors[:: max(1, len(points) // (count * _SAMPLED))].copy()
            labels = nearest_centres(factors, find_centres(sample, count))
            edges, (order,) = sort_rows(labels, count, [np.arange(len(points))])
        else:
            order = near_together(filter.components_of(factors))
        return Block(points[order], factors[order], slack, _tile_starts(edges, size)), order

    def part(self, own: slice | Ints) -> "Block":
        points = self.points[own]
        return Block(points, self.factors[own], self.slack, fixed_tiles(len(points), TILE))

    @staticmethod
    def joined(parts: list["Block"]) -> "Block":
        points, factors, slacks, _ = zip(*parts, strict=True)
        starts = fixed_tiles(sum(map(len, points)), TILE)
        return Block(np.concatenate(points), np.concatenate(factors), max(slacks), starts)

    def bounds(self, filter: Filter, k: int) -> Floats:
        """For each location, a square within which it has k others, from those of its own tile."""
        count, margin = len(self.points), margin_between(filter, self, self)
        bounds, least = np.full(count, np.inf), min(max(4 * k, TILE // 2), count)
        room = np.empty((TILE + SPARE_ROWS + 1) * (max(least, TILE) + LANES), np.float32)
        for start, stop in pairwise(_tile_starts(self.starts, TILE).tolist() if count > k else ()):
            width, own = max(stop - start, least), slice(start, stop)
            first = min(max((start + stop - width) // 2, 0), count - width)
            around = slice(first, first + width)
            tile = filter.squares(self.factors[own], filter.opposite(self.factors[around]), room)
            # The location itself may be one of those that are counted.
            bound_nearest(tile, self.points[own], self.points[around], k + 1, margin, bounds[own])
        return bounds


def margin_between(filter: Filter, a: Block, b: Block) -> Margin:
    slack, largest = (
        a.slack + b.slack,
        LARGEST_SQUARE if isinstance(filter, Uint8Filter) else np.inf,
    )
    is_exact = filter.can_be_exact and not slack
    return Margin(filter.space, filter.gain, slack, is_exact, float(largest))


def fixed_tiles(count: int, size: int) -> Ints:
    return np.append(np.arange(0, count, size), count)


def _tile_starts(edges: Ints, size: int) -> Ints:
    """Each cluster is cut into even tiles, at the nearest multiples of LANES."""
    count = int(edges[-1])
    edges = np.unique(np.minimum((edges + LANES // 2) // LANES, -(-count // LANES))[:-1]).tolist()
    starts = [
        start + (stop - start) * part // parts
        for start, stop in pairwise([*edges, -(-count // LANES)])
        for parts in [-(-(stop - start) * LANES // size)]
        for part in range(parts)
    ]
    return np.append(LANES * np.array(starts, np.int64), count)
