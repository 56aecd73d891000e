"""The connected groups of some pairs of rows, in memory."""

import threading

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.kernels.groups import find_roots, unite_pairs
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.spill.budget import Budget

BYTES_A_ROW, _LEAST_BATCH = 160, 2**16


class Forest:
    """Its memory grows with the rows that are in a pair, and not with the pairs.

    Threads may share it. It refuses to outgrow any `budget`.
    """

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget, self._waiting, self._lock = budget, 0, threading.Lock()
        self._pairs = [(NO_INTS, NO_INTS)]  # the first is (rows, groups)

    def add(self, row_a: Ints, row_b: Ints) -> None:
        with self._lock:
            self._pairs.append((row_a, row_b))
            self._waiting += len(row_a)
            if self._waiting > max(len(self._pairs[0][0]) // 2, _LEAST_BATCH):
                self.groups()

    def groups(self) -> tuple[Ints, Ints]:
        """Return the paired rows in ascending order, and the first row of each one's group."""
        if self._waiting:
            ends = np.concatenate([pair[side] for side in (0, 1) for pair in self._pairs])
            rows, places = np.unique(ends, return_inverse=True)
            links = np.arange(len(rows))
            unite_pairs(places[: len(ends) // 2], places[len(ends) // 2 :], links)
            find_roots(links)
            self._pairs, self._waiting = [(rows, rows[links])], 0
            if self._budget:
                self._budget.require(len(rows) * BYTES_A_ROW, "joining so many groups")
        return self._pairs[0]
