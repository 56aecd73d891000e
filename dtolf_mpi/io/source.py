"""What the pipeline needs of an input, and that interface over an array in memory."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import HEAD_ROWS, distinct_names, judge_table, listing, plain_names

_BLOCK_VALUES = 2**19


class Source(Protocol):
    rows: int
    columns: int
    dtype: np.dtype[Any]  # holds the values of every block
    rereads: bool  # whether reading rows again is as cheap as spilling them
    buffer_bytes: int  # the memory that reading takes, beyond a few blocks

    def read(self, start: int, stop: int) -> Iterator[Array]:
        """Yield these rows in order, as (row, column) blocks of any real dtype."""

    def locate(self, row: int, column: int) -> str:
        """Name a cell so that the user can find it."""


def block_rows(columns: int) -> int:
    """How many rows to handle at a time: enough to hide Python, few enough to stay in cache."""
    return max(1, _BLOCK_VALUES // columns)


def common_dtype(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """A long double counts as the float64 that it is read as."""
    dtype = np.result_type(*set(dtypes))
    return np.dtype(np.float64) if dtype.kind == "f" and dtype.itemsize > 8 else dtype


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf"


def _are_large_integers(points: ArrayLike, array: Array) -> bool:
    """NumPy reads a list of 64-bit hashes as floats, which would lose their low bits."""
    if not isinstance(points, list | tuple) or not array.max(initial=0) >= 2.0**63:
        return False
    return all(isinstance(value, int) and value >= 0 for value in np.array(points, object).flat)


def _frame_values(frame: Any) -> Array:
    """pandas' own types, which allow for missing values, have a `kind` too."""
    others = [f"{name!r} ({dtype})" for name, dtype in frame.dtypes.items() if not is_real(dtype)]
    if others:
        raise InputError(
            f"these columns are not numbers: {listing(others)}; "
            "pass only the coordinates, as in frame[['x', 'y']]"
        )
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes}
    is_numpy = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
    if not is_numpy and frame.isna().any(axis=None):
        return frame.to_numpy(np.float64, na_value=np.nan)
    is_known = dtypes and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    return frame.to_numpy(common_dtype(dtypes) if is_known else np.float64)


def in_blocks(pieces: Iterable[Array], sizes: Iterable[int]) -> Iterator[Array]:
    """The same rows in blocks of these sizes. The pieces must have enough of them."""
    waiting, rest = iter(pieces), np.empty(0)
    for size in sizes:
        parts = []
        while size:
            rest = rest if len(rest) else next(waiting)
            parts.append(rest[:size])
            rest, size = rest[size:], size - len(parts[-1])
        yield parts[0] if len(parts) == 1 else np.concatenate(parts or [rest[:0]])


class ArraySource:
    """A (row, column) array or DataFrame, or a flat array taken as a single column."""

    rereads, buffer_bytes = True, 0

    def __init__(self, points: ArrayLike) -> None:
        labels = getattr(points, "columns", None) if hasattr(points, "iloc") else None
        if labels is not None:
            points = _frame_values(points)
        try:
            array = np.asanyarray(points)
            if array.dtype.kind == "f" and _are_large_integers(points, array):
                array = np.array(points, np.uint64)
            if array.dtype == object or np.ma.is_masked(array):
                array = np.ma.filled(array.astype(np.float64), np.nan)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"points must be a table of real numbers: {error}") from None
        if not is_real(array.dtype):
            raise InputError(f"points must be real numbers, not {array.dtype}")
        if array.ndim not in (1, 2):
            raise InputError(f"points must have the shape (rows, columns), not {array.shape}")
        self._array = np.asarray(array[:, None] if array.ndim == 1 else array)
        self.rows, self.columns = self._array.shape
        self.dtype = common_dtype([array.dtype])
        self.is_named = labels is not None and any(isinstance(label, str) for label in labels)
        self.column_names = plain_names(self.columns)
        if labels is not None and self.is_named:
            self.column_names = distinct_names(map(str, labels))

    def refuse_ids(self) -> None:
        """A frame is used whole, so one that plainly holds ids, labels or a counter is refused."""
        if not self.is_named:
            return
        head = self._array[:HEAD_ROWS].astype(np.float64).T
        for column, verdict in judge_table(self.column_names, dict(enumerate(head))).items():
            message = (
                f"the column {self.column_names[column]!r} ({verdict.reason}) would be a "
                "coordinate; drop it, or pass frame.to_numpy() to use every column"
            )
            if verdict.is_sure or "counter" in verdict.reason:
                raise InputError(message)
            warnings.warn(message, stacklevel=4)

    def read(self, start: int, stop: int) -> Iterator[Array]:
        yield self._array[start:stop]

    def locate(self, row: int, column: int) -> str:
        return f"column {repr(self.column_names[column]) if self.is_named else column}, row {row}"
