"""Rows as 64-bit words, which are equal where the values are, and their hashes."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.kernels.words import group_equal, hash_bands


def in_words(block: Array, dtype: np.dtype[Any]) -> Array:
    """Rows whose bytes are equal where their values are, padded with zeros to 64-bit words."""
    per_word = 8 // dtype.itemsize
    points = np.zeros((len(block), -(-block.shape[1] // per_word) * per_word), dtype)
    points[:, : block.shape[1]] = block
    if dtype.kind == "f":
        np.add(points, 0, out=points)  # -0.0 is 0.0
    return points


def number_distinct(points: Array) -> tuple[Ints, Ints]:
    """Number distinct points `in_words` as they appear. Also returns where each first does."""
    table = np.zeros(2 << len(points).bit_length(), np.int32)
    numbers, firsts, hashes = (np.empty(len(points), np.int64) for _ in range(3))
    return numbers, firsts[: group_equal(points.view(np.int64), table, numbers, firsts, hashes)]


def hash_rows(points: Array) -> Ints:
    """The points must be `in_words`."""
    words, hashes = points.view(np.int64), np.empty(len(points), np.int64)
    hash_bands(words, np.arange(len(words)), np.full(words.shape[1], -1), hashes)
    return hashes
