"""Copying an HDF5 file with all its groups, attributes and filters, but without some rows."""

import logging
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Flags, is_real
from dtolf_mpi.errors import listing
from dtolf_mpi.io.cleaned.rows import Copier, Kept, selected
from dtolf_mpi.io.hdf5.companions import datasets_in, home_of, row_axes
from dtolf_mpi.io.hdf5.datasets import check_filters
from dtolf_mpi.io.hdf5.files import blaming, reading
from dtolf_mpi.io.hdf5.objects import (
    copy_attributes,
    copy_whole,
    create_like,
    mend_references,
    transfer,
)
from dtolf_mpi.io.hdf5.snapshots import PARTICLE_TYPE, in_order, recount
from dtolf_mpi.io.hdf5.virtual import array_of
from dtolf_mpi.io.reader import Reader

_log = logging.getLogger(__name__)
_BLOCK_BYTES, _MOST_BAND_BYTES = 2**20, 2**25
# Indexes of the rows' places, as PyTables, SWIFT and openPMD keep them. They would be wrong.
_INDEXES = re.compile(r"_i_.*|Cells|particlePatches")
_MEANINGS = "scale_factor", "add_offset", "_FillValue", "missing_value", "units", "unitSI"


class _Piece(NamedTuple):
    """One file's part of a dataset that has a value for each row, or for each other particle."""

    path: Path
    axis: int
    length: int
    first_row: int | None  # in the input; None if no row of it is removed


def copier(readers: Sequence[Reader], paths: Sequence[Path]) -> Copier | None:
    """`paths` includes the files of a snapshot that have none of the rows."""
    pieces: dict[str, list[_Piece]] = {}
    layouts, row = [], 0
    for reader in readers:
        with reading(own := Path(reader.label)) as file:
            axes = row_axes(file, reader.dataset, reader.size)
            if axes is None:
                return None
            layouts.append({name: _layout(file[name], axis) for name, axis in axes.items()})
            for name, axis in axes.items():
                check_filters(own, file[name])
                pieces.setdefault(name, []).append(_Piece(own, axis, file[name].shape[axis], row))
        row += reader.size
    # Only the last file's datasets may be shorter than its table. NetCDF leaves the dataset of an
    # unlimited dimension empty, in every file.
    sizes = [reader.size for reader in readers[:-1]]
    lengths = ([piece.length for piece in own] for own in pieces.values())
    are_full = all(own[:-1] == sizes or not any(own) for own in lengths)
    if layouts.count(layouts[0]) < len(layouts) or not are_full:
        return None
    if len(paths) > 1 and (own_type := PARTICLE_TYPE.match(readers[0].dataset)):
        pieces |= _other_particles(paths, f"PartType{own_type[1]}")
    return partial(_copy, readers[0], pieces)


def _layout(dataset: h5py.Dataset, axis: int) -> object:
    """Return what datasets must share for their stored values to mean the same."""
    others = dataset.shape[:axis], dataset.shape[axis + 1 :]
    return dataset.dtype, others, [str(dataset.attrs.get(name)) for name in _MEANINGS]


def _other_particles(paths: Sequence[Path], own_group: str) -> dict[str, list[_Piece]]:
    """The files of a snapshot become one, so its other types of particle are joined too."""
    pieces: dict[str, list[_Piece]] = {}
    for path in in_order(paths):
        with reading(path) as file:
            for name, dataset in datasets_in(file).items():
                if PARTICLE_TYPE.match(name) and name.partition("/")[0] != own_group:
                    pieces.setdefault(name, []).append(_Piece(path, 0, len(dataset), None))
    return pieces


def _copy(first: Reader, pieces: dict[str, list[_Piece]], draft: Path, kept: Kept) -> None:
    path = Path(first.label)
    with reading(path) as source:
        user_bytes = source.userblock_size
    options = {"userblock_size": user_bytes, "track_order": True, "locking": False}
    # `reading` would blame the input for a full disk.
    with h5py.File(path, "r", locking=False) as source, h5py.File(draft, "w", **options) as file:
        copy = _Copy(pieces, kept, file, home_of(source, first.dataset))
        copy.group(source, "")
        for name in pieces:  # those that only later files of a snapshot have
            if name not in file:
                with h5py.File(pieces[name][0].path, "r", locking=False) as other:
                    file.require_group(posixpath.dirname(name))
                    copy.rows(other[name], name)
        mend_references(source, file, copy.with_references)
        recount(file)
    with path.open("rb") as old, draft.open("r+b") as new:
        new.write(old.read(user_bytes))  # MATLAB has its own header there
    shortened = [name for name, own in pieces.items() if own[0].first_row is not None]
    if len(shortened) > 1:
        _log.info(f"the rows were removed from the datasets {listing(shortened)}")
    if copy.dropped:
        _log.info(f"left out {listing(copy.dropped)}, which indexed the input's rows")


class _Copy:
    def __init__(
        self, pieces: dict[str, list[_Piece]], kept: Kept, file: h5py.File, home: str
    ) -> None:
        self._pieces, self._kept, self._file, self._home = pieces, kept, file, home
        self._names: dict[Any, str] = {}  # of the objects so far, which may have several links
        self.with_references: list[str] = []
        self.dropped: list[str] = []

    def group(self, source: h5py.Group, name: str) -> None:
        self._names[source] = name or "/"
        self._attributes(source, name or "/")
        for key in source:
            inner, link = posixpath.join(name, key), source.get(key, getlink=True)
            item = None if isinstance(link, h5py.SoftLink) else source.get(key)
            if item is None:
                self._file[inner] = link
            elif item in self._names:
                self._file[inner] = self._file[self._names[item]]
            elif isinstance(item, h5py.Group) and self._is_stale(inner):
                self.dropped.append(inner)
            else:
                self._names[item] = inner
                self._object(item, inner)

    def _is_stale(self, name: str) -> bool:
        parent, key = posixpath.split(name)
        if not _INDEXES.fullmatch(key) or any(own.startswith(f"{name}/") for own in self._pieces):
            return False
        start = "PartType" if key == "Cells" else posixpath.join(parent, key[3:] * (key[0] == "_"))
        return any(own.startswith(start) for own in self._pieces)

    def _object(self, item: Any, name: str) -> None:
        if isinstance(item, h5py.Group):
            self._file.create_group(name, track_order=True)
            self.group(item, name)
            # openPMD stores a value that all particles share as a group, with their number.
            if name.startswith(f"{self._home}/") and {"value", "shape"} <= set(item.attrs):
                self._file[name].attrs.modify("shape", [self._kept.count])
        elif name in self._pieces:
            self.rows(item, name)
        else:
            copy_whole(self._file, name, item)
            self._attributes(item, name)

    def _attributes(self, item: Any, name: str) -> None:
        if copy_attributes(item, self._file[name]):
            self.with_references.append(name)

    def rows(self, like: h5py.Dataset, name: str) -> None:
        pieces, axis = self._pieces[name], self._pieces[name][0].axis
        row_bytes = max(like.dtype.itemsize, 8) * like.size // max(like.shape[axis], 1)
        row_bytes += like.dtype.hasobject * pieces[0].path.stat().st_size // (pieces[0].length or 1)
        band = like.chunks[axis] if like.chunks else 1
        band = band if band * row_bytes <= _MOST_BAND_BYTES else 1
        step = band * max(1, _BLOCK_BYTES // (band * row_bytes + 1))
        length = sum(
            int(np.count_nonzero(flags)) for p in pieces for _, flags in self._flags(p, 2**22)
        )
        dataset = create_like(self._file, name, like, axis, length)
        self._attributes(like, name)
        if "NROWS" in like.attrs:  # PyTables' own count
            dataset.attrs.modify("NROWS", length)
        if "freq" in like.attrs and "pandas_type" in like.parent.attrs:  # the dates now have gaps
            del dataset.attrs["freq"]
        # Whole chunks are written, so that none is compressed twice.
        start, rest = 0, None
        for values in (
            block for piece in pieces for block in self._blocks(piece, like, name, step)
        ):
            values = values if rest is None else np.concatenate([rest, values], axis)
            size = values.shape[axis]
            whole = size if start + size == length else size - size % band
            ready, rest = np.split(values, [whole], axis)
            transfer(dataset, axis, start, whole, ready)
            start, rest = start + whole, rest if whole < size else None

    def _flags(self, piece: _Piece, step: int) -> Iterator[tuple[int, Flags]]:
        for start in range(0, piece.length, step):
            stop, first = min(start + step, piece.length), piece.first_row
            if first is None:
                yield start, np.ones(stop - start, np.bool_)
            else:
                yield start, self._kept.flags(first + start, first + stop)

    def _blocks(self, piece: _Piece, like: h5py.Dataset, name: str, step: int) -> Iterator[Array]:
        # HDF5 crashes on a NetCDF variable of strings that outlives a second opening of its file.
        is_open = Path(like.file.filename) == piece.path
        with blaming(piece.path), nullcontext() if is_open else reading(piece.path) as file:
            read = _reader_of(piece, name, like if file is None else file[name])
            for start, flags in self._flags(piece, step):
                yield from selected(read(start, len(flags)), flags, piece.axis)


def _reader_of(piece: _Piece, name: str, dataset: h5py.Dataset) -> Callable[[int, int], Array]:
    """Values that were never written must stay missing, where HDF5 would read zeros."""
    is_written = dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    is_simple = dataset.ndim <= 2 and piece.axis == 0 and "MATLAB_class" not in dataset.attrs
    if (is_written and dataset.id.get_storage_size()) or not (is_simple and is_real(dataset.dtype)):
        return partial(transfer, dataset, piece.axis)
    array = array_of(piece.path, name, dataset)

    def read(start: int, count: int) -> Array:
        with array.opened() as slicer:
            values = np.ma.filled(slicer(start, start + count), dataset.fillvalue)
        own = np.ascontiguousarray(values, dataset.dtype).reshape(count, *dataset.shape[1:])
        return own.view(f"V{own.itemsize}")

    return read
