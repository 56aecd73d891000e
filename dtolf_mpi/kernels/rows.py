"""Passes over input rows, before they have a partition."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned, unsigned32
from dtolf_mpi.kernels.lanes import larger

# A smaller magnitude counts as 0. All values are then multiples of 2^-512, so the square of any
# difference is a multiple of 2^-1024, and loses no digit to underflow.
TINY = 2.0**-460


class Cuts(NamedTuple):
    """A complete binary tree from node 1. Rows whose coordinate `column[n]` is at least `value[n]`
    go on to node 2n + 1, and the others to 2n. A cut at infinity has nothing above it."""

    column: Ints  # (node,)
    value: Floats
    partition: Ints  # (leaf,): leaf i is node len(partition) + i


@kernel
def widen_box(block: Array, limit: float, low: Floats, high: Floats) -> tuple[bool, bool]:
    """Extend a box over a (row, column) block.

    Returns whether all magnitudes are within `limit`, and whether any is tiny but not zero.
    """
    within, has_tiny = True, False
    for row in range(len(block)):
        for column in range(block.shape[1]):
            value = block[row, column]
            has_tiny |= (abs(value) < TINY) & (value != 0)
            if not low[column] <= value <= high[column]:
                low[column], high[column] = min(low[column], value), max(high[column], value)
                within &= abs(value) <= limit
    return within, has_tiny


@kernel
def wrap(values: Floats, start: float, period: float) -> None:
    """Move values by whole periods into [start, start + period), which must hold zero."""
    stop = start + period
    for place in range(len(values)):
        value = values[place]
        if abs(value) >= period:
            value = np.fmod(value, period)
        value += period * (signed(value < start) - signed(value >= stop))
        values[place] = start if value == stop else value  # a tiny negative value rounds up to it


@kernel
def normalise(block: Floats) -> int:
    """Scale rows to unit length in place, up to the first that is zero. Returns how many."""
    for row in range(len(block)):
        if not _to_unit_length(block[row]):
            return row
    return len(block)


@kernel
def normalise_sparse(values: Floats, offsets: Array) -> None:
    """As `normalise`, for the stored values of a CSR matrix. A zero row stays as it is."""
    for row in range(len(offsets) - 1):
        _to_unit_length(values[offsets[row] : offsets[row + 1]])


@helper
def _to_unit_length(values: Floats) -> bool:
    largest, total = 0.0, 0.0
    for column in range(len(values)):
        largest = larger(largest, abs(values[column]))
    if not largest:
        return False
    for column in range(len(values)):
        values[column] /= largest  # multiples of one row now agree, and no square overflows
    for column in range(len(values)):
        total += values[column] * values[column]
    for column in range(len(values)):
        values[column] /= np.sqrt(total)
    return True


@kernel
def label_rows(block: Array, cuts: Cuts, labels: Indices) -> None:
    """A level at a time for many rows, since each row's own steps wait for one another."""
    leaves = len(cuts.partition)
    for first in range(0, len(block), 256):
        nodes, points, level = labels[first : first + 256], block[first:], 1
        for row in range(len(nodes)):
            nodes[row] = 1
        while level < leaves:
            for row in range(len(nodes)):
                node = unsigned32(nodes[row])
                is_upper = points[row, unsigned(cuts.column[node])] >= cuts.value[node]
                nodes[row] = 2 * node + is_upper
            level *= 2
        for row in range(len(nodes)):
            nodes[row] = cuts.partition[unsigned(nodes[row] - leaves)]


@kernel
def count_digits(bits: Ints, keys: Array, shift: int, counts: Ints) -> None:
    """Count the byte at `shift` of the floats that agree above it with each (column, place) key.

    A float's key is its bits, changed so that they sort as it does.
    """
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            word = bits[row, column]
            key = unsigned(word ^ (word >> 63 | -(2**63))) >> unsigned(shift)
            for place in range(keys.shape[1]):
                if (key ^ keys[column, place] >> unsigned(shift)) < unsigned(256):
                    counts[column, place, key & unsigned(255)] += 1
