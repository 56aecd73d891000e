"""Random numbers addressed by item, so that any rank can make any row in any order."""

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.hashing import scramble
from dtolf_mpi.kernels import libm

_TILE_ITEMS = 256


def uniform(seed: int, stream: int, items: Ints, columns: int) -> Floats:
    """(item, column) values strictly between 0 and 1. Streams are independent."""
    keys = np.random.default_rng([seed, stream]).integers(2**63, size=columns)
    bits = scramble(scramble(items)[:, None] ^ keys.astype(np.uint64))
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52


def tiled(seed: int, items: Ints, places: Ints, sizes: Ints | int, columns: int) -> Floats:
    """Uniform values, of which the first two sweep a grid as `places` runs up to `sizes`.

    Items that follow each other then lie near each other, as the rows of a real map do.
    """
    values = uniform(seed, 0, items, max(columns, 2))
    side = np.maximum(np.floor(np.sqrt(sizes / _TILE_ITEMS)), 1)
    tile = np.floor(places / sizes * side * side)
    values[:, 0] = (tile // side + values[:, 0]) / side
    values[:, 1] = (tile % side + values[:, 1]) / side
    return values


def to_normal(values: Floats, columns: int) -> Floats:
    """Box and Muller's transform, on an even number of uniform columns."""
    radius, angle = np.sqrt(-2 * libm.log(values[:, ::2])), 2 * np.pi * values[:, 1::2]
    pairs = np.stack([radius * libm.cos(angle), radius * libm.sin(angle)], axis=2)
    return pairs.reshape(values.shape)[:, :columns]


def normal(seed: int, stream: int, items: Ints, columns: int) -> Floats:
    return to_normal(uniform(seed, stream, items, columns + columns % 2), columns)


def shuffled(seed: int, rows: Ints, total: int) -> Ints:
    """The items at `rows` of a random order: a Feistel network, repeated until in range."""
    half = np.uint64(max(1, ((total - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.default_rng([seed, 1]).integers(2**63, size=4).astype(np.uint64)
    items, pending = rows.astype(np.uint64), np.arange(len(rows))
    while len(pending):
        left, right = items[pending] >> half, items[pending] & mask
        for key in keys:
            left, right = right, left ^ (scramble(right ^ key) & mask)
        items[pending] = left << half | right
        pending = pending[items[pending] >= total]
    return items.astype(np.int64)
