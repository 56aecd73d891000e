"""NumPy's .npy files. They are read, not mapped: mapped pages would count against the budget."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError, unreadable
from dtolf_mpi.io.columns import plain_names
from dtolf_mpi.io.fields import FieldTable, record_fields
from dtolf_mpi.io.source import block_rows, is_real

_HEADER_BYTES = 2**18  # NumPy's own limit refuses records of more than some 500 members


class NpyTable:
    name, is_named, rereads, buffer_bytes = "", False, True, 0

    def __init__(self, path: Path) -> None:
        try:
            array = np.lib.format.open_memmap(path, "r", max_header_size=_HEADER_BYTES)
        except OSError as error:
            raise unreadable(path, error) from None
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged, or no .npy file of numbers: {error}") from None
        is_records = array.dtype.names and array.ndim == 1
        if not is_records and not (is_real(array.dtype) and array.ndim in (1, 2)):
            raise InputError(
                f"{path} is not a table of real numbers: it holds {array.dtype}, "
                f"of the shape {array.shape}"
            )
        self.path, self.dtype, self._offset = path, array.dtype, array.offset
        self.rows, self.columns = (*array.shape, 1)[:2]
        self.column_names = plain_names(self.columns)
        self._is_by_column = not array.flags.c_contiguous

    def files(self) -> list[Path]:
        return [self.path]

    def read(self, start: int, stop: int) -> Iterator[Array]:
        step = block_rows(self.columns)
        for first in range(start, stop, step):
            rows = min(step, stop - first)
            if self._is_by_column:
                starts = range(first, self.rows * self.columns, self.rows)
                yield np.ascontiguousarray(self._runs(starts, rows).T)
            else:
                starts = range(first * self.columns, first * self.columns + 1)
                yield self._runs(starts, rows * self.columns).reshape(rows, self.columns)

    def _runs(self, starts: range, length: int) -> Array:
        runs = np.empty((len(starts), length), self.dtype)
        try:
            with self.path.open("rb") as file:
                for start, run in zip(starts, runs, strict=True):
                    file.seek(self._offset + start * self.dtype.itemsize)
                    if file.readinto(run.view(np.uint8)) < run.nbytes:
                        raise InputError(f"{self.path} was cut short while it was read")
        except OSError as error:
            raise unreadable(self.path, error) from None
        return runs


def inspect_npy(path: Path) -> NpyTable | FieldTable:
    table = NpyTable(path)
    fields = [field for member in record_fields(table).values() for field in member]
    return FieldTable(path, "", table.rows, fields) if fields else table
