"""Rows as 64-bit words: finding equal ones, packing signatures, and counting where they differ."""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Indices, Ints
from dtolf_mpi.kernels.jit import helper, kernel, signed, unsigned
from dtolf_mpi.kernels.lanes import LANES, lane_count, load, splat, store
from dtolf_mpi.kernels.pairs import PairBuffer, record


class BandMasks(NamedTuple):
    """Masks of signature positions that select the pairs of one branch of the band join."""

    agree: Ints  # (word,): a pair is equal in all of these positions
    differ: Ints  # (band, word): and differs somewhere in each of these earlier bands


@helper
def _mix(state: int, word: int) -> int:
    bits = unsigned(state ^ word) * unsigned(0x2545F4914F6CDD1D)
    bits = (bits ^ bits >> unsigned(32)) * unsigned(0x369DEA0F31A53F85)
    return signed(bits ^ bits >> unsigned(29))


@kernel
def group_equal(words: Ints, table: Indices, groups: Ints, firsts: Ints, hashes: Ints) -> int:
    """Number the distinct rows as they appear, and return their count.

    `table` must be zeroed, and its size a power of two above the row count. `groups` gets each
    row's number, and `firsts` and `hashes` get each group's first row and hash.
    """
    for row in range(len(words)):
        state = 1
        for column in range(words.shape[1]):
            state = _mix(state, words[row, column])
        groups[row] = state
    count = 0
    for row in range(len(words)):
        slot = state = groups[row]
        while True:
            slot &= len(table) - 1
            group = table[slot] - 1
            if group < 0:
                group, table[slot], firsts[count], hashes[count] = count, count + 1, row, state
                count += 1
                break
            if hashes[group] == state:
                unequal = 0
                for column in range(words.shape[1]):
                    unequal |= words[row, column] ^ words[firsts[group], column]
                if not unequal:
                    break
            slot += 1
        groups[row] = group
    return count


@kernel
def project_rows(block: Floats, directions: Floats, products: Floats) -> None:
    """`block @ directions`, summed in column order: BLAS rounds differently for each block size.

    The last axis of `directions` and `products` is a multiple of LANES.
    """
    width = directions.shape[1]
    for row in range(len(block)):
        for lane in range(0, width, LANES):
            total = splat(0.0)
            for column in range(block.shape[1]):
                total = total + load(directions, column * width + lane) * splat(block[row, column])
            store(products, row * width + lane, total)


@kernel
def hash_bands(words: Ints, items: Ints, mask: Ints, keys: Ints) -> None:
    """Fill `keys` with a hash of the masked bits of each of `items`. `words` is (item, word)."""
    for number in range(len(items)):
        state = 1
        for word in range(len(mask)):
            state = _mix(state, words[unsigned(items[number]), word] & mask[word])
        keys[number] = state


@helper
def _differing(unequal: int, tops: int) -> int:
    """How many fields of a word are not zero. `tops` has the top bit of each field."""
    carried = signed(unsigned(unequal & ~tops) + unsigned(~tops))
    return lane_count((carried | unequal) & tops)


@kernel
def count_tile(rows: Ints, columns: Ints, tops: int, counts: Ints, tile: Array) -> None:
    """Count the positions in which (item, word) `rows` differ from (word, item) `columns`."""
    for row in range(len(rows)):
        _count_differences(rows[row], columns, 0, len(counts), tops, counts)
        for column in range(len(counts)):
            tile[row, column] = counts[column]


@kernel
def compare_runs(
    words: Ints,
    items: Ints,
    first_rows: Ints,
    runs: Ints,
    tops: int,
    path: BandMasks,
    wanted: tuple[int, int, int],
    counts: Ints,
    place: Ints,
    found: PairBuffer,
) -> int:
    """Record the pairs on `path` within each run, whose distance d has wanted[0] < d <= wanted[1].

    At wanted[1] itself, a pair needs a first row of at most wanted[2], or it would lose the tie.
    `words` is (word, item). A run (start, middle, stop) pairs the items before `middle` with those
    from `middle` on, or each item with every other if `middle` is `stop`. Returns the number of
    pairs recorded, and leaves in `place` the run and item at which to resume.
    """
    size, compared = 0, 0
    while place[0] < len(runs):
        start, middle, stop = runs[place[0], 0], runs[place[0], 1], runs[place[0], 2]
        for a in range(max(start, place[1]), middle):
            if size >= found.room or compared > 2**28:  # Python must get a turn for Ctrl-C
                place[1] = a
                return size
            first = a + 1 if middle == stop else middle
            compared += (stop - first) * len(words)
            for offset in range(first, stop, len(counts)):
                length = min(len(counts), stop - offset)
                if _count_differences(words[:, a], words, offset, length, tops, counts) > wanted[1]:
                    continue
                for b in range(offset, offset + length):
                    count = counts[b - offset]
                    most = wanted[1] - (min(first_rows[a], first_rows[b]) > wanted[2])
                    if wanted[0] < count <= most and _is_on(path, words, a, b):
                        size = record(found, size, items[a], items[b], np.float64(count))
        place[0] += 1
    return size


@helper
def _count_differences(
    signature: Ints, words: Ints, first: int, length: int, tops: int, counts: Ints
) -> int:
    """Put a signature's distances to `length` items from `first` in `counts`; return the least."""
    least = 0
    for word in range(len(words)):
        own, others, least = signature[word], words[word, first:], 1 << 62
        for b in range(length):
            counts[b] = (counts[b] if word else 0) + _differing(own ^ others[b], tops)
            least = min(least, counts[b])
    return least


@helper
def _is_on(path: BandMasks, words: Ints, a: int, b: int) -> bool:
    for word in range(len(words)):
        if (words[word, a] ^ words[word, b]) & path.agree[word]:  # their hashes only collided
            return False
    for band in range(len(path.differ)):
        unequal = 0
        for word in range(len(words)):
            unequal |= (words[word, a] ^ words[word, b]) & path.differ[band, word]
        if not unequal:
            return False
    return True
