"""Virtual datasets. We read their sources ourselves: HDF5 gives zeros for one it cannot open."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, with_missing
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import Slicer, StoredArray
from dtolf_mpi.io.hdf5.datasets import Hdf5Array, shape_of
from dtolf_mpi.io.hdf5.files import reading

Trail = tuple[tuple[Path, str], ...]  # the virtual datasets passed on the way, to detect a cycle
Rectangle = list[range]  # a range of rows and a range of columns


def array_of(path: Path, name: str, dataset: h5py.Dataset, trail: Trail = ()) -> StoredArray:
    if (sources := _sources_of(dataset)) is None:
        return Hdf5Array(path, name, dataset)
    if (path.resolve(), name) in trail:
        raise InputError(f"{path}: the virtual dataset '{name}' is its own source")
    return _VirtualArray(dataset, sources, (*trail, (path.resolve(), name)))


class _Source(NamedTuple):
    here: h5py.h5s.SpaceID
    file_name: str
    name: str
    there: h5py.h5s.SpaceID


def _sources_of(dataset: h5py.Dataset) -> list[_Source] | None:
    """Return the sources of a virtual dataset, or None if it is not virtual.

    h5py's own methods keep the property list open. If a traceback then holds it until the process
    ends, HDF5 crashes on closing it.
    """
    own = dataset.id.get_create_plist()
    if own.get_layout() != h5py.h5d.VIRTUAL:
        return None
    parts = [
        getattr(own, f"get_virtual_{part}")
        for part in ("vspace", "filename", "dsetname", "srcspace")
    ]
    return [_Source(*(part(number) for part in parts)) for number in range(own.get_virtual_count())]


class _Tile(NamedTuple):
    """A rectangle of a virtual dataset, and where its values are stored."""

    here: Rectangle
    source: StoredArray
    there: Rectangle


class _VirtualArray(StoredArray):
    def __init__(self, dataset: h5py.Dataset, sources: list[_Source], trail: Trail) -> None:
        self.shape, self.dtype = shape_of(dataset), dataset.dtype
        path, shape = Path(dataset.file.filename), (*dataset.shape, 1)[:2]
        self._tiles = [
            _tile(path, shape, each, trail) for each in sources if _has_points(each.here)
        ]
        self.files = [path, *(file for tile in self._tiles for file in tile.source.files)]
        self.buffer_bytes = max((tile.source.buffer_bytes for tile in self._tiles), default=0)

    def opened(self) -> AbstractContextManager[Slicer]:
        return nullcontext(self._read)

    def why_missing(self, row: int, column: int) -> str:
        for here, source, there in self._tiles:
            if row in here[0] and column in here[1]:
                cause = source.why_missing(
                    there[0][row - here[0][0]], there[1][column - here[1][0]]
                )
                return cause and f"in its source {source.files[0]}, {cause}"
        return "the virtual dataset has no source for this value"

    def _read(self, start: int, stop: int) -> Array:
        block = np.zeros((stop - start, (*self.shape, 1)[1]), self.dtype)
        gaps = np.ones(block.shape, np.bool_)
        for (rows, columns), source, there in self._tiles:
            first, last = max(start, rows.start), min(stop, rows.stop)
            if first < last:
                with source.opened() as read:
                    part = read(
                        first + there[0].start - rows.start, last + there[0].start - rows.start
                    )
                part = part.reshape(last - first, -1)[:, there[1].start : there[1].stop]
                place = slice(first - start, last - start), slice(columns.start, columns.stop)
                block[place], gaps[place] = part, getattr(part, "mask", False)
        return with_missing(block, gaps).reshape(stop - start, *self.shape[1:])


def _tile(path: Path, shape: tuple[int, ...], source: _Source, trail: Trail) -> _Tile:
    # HDF5 takes these names as patterns, in which % is doubled.
    file_name, name = (each.replace("%%", "%") for each in (source.file_name, source.name))
    # HDF5 would also try the current folder, where an unrelated file may have that name.
    stored_in = path if file_name == "." else path.resolve().parent / file_name
    if Path(file_name).is_absolute() and not stored_in.exists():  # perhaps both files were moved
        stored_in = path.resolve().with_name(stored_in.name)
    try:
        with reading(stored_in) as file:
            if not isinstance(dataset := file.get(name), h5py.Dataset):
                raise InputError(f"{stored_in} has no dataset {name!r}")
            array = array_of(stored_in, name, dataset, trail)
    except InputError as error:
        raise InputError(f"{path} is virtual, and one of its sources fails: {error}") from None
    here, there = _rectangle(source.here, shape), None
    if len(array.shape) <= 2:
        there = _rectangle(source.there, (*array.shape, 1)[:2])
    if not here or not there or list(map(len, here)) != list(map(len, there)):
        raise InputError(
            f"{path} is virtual, and does not take a plain block of rows from {stored_in}; "
            "give the source files as inputs"
        )
    return _Tile(here, array, there)


def _is_unlimited(space: h5py.h5s.SpaceID) -> bool:
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and h5py.h5s.UNLIMITED in sum(space.get_regular_hyperslab(), ())


def _has_points(space: h5py.h5s.SpaceID) -> bool:
    return _is_unlimited(space) or space.get_select_npoints() > 0


def _rectangle(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> Rectangle | None:
    """Return a selection's rows and columns, or None unless it is one whole block in `shape`."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [range(size) for size in shape]
    if _is_unlimited(space) or not _has_points(space):
        return None
    corners = zip(*((*corner, 0)[:2] for corner in space.get_select_bounds()), strict=True)
    spans = [
        range(first, min(last + 1, size))
        for (first, last), size in zip(corners, shape, strict=True)
    ]
    return spans if len(spans[0]) * len(spans[1]) == space.get_select_npoints() else None
