"""Reading and writing a store's block files, checked against the manifest. See docs/store.md."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Ints, bytes_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import reader
from dtolf_mpi.io.drafts import naming_faults, reserve_space, sync
from dtolf_mpi.io.hdf5.files import open_file, reading
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.output import for_hdf5
from dtolf_mpi.io.reader import NO_NUMBERS, Chunk, Field, Reader, Request, Values, is_unnamed
from dtolf_mpi.io.texts import Texts
from dtolf_mpi.store.manifest import little_endian, read_manifest


class Store(Reader):
    """A store's reader. Points are stored by partition, so `read` gives only ids, in row order.

    `size` and the ids include the rows that were dropped when it was written; `rows` does not.
    """

    is_judged = False  # its columns were chosen when it was written

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.manifest, self.folder = manifest, _ = read_manifest(path)
        self.rows, self.columns = int(manifest.count.sum()), len(manifest.column_names)
        self.size, self.dtype = self.rows + len(manifest.dropped), manifest.piles.dtype
        periods = tuple(manifest.periods.tolist())
        self.fields = [Field("", self.dtype, tuple(manifest.column_names), periods=periods)]
        self.fields += [Field(name, NO_NUMBERS, kind=reader.BESIDE) for name in manifest.id_names]
        self.is_named = not is_unnamed(self.fields[0])
        blocks = (_block_path(self.folder, n) for n in range(manifest.block[-1] + 1))
        ids = (_ids_path(self.folder, n) for n in range(len(manifest.id_checksums)))
        self.block_files = [*blocks, *ids]  # not in `files`, since checksums detect any change
        present = set(os.listdir(self.folder)) if os.access(self.folder, os.R_OK) else set()
        for file in self.block_files:
            if file.name not in present:
                raise InputError(f"the store {path} is missing its block {file}")

    def describe(self) -> dict[str, str]:
        partitions, dropped = len(self.manifest.count), len(self.manifest.dropped)
        return {"store": f"{partitions:,} partitions, {dropped:,} rows dropped"}

    def read(self, start: int, stop: int, request: Request) -> Iterator[Chunk]:
        step = self.manifest.id_rows
        for edge in range(start - start % step, stop, step) if start < stop else ():
            first, last = max(start, edge), min(stop, edge + step)
            load = partial(self._ids, edge // step, slice(first - edge, last - edge), request.cells)
            yield Chunk(first, last - first, load)

    def arrow_schema(self) -> Any:
        if not self.manifest.id_names:
            return arrow().schema([])
        return next(self.read_arrow(0, 1, None)).load()[0].schema  # type: ignore[union-attr]

    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        places = range(len(self.manifest.id_names)) if columns is None else columns
        names = [self.manifest.id_names[place] for place in places]

        def load(chunk: Chunk) -> list[Any]:
            return [arrow().table(list(map(as_arrow, chunk.load() if names else [])), names)]

        chunks = self.read(start, stop, Request([], [place + 1 for place in places]))
        return (chunk._replace(load=partial(load, chunk)) for chunk in chunks)

    def _ids(self, number: int, rows: slice, fields: Sequence[int]) -> list[Values]:
        path = _ids_path(self.folder, number)
        with _reading_block(path, in_bulk=False) as file:
            ids = [file[_id_dataset(place)][:] for place in range(len(self.manifest.id_names))]
            if _ids_checksum(ids) != self.manifest.id_checksums[number]:
                raise _altered(path)
        own = (ids[field - 1][rows] for field in fields)
        return [Texts.of_array(each) if each.dtype.kind in "SO" else each for each in own]

    def read_part(self, part: int, parts: int) -> Iterator[tuple[Ints, Array]]:
        count = len(self.manifest.count)
        return self.read_partitions(range(count * part // parts, count * (part + 1) // parts))

    def read_partitions(self, numbers: Iterable[int]) -> Iterator[tuple[Ints, Array]]:
        """Yield (row numbers, points) in pieces, each after its partition passes its checksums."""
        manifest, step = self.manifest, 2**22 // (8 + self.columns * self.dtype.itemsize) + 1
        for block, own in groupby(numbers, lambda number: manifest.block[number]):
            path = _block_path(self.folder, block)
            with _reading_block(path) as file:
                datasets = file["points"], file["rows"]
                for number in own:
                    start, count = int(manifest.start[number]), int(manifest.count[number])
                    edges = range(start, start + count, step)
                    spans = [slice(edge, min(edge + step, start + count)) for edge in edges]
                    checksums = [0, 0]
                    for span in spans:
                        points, rows = piece = [dataset[span] for dataset in datasets]
                        checksums = list(map(_checksum, piece, checksums))
                    is_typed = datasets[0].dtype == self.dtype and datasets[1].dtype == np.int64
                    if checksums != manifest.checksums[number].tolist() or not is_typed:
                        raise _altered(path)
                    for span in spans:
                        if len(spans) > 1:  # only a large pile has several spans, and is read twice
                            points, rows = (dataset[span] for dataset in datasets)
                        yield rows, points


def write_block(
    folder: Path,
    number: int,
    rows: int,
    empty: Array,
    partitions: Iterable[Iterable[tuple[Ints, Array]]],
) -> list[list[int]]:
    """Write partitions of (row numbers, points) end to end, and return two checksums for each."""
    table, start, size = [], 0, rows * (8 + empty.itemsize * empty.shape[1])
    with _writing(_block_path(folder, number), size) as file:
        datasets = (
            file.create_dataset("points", (rows, empty.shape[1]), little_endian(empty).dtype),
            file.create_dataset("rows", (rows,), "<i8"),
        )
        for pieces in partitions:
            checksums = [0, 0]
            for numbers, points in pieces:
                for dataset, values in zip(datasets, (points, numbers), strict=True):
                    dataset[start : start + len(values)] = values
                checksums = list(map(_checksum, (points, numbers), checksums))
                start += len(points)
            table.append(checksums)
    return table


def write_ids(folder: Path, number: int, ids: Sequence[Array]) -> int:
    """Write a file of ids and return its checksum. MPI-IO cannot write text of varying length."""
    path, stored = _ids_path(folder, number), [for_hdf5(little_endian(each)) for each in ids]
    with naming_faults(path):
        with h5py.File(path, "w", locking=False) as file:
            file.update({_id_dataset(place): each for place, each in enumerate(stored)})
        sync(path)
    return _ids_checksum(stored)


def _id_dataset(place: int) -> str:
    return f"ids{place or ''}"


def _ids_checksum(ids: Sequence[Array]) -> int:
    checksum = 0
    for each in ids:
        if each.dtype == object:
            texts = Texts.of_array(each)
            checksum, each = _checksum(texts.lengths, checksum), texts.data
        checksum = _checksum(each, checksum)
    return checksum


@contextmanager
def _writing(path: Path, size: int) -> Iterator[h5py.File]:
    with naming_faults(path):
        with open_file(path, "w") as file:
            reserve_space(path, size)
            yield file
        sync(path)


@contextmanager
def _reading_block(path: Path, in_bulk: bool = True) -> Iterator[h5py.File]:
    with reading(path, in_bulk) as file:
        try:
            yield file
        except (TypeError, ValueError, AttributeError, MemoryError):
            raise _altered(path) from None


def _altered(path: Path) -> InputError:
    fault = "it was altered, or swapped for another"
    return InputError(f"the block {path} fails its checksum: {fault}")


def _checksum(array: Array, start: int = 0) -> int:
    return zlib.crc32(bytes_of(little_endian(array)).data, start)


def _block_path(folder: Path, number: int) -> Path:
    return folder / f"block-{number:06}.h5"


def _ids_path(folder: Path, number: int) -> Path:
    return folder / f"ids-{number:06}.h5"
