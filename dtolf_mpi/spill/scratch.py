"""Scratch files, which have no names and so vanish with the process, and runs of records."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, bytes_of
from dtolf_mpi.spill.budget import Budget


class ScratchFile:
    """A nameless file that is created on first use. Threads may share it."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._descriptor, self._end = budget, -1, 0
        self._lock = threading.Lock()

    def reserve(self, size: int) -> int:
        """Reserve `size` bytes at the end of the file, and return their offset."""
        with self._lock, self._naming_the_folder():
            if self._descriptor < 0:
                file = tempfile.TemporaryFile(dir=self._budget.scratch)  # noqa: SIM115
                weakref.finalize(self, file.close)
                self._descriptor = file.fileno()
            self._end += size
            return self._end - size

    def append(self, array: Array) -> int:
        offset = self.reserve(array.nbytes)
        self.write(offset, [array])
        return offset

    def write(self, offset: int, arrays: list[Array]) -> None:
        with self._naming_the_folder():
            for data in map(bytes_of, arrays):
                self._budget.count_spilled(len(data))
                while len(data):
                    done = os.pwrite(self._descriptor, data.data, offset)
                    data, offset = data[done:], offset + done

    def read_into(self, offset: int, array: Array) -> Array:
        data = array.reshape(-1).view(np.uint8)
        with self._naming_the_folder():
            while len(data):
                if not (done := os.preadv(self._descriptor, [data.data], offset)):
                    raise OSError(0, "a file was cut short")
                data, offset = data[done:], offset + done
        return array

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self._budget.scratch
            raise OSError(f"cannot spill to {folder}: {error.strerror}; see --scratch") from None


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
