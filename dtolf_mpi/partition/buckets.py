"""Dealing locations into even buckets by a hash of their values, with copies merged."""

from collections import deque

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.kernels.words import group_equal
from dtolf_mpi.partition.locations import Locations, Members, group_rows
from dtolf_mpi.partition.share import Share


def buckets_per_rank(share: Share, largest_bytes: int) -> int:
    """Collective. Enough for every thread, and for a visitor to be small beside a rank's rows."""
    team = share.team
    threads, rows = int(team.reduce(team.threads, "MAX")), share.total_rows // team.size
    needed = -(-rows * share.columns * _storage(share).itemsize // largest_bytes)
    return max(needed, min(2 * threads, rows // 1024), min(team.size, 2))


def fill_buckets(share: Share, per_rank: int, first_row: int = 0) -> list[Locations]:
    """Collective. Empties `share`. Rows are numbered from `first_row`, and members ascend.

    Copies are merged before they travel too, so a pile moves one point for each block read.
    """
    team, dtype = share.team, _storage(share)
    outgoing = deque(share.numbered())
    share.blocks.clear()
    arrived: list[list[Locations]] = [[] for _ in range(per_rank)]
    rounds = team.monitor.steps = int(team.reduce(len(outgoing), "MAX"))
    for _ in range(rounds):
        row, block = outgoing.popleft() if outgoing else (0, np.empty((0, share.columns), dtype))
        rows = Members(np.arange(len(block)) + (first_row + row), np.arange(len(block) + 1))
        merged, hashes = merge_copies(Locations(in_words(block, dtype), rows))
        buckets = (hashes >> 32 & 0x7FFFFFFF) % (team.size * per_rank)
        for parts, part in zip(arrived, merged.send(team, buckets, per_rank), strict=True):
            parts.append(part)
        team.monitor.advance()

    def gather(parts: list[Locations]) -> Locations:
        joined = Locations.joined(parts)
        parts.clear()
        bucket, _ = merge_copies(joined)
        team.monitor.count("partitions", 1)
        team.monitor.count("locations", len(bucket.points))
        team.monitor.count("rows", len(bucket.members.rows))
        return bucket

    # Not on threads: each has its own heap, and could not reuse the memory that the parts free.
    return list(map(gather, arrived))


def in_words(block: Array, dtype: np.dtype[np.generic]) -> Array:
    """Rows whose bytes are equal where their values are, padded with zeros to 64-bit words."""
    per_word = 8 // dtype.itemsize
    points = np.zeros((len(block), -(-block.shape[1] // per_word) * per_word), dtype)
    points[:, : block.shape[1]] = block
    if dtype.kind == "f":
        np.add(points, 0, out=points)  # -0.0 is 0.0
    return points


def merge_copies(locations: Locations) -> tuple[Locations, Ints]:
    """Also returns a hash of each location. The points must be `in_words`."""
    points, members = locations
    table = np.zeros(2 << len(points).bit_length(), np.int32)
    groups, firsts, hashes = (np.empty(len(points), np.int64) for _ in range(3))
    count = group_equal(points.view(np.int64), table, groups, firsts, hashes)
    if count < len(points):
        members = group_rows(np.repeat(groups, members.sizes), members.rows, count)
        locations = Locations(points[firsts[:count]], members)
    return locations, hashes[:count]


def _storage(share: Share) -> np.dtype[np.generic]:
    """The smallest of the kernels' dtypes that holds the values. Only signatures are words."""
    if share.is_packed:
        return np.dtype(np.int64)
    if np.can_cast(share.dtype, np.uint8) and share.columns <= 2**15:  # its squares fit an int32
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(share.dtype, np.float32) else np.float64)
