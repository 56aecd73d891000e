"""Passes over input rows, before they have a partition."""

from typing import NamedTuple

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel, unsigned
from dtolf_mpi.kernels.lanes import choose


class Cuts(NamedTuple):
    """Partitions a to b - 1 are split before m = (a + b) // 2: those from m on have the rows whose
    coordinate `column[m]` is at least `value[m]`."""

    column: Ints  # (partition,)
    value: Floats


class Piles(NamedTuple):
    """Locations with so many copies that most should not travel, sorted by partition."""

    points: Floats  # (pile, column)
    first: Ints  # (partition + 1,): the range of piles in each partition
    seen: Ints  # (pile,): the copies met on this rank
    stand_in: Ints  # (pile,): the first of them


@kernel
def widen_box(block: Floats, limit: float, low: Floats, high: Floats) -> bool:
    """Extend a box over a (row, column) block. Returns whether all |values| are within `limit`."""
    within = True
    for row in range(len(block)):
        for column in range(block.shape[1]):
            value = block[row, column]
            if not low[column] <= value <= high[column]:
                low[column], high[column] = min(low[column], value), max(high[column], value)
                within &= abs(value) <= limit
    return within


@kernel
def label_rows(
    block: Floats, first_row: int, cuts: Cuts, piles: Piles, travelling: int, labels: Array
) -> None:
    """Give each row its partition; or, past a pile's `travelling` copies, partitions + its pile."""
    partitions = len(cuts.value)
    levels = 0
    while 1 << levels < partitions:
        levels += 1
    for row in range(len(block)):
        start, stop = unsigned(0), unsigned(partitions)
        for _ in range(levels):  # a spare level leaves `start` as it is
            middle = (start + stop) >> unsigned(1)
            upper = block[row, unsigned(cuts.column[middle])] >= cuts.value[middle]
            start, stop = choose(upper, middle, start), choose(upper, stop, middle)
        labels[row] = start
        for pile in range(piles.first[start], piles.first[start + unsigned(1)]):
            if _same(block[row], piles.points[pile]):
                if not piles.seen[pile]:
                    piles.stand_in[pile] = first_row + row
                piles.seen[pile] += 1
                if piles.seen[pile] > travelling:
                    labels[row] = partitions + pile
                break


@helper
def _same(a: Floats, b: Floats) -> bool:
    column = 0
    while column < len(a) and a[column] == b[column]:
        column += 1
    return column == len(a)
