"""Neighbour lists, as both engines hand them to the scorer."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Flags, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, unsigned
from dtolf_mpi.kernels.lanes import larger, smaller


class Neighbours(NamedTuple):
    """Location p has the neighbours `others[offsets[p] : offsets[p + 1]]`, in no set order."""

    offsets: Ints
    others: Indices
    squares: Floats

    def without_room(self) -> "Neighbours":
        used = self.offsets[-1]
        return Neighbours(self.offsets, self.others[:used], self.squares[:used])


@kernel
def mark_neighbours(lists: Neighbours, points: Ints, marks: Flags) -> None:
    for point in points:
        for entry in entries(lists, point):
            marks[lists.others[entry]] = True


@helper
def entries(lists: Neighbours, point: int) -> range:
    return range(unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1]))


@kernel
def count_rows(lists: Neighbours, k: int, copies: Ints, squares: Floats) -> None:
    """Cut lists of k locations to k rows, in place, as `find_neighbours` does given `copies`."""
    end = unsigned(0)
    for point in range(len(squares)):
        start, stop = unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1])
        squares[point], stop = trim(
            lists, start, stop, k + 1 - copies[point], copies, squares[point]
        )
        lists.offsets[point] = end
        for entry in range(start, stop):
            lists.squares[end], lists.others[end] = lists.squares[entry], lists.others[entry]
            end += unsigned(1)
    lists.offsets[len(squares)] = end


@helper
def trim(
    lists: Neighbours, start: int, stop: int, wanted: int, weights: Ints, square: float
) -> tuple[float, int]:
    """Keep the nearest entries that weigh `wanted`, and ties. Returns the last square and the stop.

    If all weigh less, returns `square`. A far query may have very many entries, so this bisects.
    """
    if wanted <= 0:
        return 0.0, start
    total, _, low, high = _weigh(lists, start, stop, weights, -1.0)
    if total < wanted:
        return square, stop
    pivot = np.nextafter(high, 0.0)  # most often, all that are left over tie at the end
    while low < high:
        beyond, below, above, _ = _weigh(lists, start, stop, weights, pivot)
        low, high = (low, below) if total - beyond >= wanted else (above, high)
        pivot = low + 0.5 * (high - low)
        if pivot >= high:
            pivot = low
    end = start
    for entry in range(start, stop):
        lists.squares[end], lists.others[end] = lists.squares[entry], lists.others[entry]
        end += unsigned(lists.squares[entry] <= high)
    return high, end


@helper
def _weigh(
    lists: Neighbours, start: int, stop: int, weights: Ints, pivot: float
) -> tuple[int, float, float, float]:
    """The weight beyond `pivot`, the squares on either side of it, and the largest square."""
    beyond, below, above, largest = 0, 0.0, np.inf, 0.0
    for entry in range(start, stop):
        square = lists.squares[entry]
        beyond += (weights[lists.others[entry]] if len(weights) else 1) * (square > pivot)
        below = larger(below, square * (square <= pivot))
        above = smaller(above, square if square > pivot else np.inf)
        largest = larger(largest, square)
    return beyond, below, above, largest
