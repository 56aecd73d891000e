"""The rows that stay, as every format's writer gets them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array, Flags
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import StoredArray, read_slices
from dtolf_mpi.io.reader import Chunk, Reader

PLAIN_NAME = "points"  # of a plain array, in a format that needs one
_RUN_BYTES = 2**16  # a run of rows of this size is faster to write by itself than to copy

T = TypeVar("T")
Imap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]  # `map`, on threads


class Kept(NamedTuple):
    """Which of an input's `total` rows stay. They are `count` in number."""

    total: int
    count: int  # type: ignore[assignment]
    flags: Callable[[int, int], Flags]  # for the rows from a start to a stop
    imap: Imap

    def of(self, chunks: Iterable[Chunk], select: Callable[[Any, Flags], T]) -> Iterator[T]:
        """Yield `select(what a chunk loads, its flags)` for all of an input's chunks, in order."""

        def flagged() -> Iterator[tuple[Chunk, Flags]]:
            row = 0
            for chunk in chunks:
                first, row = row, row + (chunk.rows or 0)
                if row <= self.total:
                    yield chunk, self.flags(first, row)
            if row != self.total:
                raise InputError(
                    f"the input had {self.total:,} rows, but has {row:,} when all its columns are "
                    "read; look for stray quotes, and for comments between the rows"
                )

        return self.imap(lambda pair: select(pair[0].load()[0], pair[1]), flagged())

    def of_arrays(self, arrays: Sequence[StoredArray]) -> Iterator[Any]:
        """Yield the rows that stay of arrays that follow one another."""
        chunks = (
            chunk
            for array in arrays
            for chunk in read_slices([array], 0, array.shape[0], lambda own, _: [*own.values()])
        )
        return chain.from_iterable(self.of(chunks, selected))


Copier = Callable[[Path, Kept], None]  # writes to a draft


class Tables(NamedTuple):
    """The rows that stay, as Arrow tables of one schema. `each` reads them anew."""

    schema: Any
    rows: int
    each: Callable[[], Iterator[Any]]
    imap: Imap
    unnamed: int  # how many of the first columns are those of a plain array
    is_from_csv: bool
    like: Reader  # the input's first


def selected(values: Any, flags: Flags, axis: int = 0) -> list[Array]:
    """Return the rows of an array, or of LAS points, whose flags are set, in one piece or more."""
    if not isinstance(values, np.ndarray):
        return [values if flags.all() else values[flags]]
    removed = np.flatnonzero(~flags)
    if axis or len(removed) * _RUN_BYTES > values.nbytes:
        return [values.compress(flags, axis)]
    return [values[gap + 1 : end] for gap, end in pairwise([-1, *removed.tolist(), len(values)])]
