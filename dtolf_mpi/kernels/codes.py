"""Squares between points that were rounded to one byte per column.

A point's *code* is 32-bit words of four columns each, and then one word with its squared norm.
The registers hold the squares between a *strip* of a few rows and a *group* of a few points.
"""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices
from dtolf_mpi.kernels.bytewise import (
    ONE_ROW,
    SIGN_BITS,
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
from dtolf_mpi.kernels.jit import helper, kernel, reordering_helper
from dtolf_mpi.kernels.lanes import LANES, larger, load, smaller, splat
from dtolf_mpi.kernels.space import SUM_OF_SQUARES, Space, is_chebyshev, sums_squares

MOST_COLUMNS, LARGEST_SQUARE = 2**14, 2**30  # so that every sum fits in 32 bits
SPARE_ROWS = 8  # that a tile must have room for beyond its own
VECTORS = 4  # of totals, which fill the registers


def words_for(columns: int) -> int:
    """The words of a code. Those of its columns come in twos, on every processor."""
    return -(-columns // 8) * 2 + 1


def columns_of(codes: Indices) -> Array:
    return codes.view(np.uint8)[:, :-4]


def codes_of(columns: Array) -> Indices:
    """The codes of (point, column) bytes."""
    codes = np.zeros((len(columns), words_for(columns.shape[1])), np.int32)
    columns_of(codes)[:, : columns.shape[1]] = columns
    _set_norms(codes, codes.view(np.uint8))
    return codes


@kernel
def _set_norms(codes: Indices, columns: Array) -> None:
    for row in range(len(codes)):
        norm = np.int32(0)
        for column in range(columns.shape[1] - 4):
            norm = np.int32(norm + np.int32(columns[row, column]) * np.int32(columns[row, column]))
        codes[row, codes.shape[1] - 1] = norm


@kernel
def centre_rows(
    points: Array, centre: Floats, scale: float, clip: float, centred: Floats, norms: Floats
) -> None:
    for row in range(len(points)):
        for column in range(len(centre)):
            value = (points[row, column] - centre[column]) * scale
            centred[row, column] = smaller(larger(value, -clip), clip)
        norms[row] = _sum_of_squares(centred[row])


@reordering_helper
def _sum_of_squares(values: Floats) -> float:
    total = 0.0
    for column in range(len(values)):
        total += values[column] * values[column]
    return total


@kernel
def round_rows(values: Floats, factor: float, columns: Array) -> None:
    """Round to bytes around 128, and leave what the rounding took off in `values`."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            steps = smaller(larger(values[row, column] * factor, -128.0), 127.0)
            whole = np.rint(steps)
            values[row, column], columns[row, column] = steps - whole, np.int32(whole) + 128


def in_groups(space: Space, codes: Indices) -> Indices:
    """From (point, word) codes to (group, step, lane), in the order that `add_strip` loads."""
    rows, kind = len(rows_for(space)), f"i{4 * len(rows_for(space))}"
    padded = np.pad(codes, [(0, -len(codes) % LANES), (0, 0)]) if len(codes) % LANES else codes
    count, steps = len(padded) * rows // LANES, (codes.shape[1] - 1) // rows
    groups, norms = np.empty((count, steps + 1, LANES), np.int32), padded[:, -1]
    words = padded[:, :-1].view(kind).reshape(count, LANES // rows, steps)
    groups.view(kind)[:, :-1] = words.transpose(0, 2, 1)
    if SIGN_BITS:  # each product lacks 128 times the point's byte, and counts twice
        norms = norms - 256 * columns_of(padded).sum(axis=1, dtype=np.int32)
    groups[:, -1] = norms.reshape(-1, rows).repeat(rows, axis=0).reshape(count, LANES)
    return groups


def square_codes(space: Space, codes: Indices, groups: Indices, room: Array) -> Array:
    """The (point, point of the groups) squares, in `room`; exact until they are cast to float32."""
    rows = rows_for(space)
    width = len(groups) * LANES // len(rows)
    assert len(room) >= (len(codes) + SPARE_ROWS) * width
    _square_codes(space, rows, codes, groups, room_for_strip(rows, groups), room)
    return room[: len(codes) * width].reshape(len(codes), width)


def rows_for(space: Space) -> Rows:
    return TWO_ROWS if space.norm == SUM_OF_SQUARES and has_matrix_products() else ONE_ROW


def room_for_strip(rows: Rows, groups: Indices) -> Indices:
    return np.empty((groups.shape[1], VECTORS * len(rows), len(rows)), np.int32)


@kernel
def _square_codes(
    space: Space, rows: Rows, codes: Indices, groups: Indices, strip: Indices, squares: Array
) -> None:
    points = LANES // len(rows)
    width = len(groups) * points
    for first in range(0, len(codes), VECTORS * len(rows)):
        fill_strip(space, rows, codes, first, strip)
        for group in range(len(groups)):
            own, zero = groups[group], splat(np.int32(0))
            a, b, c, d = add_strip(space, rows, strip, own, (zero, zero, zero, zero))
            at, apart = first * width + group * points, len(rows) * width
            for vector, totals in enumerate((a, b, c, d)):
                singles = to_singles(finish_squares(space, rows, strip, own, vector, totals))
                store_rows(rows, squares, at + vector * apart, width, singles)


@helper
def fill_strip(space: Space, rows: Rows, codes: Indices, first: int, strip: Indices) -> None:
    """Lay some codes out as (step, row, word). The last code stands in for any beyond it."""
    steps, flipped = len(strip) - 1, SIGN_BITS if sums_squares(space) else 0
    for row in range(VECTORS * len(rows)):
        code = codes[min(first + row, len(codes) - 1)]
        for step in range(steps):
            for word in range(len(rows)):
                strip[step, row, word] = code[step * len(rows) + word] ^ flipped
        for word in range(len(rows)):
            strip[steps, row, word] = code[len(code) - 1]


@helper
def add_strip(space: Space, rows: Rows, strip: Indices, group: Indices, totals: Any) -> Any:
    """Add the terms of a strip and a group to four vectors. Under squares, they are products."""
    steps, size, (a, b, c, d) = len(strip) - 1, len(rows) * len(rows), totals
    for step in range(steps):
        theirs, at = load(group, step * LANES), step * VECTORS * size
        a = _grown(space, rows, a, load_repeated(rows, strip, at), theirs)
        b = _grown(space, rows, b, load_repeated(rows, strip, at + size), theirs)
        c = _grown(space, rows, c, load_repeated(rows, strip, at + 2 * size), theirs)
        d = _grown(space, rows, d, load_repeated(rows, strip, at + 3 * size), theirs)
    return a, b, c, d


@helper
def _grown(space: Space, rows: Rows, totals: Any, own: Any, theirs: Any) -> Any:
    if sums_squares(space):
        return add_byte_products(rows, totals, own, theirs)
    if is_chebyshev(space):
        return larger_bytes(totals, byte_steps(own, theirs))
    return add_byte_products(rows, totals, splat(np.int32(0x01010101)), byte_steps(own, theirs))


@helper
def finish_squares(
    space: Space, rows: Rows, strip: Indices, group: Indices, vector: int, totals: Any
) -> Any:
    """From one of the four vectors of terms to its squares."""
    steps = len(strip) - 1
    if sums_squares(space):
        own = load_repeated(rows, strip, (steps * VECTORS + vector) * len(rows) * len(rows))
        return own - totals + (load(group, steps * LANES) - totals)
    return largest_byte(totals) if is_chebyshev(space) else totals
