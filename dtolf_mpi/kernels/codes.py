"""Squares between points that were rounded to one byte per column, a tile of pairs at a time.

A point's *code* is 32-bit words of four columns each, and then one word with its squared norm.
"""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Indices
from dtolf_mpi.kernels.bytewise import (
    add_byte_products,
    byte_steps,
    larger_bytes,
    largest_byte,
    to_singles,
)
from dtolf_mpi.kernels.jit import helper, kernel
from dtolf_mpi.kernels.lanes import LANES, load, splat, store
from dtolf_mpi.kernels.space import Space, is_chebyshev, sums_squares

MOST_COLUMNS = 2**14  # so that every sum fits in 32 bits


@kernel
def square_codes(space: Space, rows: Indices, groups: Indices, squares: Array) -> None:
    """Fill `squares` for (row, word) by (group, word, lane) codes; exact until cast to float32."""
    words, last = rows.shape[1] - 1, len(rows) - 1
    for a in range(0, len(rows), 4):  # four rows at a time fill the registers
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for group in range(len(groups)):
            codes = groups[group]
            of_a = of_b = of_c = of_d = splat(np.int32(0))
            for word in range(words):
                theirs = load(codes, word * LANES)
                of_a = _grown(space, of_a, splat(rows[a, word]), theirs)
                of_b = _grown(space, of_b, splat(rows[b, word]), theirs)
                of_c = _grown(space, of_c, splat(rows[c, word]), theirs)
                of_d = _grown(space, of_d, splat(rows[d, word]), theirs)
            norms = load(codes, words * LANES)
            store(squares[a], group * LANES, _square(space, of_a, rows[a, words], norms))
            store(squares[b], group * LANES, _square(space, of_b, rows[b, words], norms))
            store(squares[c], group * LANES, _square(space, of_c, rows[c, words], norms))
            store(squares[d], group * LANES, _square(space, of_d, rows[d, words], norms))


@helper
def _grown(space: Space, totals: Any, own: Any, theirs: Any) -> Any:
    if sums_squares(space):
        return add_byte_products(totals, own, theirs)
    if is_chebyshev(space):
        return larger_bytes(totals, byte_steps(own, theirs))
    return add_byte_products(totals, byte_steps(own, theirs), splat(np.int32(0x01010101)))


@helper
def _square(space: Space, totals: Any, norm: int, norms: Any) -> Any:
    if sums_squares(space):
        return to_singles(splat(norm) - totals + (norms - totals))
    return to_singles(largest_byte(totals) if is_chebyshev(space) else totals)
