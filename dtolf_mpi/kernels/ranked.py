"""Each point's manhattan distance of a given rank, among its distances to a few fixed targets.

Float32 estimates of all the distances leave a few candidates, and the float64 sum in column order
decides among those. An estimate is kept as a *key*, its leading 16 bits, which ascend with it. The
rank is approached by counting keys, which vectorises, whereas a heap would branch on every one.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from dtolf_mpi.arrays import Array, Flags, Floats, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import (
    LANES,
    absolute,
    first_lane,
    instruction,
    load,
    splat,
    vector_of,
    without_first,
)
from dtolf_mpi.kernels.lists import offer

_TILE = 4  # points that share each load of the targets
_LARGEST = 2.0**100  # estimates are trusted below this, far from where float32 overflows
_SHIFT = 15  # from the bits of an estimate to its key; the sign is always 0
_LAST_KEY = 2**16 - 1
_FIRST_STEP = 32  # between keys; 256 doubles an estimate
_FEW = 8  # candidates, for which one more count would cost more than it saves


class Targets(NamedTuple):
    """At most 2^15 points, since keys are counted in 16 bits."""

    exact: Floats  # (target, column)
    panels: Array  # the same in float32, as (panel, column, lane); spare lanes are infinite


class _Scratch(NamedTuple):
    tile: Array  # (column, _TILE): points in float32
    keys: Array  # (_TILE, target)
    flags: Flags  # (target,): whether it is a candidate
    words: Ints  # the same memory, to test eight flags at once
    heap: Floats  # (rank + 1,)


def as_targets(points: Floats) -> Targets:
    padded = np.full((len(points) + -len(points) % LANES, points.shape[1]), np.inf, np.float32)
    with np.errstate(over="ignore"):  # a target that overflows is farther than any trusted estimate
        padded[: len(points)] = points
    return Targets(points, padded.reshape(-1, LANES, points.shape[1]).transpose(0, 2, 1).copy())


def ranked_distances(points: Floats, targets: Targets, rank: int) -> Floats:
    """Return each point's distance of this rank, counted from 0. All distances must be finite."""
    scores, width = np.empty(len(points)), len(targets.panels) * LANES
    tile, keys = np.empty((points.shape[1], _TILE), np.float32), np.empty((_TILE, width), np.uint16)
    flags = np.zeros(width, np.bool_)
    scratch = _Scratch(tile, keys, flags, flags.view(np.int64), np.empty(rank + 1))
    fill_ranked(points, targets, rank, scratch, scores)
    return scores


@kernel
def fill_ranked(
    points: Floats, targets: Targets, rank: int, scratch: _Scratch, scores: Floats
) -> None:
    guess = _key_of(1.0)
    for row in range(len(points)):
        if row % _TILE == 0:
            _estimate(points[row : row + _TILE], targets.panels, scratch.tile, scratch.keys)
        point, keys = points[row], scratch.keys[row % _TILE]
        low, high = _bracket(keys, rank, guess)
        guess = (low + high + 1) // 2
        low, high = _widened(point, low, high)
        nearer = _flag_between(keys[: len(targets.exact)], low, high, scratch.flags)
        scores[row] = _decide(point, targets.exact, scratch.words, scratch.heap[nearer:])


@helper
def _estimate(points: Floats, panels: Array, tile: Array, keys: Array) -> None:
    """Fill in the keys of up to four points."""
    columns, width = len(tile), keys.shape[1]
    for row in range(_TILE):
        for column in range(columns):
            tile[column, row] = points[min(row, len(points) - 1), column]
    for place in range(0, width, LANES):
        a = b = c = d = splat(np.float32(0))
        for column in range(columns):
            targets = load(panels, place * columns + column * LANES)
            a = a + absolute(targets - splat(tile[column, 0]))
            b = b + absolute(targets - splat(tile[column, 1]))
            c = c + absolute(targets - splat(tile[column, 2]))
            d = d + absolute(targets - splat(tile[column, 3]))
        _store_keys(keys, place, a)
        _store_keys(keys, place + width, b)
        _store_keys(keys, place + 2 * width, c)
        _store_keys(keys, place + 3 * width, d)


@helper
def _bracket(keys: Array, rank: int, guess: int) -> tuple[int, int]:
    """Return close keys with low <= the key of this rank <= high. The guess only saves time."""
    low, high, below, through, step = 0, _LAST_KEY, 0, len(keys), _FIRST_STEP
    while through - below > _FEW and low < high:
        count = np.uint16(0)
        for place in range(len(keys)):
            count = np.uint16(count + (keys[place] <= np.uint16(guess)))
        if count > rank:
            high, through = guess, signed(count)
            guess = max(high - step, (low + high) // 2)
        else:
            low, below = guess + 1, signed(count)
            guess = min(low + step, (low + high) // 2)
        step *= 2
    return low, high


@helper
def _widened(point: Floats, low: int, high: int) -> tuple[int, int]:
    """Widen a bracket until no target outside it can have the distance of the rank.

    Rounding the values to float32 moves a distance d by at most 2^-24 (2 |point| + d), since no
    target is longer than |point| + d. The differences and their sum add 2^-24 d for each column,
    and underflow adds 2^-149. The margin exceeds twice all that: once for the target of the rank,
    and once for another. So one outside is strictly nearer or farther, and no tie is split.
    """
    ceiling, length = _value_of(high + 1), 0.0
    for column in range(len(point)):
        length += abs(point[column])
    if not ceiling + length < _LARGEST:  # the last keys are those of infinity and NaN
        return 0, _LAST_KEY
    margin = 2.0**-22 * (2 * length + (len(point) + 2) * (ceiling + 2.0**-100))
    return _key_of(max(_value_of(low) - margin, 0.0)), _key_of(ceiling + margin)


@helper
def _flag_between(keys: Array, low: int, high: int, flags: Flags) -> int:
    """Flag the keys from `low` to `high`, and return how many are lower."""
    lower = np.uint16(0)
    for place in range(len(keys)):
        lower = np.uint16(lower + (keys[place] < np.uint16(low)))
        flags[place] = np.uint16(keys[place] - np.uint16(low)) <= np.uint16(high - low)
    return signed(lower)


@helper
def _decide(point: Floats, targets: Floats, words: Ints, heap: Floats) -> float:
    """Keep the least exact distances of the flagged targets, and return the last that fits."""
    for place in range(len(heap)):
        heap[place] = np.inf
    for word in range(len(words)):
        flags = words[word]
        while flags:
            target, total = targets[unsigned(8 * word + first_lane(flags) // 8)], 0.0
            for column in range(len(point)):
                total += abs(point[column] - target[column])
            offer(heap, total)
            flags = without_first(flags)
    return heap[0]


@helper
def _key_of(value: float) -> int:
    return signed(np.float32(value).view(np.int32)) >> _SHIFT


@helper
def _value_of(key: int) -> float:
    """The least estimate that has this key. It is NaN for the last keys, and beyond."""
    return np.float64(np.int32(min(key, _LAST_KEY) << _SHIFT).view(np.float32))


@instruction(lambda keys, position, estimates: types.none)
def _store_keys(builder: Any, keys: Any, position: Any, estimates: Any) -> None:
    bits = builder.bitcast(estimates, vector_of(ir.IntType(32)))
    shifted = builder.lshr(bits, ir.Constant(bits.type, _SHIFT))
    lanes = builder.trunc(shifted, vector_of(ir.IntType(16)))
    builder.store(lanes, builder.bitcast(builder.gep(keys, [position]), lanes.type.as_pointer()), 2)
