"""How many rows have which score. A bin is the floats that share their top 20 bits."""

import threading

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.parallel.team import Team

_LOW_BITS = 44


def count_scores(scores: Floats, copies: Ints) -> tuple[Ints, Ints]:
    """The bins that hold any of these scores, which are not negative, and the rows in each."""
    return _summed(scores.view(np.int64) >> _LOW_BITS, copies)


def _summed(bins: Ints, counts: Ints) -> tuple[Ints, Ints]:
    first = bins.min(initial=2**20)
    totals = np.bincount(bins - first, counts).astype(np.int64)
    return np.flatnonzero(totals) + first, totals[totals > 0]


class Histogram:
    """One rank's counts. Threads may share it."""

    def __init__(self) -> None:
        self.counted, self._lock = (np.empty(0, np.int64),) * 2, threading.Lock()

    def add(self, bins: Ints, counts: Ints) -> None:
        with self._lock:
            self.counted = _summed(*np.hstack([self.counted, (bins, counts)]))

    def reduce(self, team: Team) -> tuple[Floats, Ints]:
        """Collective. The lower edges of the bins that hold any score, and their counts."""
        bins, counts = _summed(*np.hstack(team.allgather(self.counted)))
        return (bins << _LOW_BITS).view(np.float64), counts
