"""Piles: locations with enough copies to overfill a partition. Most copies are never sent."""

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Flags, Ints
from dtolf_mpi.data.words import hash_rows, in_words
from dtolf_mpi.spill.bins import group_by


def find_piles(sample: Array, least: int) -> tuple[Array, Flags]:
    """Return the locations seen max(`least`, 8) times or more, and a mask of the rows to keep.

    The mask keeps every row of the sample except the later copies of those locations.
    """
    hashes = hash_rows(in_words(sample, sample.dtype))
    ordered, least = np.sort(hashes), max(least, 8)
    repeated = np.unique(ordered[least - 1 :][ordered[least - 1 :] == ordered[: 1 - least]])
    is_kept = ~np.isin(hashes, repeated)
    copies = np.flatnonzero(~is_kept)
    firsts = copies[np.unique(hashes[copies], return_index=True)[1]]
    is_kept[firsts] = True
    return sample[firsts], is_kept


class Piles:
    """Counts each pile's rows, given in ascending order, and passes the first `max_copies_sent`."""

    def __init__(self, points: Array, max_copies_sent: int) -> None:
        self._max_copies_sent, self._words = max_copies_sent, in_words(points, points.dtype)
        self.seen = np.zeros(len(points), np.int64)
        self.first_rows = np.full(len(points), NO_ROW)
        hashes = hash_rows(self._words) if len(points) else self.seen
        self._order, self._hashes = np.argsort(hashes, kind="stable"), np.sort(hashes)

    @property
    def left_behind(self) -> Ints:
        return np.maximum(self.seen - self._max_copies_sent, 0)

    def find(self, block: Array) -> tuple[Ints, Ints]:
        """Return the positions of the block's rows that belong to a pile, and the pile of each."""
        if not len(self.seen):
            return self.seen, self.seen
        words = in_words(block, self._words.dtype)
        hashes = hash_rows(words)
        places = np.searchsorted(self._hashes[:-1], hashes)
        positions = np.flatnonzero(self._hashes[places] == hashes)
        piles = self._order[places[positions]]
        unequal = words.take(positions, axis=0) != self._words.take(piles, axis=0)
        if unequal.any():  # the hashes collide
            return positions[~unequal.any(axis=1)], piles[~unequal.any(axis=1)]
        return positions, piles

    def thin(self, rows: Ints, block: Array) -> tuple[Ints, Array, tuple[Ints, Ints]]:
        """Return the rows to send, their values, and (rows, piles) for every copy of a pile."""
        positions, piles = self.find(block)
        copies = rows[positions], piles
        if len(piles):
            goes = np.ones(len(rows), np.bool_)
            for pile, places in group_by(piles, len(self.seen)):
                own = positions[places]
                goes[own[max(self._max_copies_sent - self.seen[pile], 0) :]] = False
                self.first_rows[pile] = min(self.first_rows[pile], rows[own[0]])
                self.seen[pile] += len(own)
            rows, block = rows[goes], block[goes]
        return rows, block, copies
