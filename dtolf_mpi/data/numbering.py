"""Mapping a job's row numbers, which skip dropped rows, to the input's, which results report."""

import numpy as np

from dtolf_mpi.arrays import Flags, Ints

BYTES_A_DROPPED_ROW = 48  # while two numberings are merged


class Numbering:
    def __init__(self, dropped: Ints | None = None) -> None:
        self.dropped = np.empty(0, np.int64) if dropped is None else dropped  # ascending
        self._kept_before = self.dropped - np.arange(len(self.dropped))

    def reported(self, rows: Ints) -> Ints:
        """Convert the job's row numbers to the input's. This keeps the order of ties."""
        if not len(self.dropped):
            return rows
        return rows + np.searchsorted(self._kept_before, rows, side="right")

    def kept_before(self, reported: Ints) -> Ints:
        """Count the job's rows that come before each of these rows of the input."""
        return reported - self.dropped.searchsorted(reported)

    def without(self, rows: Ints) -> "Numbering":
        """Return the numbering after these rows, given by the job's numbers, are dropped too."""
        return Numbering(np.sort(np.concatenate([self.dropped, self.reported(rows)])))

    def are_kept(self, start: int, stop: int) -> Flags:
        """Return a mask of which of the input's rows from `start` to `stop` are not dropped."""
        low, high = self.dropped.searchsorted([start, stop])
        kept = np.ones(stop - start, np.bool_)
        kept[self.dropped[low:high] - start] = False
        return kept
