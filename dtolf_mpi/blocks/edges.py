"""Nearest neighbours from pairs of blocks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.block_pair import Block, close_pairs
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.errors import ties_error
from dtolf_mpi.kernels.lists import Fits, Neighbours, always_fits
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.kernels.tiles import Side, exact_squares, offer_squares

_QUERIES = 4096  # at a time, since the edges that are beaten later take memory
_EDGE_BYTES = 48  # in the copies that joining makes


class Edges(NamedTuple):
    """From points to others that may be their neighbours."""

    points: Ints
    others: Array
    squares: Floats

    @staticmethod
    def of(lists: Neighbours) -> "Edges":
        sizes = np.diff(lists.offsets)
        return Edges(np.repeat(np.arange(len(sizes)), sizes), lists.others, lists.squares)

    def within(self, nearest: Floats) -> "Edges":
        """Those that are within the top of their point's heap. An equal square ties, and stays."""
        tops = nearest.take(self.points * nearest.shape[1])
        kept = np.flatnonzero(self.squares <= tops)
        return Edges._make(array.take(kept, axis=0) for array in self)

    def offered_to(self, nearest: Floats, *earlier: "Edges") -> "Edges":
        """Update the heaps. Returns what is left of these, and of any offered before."""
        offer_squares(nearest, self.points, self.squares)
        return _joined([*earlier, self], nearest)

    def require_memory(self, fits: Fits, points: Array, beside: int = 0) -> None:
        """Refuse edges from `points` that do not fit, `beside` so many others."""
        if len(self.points) and not fits((len(self.points) + beside) * _EDGE_BYTES):
            raise ties_error(points[np.bincount(self.points).argmax()])

    def as_lists(self, count: int) -> Neighbours:
        order = np.argsort(self.points.astype(np.min_scalar_type(count)), kind="stable")
        offsets = np.concatenate([[0], np.cumsum(np.bincount(self.points, minlength=count))])
        return Neighbours(offsets, self.others[order].astype(np.int32), self.squares[order])


NO_EDGES = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def _joined(parts: Iterable[Edges], nearest: Floats) -> Edges:
    kept = (part.within(nearest) for part in parts)
    return Edges._make(map(np.concatenate, zip(*kept, strict=True)))


def edges_between(
    filter: Filter, a: Block, b: Block, sides: tuple[Side, Side], fits: Fits = always_fits
) -> list[Edges]:
    """From each block to the other: all that may enter the heaps, which it spends."""
    forth, back = _Candidates(filter, *sides, fits), _Candidates(filter, *sides[::-1], fits)
    for found in close_pairs(filter, a, b, sides):
        forth.add(Edges(found.a, found.b, found.squares))
        back.add(Edges(found.b, found.a, found.squares))
    return [forth.decided(), back.decided()]


class _Candidates:
    """One block's edges to the other, with lower bounds for squares. Most early ones get beaten."""

    def __init__(self, filter: Filter, own: Side, other: Side, fits: Fits) -> None:
        self._space, self._ends, self._fits = filter.space, (own.points, other.points), fits
        self._nearest, self._parts = own.nearest, [NO_EDGES]

    def add(self, edges: Edges) -> None:
        if not self._nearest.size:  # this side seeks nothing
            return
        self._parts.append(edges.within(self._nearest))
        kept, *fresh = (len(part.points) for part in self._parts)
        if sum(fresh) > max(self._nearest.size, kept):
            self._parts = [_joined(self._parts, self._nearest)]
            if len(self._parts[0].points) > 2 * self._nearest.size:  # from afar, all bounds overlap
                exact = self.decided().offered_to(np.full_like(self._nearest, UNBOUNDED))
                exact.require_memory(self._fits, self._ends[0])
                self._parts = [exact]

    def decided(self) -> Edges:
        edges = _joined(self._parts, self._nearest)
        squares = exact_squares(self._space, *self._ends, edges.points, edges.others)
        return edges._replace(squares=squares)


def nearest_in(
    filter: Filter, targets: Block, points: Floats, count: int, bounds: Floats, fits: Fits
) -> tuple[Neighbours, Floats]:
    """As `kernels.nearest.find_nearest`, among a block's locations."""
    (queries, order), parts = Block.of(filter, points), [NO_EDGES]
    nearest = np.repeat(bounds[:, None], count, axis=1)
    for start in range(0, len(points), _QUERIES):
        batch, own = queries.part(slice(start, start + _QUERIES)), order[start : start + _QUERIES]
        sides = batch.side(nearest[own]), targets.side()
        edges, _ = edges_between(filter, batch, targets, sides, fits)
        edges = edges._replace(points=own[edges.points]).offered_to(nearest)
        edges.require_memory(fits, points, beside=sum(len(part.points) for part in parts))
        parts.append(edges)
    return _joined(parts, nearest).as_lists(len(points)), nearest[:, 0].copy()
