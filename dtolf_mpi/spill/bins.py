"""Rows that arrive in any order, and are taken out one bin at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.spill.budget import Budget
from dtolf_mpi.spill.packing import size_of
from dtolf_mpi.spill.scratch import ScratchFile

_PIECE_BYTES = 2**13  # per bin and run: large enough that Python's overhead is negligible


class Bins:
    """Rows grouped by bin. A row spans several arrays, shaped and typed like those in `empty`.

    Arrivals are sorted by bin in runs. A run that the budget has no room for is written whole, so
    the disk sees long writes however many bins there are.
    """

    def __init__(self, budget: Budget, count: int, empty: Sequence[Array]) -> None:
        self.sizes = np.zeros(count, np.int64)
        self._budget, self._empty, self._file = budget, empty, ScratchFile(budget)
        self._arrivals: list[Sequence[Array]] = []
        self._waiting, self._untaken = 0, set(range(count))
        self._pieces: list[list[list[Array]]] = [[] for _ in range(count)]
        self._runs: list[list[int]] = []  # per spilled run: file offsets of its edges and arrays

    def add(self, bins: Array, *arrays: Array) -> None:
        self._arrivals.append((bins, *arrays))
        self._waiting += size_of(list(arrays))
        run = self._budget.work // 6
        if not self._runs:
            run = min(run, len(self.sizes) * _PIECE_BYTES)
        if self._waiting >= run:
            self.flush()

    def flush(self) -> None:
        """Sort the pending rows into their bins. Call this after the last `add`."""
        if not self._arrivals:
            return
        bins, *arrays = (
            np.concatenate(parts) if len(parts) > 1 else parts[0]
            for parts in zip(*self._arrivals, strict=True)
        )
        self._arrivals, self._waiting = [], 0
        edges, arrays = sort_rows(bins, len(self.sizes), arrays)
        self.sizes += np.diff(edges)
        if self._budget.admit(size_of(arrays)):
            for number, rows in slices_of(edges):
                self._pieces[number].append([array[rows].copy() for array in arrays])
        else:
            self._runs.append([self._file.append(array) for array in (edges, *arrays)])

    def take(self, number: int) -> list[Array]:
        """Remove and return a bin's rows, in no set order. Any thread may take each bin, once."""
        arrays = [np.empty((self.sizes[number], *e.shape[1:]), e.dtype) for e in self._empty]
        filled = 0
        while self._pieces[number]:
            piece = self._pieces[number].pop()
            for array, part in zip(arrays, piece, strict=True):
                array[filled : filled + len(part)] = part
            filled += len(piece[0])
            self._budget.release(size_of(piece))
        for edges, *offsets in self._runs:
            start, stop = self._file.read_into(edges + 8 * number, np.empty(2, np.int64)).tolist()
            for array, offset in zip(arrays, offsets, strict=True):
                part = array[filled : filled + stop - start]
                self._file.read_into(offset + start * array.strides[0], part)
            filled += stop - start
        self._untaken.discard(number)
        if not self._untaken:
            self._file = ScratchFile(self._budget)  # frees the disk
        return arrays

    def __del__(self) -> None:
        self._budget.release(sum(size_of(piece) for pieces in self._pieces for piece in pieces))


def sort_rows(labels: Array, count: int, arrays: Sequence[Array]) -> tuple[Ints, list[Array]]:
    """Sort arrays stably by labels below `count`. Return each label's start, and the arrays."""
    small = labels.astype(np.min_scalar_type(count), copy=False)  # NumPy radix-sorts these
    order = None if (small[:-1] <= small[1:]).all() else np.argsort(small, kind="stable")
    edges = np.searchsorted(small, np.arange(count + 1, dtype=small.dtype), sorter=order)
    return edges, [array if order is None else array.take(order, axis=0) for array in arrays]


def slices_of(edges: Ints) -> Iterator[tuple[int, slice]]:
    """Yield (index, slice) for each non-empty range between consecutive edges."""
    for number in np.flatnonzero(np.diff(edges)).tolist():
        yield number, slice(edges[number], edges[number + 1])


def group_by(labels: Array, count: int) -> Iterator[tuple[int, Ints]]:
    """Yield (label, its positions in ascending order) for each label that occurs."""
    edges, (order,) = sort_rows(labels, count, [np.arange(len(labels))])
    return ((label, order[own]) for label, own in slices_of(edges))
