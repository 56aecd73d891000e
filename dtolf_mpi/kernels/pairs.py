"""Pairs of locations that a search has found, and the pairs of rows that they stand for."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Flags, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel


class PairBuffer(NamedTuple):
    """Pairs that a search has found. It pauses after `room` of them, so that its limit can fall."""

    a: Ints
    b: Ints
    squares: Floats  # between signatures, the number of positions that differ
    room: int

    def head(self, size: int) -> "PairBuffer":
        return PairBuffer(self.a[:size], self.b[:size], self.squares[:size], size)


def room_for(pairs: int, overshoot: int = 0) -> PairBuffer:
    size = pairs + overshoot
    return PairBuffer(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size), pairs)


@helper
def record(found: PairBuffer, size: int, a: int, b: int, square: float) -> int:
    found.a[size], found.b[size], found.squares[size] = a, b, square
    return size + 1


@kernel
def list_row_pairs(
    pairs: PairBuffer,
    a: tuple[Ints, Ints],
    b: tuple[Ints, Ints],
    cutoff: tuple[float, int, int],
    place: Ints,
    listed: PairBuffer,
) -> int:
    """Record the row pairs that sort before `cutoff`, until `listed` is full. Returns how many.

    `a` and `b` are ascending `Members`, so (square, row, row) ascends along both loops, and a loop
    ends at its first miss. `place` holds the pair, and the two rows within it, at which to resume.
    """
    (rows_a, runs_a), (rows_b, runs_b), size = a, b, 0
    while place[0] < len(pairs.a):
        square, first, second = pairs.squares[place[0]], pairs.a[place[0]], pairs.b[place[0]]
        with_itself = rows_a[runs_a[first]] == rows_b[runs_b[second]]
        for x in range(runs_a[first] + place[1], runs_a[first + 1]):
            start = x + 1 if with_itself else runs_b[second]
            y = start + place[2]
            while y < runs_b[second + 1]:
                low, high = min(rows_a[x], rows_b[y]), max(rows_a[x], rows_b[y])
                if not (square, low, high) < cutoff:
                    break
                if size == listed.room:
                    place[1], place[2] = x - runs_a[first], y - start
                    return size
                size, y = record(listed, size, low, high, square), y + 1
            place[2] = 0
            if y == start:
                break
        place[0], place[1] = place[0] + 1, 0
    return size


@kernel
def take_free_pairs(
    pairs: PairBuffer, copies: tuple[Ints, Ints], places: Ints, is_used: Flags, partners: Ints
) -> None:
    """Take each of the sorted pairs whose rows are both free, and put its second row in `partners`.

    `pairs.b` has first rows, which stand for their copies too. Those are used in ascending order.
    `copies` has the later rows of all locations, each ended by NO_ROW, and at a location's start
    how many of them are used. `places` has that start for each pair.
    """
    later_rows, counts = copies
    best, first_free = 0, NO_ROW
    for pair in range(len(pairs.a)):
        a, b, after = pairs.a[pair], pairs.b[pair], pair + 1
        row = later_rows[places[pair] + counts[places[pair]]] if is_used[b] else b
        if row < first_free:
            best, first_free = pair, row
        # Of the locations that are equally far from a row, the one with the first free row wins.
        is_last = after == len(pairs.a) or pairs.a[after] != a
        if is_last or pairs.squares[after] != pairs.squares[pair]:
            if first_free != NO_ROW and not is_used[a]:
                counts[places[best]] += is_used[pairs.b[best]]
                is_used[a] = is_used[first_free] = True
                partners[best] = first_free
            first_free = NO_ROW
