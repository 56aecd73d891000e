"""Neighbour lists, as both engines make them.

A list holds a point's k nearest locations and those that tie with the last, up to a fixed length.
Only ties are ever dropped, and the earliest rows are kept. So a list that is shorter than that
length is complete, also after it was merged with others or cut to a smaller k.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Floats, Indices, Ints, ranges
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import larger, smaller

UNBOUNDED = float(np.finfo(np.float64).max)  # the bound of a point with no neighbours yet
SKIP = -1.0  # the bound of a location that needs no list
ENTRY_BYTES = 12
NO_INTS = np.empty(0, np.int64)  # for weights that a search does without
NO_MEMBERS = NO_INTS, NO_INTS

Rows = tuple[Ints, Ints]  # ascending members: their rows, and where each location's start


def as_rows(members: Rows) -> Rows:
    """As a plain tuple, since numba would compile a kernel again for a named one."""
    return members[0], members[1]


class ListSize(NamedTuple):
    k: int
    longest: int  # at least k


class NeighbourLists(NamedTuple):
    """Point p has the neighbours `others[offsets[p] : offsets[p + 1]]`, in no set order."""

    offsets: Ints
    others: Indices
    squares: Floats

    @staticmethod
    def with_room(points: int, places: int) -> "NeighbourLists":
        """Only the pages that get filled cost memory."""
        offsets = np.zeros(points + 1, np.int64)
        return NeighbourLists(offsets, np.empty(places, np.int32), np.empty(places))

    @property
    def sizes(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, points: Ints) -> "NeighbourLists":
        """The lists of these points, renumbered from 0."""
        entries, offsets = ranges(self.offsets[points], self.offsets[points + 1])
        return NeighbourLists(offsets, self.others[entries], self.squares[entries])

    def without_room(self) -> "NeighbourLists":
        used = self.offsets[-1]
        return NeighbourLists(self.offsets, self.others[:used], self.squares[:used])


@kernel
def mark_neighbours(lists: NeighbourLists, points: Ints, marks: Flags) -> None:
    for point in points:
        for entry in entries(lists, point):
            marks[lists.others[entry]] = True


@helper
def entries(lists: NeighbourLists, point: int) -> range:
    return range(unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1]))


@kernel
def cut_lists(lists: NeighbourLists, wanted: Ints, weights: Ints, squares: Floats) -> None:
    """`trim` each list in place, and lower its point's squared k-distance to match."""
    end = unsigned(0)
    for point in range(len(wanted)):
        start, stop = unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1])
        squares[point], stop = trim(lists, start, stop, wanted[point], weights, squares[point])
        end = _move_list(lists, point, start, stop, end)
    lists.offsets[len(wanted)] = end


@kernel
def shorten_lists(lists: NeighbourLists, members: Rows, heap: Ints) -> None:
    """`shorten` each list in place."""
    end = unsigned(0)
    for point in range(len(lists.offsets) - 1):
        start, stop = unsigned(lists.offsets[point]), unsigned(lists.offsets[point + 1])
        end = _move_list(lists, point, start, shorten(lists, start, stop, members, heap), end)
    lists.offsets[-1] = end


@helper
def _move_list(lists: NeighbourLists, point: int, start: int, stop: int, end: int) -> int:
    """Move a point's entries forward to `end`. Returns the end of its list."""
    lists.offsets[point] = end
    for entry in range(start, stop):
        lists.squares[end], lists.others[end] = lists.squares[entry], lists.others[entry]
        end += unsigned(1)
    return end


@helper
def shorten(lists: NeighbourLists, start: int, stop: int, members: Rows, heap: Ints) -> int:
    """Drop ties at the largest square until `len(heap)` entries are left. Returns the new stop.

    The ties with the earliest first rows stay; with NO_MEMBERS, the least `others` do.
    """
    if stop - start <= unsigned(len(heap)):
        return stop
    largest, room = 0.0, len(heap)
    for entry in range(start, stop):
        largest = larger(largest, lists.squares[entry])
    for entry in range(start, stop):
        room -= lists.squares[entry] < largest
    ties = heap[:room]
    for place in range(room):
        ties[place] = 2**63 - 1
    for entry in range(start, stop):
        if lists.squares[entry] == largest:
            offer(ties, _first_row(lists, entry, members))
    end = start
    for entry in range(start, stop):
        is_kept = lists.squares[entry] < largest or _first_row(lists, entry, members) <= ties[0]
        lists.squares[end], lists.others[end] = lists.squares[entry], lists.others[entry]
        end += unsigned(is_kept)
    return end


@helper
def _first_row(lists: NeighbourLists, entry: int, members: Rows) -> int:
    (rows, runs), other = members, signed(lists.others[entry])
    return rows[runs[other]] if len(rows) else other


@helper
def offer(heap: Array, value: float) -> float:
    """Keep the least values in a max-heap, and return the largest of them."""
    if value < heap[0]:
        node, child = 0, 1
        while child < len(heap):
            child += heap[unsigned(min(child + 1, len(heap) - 1))] > heap[unsigned(child)]
            if heap[child] <= value:
                break
            heap[node], node, child = heap[child], child, 2 * child + 1
        heap[node] = value
    return heap[0]


@helper
def trim(
    lists: NeighbourLists, start: int, stop: int, wanted: int, weights: Ints, square: float
) -> tuple[float, int]:
    """Keep the nearest entries whose `weights` add up to `wanted`, and the ties of the last.

    Returns the last square and the new stop; or `square`, if all together weigh less. Without
    weights, each entry counts 1. A far point may have very many entries, so this bisects.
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
    lists: NeighbourLists, start: int, stop: int, weights: Ints, pivot: float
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
