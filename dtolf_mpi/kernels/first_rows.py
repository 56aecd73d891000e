"""From lists of locations to tables of rows, in order of (square, row)."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import LANES, load, shift_in_at_most, splat, store
from dtolf_mpi.kernels.lists import NeighbourLists, Rows, as_rows

_DIGITS = 256  # of the radix sort, which pays for lists of about that length


def first_rows(
    lists: NeighbourLists, chosen: Ints, own: Rows, members: Rows, width: int, limit: float
) -> tuple[Ints, Floats]:
    """For each chosen point, the first `width` rows of its listed locations, and their squares.

    Both are padded, with -1 and infinity, and have nothing beyond `limit`. Any `own` members are
    those of the points: all but the first come before the listed rows. No list is longer than
    `width`.
    """
    rows, squares = np.empty((len(chosen), width), np.int64), np.empty((len(chosen), width))
    room = np.zeros((4, width + LANES), np.int32)
    fill_tables(lists, chosen, as_rows(own), as_rows(members), limit, room, rows, squares)
    return rows, squares


@kernel
def fill_tables(
    lists: NeighbourLists,
    chosen: Ints,
    own: Rows,
    members: Rows,
    limit: float,
    room: Indices,
    rows: Ints,
    squares: Floats,
) -> None:
    (member_rows, runs), width = members, rows.shape[1]
    for number in range(len(chosen)):
        point, best_rows, best_squares, filled = chosen[number], rows[number], squares[number], 0
        if len(own[0]):
            first = own[1][point] + 1
            filled = min(own[1][point + 1] - first, width)
            for place in range(filled):
                best_squares[place], best_rows[place] = 0.0, own[0][first + place]
        start, count = lists.offsets[point], lists.offsets[point + 1] - lists.offsets[point]
        order = room[2]
        listed = lists.squares[start : start + count]
        if count < _DIGITS:
            _order_by_counting(listed, room[0], room[1], order)
        else:
            _order_by_radix(listed, room[0], room[1], room[3], order)
        # Inserting in that rough order hardly moves anything, so its branches are predictable.
        for turn in range(count):
            entry = unsigned(start + order[unsigned(turn)])
            other, square = unsigned32(lists.others[entry]), lists.squares[entry]
            if square > limit:
                continue
            # Members ascend, so a location is left at its first row that misses the table.
            for member in range(unsigned(runs[other]), unsigned(runs[other + unsigned(1)])):
                row, at = member_rows[member], unsigned(min(filled, width - 1))
                if filled == width and _is_before(best_squares[at], best_rows[at], square, row):
                    break
                filled = min(filled + 1, width)
                while at:
                    before = at - unsigned(1)
                    if _is_before(best_squares[before], best_rows[before], square, row):
                        break
                    best_squares[at], best_rows[at] = best_squares[before], best_rows[before]
                    at = before
                best_squares[at], best_rows[at] = square, row
        for place in range(filled, width):
            best_squares[place], best_rows[place] = np.inf, -1


@helper
def _is_before(square_a: float, row_a: int, square_b: float, row_b: int) -> bool:
    return square_a < square_b or (square_a == square_b and row_a < row_b)


@helper
def _order_by_counting(squares: Floats, keys: Indices, ranks: Indices, order: Indices) -> None:
    """Sort a few positions by the leading bits of their squares: each counts those below it."""
    count, position_bits = len(squares), 1
    while position_bits < count:
        position_bits *= 2
    for entry in range(unsigned(count)):  # the position makes every key different
        leading = np.float64(squares[entry]).view(np.int64) >> 32
        keys[entry] = leading & -position_bits | signed(entry)
    for first in range(0, count, LANES):
        own, none = load(keys, first), splat(np.int32(0))
        reached = none
        for entry in range(unsigned(count)):
            reached = reached + shift_in_at_most(none, splat(keys[entry]), own)
        store(ranks, first, reached)
    for entry in range(unsigned(count)):
        order[unsigned32(ranks[entry] - 1)] = entry


@helper
def _order_by_radix(
    squares: Floats, keys: Indices, spare: Indices, starts: Indices, order: Indices
) -> None:
    """The same in linear time, by one byte after another."""
    count = unsigned(len(squares))
    for entry in range(count):
        keys[entry], order[entry] = np.float64(squares[entry]).view(np.int64) >> 32, entry
    for shift in range(0, 32, 8):
        for value in range(_DIGITS):
            starts[value] = 0
        for entry in range(count):
            starts[unsigned(keys[entry] >> shift & _DIGITS - 1)] += 1
        total = 0
        for value in range(_DIGITS):
            starts[value], total = total, total + starts[value]
        for place in range(count):
            digit = unsigned(keys[unsigned32(order[place])] >> shift & _DIGITS - 1)
            spare[unsigned32(starts[digit])] = order[place]
            starts[digit] += 1
        order, spare = spare, order  # an even number of passes ends in the caller's `order`


@kernel
def scatter_rows(rows: Ints, values: Array, whole: Array) -> None:
    """`whole[rows] = values`, for (row, column) arrays."""
    for number in range(len(rows)):
        target, source = whole[unsigned(rows[number])], values[number]
        for column in range(len(source)):
            target[column] = source[column]
