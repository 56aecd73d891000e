"""Finding the table in an HDF5 file: an array, records, a group of columns, or a pandas frame."""

import posixpath
from contextlib import suppress
from functools import cache
from pathlib import Path

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, is_real
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import ArrayReader, Column, PaddedArray, column_of, columns_in, is_table
from dtolf_mpi.io.containers import Entry, columns_named, id_entries, only_table
from dtolf_mpi.io.hdf5 import netcdf
from dtolf_mpi.io.hdf5.companions import ASTROPY_HEADER, datasets_in, home_of, row_axes
from dtolf_mpi.io.hdf5.datasets import is_transposed, shape_of
from dtolf_mpi.io.hdf5.files import reading
from dtolf_mpi.io.hdf5.frames import frame_columns, is_frame
from dtolf_mpi.io.hdf5.openpmd import is_position, position_columns
from dtolf_mpi.io.hdf5.snapshots import box_of
from dtolf_mpi.io.hdf5.virtual import array_of
from dtolf_mpi.io.names import angle_pairs, astropy_units
from dtolf_mpi.io.reader import NO_NUMBERS, Field, Hints, Reader

_MATLAB_TEXT = b"char", b"string", b"table", b"datetime"


def open_hdf5(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table = ArrayReader(path)
    with reading(path) as file:
        contents = _Contents(path, file)
        name = hints.dataset or contents.only_table(hints)
        rows, columns = contents.table(name, hints)
        table.findings = {"holds": listing(map(str, contents.entries))} if not like else {}

    @cache
    def all_columns() -> list[Column]:
        with reading(path) as file:
            return columns + _Contents(path, file).companions(name, rows, columns)

    table.all_columns = all_columns
    return table.set_columns(rows, columns, name)


class _Contents:
    def __init__(self, path: Path, file: h5py.File) -> None:
        self._path, self._file, self._is_netcdf = path, file, netcdf.is_netcdf(path, file)
        self._frames: set[str] = set()
        self.entries: list[Entry] = []
        for name, dataset in datasets_in(file).items():
            if frame := _frame_around(dataset):
                self._frames.add(frame)
            elif not netcdf.is_auxiliary(name, dataset):
                self.entries.append(self._entry(name, dataset))

    def only_table(self, hints: Hints) -> str:
        frames = sorted(self._frames)
        return only_table(str(self._path), self.entries, hints, frames, self._is_netcdf)

    def table(self, name: str, hints: Hints) -> tuple[int, list[Column]]:
        item = self._file.get(name)
        if isinstance(item, h5py.Dataset) and is_frame(item.parent):
            item = item.parent
        if isinstance(item, h5py.Group) and is_frame(item):
            return frame_columns(self._path, name, item)
        if isinstance(item, h5py.Dataset):
            rows, columns = self._dataset_columns(name, item)
        elif isinstance(item, h5py.Group) and is_position(item):
            rows, columns = position_columns(self._path, item)
        else:
            chosen = columns_named(str(self._path), self._entries_in(name, item), name)
            rows = max(entry.shape[0] for entry in chosen)  # they may still be growing
            columns = [self._column(self._name_of(e, chosen, hints), e, rows) for e in chosen]
        for id_name, entry in id_entries(self.entries, name, rows, hints).items():
            if all(column.field.name != id_name for column in columns):
                columns.append(self._column(id_name, entry, rows).replace(kind=reader.BESIDE))
        return rows, columns

    def companions(self, name: str, rows: int, columns: list[Column]) -> list[Column]:
        """Return a column for each other dataset that has a value for each row, such as labels."""
        home, item = home_of(self._file, name), self._file.get(name)
        axes = row_axes(self._file, name, rows) or {}
        if isinstance(item, h5py.Dataset):
            used = [name.strip("/")]
        elif item is not None and is_position(item):
            used = [own for own in axes if own.startswith(f"{home}/position")]
        else:  # a set of columns; a frame's datasets are no entries at all
            used = [
                e.name for e in self.entries if e.is_column and posixpath.dirname(e.name) == home
            ]
        titles, found = {column.field.name for column in columns}, []
        seen = {self._file[own] for own in used}
        for entry in self.entries:
            title = entry.name.removeprefix(f"{home}/")
            is_used = self._file[entry.name] in seen  # perhaps under another link
            if entry.name in axes and not is_used and title not in titles:
                found.append(self._companion(title, entry, rows, axes[entry.name]))
        return found

    def _companion(self, title: str, entry: Entry, rows: int, axis: int) -> Column:
        dataset = self._file[entry.name]
        is_by_row = axis == int(is_transposed(dataset))
        if is_by_row and not h5py.check_ref_dtype(dataset.dtype):
            with suppress(InputError):  # such as for a missing filter, which the table did not need
                return self._column(title, entry, rows)
        return Column(Field(title, NO_NUMBERS), ())

    def _entries_in(self, name: str, group: h5py.Group | None) -> list[Entry]:
        """Return a group's members, links included; or all entries if the group has no columns."""
        if group is None:
            return self.entries
        members = ((posixpath.join(name.strip("/"), key), group.get(key)) for key in group)
        own = [
            self._entry(link, item)
            for link, item in members
            if isinstance(item, h5py.Dataset) and item.ndim and not netcdf.is_auxiliary(link, item)
        ]
        return own if any(entry.is_column for entry in own) else self.entries

    def _entry(self, name: str, dataset: h5py.Dataset) -> Entry:
        shape, dtype = shape_of(dataset), dataset.dtype
        if _is_characters(dataset):
            shape, dtype = shape[:1], np.dtype(f"S{dataset.shape[1]}")
        elif dataset.attrs.get("MATLAB_class") in _MATLAB_TEXT:
            shape, dtype = (*shape, 1), NO_NUMBERS
        return Entry(name, shape, dtype, netcdf.dimension_of(dataset) if self._is_netcdf else "")

    def _dataset_columns(self, name: str, dataset: h5py.Dataset) -> tuple[int, list[Column]]:
        entry = self._entry(name, dataset) if dataset.ndim else Entry(name, (), dataset.dtype)
        if not is_table(entry.shape, entry.dtype):
            raise InputError(f"{self._path}: {entry} is not a table of real numbers")
        columns = columns_in(array_of(self._path, name, dataset))
        if dataset.dtype.names:
            header = self._file.get(f"{name}.{ASTROPY_HEADER}")
            units = astropy_units(b"\n".join(header[:]) if header else b"")
            columns = [each.replace(unit=units.get(each.field.name, "")) for each in columns]
        else:
            packing = netcdf.packing_of(dataset, self._is_netcdf)
            columns = [each.packed(packing).replace(periods=box_of(dataset)) for each in columns]
        return entry.shape[0], columns

    def _name_of(self, entry: Entry, table: list[Entry], hints: Hints) -> str:
        """Rename an angle that only its unit identifies, unless the user gave its stored name."""
        name, angle = entry.short_name, netcdf.angle_by_unit(self._file[entry.name])
        is_known = angle_pairs([each.short_name for each in table])
        return name if not angle or is_known or name in hints.columns + hints.ids else angle

    def _column(self, name: str, entry: Entry, rows: int) -> Column:
        dataset = self._file[entry.name]
        array = array_of(self._path, entry.name, dataset)
        array = array if array.shape[0] == rows else PaddedArray(array, rows)
        if _is_characters(dataset):
            return Column(Field(name, NO_NUMBERS, kind=reader.TEXT), (array,), _joined)
        column = column_of(name, array)
        if not is_real(dataset.dtype):
            return column
        kind = column.field.kind or netcdf.kind_of(name, dataset, self._is_netcdf)
        column = column.replace(kind=kind, unit=netcdf.unit_of(dataset))
        return column.packed(netcdf.packing_of(dataset, self._is_netcdf))


def _is_characters(dataset: h5py.Dataset) -> bool:
    """Detect a matrix of single characters, which is how NetCDF may store a column of text."""
    return dataset.ndim == 2 and dataset.dtype == "S1"


def _joined(characters: Array) -> Array:
    letters = np.ascontiguousarray(characters).reshape(len(characters), -1)
    return letters.view(f"S{letters.shape[1]}")[:, 0]


def _frame_around(item: h5py.Dataset | h5py.Group) -> str:
    while item.name != "/":
        item = item.parent
        if is_frame(item):
            return item.name[1:]
    return ""
