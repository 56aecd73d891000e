"""A store's blocks, and reading them against the manifest's checksums. See docs/store.md."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Ints, bytes_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.drafts import naming_faults, reserve_space, sync
from dtolf_mpi.io.hdf5_file import open_file, reading
from dtolf_mpi.io.manifest import little_endian, read_manifest

ID_ROWS = 2**16


class Store:
    """A table whose rows come by partition, each with its number."""

    rereads, buffer_bytes, name = False, 0, "points"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest, self.folder = read_manifest(path)
        self.rows, self.column_names = int(self.manifest.count.sum()), self.manifest.column_names
        self.columns, self.dtype = len(self.column_names), self.manifest.piles.dtype
        self.is_named = not all(re.fullmatch(r"x[0-9]+", name) for name in self.column_names)
        self.bounds = self.manifest.bounds[0], self.manifest.bounds[1]
        present = set(os.listdir(self.folder)) if os.access(self.folder, os.R_OK) else set()
        for file in self.files()[1:]:
            if file.name not in present:
                raise InputError(f"the store {path} is missing its block {file}")

    def files(self) -> list[Path]:
        blocks = (_block_path(self.folder, n) for n in range(self.manifest.block[-1] + 1))
        ids = (_ids_path(self.folder, n) for n in range(len(self.manifest.id_checksums)))
        return [self.path, *blocks, *ids]

    def read_part(self, part: int, parts: int) -> Iterator[tuple[Ints, Array]]:
        count = len(self.manifest.count)
        return self.read_partitions(range(count * part // parts, count * (part + 1) // parts))

    def read_partitions(self, numbers: Iterable[int]) -> Iterator[tuple[Ints, Array]]:
        """(rows, points) in pieces. No piece is given out before it is known to be sound."""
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
                        if len(spans) > 1:  # only a large pile has several, and is read twice
                            points, rows = (dataset[span] for dataset in datasets)
                        yield rows, points


class StoredIds:
    """A store's ids, as a table of one column in row order. Dropped rows have theirs too."""

    rereads, buffer_bytes, columns = False, 0, 1

    def __init__(self, store: Store) -> None:
        self._store, self.path = store, store.path
        self.rows = store.rows + len(store.manifest.dropped)
        self.name = store.manifest.id_name
        self.column_names, self.dtype = [self.name], next(self.read(0, 1)).dtype

    def files(self) -> list[Path]:
        return []

    def read(self, start: int, stop: int) -> Iterator[Array]:
        if start >= stop:
            return
        for first in range(start - start % ID_ROWS, stop, ID_ROWS):
            path = _ids_path(self._store.folder, first // ID_ROWS)
            with _reading_block(path) as file:
                ids = file["ids"][:]
            if _checksum(ids) != self._store.manifest.id_checksums[first // ID_ROWS]:
                raise _altered(path)
            yield ids[max(start - first, 0) : stop - first, None]


def write_block(
    folder: Path,
    number: int,
    rows: int,
    empty: Array,
    partitions: Iterable[Iterable[tuple[Ints, Array]]],
) -> list[list[int]]:
    """Write each partition's (rows, points) end to end, and return its two checksums."""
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


def write_ids(folder: Path, number: int, ids: Array) -> int:
    with _writing(_ids_path(folder, number), ids.nbytes) as file:
        file["ids"] = little_endian(ids)
    return _checksum(ids)


@contextmanager
def _writing(path: Path, size: int) -> Iterator[h5py.File]:
    with naming_faults(path):
        with open_file(path, "w") as file:
            reserve_space(path, size)
            yield file
        sync(path)


@contextmanager
def _reading_block(path: Path) -> Iterator[h5py.File]:
    with reading(path, in_bulk=True) as file:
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
