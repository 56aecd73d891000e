"""One HDF5 dataset as a `StoredArray`. Unwritten values, which HDF5 would fill in, are missing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Flags, with_missing
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import RawArray, Slicer, StoredArray
from dtolf_mpi.io.hdf5.files import has_mpi_io, reading
from dtolf_mpi.io.hdf5.objects import transfer
from dtolf_mpi.io.libraries import REMEDY, load_hdf5_filters


class Hdf5Array(StoredArray):
    """A dataset that is not virtual. Values that were never written are missing."""

    def __init__(self, path: Path, name: str, dataset: h5py.Dataset) -> None:
        check_filters(path, dataset)
        self.path, self._name, self._is_transposed = path, name, is_transposed(dataset)
        self.shape, self.dtype = shape_of(dataset) + dataset.dtype.shape, dataset.dtype.base
        self.files = _files(path, dataset)
        self._chunk = (*(dataset.chunks or dataset.shape), 1)[:2][
            :: -1 if is_transposed(dataset) else 1
        ]
        self._written = _written_chunks(dataset)
        if dataset.id.get_create_plist().get_nfilters():
            self.piece_rows = self._chunk[0]
            self.buffer_bytes = 3 * int(np.prod(dataset.chunks)) * dataset.dtype.itemsize
        self._is_here = self.files == [path]
        self.rereads = self._is_here and not self.buffer_bytes
        self._raw = None
        if self._is_here and not self._is_transposed and _is_plain_run(dataset):
            self._raw = RawArray(path, dataset.id.get_offset(), self.shape, self.dtype)

    @property
    def row_bytes(self) -> int:
        """The bytes per row. Variable-length strings are estimated from the size of the file."""
        texts = 64 + self.path.stat().st_size // (self.shape[0] or 1) if self.dtype.hasobject else 0
        return super().row_bytes + texts

    @contextmanager
    def opened(self) -> Iterator[Slicer]:
        if self._raw and not has_mpi_io():  # h5py would let only one thread read at a time
            with self._raw.opened() as read:
                yield read
        else:
            with reading(self.path, in_bulk=self._is_here) as file:
                yield partial(self._read, file[self._name])

    def why_missing(self, row: int, column: int) -> str:
        if self._written is None:
            return ""
        height, is_written = self._chunk[0], self._written[:, column // self._chunk[1]]
        if is_written[first := row // height]:
            return ""
        following = np.flatnonzero(np.append(is_written[first:], True))[0]
        last = min((first + following) * height, self.shape[0]) - 1
        return f"rows {first * height} to {last} were never written"

    def _read(self, dataset: h5py.Dataset, start: int, stop: int) -> Array:
        if self._is_transposed:
            values = np.ascontiguousarray(dataset[:, start:stop].T)
        elif _is_as_stored(dataset):
            values = transfer(dataset, 0, start, stop - start).view(self.dtype)
        else:
            values = dataset[start:stop]
        values = values.reshape(stop - start, *self.shape[1:])
        if self._written is None:
            return values
        rows, columns = np.arange(start, stop), np.arange((*self.shape, 1)[1])
        is_written = self._written[np.ix_(rows // self._chunk[0], columns // self._chunk[1])]
        return with_missing(values, ~is_written.reshape(values.shape))


def shape_of(dataset: h5py.Dataset) -> tuple[int, ...]:
    """Return the shape with MATLAB's transposition undone, and (n, 1) flattened to (n,)."""
    shape = dataset.shape[::-1] if is_transposed(dataset) else dataset.shape
    return shape[:1] if shape[1:] == (1,) else shape


def is_transposed(dataset: h5py.Dataset) -> bool:
    """Detect a MATLAB matrix, which is stored transposed. Its row vectors are left as columns."""
    return dataset.ndim == 2 and dataset.shape[1] != 1 and "MATLAB_class" in dataset.attrs


def _written_chunks(dataset: h5py.Dataset) -> Flags | None:
    """Return a (row, column) grid of which chunks were written, or None if all of them were."""
    if not dataset.size or dataset.external:
        return None
    if not dataset.chunks:
        return None if dataset.id.get_storage_size() else np.zeros((1, 1), np.bool_)
    grid = np.zeros(-(-np.array(dataset.shape) // dataset.chunks), np.bool_)
    count = dataset.id.get_num_chunks()
    if count == grid.size:
        return None
    chunks: list[Any] = []
    if hasattr(dataset.id, "chunk_iter"):  # older releases of HDF5 have only the slow way
        dataset.id.chunk_iter(chunks.append)
    for chunk in chunks or map(dataset.id.get_chunk_info, range(count)):
        grid[tuple(np.array(chunk.chunk_offset) // dataset.chunks)] = True
    return grid.T if is_transposed(dataset) else grid.reshape(len(grid), -1)


def _is_plain_run(dataset: h5py.Dataset) -> bool:
    """Detect numbers that lie in one run of the file, just as NumPy would hold them.

    Chunked, compact and external data have no offset. A file with a user block is left to HDF5,
    which knows where its offsets count from.
    """
    if dataset.dtype.kind not in "iuf" or dataset.file.userblock_size:
        return False
    is_standard = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return bool(is_standard and dataset.id.get_storage_size() and dataset.id.get_offset())


def _is_as_stored(dataset: h5py.Dataset) -> bool:
    """Detect what needs no type conversion, which HDF5 cannot do for PyTables' booleans."""
    kind = dataset.id.get_type()
    is_special = dataset.dtype.names or isinstance(kind, h5py.h5t.TypeBitfieldID)
    is_plain = not dataset.dtype.hasobject and kind.get_size() == dataset.dtype.itemsize
    return bool(is_special) and is_plain


def check_filters(path: Path, dataset: h5py.Dataset) -> None:
    """Call this before any read: it also loads the filters that the dataset needs."""
    properties = dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            load_hdf5_filters()
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{path} is compressed with HDF5 filter {code}, which is not installed; "
                f"{REMEDY} for the usual ones, or point HDF5_PLUGIN_PATH at it"
            )


def _files(path: Path, dataset: h5py.Dataset) -> list[Path]:
    """List the files with a dataset's bytes. A short one is refused, as HDF5 would read zeros."""
    files, remaining = [Path(dataset.file.filename)], dataset.nbytes
    for name, offset, size in dataset.external or ():
        files.append(Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name))
        needed = min(size, remaining)
        if needed and (not files[-1].is_file() or files[-1].stat().st_size < offset + needed):
            raise InputError(
                f"{path} keeps its values in {files[-1]}, which is missing or cut short"
            )
        remaining -= needed
    return [file for file in files if file.exists()]
