"""Comparing two blocks of vectors: filter coarsely, then decide in float64."""

from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Floats, Indices, Ints
from dtolf_mpi.kernels.codes import SPARE_ROWS, codes_of, columns_of, rows_for
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import UNBOUNDED, Rows
from dtolf_mpi.kernels.pairs import PairBuffer, room_for
from dtolf_mpi.kernels.strips import SURELY, Coded, Scratch, Stage, decide_codes
from dtolf_mpi.kernels.tiles import Side, decide_tile, exact_squares, set_limits
from dtolf_mpi.search.blocks.block import Block, fixed_tiles, margin_between
from dtolf_mpi.search.blocks.clusters import means_of
from dtolf_mpi.search.blocks.filters import Filter, Uint8Filter
from dtolf_mpi.search.edges import NO_EDGES, Edges, joined
from dtolf_mpi.search.engine import Limit

_TILE_PAIRS = 2**18  # of locations
_HEAD_PAIRS, _FAR_BEYOND = 64, 5  # the pairs that choose a head, and by what ratio of squares


class BlockPair:
    """Two blocks; or one block twice, which then gives each of its pairs once."""

    def __init__(self, filter: Filter, a: Block, b: Block) -> None:
        self._filter, self._margin = filter, margin_between(filter, a, b)
        self._is_narrow = (
            a is not b and len(b.starts) == 2 and len(b.points) ** 2 < _TILE_PAIRS // 4
        )
        if (
            self._is_narrow
        ):  # tiles are then tall, so that each still outweighs the time to start it
            tall = _TILE_PAIRS // (len(b.points) + LANES) // LANES * LANES
            a = a._replace(starts=fixed_tiles(len(a.points), tall))
        self._a, self._b = a, b

    def close_pairs(self, limit: Limit | Floats) -> Iterator[PairBuffer]:
        """As `LocalSearch.close_pairs`."""
        a, b = self._a, self._b
        if callable(limit):
            batches = self._passing((self._side(a), self._side(b)), limit)
        else:
            batches = self._passing((self._side(a, limit.reshape(-1, 1), True), self._side(b)))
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
        first = self._side(a, heaps[0])
        second = first if a is b else self._side(b, heaps[1])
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

    def _side(self, block: Block, heaps: Floats | None = None, is_fixed: bool = False) -> Side:
        """The block with the heaps that comparing it will update, if any."""
        heaps = np.empty((len(block.points), 0)) if heaps is None else heaps
        dtype = np.int32 if isinstance(self._filter, Uint8Filter) else np.float32
        side = Side(block.points, heaps, np.zeros(len(block.points) + LANES, dtype), is_fixed)
        set_limits(side, self._margin)
        return side

    def _passing(
        self, sides: tuple[Side, Side], limit: Limit = lambda: 0.0
    ) -> Iterator[PairBuffer]:
        """The pairs that may be within `limit()` or either side's heaps, with lower bounds."""
        # Heaps tighten as the kernel goes, but a limit only between batches.
        room = 16384 if any(side.nearest.size for side in sides) else 256
        found, place = room_for(room, SPARE_ROWS * _widest(self._b)), np.zeros(3, np.int64)
        scan = self._scan_codes if isinstance(self._filter, Uint8Filter) else self._scan_tiles
        if len(self._a.points) and len(self._b.points):
            for _ in scan(sides, limit, place, found):
                if place[1] >= found.room:
                    yield found.head(place[1])
                    place[1] = 0
        yield found.head(place[1])

    def _scan_tiles(
        self, sides: tuple[Side, Side], limit: Limit, place: Ints, found: PairBuffer
    ) -> Iterator[None]:
        """Record pairs in `found`, and pause whenever it may be full."""
        filter, a, b = self._filter, self._a, self._b
        room = np.zeros((_widest(a) + 1) * (_widest(b) + LANES), np.float32)
        opposites = [filter.opposite(factors) for factors in np.split(b.factors, b.starts[1:-1])]
        for own, other in self._nearest_first(*self._centres()).tolist():
            (i, stop), (j, end) = a.starts[own:][:2].tolist(), b.starts[other:][:2].tolist()
            tile = filter.squares(a.factors[i:stop], opposites[other], room)
            corner, place[0] = (i, j, end - j, a is b and i == j), 0
            while place[0] < len(tile):
                yield decide_tile(tile, *sides, corner, limit(), self._margin, place, found)

    def _scan_codes(
        self, sides: tuple[Side, Side], limit: Limit, place: Ints, found: PairBuffer
    ) -> Iterator[None]:
        """As `_scan_tiles`."""
        filter, a, b, centres = self._filter, self._a, self._b, self._centres()
        assert isinstance(filter, Uint8Filter)
        rows, head = rows_for(filter.space), self._head(sides, limit())

        heads = [
            codes_of(columns_of(each.factors)[: None if head else 0, :head]) for each in (a, b)
        ]
        stages = _stage(filter, *heads), _stage(filter, a.factors, b.factors)
        pairs = self._nearest_first(*centres)
        own = Coded(a.factors.view(np.uint8), a.starts, centres[0])
        theirs = Coded(b.factors.view(np.uint8), b.starts, centres[1])
        given, scratch = (rows, sides, (own, theirs), stages, pairs, a is b), Scratch.of(_widest(b))
        while place[2] < len(pairs):
            yield decide_codes(*given, limit(), self._margin, SURELY, scratch, place, found)

    def _head(self, sides: tuple[Side, Side], limit: float) -> int:
        """The fewest columns on which a usual pair is far beyond a usual limit; 0 if over half."""
        if self._is_narrow or len(self._b.points) < _HEAD_PAIRS or self._margin.space.power != 2:
            return 0
        picks = [np.arange(_HEAD_PAIRS) * len(side.points) // _HEAD_PAIRS for side in sides]
        a, b = columns_of(self._a.factors[picks[0]]), columns_of(self._b.factors[picks[1][::-1]])
        squares = np.square(a - b.astype(np.float32)).mean(axis=0).cumsum()
        limits = np.maximum(sides[0].limits[picks[0]], sides[1].limits[picks[1]])
        reach = max(limit, 0) ** 0.5 * self._margin.gain + self._margin.slack
        usual = max(np.median(limits), min(reach, 2.0**16) ** 2)
        head = int(squares.searchsorted(_FAR_BEYOND * usual)) // 8 * 8 + 8
        return head if 2 * head <= len(squares) else 0

    def _centres(self) -> list[Floats]:
        """Of the tiles of each block. Tall tiles are not of near points, so they all get zeros."""
        parts = [
            (self._filter.components_of(each.factors), each.starts) for each in (self._a, self._b)
        ]
        if self._is_narrow:
            return [np.zeros((len(starts) - 1, 0), own.dtype) for own, starts in parts]
        return [means_of(*part) for part in parts]

    def _nearest_first(self, own: Floats, theirs: Floats) -> Ints:
        """The pairs of tiles. Those with the nearest centres tighten the limits most."""
        own, theirs = own.astype(float), theirs.astype(float)
        gaps = np.square(own).sum(axis=1)[:, None] + np.square(theirs).sum(axis=1)
        order = np.argsort(gaps - 2 * own @ theirs.T, axis=None, kind="stable")
        pairs = np.column_stack(np.unravel_index(order, gaps.shape))
        return pairs[pairs[:, 0] <= pairs[:, 1]] if self._a is self._b else pairs


def _stage(filter: Uint8Filter, own: Indices, theirs: Indices) -> Stage:
    return Stage.of(rows_for(filter.space), own, filter.opposite(theirs))


def _widest(block: Block) -> int:
    return int(np.diff(block.starts).max(initial=0))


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
