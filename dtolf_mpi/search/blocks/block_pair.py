"""Comparing two blocks of vectors: filter coarsely, then decide in float64."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.codes import SPARE_ROWS
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import UNBOUNDED, Rows
from dtolf_mpi.kernels.pairs import PairBuffer, room_for
from dtolf_mpi.kernels.tiles import Margin, Side, decide_tile, exact_squares, set_limits
from dtolf_mpi.kernels.tree import ORDERING_COLUMNS, near_together
from dtolf_mpi.search.blocks.filters import Filter
from dtolf_mpi.search.edges import NO_EDGES, Edges, joined
from dtolf_mpi.search.engine import Limit

_TILE = 512  # its bounds stay in a core's own cache


class Block(NamedTuple):
    points: Array  # (location, column)
    factors: Array  # what the filter compares in their place
    slack: float

    @staticmethod
    def of(filter: Filter, points: Array) -> tuple["Block", Ints]:
        """Also returns its order: with near points in a tile, the first tiles give tight limits."""
        factors, slack = filter.factors(points)
        order = near_together(filter.components_of(factors))
        return Block(points[order], factors[order], slack), order

    def part(self, own: slice) -> "Block":
        return Block(self.points[own], self.factors[own], self.slack)

    def side(self, heaps: Floats | None = None, is_fixed: bool = False) -> Side:
        """The block with the heaps that comparing it will update, if any."""
        heaps = np.empty((len(self.points), 0)) if heaps is None else heaps
        limits = np.full(len(self.points) + LANES, -np.inf, np.float32)
        return Side(self.points, heaps, limits, is_fixed)


class BlockPair:
    """Two blocks; or one block twice, which then gives each of its pairs once."""

    def __init__(self, filter: Filter, a: Block, b: Block) -> None:
        self._filter, self._a, self._b = filter, a, b
        # Beside a narrow block, tiles are tall, so that each still outweighs Python's own time.
        is_narrow = a is not b and len(b.points) < _TILE // 2
        self._tile_rows = _TILE * _TILE // (len(b.points) + LANES) if is_narrow else _TILE
        slack = a.slack + b.slack
        self._margin = Margin(filter.space, filter.gain, slack, filter.can_be_exact and not slack)

    def close_pairs(self, limit: Limit | Floats) -> Iterator[PairBuffer]:
        """As `LocalSearch.close_pairs`."""
        a, b = self._a, self._b
        if callable(limit):
            batches = self._passing((a.side(), b.side()), limit)
        else:
            batches = self._passing((a.side(limit.reshape(-1, 1), is_fixed=True), b.side()))
        for found in batches:
            squares = self.decide(Edges(found.a, found.b, found.squares), a, b).squares
            yield found._replace(squares=squares)

    def edges(
        self,
        heaps: tuple[Floats | None, Floats | None],
        longest: int,
        members: tuple[Rows, Rows],
    ) -> tuple[Edges, Edges]:
        """From each block to the other: all that may enter its heaps, which are used up."""
        a, b = self._a, self._b
        first = a.side(heaps[0])
        second = first if a is b else b.side(heaps[1])
        forth = _Candidates(self, (a, b), first.nearest, longest, members[1])
        back = _Candidates(self, (b, a), second.nearest, longest, members[0])
        for found in self._passing((first, second)):
            forth.add(Edges(found.a, found.b, found.squares))
            back.add(Edges(found.b, found.a, found.squares))
        return forth.decided(), back.decided()

    def decide(self, edges: Edges, own: Block, other: Block) -> Edges:
        """With exact squares in place of the lower bounds that passed the filter."""
        if self._margin.is_exact or not len(edges.queries):
            return edges
        ends = own.points, other.points, edges.queries, edges.others
        return edges._replace(squares=exact_squares(self._filter.space, *ends))

    def _passing(
        self, sides: tuple[Side, Side], limit: Limit = lambda: 0.0
    ) -> Iterator[PairBuffer]:
        """The pairs that may be within `limit()` or either side's heaps, with lower bounds."""
        filter, a, b = self._filter, self._a, self._b
        for side in sides:
            set_limits(side, self._margin)
        # Heaps tighten as the kernel goes, but a limit only between batches.
        found = room_for(16384 if any(side.nearest.size for side in sides) else 256, _TILE)
        room, place = (
            np.zeros((_TILE + SPARE_ROWS) * (_TILE + LANES), np.float32),
            np.zeros(2, np.int64),
        )
        starts = range(0, len(b.points), _TILE)
        opposites = [filter.opposite(b.factors[j : j + _TILE]) for j in starts]
        for i, j in self._tiles_in_order():
            tile = filter.squares(a.factors[i : i + self._tile_rows], opposites[j // _TILE], room)
            corner, place[0] = (i, j, min(_TILE, len(b.points) - j), a is b and i == j), 0
            while place[0] < len(tile):
                decide_tile(tile, *sides, corner, limit(), self._margin, place, found)
                if place[1] >= found.room:
                    yield found.head(place[1])
                    place[1] = 0
        yield found.head(place[1])

    def _tiles_in_order(self) -> Iterator[list[int]]:
        """The corners, with the nearest centres first, since those tighten the limits most."""
        a, b = self._a, self._b

        def centres(block: Block) -> Floats:
            leading = self._filter.components_of(block.factors)[:, :ORDERING_COLUMNS]
            parts = (leading[start : start + _TILE] for start in range(0, len(leading), _TILE))
            return np.array([part.mean(axis=0, dtype=float) for part in parts])

        if self._tile_rows > _TILE and len(b.points):
            yield from ([row, 0] for row in range(0, len(a.points), self._tile_rows))
        elif len(a.points) and len(b.points):
            gaps = np.square(centres(a)[:, None] - centres(b)).sum(axis=2)
            order = np.argsort(gaps, axis=None, kind="stable")
            corners = np.column_stack(np.unravel_index(order, gaps.shape)) * _TILE
            yield from (each for each in corners.tolist() if each[0] <= each[1] or a is not b)


class _Candidates:
    """One block's edges to the other, with lower bounds for squares. Most early ones get beaten."""

    def __init__(
        self,
        pair: BlockPair,
        blocks: tuple[Block, Block],
        heaps: Floats,
        longest: int,
        members: Rows,
    ) -> None:
        self._pair, self._blocks, self._heaps = pair, blocks, heaps
        self._longest, self._members, self._parts = longest, members, [NO_EDGES]

    def add(self, edges: Edges) -> None:
        if not self._heaps.size:  # this side seeks nothing
            return
        self._parts.append(edges.within(self._heaps))
        kept, *fresh = (len(part.queries) for part in self._parts)
        if sum(fresh) > max(self._heaps.size, kept):
            self._parts = [joined(self._parts, self._heaps)]
            # These are ties, or come from a far point, for which all the bounds overlap.
            if len(self._parts[0].queries) > 2 * self._heaps.size:
                heaps, exact = np.full_like(self._heaps, UNBOUNDED), self.decided()
                self._parts = [exact.merged(NO_EDGES, heaps, self._longest, self._members)]

    def decided(self) -> Edges:
        return self._pair.decide(joined(self._parts, self._heaps), *self._blocks)
