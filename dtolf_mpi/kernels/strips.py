"""Filtering two blocks of byte codes, with the limits tested in registers and no tile written.

Before two tiles meet, each code gets a *height*: its product with the step u from the centre of
b's tile to that of a's. By Cauchy and Schwarz, two codes whose heights differ by h have a square
of at least h^2 / |u|^2, whatever u is. So a strip skips each group that lies too far below it.
Heights are whole numbers, and a bound that equals a limit skips nothing.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.bytewise import Rows, least_word, load_by_point, load_by_row
from dtolf_mpi.kernels.codes import VECTORS, fill_strip, square_strip
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import (
    LANES,
    at_most,
    first_lane,
    larger,
    smaller,
    splat,
    store,
    without_first,
)
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.space import sums_squares
from dtolf_mpi.kernels.tiles import Margin, Side, coarse_limit, decide_pair

SURELY = 1 + 2.0**-40  # covers the rounding of a bound


class Coded(NamedTuple):
    """A block's codes, in tiles. Each tile starts at a multiple of LANES."""

    codes: Indices
    columns: Array  # the same memory, as bytes
    starts: Ints  # (tile + 1,)
    centres: Array  # (tile, byte)


class Scratch(NamedTuple):
    strip: Indices
    squares: Indices  # (VECTORS * LANES,)
    heights: Floats  # (group of a tile,): the greatest
    reaches: Floats  # (group of a tile,): a larger difference in height rules its pairs out


@kernel
def decide_codes(
    rows: Rows,
    sides: tuple[Side, Side],
    coded: tuple[Coded, Coded],
    groups: Indices,
    tile_pairs: Ints,
    is_one_block: bool,
    limit: float,
    margin: Margin,
    surely: float,
    scratch: Scratch,
    place: Ints,
    found: PairBuffer,
) -> None:
    """As `decide_tile`, for some pairs of tiles. `groups` has the codes of the second block.

    `place` holds the row of the tile to go on from, the pairs recorded, and the pair of tiles.
    """
    (a, b), (own, theirs), size = sides, coded, place[1]
    least, points = np.int32(coarse_limit(margin, limit)), LANES // len(rows)
    while place[2] < len(tile_pairs) and size < found.room:
        tile, other = tile_pairs[place[2], 0], tile_pairs[place[2], 1]
        start, stop = own.starts[tile], own.starts[tile + 1]
        first_b, stop_b = theirs.starts[other], theirs.starts[other + 1]
        ends, first = (own.centres[tile], theirs.centres[other]), start + place[0]
        # The heights are worth their cost only if the centres are well beyond a usual limit.
        length = np.float64(_height(ends[0], ends) - _height(ends[1], ends))
        usual = max(min(a.limits[start], b.limits[first_b]), least)
        may_skip = sums_squares(margin.space) and length > 1.5 * usual
        group_count = (stop_b - first_b + points - 1) // points
        for group in range(group_count if may_skip else 0):
            at = first_b + group * points
            _, high, most = _extent(b, theirs, at, min(at + points, stop_b), ends)
            scratch.heights[group] = high
            scratch.reaches[group] = np.sqrt(length * max(most, least)) * surely
        while first < stop and size < found.room:
            last, low, reach, is_filled = min(first + VECTORS * len(rows), stop), 0.0, 0.0, False
            if may_skip:
                low, _, most = _extent(a, own, first, last, ends)
                reach = np.sqrt(length * max(most, least)) * surely
            skipped = (first - first_b) // points if is_one_block and tile == other else 0
            for group in range(unsigned(skipped), unsigned(group_count)):
                if may_skip and low - scratch.heights[group] > larger(
                    reach, scratch.reaches[group]
                ):
                    continue
                if not is_filled:
                    fill_strip(margin.space, rows, own.codes, first, scratch.strip)
                    is_filled = True
                at = first_b + signed(group) * points
                group_codes = groups[unsigned(at) // unsigned(points)]
                hits = _hits(rows, sides, (first, at), group_codes, least, margin, scratch)
                while hits:
                    lane, hits, count = first_lane(hits), without_first(hits), len(rows)
                    i = first + lane // LANES * count + lane // count % count
                    j = at + lane % LANES // (count * count) * count + lane % count
                    square = scratch.squares[unsigned(lane)]
                    is_pair = i < last and j < stop_b and (i < j or not is_one_block)
                    if is_pair and square <= max(a.limits[i], b.limits[j], least):
                        size = decide_pair(a, b, i, j, square, limit, margin, found, size)
            first = last
        place[0] = first - start if first < stop else 0
        place[2] += first >= stop
    place[1] = size


@helper
def _hits(
    rows: Rows,
    sides: tuple[Side, Side],
    corner: tuple[int, int],
    group: Indices,
    least: int,
    margin: Margin,
    scratch: Scratch,
) -> int:
    """The mask of the squares that are within either point's limit. If any is, all are stored."""
    a, b, c, d = square_strip(margin.space, rows, scratch.strip, group)
    limits, first, count = sides[0].limits, corner[0], len(rows)
    theirs = larger(load_by_point(rows, sides[1].limits, corner[1]), splat(least))
    over_a = a - larger(load_by_row(rows, limits, first), theirs)
    over_b = b - larger(load_by_row(rows, limits, first + count), theirs)
    over_c = c - larger(load_by_row(rows, limits, first + 2 * count), theirs)
    over_d = d - larger(load_by_row(rows, limits, first + 3 * count), theirs)
    if least_word(smaller(smaller(over_a, over_b), smaller(over_c, over_d))) > 0:
        return 0
    store(scratch.squares, 0, a)
    store(scratch.squares, LANES, b)
    store(scratch.squares, 2 * LANES, c)
    store(scratch.squares, 3 * LANES, d)
    zero = splat(np.int32(0))
    low = at_most(over_a, zero) | at_most(over_b, zero) << LANES
    return low | at_most(over_c, zero) << 2 * LANES | at_most(over_d, zero) << 3 * LANES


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
