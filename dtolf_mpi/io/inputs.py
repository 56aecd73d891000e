"""One or several files, read as a single table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.hdf5_table import Table, inspect_ids, inspect_table
from dtolf_mpi.io.manifest import is_manifest
from dtolf_mpi.io.source import common_dtype
from dtolf_mpi.io.store import Store, StoredIds

AnyTable = Table | Store | StoredIds


class Input:
    """Tables end to end. A file is open only while it is read."""

    def __init__(self, tables: Sequence[AnyTable], chosen: Sequence[int] | None = None) -> None:
        self._tables, first = tables, tables[0]
        self._chosen = list(range(first.columns) if chosen is None else chosen)
        self._is_whole = self._chosen == list(range(first.columns))
        self._starts = np.cumsum([0] + [table.rows for table in tables]).tolist()
        self.rows: int = self._starts[-1]
        self.columns = len(self._chosen)
        self.dtype = common_dtype(table.dtype for table in tables)
        self.dataset = first.name
        self.column_names = [first.column_names[column] for column in self._chosen]
        self.files = [path for table in tables for path in table.files()]
        self.rereads = all(table.rereads for table in tables)
        self.buffer_bytes = max(table.buffer_bytes for table in tables)
        self.has_stores = any(isinstance(table, Store) for table in tables)
        is_one = len(tables) == 1 and self._is_whole
        self.whole_store = first if is_one and isinstance(first, Store) else None
        self.ids: Input | None = None

    def read(self, start: int, stop: int) -> Iterator[Array]:
        for table, first in zip(self._tables, self._starts, strict=False):
            assert not isinstance(table, Store)
            yield from map(
                self._choose, table.read(max(start - first, 0), min(stop - first, table.rows))
            )

    def read_part(self, part: int, parts: int) -> Iterator[tuple[Ints, Array]]:
        """One of so many parts, as (rows, values) in no set order. This reads stores too."""
        for table, first in zip(self._tables, self._starts, strict=False):
            if isinstance(table, Store):
                for rows, block in table.read_part(part, parts):
                    yield first + rows, self._choose(block)
                continue
            row, stop = (table.rows * each // parts for each in (part, part + 1))
            for block in table.read(row, stop):
                yield first + row + np.arange(len(block)), self._choose(block)
                row += len(block)

    def locate(self, row: int, column: int) -> str:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        path, own_row = self._tables[number].path, row - self._starts[number]
        return f"{path}, column {self._chosen[column]}, row {own_row}"

    def _choose(self, block: Array) -> Array:
        return block if self._is_whole else block.take(self._chosen, axis=1)


def open_input(
    paths: Sequence[Path],
    dataset: str | None = None,
    chosen: Sequence[int] | None = None,
    id_name: str | None = None,
) -> Input:
    tables = [Store(path) if is_manifest(path) else inspect_table(path, dataset) for path in paths]
    first, flat = tables[0], [table for table in tables if isinstance(table, Table)]
    for table in flat:
        if table.name != flat[0].name:
            raise InputError(
                f"{table.path} holds {table.name!r}, but {flat[0].path} holds {flat[0].name!r}; "
                "inputs must have their table under one name"
            )
    for each in tables:
        if each.columns != first.columns:
            raise InputError(
                f"{each.path} has {each.columns} columns, but {first.path} has {first.columns}"
            )
    for column in chosen or ():
        if column >= first.columns:
            raise InputError(
                f"{first.path} has no column {column}: its columns are 0 to {first.columns - 1}"
            )
    source = Input(tables, chosen or None)
    if not source.rows or not source.columns:
        lacking = "columns" if source.rows else "rows"
        raise InputError(f"dataset '{first.name}' in {first.path} has no {lacking}")
    if not id_name and all(isinstance(t, Store) and t.manifest.id_name for t in tables):
        id_name = first.manifest.id_name  # type: ignore[union-attr]
    if id_name:
        source.ids = Input([_ids_of(table, id_name) for table in tables])
    return source


def _ids_of(table: Table | Store, name: str) -> AnyTable:
    if isinstance(table, Table):
        return inspect_ids(table, name)
    if table.manifest.id_name != name:
        raise InputError(f"the store {table.path} was not written with --id {name}")
    return StoredIds(table)
