"""NumPy's .npy files and .npz archives. Pickled objects are never loaded."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from dtolf_mpi.errors import InputError, blaming_file, listing, unreadable
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import ArrayReader, Column, RawArray, column_of, columns_in, is_table
from dtolf_mpi.io.containers import Entry, columns_named, id_entries, only_table
from dtolf_mpi.io.reader import NO_NUMBERS, Field, Hints, Reader

_HEADER_BYTES = 2**18  # NumPy's own limit refuses records of more than some 500 members
_ZIP_FAULTS = OSError, EOFError, ValueError, TokenError, zipfile.BadZipFile, zlib.error
_PICKLED = "pickled objects; save them with astype(str)"


def open_npy(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table, array = ArrayReader(path), array_in(path)
    columns = _columns_of(str(path), array)
    return table.set_columns(array.shape[0], columns)


def array_in(path: Path) -> RawArray:
    try:
        mapped = np.lib.format.open_memmap(path, "r", max_header_size=_HEADER_BYTES)
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, EOFError, TokenError) as error:
        raise InputError(f"{path} is damaged, or no .npy file of numbers: {error}") from None
    return RawArray(path, mapped.offset, mapped.shape, mapped.dtype, not mapped.flags.c_contiguous)


def open_npz(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table = ArrayReader(path)
    with blaming_file(path, *_ZIP_FAULTS), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name[:-4]: _member(path, archive, name) for name in members}
    if {"indices", "indptr", "format"} <= set(arrays) or {"row", "col", "format"} <= set(arrays):
        raise InputError(f"{path} holds a sparse matrix; save its toarray() with numpy.save")
    entries = [Entry(name, each.shape, each.dtype) for name, each in arrays.items() if each.shape]
    name = hints.dataset or only_table(str(path), entries, hints)
    if name in arrays:
        columns, rows = _columns_of(f"{name!r} in {path}", arrays[name]), arrays[name].shape[0]
        for id_name, entry in id_entries(entries, name, rows, hints).items():
            columns.append(_column(id_name, arrays[entry.name]).replace(kind=reader.BESIDE))
    else:
        chosen = columns_named(str(path), entries, name)
        columns, rows = [_column(e.name, arrays[e.name]) for e in chosen], chosen[0].shape[0]
    taken = {name, *(column.field.name for column in columns)}
    others = [e.name for e in entries if e.shape[0] == rows and e.name not in taken]
    table.all_columns = lambda: [*columns, *(_column(other, arrays[other]) for other in others)]
    table.findings = {"holds": listing(map(str, entries))}
    return table.set_columns(rows, columns, name)


def _columns_of(label: str, array: RawArray) -> list[Column]:
    if not is_table(array.shape, array.dtype) or array.dtype.hasobject:
        raise InputError(
            f"{label} is not a table of real numbers: it holds {array.dtype}, "
            f"of the shape {array.shape}"
        )
    return columns_in(array)


def _column(name: str, array: RawArray) -> Column:
    if array.dtype.hasobject:
        return Column(Field(name, NO_NUMBERS, kind=_PICKLED), ())
    return column_of(name, array)


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> RawArray:
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read: Any = np.lib.format.read_array_header_1_0
        if not is_first_version:
            read = np.lib.format.read_array_header_2_0
        shape, is_by_column, dtype = read(file, max_header_size=_HEADER_BYTES)
        shape = shape[:1] if shape[1:] == (1,) else shape
        return RawArray(path, file.tell(), shape, dtype, is_by_column, partial(_opened, path, name))


@contextmanager
def _opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    with (
        blaming_file(path, *_ZIP_FAULTS),
        zipfile.ZipFile(path) as archive,
        archive.open(name) as file,
    ):
        yield file
