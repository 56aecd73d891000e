"""The chosen columns of one or several tables, end to end."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.fields import TEXT, FieldTable
from dtolf_mpi.io.hdf5_table import Table
from dtolf_mpi.io.npy_table import NpyTable
from dtolf_mpi.io.numbering import Numbering
from dtolf_mpi.io.parquet_table import ParquetTable
from dtolf_mpi.io.source import common_dtype
from dtolf_mpi.io.store import Store, StoredIds

MISSING_VALUE = "the value is NaN, or missing; --missing drop leaves out such rows"

AnyTable = Table | NpyTable | FieldTable | ParquetTable | Store


def first_missing(block: Array) -> list[int] | None:
    """Its row and column."""
    if block.dtype.kind == "f" and np.isnan(block.min(initial=0)):
        return np.argwhere(np.isnan(block))[0].tolist()
    return None


class Part:
    """Some columns of one table."""

    def __init__(self, table: AnyTable | StoredIds, chosen: list[int], is_id: bool = False) -> None:
        self.table, self.chosen = table, chosen
        self.is_whole = chosen == list(range(table.columns))
        self.dtype: np.dtype[Any]
        if isinstance(table, ParquetTable):
            self.dtype = table.id_dtype(chosen[0]) if is_id else table.dtype_of(chosen)
            self.buffer_bytes = table.buffer_bytes_of(chosen)
        else:
            self.dtype = table.dtype_of(chosen) if isinstance(table, FieldTable) else table.dtype
            self.buffer_bytes = table.buffer_bytes
        self.rereads = table.rereads and not is_id

    def read(self, start: int, stop: int) -> Iterator[Array]:
        table = self.table
        assert not isinstance(table, Store)
        if isinstance(table, ParquetTable):
            return table.read_columns(start, stop, self.chosen, self.dtype == TEXT)
        if isinstance(table, FieldTable):
            return table.read_columns(start, stop, self.chosen)
        return map(self.choose, table.read(start, stop))

    def choose(self, block: Array) -> Array:
        return block if self.is_whole else block.take(self.chosen, axis=1)


class Input:
    """A file is open only while it is read."""

    def __init__(self, parts: Sequence[Part], allows_missing: bool) -> None:
        self._parts, self._allows_missing = parts, allows_missing
        tables, first = [part.table for part in parts], parts[0].table
        self._starts = np.cumsum([0] + [table.rows for table in tables]).tolist()
        self.rows: int = self._starts.pop()
        self.column_names = [first.column_names[column] for column in parts[0].chosen]
        self.columns = len(self.column_names)
        self.dtype = common_dtype(part.dtype for part in parts)
        self.files = [path for table in tables for path in table.files()]
        self.rereads = all(part.rereads for part in parts)
        self.buffer_bytes = max(part.buffer_bytes for part in parts)
        self.has_stores = any(isinstance(table, Store) for table in tables)
        is_one = len(parts) == 1 and parts[0].is_whole
        self.whole_store = first if is_one and isinstance(first, Store) else None
        self.ids: Input | None = None  # of every row, those that a store has dropped included

    def numbering(self) -> Numbering:
        dropped, before = [np.empty(0, np.int64)], 0
        for part, first in zip(self._parts, self._starts, strict=True):
            if isinstance(part.table, Store):
                dropped.append(first + before + part.table.manifest.dropped)
                before += len(dropped[-1])
        return Numbering(np.concatenate(dropped))

    def read(self, start: int, stop: int) -> Iterator[Array]:
        for part, first in zip(self._parts, self._starts, strict=True):
            row, last = max(start, first), min(stop, first + part.table.rows)
            if row >= last:
                continue
            for block in part.read(row - first, last - first):
                if not self._allows_missing and (cell := first_missing(block)):
                    raise InputError(f"{self.locate(row + cell[0], cell[1])}: {MISSING_VALUE}")
                yield block
                row += len(block)

    def read_part(self, number: int, count: int) -> Iterator[tuple[Ints, Array]]:
        """One of so many parts, as (rows, values) in no set order. This reads stores too."""
        for part, first in zip(self._parts, self._starts, strict=True):
            if isinstance(part.table, Store):
                for rows, block in part.table.read_part(number, count):
                    yield first + rows, part.choose(block)
                continue
            row, stop = (first + part.table.rows * each // count for each in (number, number + 1))
            for block in self.read(row, stop):
                yield row + np.arange(len(block)), block
                row += len(block)

    def locate(self, row: int, column: int) -> str:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        table, own_row = self._parts[number].table, row - self._starts[number]
        assert not isinstance(table, StoredIds)
        if isinstance(table, Store):
            own_row = Numbering(table.manifest.dropped).reported(np.array([own_row]))[0]
        column = self._parts[number].chosen[column]
        name = repr(table.column_names[column]) if table.is_named else column
        return f"{table.path}, column {name}, row {own_row}"
