"""Filtering two blocks of byte codes, with the limits tested in registers and no tile written.

Before two tiles meet, each code gets a *height*: its product with the step u from the centre of
b's tile to that of a's. By Cauchy and Schwarz, two codes whose heights differ by h have a square
of at least h^2 / |u|^2, whatever u is. So a strip skips each group that lies too far below it.
Heights are whole numbers, and a bound that equals a limit skips nothing.

A code's *head* is its first few columns. Those give a part of its square, so where no pair of a
strip and a group passes on the heads, the other columns are never read.
"""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.bytewise import (
    Rows,
    greatest_word,
    halved,
    load_by_point,
    load_by_row,
    load_repeated,
)
from dtolf_mpi.kernels.codes import (
    SPARE_ROWS,
    VECTORS,
    add_strip,
    fill_strip,
    finish_squares,
    room_for_strip,
)
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    larger,
    load,
    smaller,
    splat,
    store,
    without_first,
)
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.space import Space, sums_squares
from dtolf_mpi.kernels.tiles import Margin, Side, coarse_limit, decide_pair, prefetch_row

_CREDIT = 16  # on each pair of tiles, the heads may waste the time of so many whole groups
_PREFETCHED = 64  # hits of a strip
SURELY = 1 + 2.0**-40  # covers the rounding of a bound


class Coded(NamedTuple):
    """A block's codes, in tiles. Each tile starts at a multiple of LANES."""

    columns: Array  # (location, byte)
    starts: Ints  # (tile + 1,)
    centres: Array  # (tile, byte)


class Stage(NamedTuple):
    """The whole codes or their heads, with room to filter them."""

    codes: Indices  # of the first block
    groups: Indices  # of the second
    strip: Indices
    halves: Indices  # (2, row of the strip, word): half of limit less norm, and half of the limit
    totals: Indices  # (VECTORS * LANES,)

    @staticmethod
    def of(rows: Rows, codes: Indices, groups: Indices) -> "Stage":
        strip, totals = room_for_strip(rows, groups), np.empty(VECTORS * LANES, np.int32)
        return Stage(codes, groups, strip, np.empty((2, *strip.shape[1:]), np.int32), totals)


class Scratch(NamedTuple):
    hits: Indices  # (pair of a strip, 3): the row, the point and their coarse square
    heights: Floats  # (group of a tile,): the greatest
    reaches: Floats  # (group of a tile,): a larger difference in height rules its pairs out

    @staticmethod
    def of(width: int) -> "Scratch":
        """For tiles of at most `width` points."""
        return Scratch(np.empty((SPARE_ROWS * width, 3), np.int32), *np.empty((2, width)))


@kernel
def decide_codes(
    rows: Rows,
    sides: tuple[Side, Side],
    coded: tuple[Coded, Coded],
    stages: tuple[Stage, Stage],
    tile_pairs: Ints,
    is_one_block: bool,
    limit: float,
    margin: Margin,
    surely: float,
    scratch: Scratch,
    place: Ints,
    found: PairBuffer,
) -> None:
    """As `decide_tile`, for some pairs of tiles. The first stage may have no codes.

    `place` holds the row of the tile to go on from, the pairs recorded, and the pair of tiles.
    """
    (a, b), (own, theirs), size = sides, coded, place[1]
    least: Any = np.int32(coarse_limit(margin, limit))
    points, (heads, whole) = LANES // len(rows), stages
    while place[2] < len(tile_pairs) and size < found.room:
        tile, other = tile_pairs[place[2], 0], tile_pairs[place[2], 1]
        start, stop = own.starts[tile], own.starts[tile + 1]
        first_b, stop_b = theirs.starts[other], theirs.starts[other + 1]
        ends, first = (own.centres[tile], theirs.centres[other]), start + place[0]
        # The heights are worth their cost only if the centres are well beyond a usual limit.
        step_square = np.float64(_height(ends[0], ends) - _height(ends[1], ends))
        usual = max(min(a.limits[start], b.limits[first_b]), least)
        has_heights = sums_squares(margin.space) and step_square > 1.5 * usual
        for group, at in enumerate(range(first_b, stop_b, points)):
            high, most = np.inf, 0
            if has_heights:
                _, high, most = _extent(b, theirs, at, min(at + points, stop_b), ends)
            scratch.heights[group] = high
            scratch.reaches[group] = np.sqrt(step_square * max(most, least)) * surely
        credit = _CREDIT * len(whole.strip) if len(heads.codes) else 0
        while first < stop and size < found.room:
            last, low, most = min(first + VECTORS * len(rows), stop), 0.0, 0
            if has_heights:
                low, _, most = _extent(a, own, first, last, ends)
            reach = np.sqrt(step_square * max(most, least)) * surely
            earlier = (first - first_b) // points if is_one_block and tile == other else 0
            strip = _Strip(first, low, reach, first_b, stop_b, earlier)
            hits, credit = _filter_strip(
                margin.space, rows, sides, stages, strip, least, scratch, credit
            )
            for hit in scratch.hits[:hits]:
                i, j, square = signed(hit[0]), signed(hit[1]), hit[2]
                is_pair = i < last and (i < j or not is_one_block)
                if is_pair and square <= max(a.limits[i], b.limits[j], least):
                    size = decide_pair(a, b, i, j, square, limit, margin, found, size)
            first = last
        place[0] = first - start if first < stop else 0
        place[2] += first >= stop
    place[1] = size


class _Strip(NamedTuple):
    """A strip of the first block, and the tile of the second that it meets."""

    first: int
    low: float  # its least height
    reach: float  # as for a group
    first_b: int
    stop_b: int
    earlier: int  # the groups before it, where a tile meets itself


@helper
def _filter_strip(
    space: Space,
    rows: Rows,
    sides: tuple[Side, Side],
    stages: tuple[Stage, Stage],
    strip: _Strip,
    least: int,
    scratch: Scratch,
    credit: int,
) -> tuple[int, int]:
    """List the pairs within a limit. Returns how many, and what is left of the `credit`.

    The credit is the steps that the heads have saved, less those they took. At 0 they are left out.
    """
    (a, b), (heads, whole), points = sides, stages, LANES // len(rows)
    hits, has_heads, has_whole = 0, False, False
    groups = (strip.stop_b - strip.first_b + points - 1) // points
    for group in range(unsigned(strip.earlier), unsigned(groups)):
        if strip.low - scratch.heights[group] > larger(strip.reach, scratch.reaches[group]):
            continue
        at = strip.first_b + signed(group) * points
        if credit > 0:
            if not has_heads:
                _fill(space, rows, heads, strip.first, a.limits, least)
            credit, has_heads = credit - len(heads.strip), True
            if not _may_pass(space, rows, heads, b, at):
                credit += len(whole.strip)
                continue
        if not has_whole:
            _fill(space, rows, whole, strip.first, a.limits, least)
        has_whole = True
        if _may_pass(space, rows, whole, b, at):
            corner = strip.first, at, strip.stop_b
            hits = _add_hits(space, rows, whole, sides, corner, least, scratch.hits, hits)
    return hits, credit


@helper
def _fill(space: Space, rows: Rows, stage: Stage, first: int, limits: Indices, least: int) -> None:
    fill_strip(space, rows, stage.codes, first, stage.strip)
    for row in range(VECTORS * len(rows)):
        half = (max(limits[first + row], least) >> 1) + 1
        start = half - (stage.strip[len(stage.strip) - 1, row, 0] >> 1)
        for word in range(len(rows)):
            stage.halves[0, row, word] = start if sums_squares(space) else 0
            stage.halves[1, row, word] = half


@helper
def _may_pass(space: Space, rows: Rows, stage: Stage, b: Side, at: int) -> bool:
    """Whether a square of the strip and the group may be within a limit. If so, store the totals.

    A square is within the limit l where the product, less half of both norms, plus l / 2 is not
    negative. The row's part of that is what its totals start from. Every half is rounded so that
    the sum can only grow.
    """
    own, group = _by_vector(rows, stage.halves, 0), stage.groups[_group_of(rows, at)]
    w, x, y, z = add_strip(space, rows, stage.strip, group, own)
    if sums_squares(space):
        best = larger(larger(w, x), larger(y, z))
        if b.nearest.shape[1]:
            own = _by_vector(rows, stage.halves, 1)
            bare = larger(larger(w - own[0], x - own[1]), larger(y - own[2], z - own[3]))
            theirs = halved(load_by_point(rows, b.limits, at)) + splat(np.int32(1))
            best = larger(best, bare + theirs)
        if greatest_word(best - halved(load(group, (len(stage.strip) - 1) * LANES))) < 0:
            return False
    store(stage.totals, 0, w)
    store(stage.totals, LANES, x)
    store(stage.totals, 2 * LANES, y)
    store(stage.totals, 3 * LANES, z)
    return True


@helper
def _group_of(rows: Rows, point: int) -> int:
    return unsigned(point) // unsigned(LANES // len(rows))


@helper
def _by_vector(rows: Rows, halves: Indices, kind: int) -> Any:
    size = len(rows) * len(rows)
    at = kind * VECTORS * size
    return (
        load_repeated(rows, halves, at),
        load_repeated(rows, halves, at + size),
        load_repeated(rows, halves, at + 2 * size),
        load_repeated(rows, halves, at + 3 * size),
    )


@helper
def _add_hits(
    space: Space,
    rows: Rows,
    stage: Stage,
    sides: tuple[Side, Side],
    corner: tuple[int, int, int],
    least: int,
    listed: Indices,
    hits: int,
) -> int:
    """List the pairs within a limit. Their points are fetched while the strip goes on."""
    (a, b), (first, at, stop), count = sides, corner, len(rows)
    theirs = larger(load_by_point(rows, b.limits, at), splat(least))
    group = stage.groups[_group_of(rows, at)]
    for vector in range(VECTORS):
        start = load_repeated(rows, stage.halves, vector * count * count)
        totals = load(stage.totals, vector * LANES) - start
        squares = finish_squares(space, rows, stage.strip, group, vector, totals)
        lanes = at_most(
            squares, larger(load_by_row(rows, a.limits, first + vector * count), theirs)
        )
        store(stage.totals, vector * LANES, squares)
        while lanes:
            lane, lanes = first_lane(lanes), without_first(lanes)
            j, hit = (
                at + lane // (count * count) * count + lane % count,
                listed[unsigned(hits)],
            )
            if j < stop:
                hit[0], hit[1] = first + vector * count + lane // count % count, j
                hit[2], hits = stage.totals[unsigned(vector * LANES + lane)], hits + 1
                if hits < _PREFETCHED:
                    prefetch_row(b.points, j)
    return hits


@helper
def _extent(
    side: Side, coded: Coded, start: int, stop: int, ends: tuple[Array, Array]
) -> tuple[float, float, int]:
    """The least and the greatest height of some codes, and their largest limit."""
    low, high, most = np.inf, -np.inf, 0
    for point in range(unsigned(start), unsigned(stop)):
        height = np.float64(_height(coded.columns[point], ends))
        low, high, most = smaller(low, height), larger(high, height), max(most, side.limits[point])
    return low, high, most


@helper
def _height(code: Array, ends: tuple[Array, Array]) -> int:
    """Two sums of unsigned products, since those compile to the byte instructions."""
    ahead = behind = np.int32(0)
    for column in range(len(ends[0])):
        ahead = np.int32(ahead + np.int32(code[column]) * np.int32(ends[0][column]))
        behind = np.int32(behind + np.int32(code[column]) * np.int32(ends[1][column]))
    return signed(ahead) - signed(behind)
