"""Choosing the least candidates of 16 queries at once, with no branch on any square.

The choice rests on *keys*, the high 32 bits of the squares, and on *short keys*, 16 bits of a key's
difference from some base. Both keep the order of the squares but may tie. So they select a few
candidates too many at worst, and the float64 squares decide among those.
"""

from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices
from dtolf_mpi.kernels.jit import helper
from dtolf_mpi.kernels.lanes import (
    LANES,
    all_at_most,
    count_at_most,
    halved,
    larger,
    load,
    pair_shorts,
    shift_in_at_most,
    smaller,
    splat,
    store,
    to_keys,
    to_shorts,
    to_words,
    where_at_most,
)

ALL_PASSES = 32  # enough for `bisect` to finish

_LAST_KEY = 0x7FEFFFFF  # the key of UNBOUNDED
_DROPPED_BITS = 9  # so short keys tell squares apart from 2^-16 to 2^16 times the base
_FIRST_STEP = 2 ** (19 - _DROPPED_BITS)  # a factor of about 1.4 between squares
LEAST_SHORT, _LAST_SHORT = -(2**15), 2**15 - 1
_COUNTED_ROWS = 2**14  # at a time, so that a count fits 16 bits
_SPARE_ROWS = 96  # loops take whole groups of rows


class Candidates(NamedTuple):
    """Points that may be neighbours of a leaf's queries. Tables are (row, lane), flattened."""

    squares: Floats  # infinity where a lane has no candidate
    shorts: Array
    others: Indices  # their locations: (row, lane) too, or (row,) if all lanes share them
    shift: int  # the bits to drop from a position in `squares` to get that in `others`
    within: Indices  # (row // 32, lane): a bit for each candidate that was selected

    @staticmethod
    def empty(rows: int, share_rows: bool) -> "Candidates":
        places, shift = (rows + _SPARE_ROWS) * LANES, (LANES - 1).bit_length() * share_rows
        others, within = np.empty(rows * LANES >> shift, np.int32), np.empty(places // 32, np.int32)
        return Candidates(np.empty(places), np.empty(places, np.int16), others, shift, within)


@helper
def sort_in(squares: Floats, start: int, stop: int, best: Indices) -> Any:
    """Pass rows through a sorting chain that keeps the `best` keys. Returns the last of those.

    Each row costs time in proportion to their number, so this suits a small k.
    """
    places = len(best) // LANES
    if not start:
        for place in range(places):
            store(best, place * LANES, splat(np.int32(_LAST_KEY)))
    for row in range(start, stop, 2):  # a row past the end is blank, and changes nothing
        a, b = to_keys(load(squares, row * LANES)), to_keys(load(squares, (row + 1) * LANES))
        for place in range(min(places, row + 2)):
            held = load(best, place * LANES)
            held, a = smaller(held, a), larger(held, a)
            held, b = smaller(held, b), larger(held, b)
            store(best, place * LANES, held)
    return load(best, (places - 1) * LANES)


@helper
def short_keys(keys: Any, base: Any) -> Any:
    """Neither the keys nor the base may be negative."""
    return to_shorts(keys - base, _DROPPED_BITS)


@helper
def last_keys(shorts: Any, base: Any, bounds: Any) -> Any:
    """Return the largest key with each of these short keys, or else `bounds`, if that is less."""
    one = splat(np.int32(1))
    offsets = (to_words(shorts) + one) * splat(np.int32(1 << _DROPPED_BITS)) - one
    keys = base + smaller(offsets, larger(bounds, splat(np.int32(0))) - base)
    return where_at_most(splat(np.int16(_LAST_SHORT)), shorts, bounds, smaller(keys, bounds))


@helper
def bisect(shorts: Array, rows: int, wanted: int, high: Any, passes: int) -> Any:
    """Lower the short keys `high` until just `wanted` rows are at or below each, but for ties.

    A lane is lowered only to a key that has so many, so stopping after any pass is sound. This
    blanks the four rows after the last.
    """
    for row in range(rows, rows + 4):
        store(shorts, row * LANES, splat(np.int16(_LAST_SHORT)))
    one, enough, step = splat(np.int32(1)), splat(np.int32(wanted)), splat(np.int32(_FIRST_STEP))
    low, high = splat(np.int32(LEAST_SHORT)), to_words(high)
    probe = smaller(high, splat(np.int32(-_FIRST_STEP)))
    for _ in range(passes):
        counts = _count(shorts, rows, to_shorts(probe, 0))
        high = where_at_most(enough, counts, probe, high)
        low = where_at_most(counts, enough, smaller(probe + one, high), low)
        if all_at_most(high, low):
            break
        # The answer is mostly near the base, so the steps start small and grow.
        probe = larger(smaller(halved(low + high), probe + step), probe - step)
        step = smaller(step + step, splat(np.int32(2**16)))
    return to_shorts(high, 0)


@helper
def _count(shorts: Array, rows: int, limits: Any) -> Any:
    counts = splat(np.int32(0))
    for first in range(0, rows, _COUNTED_ROWS):
        even = odd = splat(np.int16(0))
        for row in range(first, min(first + _COUNTED_ROWS, rows), 4):
            even = count_at_most(even, load(shorts, row * LANES), limits)
            odd = count_at_most(odd, load(shorts, (row + 1) * LANES), limits)
            even = count_at_most(even, load(shorts, (row + 2) * LANES), limits)
            odd = count_at_most(odd, load(shorts, (row + 3) * LANES), limits)
        counts = counts + to_words(even + odd)
    return counts


@helper
def select(candidates: Candidates, rows: int, limits: Any) -> None:
    """Set the bits `within` of the short keys up to `limits`. Those past `rows` are not cleared."""
    for first in range(0, rows, 32):
        lower = upper = splat(np.int16(0))
        for row in range(first + 15, first - 1, -1):
            lower = shift_in_at_most(lower, load(candidates.shorts, row * LANES), limits)
            upper = shift_in_at_most(upper, load(candidates.shorts, (row + 16) * LANES), limits)
        store(candidates.within, first // 32 * LANES, pair_shorts(lower, upper))
