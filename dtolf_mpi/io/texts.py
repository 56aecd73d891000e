"""A column of text in which each cell costs only its own bytes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints, bytes_of

OBJECT_BYTES = 48  # that a cell takes as a Python object, besides its text


class Texts:
    """Cell i is `data[edges[i] : edges[i + 1]]`, normally UTF-8. This is Arrow's layout too.

    NumPy's own arrays of text would pad every cell to the longest.
    """

    def __init__(self, edges: Ints, data: Array) -> None:
        self.edges, self.data = edges - edges[0], data[edges[0] : edges[-1]]

    @staticmethod
    def of(cells: Iterable[Any]) -> "Texts":
        """Build from Python objects. None becomes empty, and other non-bytes go through `str`."""
        encoded = list(map(_encoded, cells))
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return Texts(_edges(lengths), np.frombuffer(b"".join(encoded), np.uint8))

    @staticmethod
    def of_array(values: Array) -> "Texts":
        """Build from an array of any dtype. A masked cell becomes empty."""
        if values.dtype.kind in "OUT":
            return Texts.of(values.tolist())
        padded = np.asarray(values).astype("S", copy=False)
        lengths = np.strings.str_len(padded) * ~getattr(values, "mask", np.False_)
        cells = bytes_of(padded).reshape(len(padded), padded.itemsize)
        return Texts(_edges(lengths), cells[np.arange(padded.itemsize) < lengths[:, None]])

    @staticmethod
    def concatenate(parts: Sequence["Texts"]) -> "Texts":
        lengths = np.concatenate([part.lengths for part in parts])
        return Texts(_edges(lengths), np.concatenate([part.data for part in parts]))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, rows: slice | Ints) -> "Texts":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return Texts(self.edges[start : stop + 1], self.data)
        return self.beginnings(rows, len(self.data))

    def beginnings(self, rows: Ints, most_bytes: int) -> "Texts":
        starts = self.edges[rows]
        lengths = np.minimum(self.edges[rows + 1] - starts, most_bytes)
        edges = _edges(lengths)
        places = np.repeat(starts - edges[:-1], lengths) + np.arange(edges[-1])
        return Texts(edges, self.data[places])

    def __array__(self, dtype: Any = object, copy: bool | None = None) -> Array:
        """Return `bytes` objects, or cells padded to a dtype like S12 that fits the longest."""
        if np.dtype(dtype).kind != "S":
            return np.array(self.tolist(), object)
        width = np.dtype(dtype).itemsize
        cells = np.zeros((len(self), width), np.uint8)
        cells[np.arange(width) < self.lengths[:, None]] = self.data
        return cells.view(dtype)[:, 0]

    def tolist(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:stop] for start, stop in pairwise(self.edges.tolist())]

    def decoded(self) -> list[str]:
        return [cell.decode(errors="replace") for cell in self.tolist()]

    def first_undecodable(self) -> int | None:
        """Return the index of the first cell that is not UTF-8, or None."""
        if self.data.max(initial=0) < 128:
            return None
        try:
            # With a space before each cell, no character can span two of them.
            np.insert(self.data, self.edges[:-1], ord(" ")).tobytes().decode()
        except UnicodeDecodeError as error:
            starts = self.edges + np.arange(len(self.edges))
            return int(np.searchsorted(starts, error.start, side="right")) - 1
        return None


def _edges(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def text_dtype(longest: int, mean: int) -> np.dtype[Any]:
    """Text is padded to one width, unless objects would take much less room."""
    return np.dtype(f"S{longest}" if longest <= 2 * mean + OBJECT_BYTES else object)


def _encoded(cell: Any) -> bytes:
    if isinstance(cell, bytes):
        return cell
    return b"" if cell is None else str(cell).encode(errors="replace")
