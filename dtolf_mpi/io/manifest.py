"""A store's manifest: the one small file that makes its blocks a table. See docs/store.md."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, bytes_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.hdf5_file import reading

FORMAT, VERSION = "dtolf-store", 1


class Manifest(NamedTuple):
    column_names: list[str]
    id_name: str  # empty if there are no ids
    bounds: Floats  # (low + high, column), of all rows
    cut_column: Ints  # (node,)
    cut_value: Floats
    box_columns: Ints
    low: Floats  # (partition, box column)
    high: Floats
    piles: Array  # (pile, column), in the dtype of the points
    block: Ints  # (partition,)
    start: Ints
    count: Ints  # type: ignore[assignment]
    pile_rows: Ints
    checksums: Ints  # (partition, points + rows)
    id_checksums: Ints  # (file,)
    dropped: Ints = np.empty(0, np.int64)  # the input's rows that are not in the store

    def arrays(self) -> dict[str, Array]:
        """`dropped` is optional. A reader that does not know it fails the checksum, as it must."""
        names = self._fields[2 : None if len(self.dropped) else -1]
        return {name: little_endian(getattr(self, name)) for name in names}

    def fingerprint(self) -> int:
        """The CRC-32 of the names, and of each array's type, shape and values."""
        arrays = self.arrays().values()
        shapes = [[array.dtype.str, array.shape] for array in arrays]
        checksum = zlib.crc32(json.dumps([*self[:2], shapes]).encode())
        for array in arrays:
            checksum = zlib.crc32(bytes_of(array).data, checksum)
        return checksum


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def is_manifest(path: Path) -> bool:
    with reading(path) as file:
        return str(file.attrs.get("format")) == FORMAT or {"cut_value", "checksums"} <= set(file)


def write_manifest(path: Path, manifest: Manifest, folder: str) -> None:
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(format=FORMAT, version=VERSION, folder=folder, id_name=manifest.id_name)
        file.attrs["checksum"] = manifest.fingerprint()
        file["column_names"] = np.array([name.encode() for name in manifest.column_names])
        for name, array in manifest.arrays().items():
            file[name] = array


def read_manifest(path: Path) -> tuple[Manifest, Path]:
    """Also returns the folder of the blocks."""
    damaged = InputError(f"the manifest {path} is damaged or was altered")
    with reading(path) as file:
        version = file.attrs.get("version")
        if isinstance(version, np.integer) and version > VERSION:
            raise InputError(
                f"{path} is a store of format version {version}, and this dtolf reads up to "
                f"{VERSION}; upgrade dtolf-mpi"
            )
        try:
            names = [name.decode() for name in file["column_names"]]
            arrays = {name: file[name][()] for name in Manifest._fields[2:] if name in file}
            manifest = Manifest(names, file.attrs["id_name"], **arrays)
            folder = path.resolve().with_name(file.attrs["folder"])
            if version != VERSION or manifest.fingerprint() != file.attrs["checksum"]:
                raise damaged
        except (KeyError, TypeError, ValueError, AttributeError, MemoryError):
            raise damaged from None
    return manifest, folder
