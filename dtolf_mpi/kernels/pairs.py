"""Pairs of locations that a search has found, and the pairs of rows that they stand for."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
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
def link_rows(a: Ints, b: Ints, links: Ints) -> None:
    """Unite each pair's groups (union-find). A link is 0 for a lone row, else 1 + its parent."""
    for pair in range(len(a)):
        first, second = _root(links, a[pair]), _root(links, b[pair])
        links[first] = links[second] = min(first, second) + 1


@kernel
def find_groups(links: Ints, groups: Ints) -> None:
    for row in range(len(links)):
        groups[row] = _root(links, row)


@helper
def _root(links: Ints, row: int) -> int:
    while links[row] and links[row] != row + 1:
        links[row] = links[links[row] - 1]
        row = links[row] - 1
    return row
