"""Neighbour lists, as both engines hand them to the scorer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Floats, Indices, Ints
from dtolf_mpi.errors import ties_error
from dtolf_mpi.kernels.jit import helper, kernel, unsigned
from dtolf_mpi.kernels.lanes import larger, smaller

ENTRY_BYTES = 12

Fits = Callable[[int], bool]  # ties have no limit of their own, so searches ask for more bytes


def always_fits(size: int) -> bool:
    return True


class Neighbours(NamedTuple):
    """Location p has the neighbours `others[offsets[p] : offsets[p + 1]]`, in no set order."""

    offsets: Ints
    others: Indices
    squares: Floats

    @staticmethod
    def with_room(points: int, places: int) -> "Neighbours":
        """Only the pages that get filled cost memory."""
        offsets = np.zeros(points + 1, np.int64)
        return Neighbours(offsets, np.empty(places, np.int32), np.empty(places))

    def enlarged(self, least: int, points: Array, fits: Fits) -> "Neighbours":
        """With twice the places, or `least`. The lists are those of `points`."""
        if not fits(2 * len(self.others) * ENTRY_BYTES):
            raise ties_error(points[np.diff(self.offsets).argmax()])
        _, others, squares = Neighbours.with_room(0, max(least, 2 * len(self.others)))
        others[: len(self.others)], squares[: len(self.others)] = self.others, self.squares
        return Neighbours(self.offsets, others, squares)

    def of(self, chosen: Flags) -> "Neighbours":
        """The lists of these points, renumbered from 0."""
        sizes = np.diff(self.offsets)
        kept, offsets = np.repeat(chosen, sizes), np.concatenate([[0], np.cumsum(sizes[chosen])])
        return Neighbours(offsets, self.others[: len(kept)][kept], self.squares[: len(kept)][kept])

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
def cut_lists(lists: Neighbours, wanted: Ints, weights: Ints, squares: Floats) -> None:
    """Cut each list in place to what weighs `wanted`, and lower its square; see `trim`."""
    end = unsigned(0)
    for point in range(len(wanted)):
        start, stop = unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1])
        squares[point], stop = trim(lists, start, stop, wanted[point], weights, squares[point])
        lists.offsets[point] = end
        for entry in range(start, stop):
            lists.squares[end], lists.others[end] = lists.squares[entry], lists.others[entry]
            end += unsigned(1)
    lists.offsets[len(wanted)] = end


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
