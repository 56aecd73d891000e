"""Comparing the signatures of rows that collide in a hash table.

A table is a sorted array of *entries*: a hash of a band above `shift` bits, and a row below.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dtolf_mpi.arrays import Ints
from dtolf_mpi.kernels.jit import helper, kernel, unsigned
from dtolf_mpi.kernels.lanes import call_llvm, instruction, suffix_of
from dtolf_mpi.kernels.pairs import PairBuffer, record

PIECE_BITS = 256  # a signature is a whole number of pieces
_PIECE_WORDS = PIECE_BITS // 64


@instruction(lambda words, a, b: types.int64)
def _piece_distance(builder: Any, words: Any, a: Any, b: Any) -> Any:
    """The bits that differ between the pieces at two flat indexes."""
    piece, short = ir.VectorType(ir.IntType(8), PIECE_BITS // 8), ir.IntType(16)
    ends = (builder.bitcast(builder.gep(words, [at]), piece.as_pointer()) for at in (a, b))
    unequal = builder.xor(*(builder.load(end, align=8) for end in ends))
    counts = call_llvm(builder, f"llvm.ctpop.{suffix_of(unequal)}", piece, unequal)
    counts = builder.zext(counts, ir.VectorType(short, piece.count))
    total = call_llvm(builder, f"llvm.vector.reduce.add.{suffix_of(counts)}", short, counts)
    return builder.zext(total, ir.IntType(64))


@helper
def _distance(words: Ints, a: int, b: int, most: int) -> int:
    """The bits in which two rows differ, or a part of that count which is above `most`."""
    width = words.shape[1]
    count, word = _piece_distance(words, a * width, b * width), _PIECE_WORDS
    while word < width and count <= most:
        count += _piece_distance(words, a * width + word, b * width + word)
        word += _PIECE_WORDS
    return count


@helper
def _open_bucket(entries: Ints, start: int, shift: int) -> int:
    """Reduce the entries of the bucket at `start` to their rows. Returns where it stops."""
    key, stop = entries[start] >> shift, start
    while stop < len(entries) and entries[unsigned(stop)] >> shift == key:
        entries[unsigned(stop)] &= (1 << shift) - 1
        stop += 1
    return stop


@kernel
def link_collisions(words: Ints, entries: Ints, shift: int, most: int, leaders: Ints) -> int:
    """Find the groups that pairs within `most` bits form in each bucket, by breadth-first search.

    The rows that joined a group are left at the start of `entries`, and that group's first row in
    `leaders`. Returns their count. A row that has joined is sought no more, so a dense cluster
    takes linear time. Nor does a row search if it is so near the last one that did that, by the
    triangle inequality, it could reach no other. That serves two such clusters in one bucket.
    """
    start = size = searcher = gap = 0
    while start < len(entries):
        stop, reached, leader = _open_bucket(entries, start, shift), start, 0
        for place in range(start, stop):
            row = entries[unsigned(place)]
            if place == reached:
                reached, leader = reached + 1, row
            else:
                entries[unsigned(size)], leaders[unsigned(size)] = row, leader
                size += 1
                if reached == stop or _distance(words, row, searcher, gap) + most < gap:
                    continue
            searcher, gap = row, 64 * words.shape[1]  # no row that it leaves behind is nearer
            for later in range(reached, stop):
                other = entries[unsigned(later)]
                distance = _distance(words, row, other, most)
                if distance <= most:
                    entries[unsigned(later)], entries[reached] = entries[reached], other
                    reached += 1
                else:
                    gap = min(gap, distance)
        start = stop
    return size


@kernel
def nearest_collisions(
    words: Ints, entries: Ints, shift: int, rule: tuple[int, int, int], found: PairBuffer
) -> int:
    """Record the `found.room` nearest pairs of colliding rows, and some more. Returns how many.

    The `rule` has how many of the next rows of its bucket a row tries, the least distance that
    counts, and the first row of a second input or 0.
    """
    (window, least, first_b), start, size, most = rule, 0, 0, 64 * words.shape[1]
    while start < len(entries) and least <= most:
        stop, middle = _open_bucket(entries, start, shift), start
        while middle < stop and entries[middle] < first_b:
            middle += 1
        for place in range(start, middle if first_b else stop):
            row, first = entries[place], max(place + 1, middle)
            for later in range(first, min(first + window, stop)):
                distance = _distance(words, row, entries[unsigned(later)], most)
                if least <= distance <= most:
                    size = record(found, size, row, entries[later], np.float64(distance))
                    if size == len(found.a):
                        size, most = found.room, _keep_nearest(found, most) - 1
        start = stop
    return size


@helper
def _keep_nearest(found: PairBuffer, most: int) -> int:
    """Move the `room` nearest pairs of a full buffer to its start. Returns the last distance."""
    low, high, nearer = 0, most + 1, 0
    while low < high:  # by bisection, the least distance that has `room` pairs within it
        middle, within = (low + high) // 2, 0
        for distance in found.squares:
            within += distance <= middle
        if within < found.room:
            low, nearer = middle + 1, within
        else:
            high = middle
    size, ties = 0, found.room - nearer
    for pair in range(len(found.a)):
        distance = found.squares[pair]
        ties -= distance == low
        if distance < low or (distance == low and ties >= 0):
            size = record(found, size, found.a[pair], found.b[pair], distance)
    return low
