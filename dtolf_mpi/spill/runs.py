"""Runs of records that wait to be merged."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.scratch import ScratchFile


class Runs:
    """Runs of records, of which the newest stays in memory and the others are spilled."""

    def __init__(self, budget: Budget, dtype: np.dtype[Any]) -> None:
        self.sizes: list[int] = []
        self._newest, self._file = np.empty(0, dtype), ScratchFile(budget)

    def append(self, records: Array) -> None:
        if len(self._newest):
            self._file.append(self._newest)
        self._newest = records
        self.sizes.append(len(records))

    def readers(self) -> list[Callable[[int], Array]]:
        """Return a function for each run, which takes a count and returns up to that many more."""
        places = [0] * len(self.sizes)
        starts = np.cumsum([0, *self.sizes]).tolist()

        def read(run: int, count: int) -> Array:
            start, count = places[run], min(count, self.sizes[run] - places[run])
            places[run] += count
            if run == len(places) - 1:
                return self._newest[start : start + count]
            offset = (starts[run] + start) * self._newest.itemsize
            return self._file.read_into(offset, np.empty(count, self._newest.dtype))

        return [partial(read, run) for run in range(len(places))]
