"""From paths and options to an input: each file's format, and the columns to take from it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import columns
from dtolf_mpi.io.columns import Choice, Verdict, find_columns, listing
from dtolf_mpi.io.fields import TEXT, FieldTable
from dtolf_mpi.io.hdf5_layouts import inspect_hdf5, inspect_ids
from dtolf_mpi.io.hdf5_table import Table
from dtolf_mpi.io.joined import AnyTable, Input, Part
from dtolf_mpi.io.manifest import is_manifest
from dtolf_mpi.io.npy_table import NpyTable, inspect_npy
from dtolf_mpi.io.output import PARQUET_SUFFIXES
from dtolf_mpi.io.parquet_table import ParquetTable
from dtolf_mpi.io.snapshots import arrange_snapshot
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.io.store import Store, StoredIds
from dtolf_mpi.io.text_file import text_suffix
from dtolf_mpi.io.text_input import TextInput, TextPart
from dtolf_mpi.io.text_layout import Hints
from dtolf_mpi.io.text_table import TextTable

_MOST_BUFFER_BYTES = 2**26  # to look at the first rows, before there is a budget
_NO_HINTS = Hints()


class Files:
    """Files to be read as one table. The first that has rows decides the columns."""

    def __init__(
        self,
        paths: Sequence[Path],
        dataset: str | None = None,
        id_name: str | None = None,
        hints: Hints = _NO_HINTS,
    ) -> None:
        if all(map(_is_hdf5, paths)):
            paths, dataset = arrange_snapshot(paths, dataset)
        self.tables = [_inspect(path, dataset, hints) for path in paths]
        _check_alike(self.tables)
        self.first = first = next(filter(_has_rows, self.tables), self.tables[0])
        if not _has_rows(first):
            where = f"dataset '{first.name}' in " if first.name else ""
            raise InputError(f"{where}{first.path} has no rows")
        stores = [table for table in self.tables if isinstance(table, Store)]
        if not id_name and len(stores) == len(paths) and all(s.manifest.id_name for s in stores):
            id_name = stores[0].manifest.id_name
        self._id_column = column = _id_column(first, id_name) if id_name else None
        self.id_name = (id_name or "") if column is None else first.column_names[column]

    def choose(self, wanted: Sequence[str | int] | None = None) -> Choice:
        names = self.first.column_names
        if wanted:
            used = find_columns(self.first.path, names, wanted)
            verdicts = dict.fromkeys(set(range(len(names))) - set(used), Verdict("not chosen"))
        else:
            verdicts = _judge(self.first, self._id_column)
            used = [n for n in range(len(names)) if n not in verdicts and n != self._id_column]
        if self._id_column is not None and self._id_column not in used:
            verdicts[self._id_column] = Verdict("the id")
        return Choice(names, used, dict(sorted(verdicts.items())))

    def open(self, choice: Choice, allows_missing: bool = False) -> Input | TextInput:
        choice.check(self.first.path)
        texts, parts = [], []
        for table in self.tables:
            chosen = self._matching(table, choice.used)
            if isinstance(table, TextTable):
                ids = None if self._id_column is None else self._matching(table, [self._id_column])
                texts.append(TextPart(table, chosen, ids[0] if ids else None))
            else:
                parts.append(_numbers_of(table, chosen))
        if texts:
            return TextInput(texts, allows_missing)
        source = Input(parts, allows_missing)
        if self.id_name:
            source.ids = Input(list(map(self._ids_of, self.tables)), allows_missing=True)
            source.files += source.ids.files
        return source

    def _matching(self, table: AnyTable | TextTable, chosen: list[int]) -> list[int]:
        """The first file's columns in another: by their names if both have some, else by place."""
        first = self.first
        if not (table.is_named and first.is_named):
            if table.columns != first.columns:
                raise InputError(
                    f"{table.path} has {table.columns} columns, "
                    f"but {first.path} has {first.columns}"
                )
            return chosen
        places = {name: column for column, name in enumerate(table.column_names)}
        names = [first.column_names[column] for column in chosen]
        if lacking := listing(repr(name) for name in names if name not in places):
            raise InputError(f"{table.path} has no column {lacking}, unlike {first.path}")
        return [places[name] for name in names]

    def _ids_of(self, table: AnyTable | TextTable) -> Part:
        assert not isinstance(table, TextTable)
        if isinstance(table, Store):
            if table.manifest.id_name != self.id_name:
                raise InputError(f"the store {table.path} was not written with --id {self.id_name}")
            return Part(StoredIds(table), [0], is_id=True)
        if self._id_column is not None and not table.is_named and not self.first.is_named:
            return Part(table, [self._id_column], is_id=True)
        if (column := _id_column(table, self.id_name)) is not None:
            return Part(table, [column], is_id=True)
        return Part(inspect_ids(table.path, table.name, table.rows, self.id_name), [0], is_id=True)


def open_input(
    paths: Sequence[Path],
    dataset: str | None = None,
    chosen: Sequence[str | int] | None = None,
    allows_missing: bool = False,
) -> Input | TextInput:
    files = Files(paths, dataset)
    return files.open(files.choose(chosen), allows_missing)


def _is_hdf5(path: Path) -> bool:
    return not text_suffix(path) and path.suffix.lower() not in (".npy", *PARQUET_SUFFIXES)


def _inspect(path: Path, dataset: str | None, hints: Hints) -> AnyTable | TextTable:
    if _is_hdf5(path):
        return Store(path) if is_manifest(path) else inspect_hdf5(path, dataset)
    if text_suffix(path):
        return TextTable(path, hints)
    return inspect_npy(path) if path.suffix.lower() == ".npy" else ParquetTable(path)


def _has_rows(table: AnyTable | TextTable) -> bool:
    return bool(table.layout.head if isinstance(table, TextTable) else table.rows)


def _check_alike(tables: Sequence[AnyTable | TextTable]) -> None:
    first, in_hdf5 = tables[0], [t for t in tables if t.name and not isinstance(t, Store)]
    if not first.columns:
        raise InputError(f"{first.path} has no columns")
    for table in tables:
        if isinstance(table, TextTable) != isinstance(first, TextTable):
            raise InputError(
                f"cannot read {first.path} and {table.path} as one, since only one is text; "
                "dtolf partition makes a store of it"
            )
    for table in in_hdf5:
        if table.name != in_hdf5[0].name:
            raise InputError(
                f"{table.path} holds {table.name!r}, but {in_hdf5[0].path} holds "
                f"{in_hdf5[0].name!r}; inputs must have their table under one name"
            )


def _id_column(table: AnyTable | TextTable, name: str) -> int | None:
    """None where the ids lie beside the table."""
    is_column = name in table.column_names or name.isdecimal()
    if isinstance(table, Store) or (table.name and not is_column):
        return None
    return find_columns(table.path, table.column_names, [name])[0]


def _numbers_of(table: AnyTable, chosen: list[int]) -> Part:
    if isinstance(table, FieldTable | ParquetTable):
        for column in chosen:
            if table.dtype_of([column]) == TEXT:
                raise InputError(
                    f"{table.path}, column {table.column_names[column]!r} holds "
                    f"{table.others[column].reason}, not numbers; --id would carry it along"
                )
    return Part(table, chosen)


def _judge(table: AnyTable | TextTable, id_column: int | None) -> dict[int, Verdict]:
    if isinstance(table, Store):  # its columns were chosen when it was written
        return {}
    if isinstance(table, Table | NpyTable):
        if table.buffer_bytes > _MOST_BUFFER_BYTES:
            return {}
        return columns.judge_array(_head(table, list(range(table.columns))))
    others = dict(table.others)
    numeric = [n for n in range(table.columns) if n not in others and n != id_column]
    if isinstance(table, TextTable):
        heads = dict(zip(numeric, map(table.head, numeric), strict=True))
    else:
        heads = dict(zip(numeric, _head(table, numeric).T, strict=True))
    for column, head in heads.items():
        if len(head) and np.isnan(head).all():
            others[column] = Verdict(f"empty in the first {len(head)} rows")
    heads = {column: head for column, head in heads.items() if column not in others}
    return others | columns.judge_table(table.column_names, heads)


def _head(table: AnyTable, chosen: list[int], rows: int = 0) -> Floats:
    head = np.empty((0, len(chosen)))
    if not chosen:
        return head
    part = Part(table, chosen)
    rows = rows or min(table.rows, columns.HEAD_ROWS, block_rows(len(chosen)))
    half = len(chosen) // 2
    if isinstance(table, ParquetTable) and part.buffer_bytes > _MOST_BUFFER_BYTES and half:
        return np.hstack([_head(table, each, rows) for each in (chosen[:half], chosen[half:])])
    with np.errstate(over="ignore"):  # a long double that overflows is refused later
        return np.concatenate([head, *part.read(0, rows)], dtype=np.float64)
