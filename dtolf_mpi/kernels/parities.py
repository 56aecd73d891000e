"""Signatures whose bits are the parities of random projections, the same on every processor.

Each sum is a chain of fused multiply-adds in column order, which IEEE 754 rounds in one way only.
BLAS would round by processor and by block size, and so flip a bit that is near an edge.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel
from dtolf_mpi.kernels.lanes import (
    LANES,
    WORDS,
    call_llvm,
    equal,
    instruction,
    load,
    splat,
    store,
    suffix_of,
    vector_of,
)

_STRIP = 16  # rows; they share a core's first cache with one group of directions


class Parities(NamedTuple):
    """Bit j of a point x is floor(direction j . z + offset j) mod 2.

    Here z is (x - centre) / width, drawn in to the length `longest` if it is longer. That moves no
    two points apart, and it bounds the rounding.
    """

    centre: Floats
    width: float
    longest: float
    directions: Array  # (group, column, lane), in the precision of the sums
    offsets: Array  # (group, lane)

    def of(self, points: Array) -> Ints:
        """From (row, column) points to (row, word) signatures."""
        groups, columns, _ = self.directions.shape
        bits = np.empty((len(points) + _STRIP, groups), np.uint16)
        strip = np.zeros((_STRIP, columns), self.directions.dtype)
        _sign_rows(self, points, (np.zeros(columns + LANES), np.empty(LANES)), strip, bits)
        return bits[: len(points)].view(np.int64)


@instruction(lambda a, b, total: total)
def _fused(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """a * b + total, rounded once."""
    return call_llvm(builder, f"llvm.fma.{suffix_of(total)}", total.type, a, b, total)


@instruction(lambda values: WORDS)
def _floor_parity(builder: Any, values: Any) -> Any:
    floors = call_llvm(builder, f"llvm.floor.{suffix_of(values)}", values.type, values)
    words = builder.fptosi(floors, vector_of(ir.IntType(32)))
    return builder.and_(words, ir.Constant(words.type, 1))


@kernel
def _sign_rows(
    parities: Parities, points: Array, room: tuple[Floats, Floats], strip: Array, bits: Array
) -> None:
    for first in range(0, len(points), _STRIP):
        for row in range(min(_STRIP, len(points) - first)):
            _place(parities, points[first + row], room, strip[row])
        for group in range(len(parities.directions)):
            directions, offsets = parities.directions[group], load(parities.offsets, group * LANES)
            for row in range(0, _STRIP, 4):
                a = b = c = d = offsets
                for column in range(len(directions)):
                    lanes = load(directions, column * LANES)
                    a = _fused(lanes, splat(strip[row, column]), a)
                    b = _fused(lanes, splat(strip[row + 1, column]), b)
                    c = _fused(lanes, splat(strip[row + 2, column]), c)
                    d = _fused(lanes, splat(strip[row + 3, column]), d)
                bits[first + row, group] = _odd_lanes(a)
                bits[first + row + 1, group] = _odd_lanes(b)
                bits[first + row + 2, group] = _odd_lanes(c)
                bits[first + row + 3, group] = _odd_lanes(d)


@helper
def _odd_lanes(values: Any) -> int:
    return equal(_floor_parity(values), splat(np.int32(1)))


@helper
def _place(parities: Parities, point: Array, room: tuple[Floats, Floats], z: Array) -> None:
    (steps, sums), centre, squares, square = room, parities.centre, splat(0.0), 0.0
    for column in range(len(z)):
        steps[column] = point[column] - centre[column]
    for column in range(0, len(z), LANES):
        squares = squares + load(steps, column) * load(steps, column)
    store(sums, 0, squares)
    for lane in range(LANES):
        square += sums[lane]
    factor = min(1 / parities.width, parities.longest / np.sqrt(square))
    for column in range(len(z)):
        z[column] = steps[column] * factor
