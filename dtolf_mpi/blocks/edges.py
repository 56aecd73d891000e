"""Nearest neighbours from meetings of blocks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.blocks.meeting import Block, close_pairs
from dtolf_mpi.kernels.lists import Neighbours
from dtolf_mpi.kernels.tiles import Side, exact_squares, offer_squares

_QUERIES = 4096  # at a time, since the edges that are beaten later take memory


class Edges(NamedTuple):
    """From points to others that may be their neighbours."""

    points: Ints
    others: Array  # a number for each edge, or any values
    squares: Floats

    @staticmethod
    def of(lists: Neighbours) -> "Edges":
        sizes = np.diff(lists.offsets)
        return Edges(np.repeat(np.arange(len(sizes)), sizes), lists.others, lists.squares)

    def take(self, chosen: Ints) -> "Edges":
        return Edges._make(array.take(chosen, axis=0) for array in self)

    def within(self, nearest: Floats) -> "Edges":
        """Those that are within the top of their point's heap. An equal square ties, and stays."""
        if not nearest.size:
            return self.take(self.points[:0])
        return self.take(
            np.flatnonzero(self.squares <= nearest.take(self.points * nearest.shape[1]))
        )

    def as_lists(self, count: int) -> Neighbours:
        order = np.argsort(self.points.astype(np.min_scalar_type(count)), kind="stable")
        offsets = np.concatenate([[0], np.cumsum(np.bincount(self.points, minlength=count))])
        return Neighbours(offsets, self.others[order].astype(np.int32), self.squares[order])


NO_EDGES = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def joined(parts: Iterable[Edges], nearest: Floats) -> Edges:
    kept = (part.within(nearest) for part in parts)
    return Edges._make(map(np.concatenate, zip(*kept, strict=True)))


def edges_between(filter: Filter, a: Block, b: Block, sides: tuple[Side, Side]) -> list[Edges]:
    """From each block to the other: all that may enter the heaps, which it spends."""
    edges = [NO_EDGES], [NO_EDGES]
    for found in close_pairs(filter, a, b, sides):
        directions = (found.a, found.b), (found.b, found.a)
        for parts, side, ends in zip(edges, sides, directions, strict=True):
            parts.append(Edges(*ends, found.squares).within(side.nearest))
            fresh = sum(len(part.points) for part in parts[1:])
            if fresh > max(side.nearest.size, len(parts[0].points)):  # most early ones are beaten
                parts[:] = [joined(parts, side.nearest)]
    return [
        _decided(filter, joined(parts, side.nearest), side, other)
        for parts, side, other in zip(edges, sides, sides[::-1], strict=True)
    ]


def _decided(filter: Filter, edges: Edges, own: Side, other: Side) -> Edges:
    ends = own.points, other.points, edges.points, edges.others
    return edges._replace(squares=exact_squares(filter.space, *ends))


def nearest_in(
    filter: Filter, targets: Block, points: Floats, count: int, bounds: Floats
) -> tuple[Neighbours, Floats]:
    """As `kernels.nearest.find_nearest`, among a block's locations."""
    parts, nearest = [NO_EDGES], np.repeat(bounds[:, None], count, axis=1)
    for start in range(0, len(points), _QUERIES):
        queries = Block.of(filter, points[start : start + _QUERIES])
        sides = queries.side(nearest[start : start + _QUERIES].copy()), targets.side()
        edges, _ = edges_between(filter, queries, targets, sides)
        parts.append(edges._replace(points=edges.points + start))
        offer_squares(nearest, parts[-1].points, edges.squares)
    return joined(parts, nearest).as_lists(len(points)), nearest[:, 0].copy()
