"""One HDF5 dataset as a table: reading it without the silent zeros of HDF5."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import listing, plain_names
from dtolf_mpi.io.hdf5_file import reading
from dtolf_mpi.io.libraries import REMEDY, load_hdf5_filters
from dtolf_mpi.io.source import block_rows, is_real

_MOST_BLOCKS = 4  # in one read
_MATLAB_OWN = b"#refs#/", b"#subsystem#/"


@dataclass(frozen=True)
class _Tile:
    """A rectangle of a virtual dataset, and where its values are stored."""

    rows: range
    columns: slice
    table: "Table"
    table_row: int
    table_columns: slice


@dataclass(frozen=True)
class Table:
    path: Path
    name: str
    rows: int
    columns: int
    dtype: np.dtype[Any]
    stored_in: list[Path]  # differs from `path` behind a link, or with external storage
    tiles: list[_Tile] | None  # for a virtual dataset
    packed_bytes: int  # of one compressed chunk, unpacked
    is_transposed: bool

    is_named = False

    @property
    def is_plain(self) -> bool:
        return self.tiles is None and self.stored_in == [self.path]

    @property
    def column_names(self) -> list[str]:
        return plain_names(self.columns)

    @property
    def rereads(self) -> bool:
        return self.is_plain and not self.packed_bytes

    @property
    def buffer_bytes(self) -> int:
        return 3 * self.packed_bytes

    def files(self) -> list[Path]:
        sources = [path for tile in self.tiles or [] for path in tile.table.files()]
        return [self.path, *self.stored_in, *sources]

    def read(self, start: int, stop: int) -> Iterator[Array]:
        if start >= stop:
            return
        with reading(self.path, in_bulk=self.is_plain) as file:
            dataset = file[self.name]
            # Whole chunks, so that none is decompressed twice.
            chunk = dataset.chunks[self.is_transposed] if self.packed_bytes else 1
            rows = block_rows(self.columns)
            step = min(chunk * max(1, rows // chunk), _MOST_BLOCKS * rows)
            step = stop if stop - start <= rows else step
            for edge in range(start - start % step, stop, step):
                first, last = max(edge, start), min(edge + step, stop)
                if self.is_transposed:
                    yield np.ascontiguousarray(dataset[:, first:last].T)
                elif self.dtype.names and _is_as_stored(dataset):
                    yield _read_as_stored(dataset, first, last)[:, None]
                elif self.tiles is None:
                    block = dataset[first:last].reshape(last - first, self.columns)
                    yield block.astype("S") if block.dtype == object else block
                else:
                    yield self._assemble(self.tiles, first, last)

    def _assemble(self, tiles: list[_Tile], start: int, stop: int) -> Array:
        """Read a virtual dataset from its sources: HDF5 gives zeros for one it cannot open."""
        block = np.empty((stop - start, self.columns), self.dtype)
        gaps = np.ones(block.shape, np.bool_)
        for tile in tiles:
            row, last = max(start, tile.rows.start), min(stop, tile.rows.stop)
            shift = tile.table_row - tile.rows.start
            for part in tile.table.read(row + shift, last + shift):
                place = slice(row - start, row - start + len(part)), tile.columns
                block[place], gaps[place] = part[:, tile.table_columns], False
                row += len(part)
        if gaps.any():
            row, column = np.argwhere(gaps)[0].tolist()
            cell = f"{self.path}, column {column}, row {start + row}"
            raise InputError(f"{cell}: the virtual dataset has no source for this value")
        return block


def _is_as_stored(dataset: h5py.Dataset) -> bool:
    size = dataset.id.get_type().get_size()
    return not dataset.dtype.hasobject and size == dataset.dtype.itemsize


def _read_as_stored(dataset: h5py.Dataset, start: int, stop: int) -> Array:
    """HDF5 cannot convert records that hold the booleans of PyTables."""
    records, space = np.empty(stop - start, dataset.dtype), dataset.id.get_space()
    space.select_hyperslab((start,), records.shape)
    dataset.id.read(h5py.h5s.create_simple(records.shape), space, records, dataset.id.get_type())
    return records


def inspect_table(path: Path, name: str, within: tuple[tuple[Path, str], ...] = ()) -> Table:
    with reading(path) as file:
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{path} has no dataset {name!r}; it holds {contents(file)}")
        if not is_table(dataset):
            found = describe_dataset(name, dataset)
            raise InputError(f"{path}: {found} is not a table of real numbers")
        return table_of(path, name, dataset, within)


def table_of(
    path: Path, name: str, dataset: h5py.Dataset, within: tuple[tuple[Path, str], ...] = ()
) -> Table:
    """A dataset of one or two axes, of any type."""
    _check_filters(path, dataset)
    if (path.resolve(), name) in within:
        raise InputError(f"{path}: the virtual dataset '{name}' is its own source")
    tiles = None
    if dataset.is_virtual:
        within = (*within, (path.resolve(), name))
        tiles = [_tile(dataset, source, within) for source in dataset.virtual_sources()]
    storage, packed = _storage(path, dataset), _packed_bytes(dataset)
    rows, columns = shape_of(dataset)
    return Table(path, name, rows, columns, dataset.dtype, storage, tiles, packed, _flips(dataset))


def shape_of(dataset: h5py.Dataset) -> tuple[int, int]:
    rows, columns = (*dataset.shape, 1)[:2]
    return (columns, rows) if _flips(dataset) else (rows, columns)


def _flips(dataset: h5py.Dataset) -> bool:
    """MATLAB stores a matrix transposed. Its row vectors are thus columns already."""
    return dataset.ndim == 2 and dataset.shape[1] != 1 and "MATLAB_class" in dataset.attrs


def _packed_bytes(dataset: h5py.Dataset) -> int:
    is_packed = dataset.id.get_create_plist().get_nfilters()
    return int(np.prod(dataset.chunks)) * dataset.dtype.itemsize if is_packed else 0


def _check_filters(path: Path, dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            load_hdf5_filters()
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{path} is compressed with HDF5 filter {code}, which is not installed; "
                f"{REMEDY} for the usual ones, or point HDF5_PLUGIN_PATH at it"
            )


def _storage(path: Path, dataset: h5py.Dataset) -> list[Path]:
    """The files that hold a dataset's bytes. HDF5 reads zeros past the end of an external one."""
    files, remaining = [Path(dataset.file.filename)], dataset.nbytes
    for name, offset, size in dataset.external or ():
        files.append(Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name))
        needed = min(size, remaining)
        if needed and (not files[-1].is_file() or files[-1].stat().st_size < offset + needed):
            raise InputError(
                f"{path} keeps its values in {files[-1]}, which is missing or cut short"
            )
        remaining -= needed
    return files


def _tile(
    dataset: h5py.Dataset, source: h5py.VirtualSource, within: tuple[tuple[Path, str], ...]
) -> _Tile:
    path = Path(dataset.file.filename)
    # HDF5 takes these names as patterns, in which % is doubled.
    file_name, name = (each.replace("%%", "%") for each in (source.file_name, source.dset_name))
    # Beside the virtual file and nowhere else: HDF5 would also try the current folder.
    stored_in = path if file_name == "." else path.resolve().parent / file_name
    try:
        table = inspect_table(stored_in, name, within)
    except InputError as error:
        raise InputError(f"{path} is virtual, and one of its sources fails: {error}") from None
    here = _rectangle(source.vspace, (*dataset.shape, 1)[:2])
    there = _rectangle(source.src_space, (table.rows, table.columns))
    if not here or not there or list(map(len, here)) != list(map(len, there)):
        raise InputError(
            f"{path} is virtual, and does not take a plain block of rows from {stored_in}; "
            "give the source files as inputs"
        )
    columns, table_columns = (slice(span.start, span.stop) for span in (here[1], there[1]))
    return _Tile(here[0], columns, table, there[0].start, table_columns)


def _rectangle(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> list[range] | None:
    """The rows and columns of a selection, if it is one whole block within `shape`."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [range(size) for size in shape]
    if space.get_select_type() == h5py.h5s.SEL_NONE:
        return [range(0), range(0)]
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    if is_regular and h5py.h5s.UNLIMITED in sum(space.get_regular_hyperslab(), ()):
        return None
    corners = zip(*((*corner, 0)[:2] for corner in space.get_select_bounds()), strict=True)
    spans = [
        range(first, min(last + 1, size))
        for (first, last), size in zip(corners, shape, strict=True)
    ]
    return spans if len(spans[0]) * len(spans[1]) == space.get_select_npoints() else None


def datasets_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Each array under its first name, linked ones included."""
    names: list[bytes] = []
    file.id.links.visit(names.append)
    first_names: dict[h5py.Dataset, bytes] = {}
    for name in names:
        item = file.get(name)
        if isinstance(item, h5py.Dataset) and item.ndim and not name.startswith(_MATLAB_OWN):
            first_names.setdefault(item, name)
    return {_text(name): dataset for dataset, name in first_names.items()}


def _text(name: bytes) -> Any:
    """h5py opens a name that is not UTF-8 by its bytes only."""
    text = name.decode(errors="replace")
    return text if text.encode() == name else name


def is_table(dataset: h5py.Dataset) -> bool:
    is_text = dataset.attrs.get("MATLAB_class") in (b"char", b"string", b"table", b"datetime")
    return dataset.ndim in (1, 2) and is_real(dataset.dtype) and not is_text


def describe_dataset(name: str, dataset: h5py.Dataset) -> str:
    shape = " x ".join(map(str, dataset.shape or ())) or "scalar"
    kind = "records" if dataset.dtype.names else dataset.dtype
    return f"{name!r} ({shape}, {kind})"


def contents(file: h5py.File) -> str:
    return listing(describe_dataset(*item) for item in datasets_in(file).items()) or "no datasets"
