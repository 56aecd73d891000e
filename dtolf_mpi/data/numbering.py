"""A job numbers its rows without gaps. Results give the input's numbers, which count every row."""

import numpy as np

from dtolf_mpi.arrays import Flags, Ints

BYTES_A_DROPPED_ROW = 48  # while two numberings are merged


class Numbering:
    def __init__(self, dropped: Ints | None = None) -> None:
        self.dropped = np.empty(0, np.int64) if dropped is None else dropped  # ascending
        self._kept_before = self.dropped - np.arange(len(self.dropped))

    def reported(self, rows: Ints) -> Ints:
        """This keeps their order, and so the order of ties in a result."""
        if not len(self.dropped):
            return rows
        return rows + np.searchsorted(self._kept_before, rows, side="right")

    def kept_before(self, reported: Ints) -> Ints:
        """How many of the job's rows come before each of these rows of the input."""
        return reported - self.dropped.searchsorted(reported)

    def without(self, rows: Ints) -> "Numbering":
        """After dropping these of the job's rows too."""
        return Numbering(np.sort(np.concatenate([self.dropped, self.reported(rows)])))

    def are_kept(self, start: int, stop: int) -> Flags:
        """Of a range of the input's rows."""
        low, high = self.dropped.searchsorted([start, stop])
        kept = np.ones(stop - start, np.bool_)
        kept[self.dropped[low:high] - start] = False
        return kept
