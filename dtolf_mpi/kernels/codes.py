"""Squares between points that were rounded to one byte per column, a tile of pairs at a time.

A point's *code* is 32-bit words of four columns each, and then one word with its squared norm.
"""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Indices
from dtolf_mpi.kernels.bytewise import (
    ONE_ROW,
    TWO_ROWS,
    Rows,
    add_byte_products,
    byte_steps,
    has_matrix_products,
    larger_bytes,
    largest_byte,
    load_repeated,
    store_rows,
    to_singles,
)
from dtolf_mpi.kernels.jit import helper, kernel
from dtolf_mpi.kernels.lanes import LANES, load, splat
from dtolf_mpi.kernels.space import SUM_OF_SQUARES, Space, is_chebyshev, sums_squares

MOST_COLUMNS = 2**14  # so that every sum fits in 32 bits
SPARE_ROWS = 8  # that a tile must have room for beyond its own
_VECTORS = 4  # of totals, which fill the registers


def words_for(columns: int) -> int:
    """The words of a code. Those of its columns come in twos, on every processor."""
    return -(-columns // 8) * 2 + 1


def in_groups(space: Space, codes: Indices) -> Indices:
    """From (point, word) codes to (group, step, lane), in the order that `square_codes` loads."""
    rows = len(_rows_for(space))
    padded = np.pad(codes, [(0, -len(codes) % LANES), (0, 0)])
    count, steps = len(padded) * rows // LANES, (codes.shape[1] - 1) // rows
    groups = np.empty((count, steps + 1, LANES), np.int32)
    words = padded[:, :-1].reshape(count, LANES // rows, steps, rows)
    groups[:, :-1].reshape(count, steps, LANES // rows, rows)[:] = words.transpose(0, 2, 1, 3)
    groups[:, -1] = padded[:, -1].reshape(-1, rows).repeat(rows, axis=0).reshape(count, LANES)
    return groups


def square_codes(space: Space, codes: Indices, groups: Indices, room: Array) -> Array:
    """The (point, point of the groups) squares, in `room`; exact until they are cast to float32."""
    rows = _rows_for(space)
    width = len(groups) * LANES // len(rows)
    assert len(room) >= (len(codes) + SPARE_ROWS) * width
    strip = np.empty((groups.shape[1], _VECTORS * len(rows), len(rows)), np.int32)
    _square_codes(space, rows, codes, groups, strip, room)
    return room[: len(codes) * width].reshape(len(codes), width)


def _rows_for(space: Space) -> Rows:
    return TWO_ROWS if space.norm == SUM_OF_SQUARES and has_matrix_products() else ONE_ROW


@kernel
def _square_codes(
    space: Space, rows: Rows, codes: Indices, groups: Indices, strip: Indices, squares: Array
) -> None:
    steps, points, size = len(strip) - 1, LANES // len(rows), len(rows) * len(rows)
    width = len(groups) * points
    for first in range(0, len(codes), _VECTORS * len(rows)):
        _fill_strip(rows, codes, first, strip)
        for group in range(len(groups)):
            own = groups[group]
            a = b = c = d = splat(np.int32(0))
            for step in range(steps):
                theirs, at = load(own, step * LANES), step * _VECTORS * size
                a = _grown(space, rows, a, load_repeated(rows, strip, at), theirs)
                b = _grown(space, rows, b, load_repeated(rows, strip, at + size), theirs)
                c = _grown(space, rows, c, load_repeated(rows, strip, at + 2 * size), theirs)
                d = _grown(space, rows, d, load_repeated(rows, strip, at + 3 * size), theirs)
            norms, at = load(own, steps * LANES), steps * _VECTORS * size
            a = _square(space, a, load_repeated(rows, strip, at), norms)
            b = _square(space, b, load_repeated(rows, strip, at + size), norms)
            c = _square(space, c, load_repeated(rows, strip, at + 2 * size), norms)
            d = _square(space, d, load_repeated(rows, strip, at + 3 * size), norms)
            at, apart = first * width + group * points, len(rows) * width
            store_rows(rows, squares, at, width, to_singles(a))
            store_rows(rows, squares, at + apart, width, to_singles(b))
            store_rows(rows, squares, at + 2 * apart, width, to_singles(c))
            store_rows(rows, squares, at + 3 * apart, width, to_singles(d))


@helper
def _fill_strip(rows: Rows, codes: Indices, first: int, strip: Indices) -> None:
    """Lay some codes out as (step, row, word). The last code stands in for any beyond it."""
    steps = len(strip) - 1
    for row in range(_VECTORS * len(rows)):
        code = codes[min(first + row, len(codes) - 1)]
        for word in range(len(rows)):
            for step in range(steps):
                strip[step, row, word] = code[step * len(rows) + word]
            strip[steps, row, word] = code[len(code) - 1]


@helper
def _grown(space: Space, rows: Rows, totals: Any, own: Any, theirs: Any) -> Any:
    if sums_squares(space):
        return add_byte_products(rows, totals, own, theirs)
    if is_chebyshev(space):
        return larger_bytes(totals, byte_steps(own, theirs))
    return add_byte_products(rows, totals, byte_steps(own, theirs), splat(np.int32(0x01010101)))


@helper
def _square(space: Space, totals: Any, own_norms: Any, norms: Any) -> Any:
    if sums_squares(space):
        return own_norms - totals + (norms - totals)
    return largest_byte(totals) if is_chebyshev(space) else totals
