"""Rows as 64-bit words, so that copies can be found by comparing and hashing bytes."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.kernels.words import group_equal, hash_bands


def in_words(block: Array, dtype: np.dtype[Any]) -> Array:
    """Return the rows as `dtype`, zero-padded to 64-bit words. Equal values get equal bytes."""
    per_word = 8 // dtype.itemsize
    points = np.zeros((len(block), -(-block.shape[1] // per_word) * per_word), dtype)
    points[:, : block.shape[1]] = block
    if dtype.kind == "f":
        np.add(points, 0, out=points)  # -0.0 is 0.0
    return points


def number_distinct(points: Array) -> tuple[Ints, Ints]:
    """Group equal `in_words` points. Returns each point's group, and each group's first index."""
    table = np.zeros(2 << len(points).bit_length(), np.int32)
    numbers, firsts, hashes = (np.empty(len(points), np.int64) for _ in range(3))
    return numbers, firsts[: group_equal(points.view(np.int64), table, numbers, firsts, hashes)]


def hash_rows(points: Array) -> Ints:
    """Return a 64-bit hash of each point. The points must come from `in_words`."""
    words, hashes = points.view(np.int64), np.empty(len(points), np.int64)
    hash_bands(words, np.arange(len(words)), np.full(words.shape[1], -1), hashes)
    return hashes
