"""Runs of records that wait on disk."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from dtolf_mpi.arrays import Array


class Runs:
    """The newest run stays in memory, and the rest in a file under TMPDIR that has no name."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.sizes: list[int] = []
        self._newest = np.empty(0, dtype)
        self._file: IO[bytes] | None = None

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def append(self, records: Array) -> None:
        if len(self._newest):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            try:
                self._file.write(self._newest.data)
                self._file.flush()
            except OSError as error:
                place = f"{tempfile.gettempdir()}; set TMPDIR to a larger disk"
                raise OSError(f"{error.strerror}: cannot keep the pairs found in {place}") from None
        self._newest = records
        self.sizes.append(len(records))

    def readers(self) -> list[Callable[[int], Array]]:
        """For each run, a function that returns its next so many records, or all that are left."""
        places = [0] * len(self.sizes)
        starts = np.cumsum([0, *self.sizes]).tolist()

        def read(run: int, count: int) -> Array:
            start, count = places[run], min(count, self.sizes[run] - places[run])
            places[run] += count
            if run == len(places) - 1 or not self._file:
                return self._newest[start : start + count]
            self._file.seek((starts[run] + start) * self._newest.itemsize)
            return np.frombuffer(self._file.read(count * self._newest.itemsize), self._newest.dtype)

        return [partial(read, run) for run in range(len(places))]
