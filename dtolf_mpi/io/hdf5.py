"""One or several HDF5 files, read as a single table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.hdf5_table import inspect_table


class Hdf5Source:
    """The same dataset in each of `paths`, end to end. A file is open only while it is read."""

    def __init__(
        self, paths: Sequence[Path], dataset: str | None, chosen: Sequence[int] | None = None
    ) -> None:
        self._tables = [inspect_table(path, dataset) for path in paths]
        first = self._tables[0]
        for table in self._tables:
            if table.name != first.name:
                raise InputError(
                    f"{table.path} holds {table.name!r}, but {first.path} holds {first.name!r}; "
                    "inputs must have their table under one name"
                )
            if table.columns != first.columns:
                raise InputError(
                    f"{table.path} has {table.columns} columns, "
                    f"but {first.path} has {first.columns}"
                )
        self._chosen = list(chosen or range(first.columns))
        for column in self._chosen:
            if column >= first.columns:
                raise InputError(
                    f"{first.path} has no column {column}: its columns are 0 to {first.columns - 1}"
                )
        self._starts = np.cumsum([0] + [table.rows for table in self._tables]).tolist()
        self.rows: int = self._starts[-1]
        self.columns = len(self._chosen)
        self.dtype = np.result_type(*{table.dtype for table in self._tables})
        self.dataset = first.name
        self.column_names = [f"x{column}" for column in self._chosen]
        self.files = [path for table in self._tables for path in table.files()]
        if not self.rows or not self.columns:
            lacking = "columns" if self.rows else "rows"
            raise InputError(f"dataset '{first.name}' in {first.path} has no {lacking}")

    def read(self, start: int, stop: int) -> Iterator[Array]:
        for table, first in zip(self._tables, self._starts, strict=False):
            whole = self._chosen == list(range(table.columns))
            for block in table.read(max(start - first, 0), min(stop - first, table.rows)):
                yield block if whole else block[:, self._chosen]

    def locate(self, row: int, column: int) -> str:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        path, own_row = self._tables[number].path, row - self._starts[number]
        return f"{path}, column {self._chosen[column]}, row {own_row}"
