"""A store's manifest: the one small file that makes its blocks a table. See docs/store.md."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, bytes_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.hdf5.files import reading

FORMAT, VERSION = "dtolf-store", 2
ID_ROWS = 2**16  # in a file of ids, unless they are long


class Manifest(NamedTuple):
    column_names: list[str]
    id_names: list[str]
    id_rows: int  # in each file of ids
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
    periods: Floats = np.empty(0)  # (column,), if the rows lie in a periodic box
    has_tiny: Ints = np.empty(0, np.int64)  # one flag: whether a value will count as 0

    def arrays(self) -> dict[str, Array]:
        """Without the optional ones that are empty."""
        present = (n for n in _ARRAYS if n not in self._field_defaults or len(getattr(self, n)))
        return {name: little_endian(getattr(self, name)) for name in present}

    def fingerprint(self, version: int = VERSION) -> int:
        """The CRC-32 of the names, and of each array's type, shape and values."""
        arrays = self.arrays().values()
        shapes = [[array.dtype.str, array.shape] for array in arrays]
        ids = ["".join(self.id_names)] if version == 1 else [self.id_names, self.id_rows]
        checksum = zlib.crc32(json.dumps([self.column_names, *ids, shapes]).encode())
        for array in arrays:
            checksum = zlib.crc32(bytes_of(array).data, checksum)
        return checksum


_ARRAYS = Manifest._fields[3:]


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def is_manifest(path: Path) -> bool:
    with reading(path) as file:
        return str(file.attrs.get("format")) == FORMAT or {"cut_value", "checksums"} <= set(file)


def write_manifest(path: Path, manifest: Manifest, folder: str) -> None:
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(format=FORMAT, version=VERSION, folder=folder, id_rows=manifest.id_rows)
        file.attrs["checksum"] = manifest.fingerprint()
        for name in ("column_names", "id_names"):
            file[name] = np.array([text.encode() for text in getattr(manifest, name)], "S")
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
            arrays = {name: file[name][()] for name in _ARRAYS if name in file}
            manifest = Manifest(names, *_ids_of(file, version), **arrays)
            folder = path.resolve().with_name(file.attrs["folder"])
            if version not in (1, 2) or manifest.fingerprint(version) != file.attrs["checksum"]:
                raise damaged
        except (KeyError, TypeError, ValueError, AttributeError, MemoryError):
            raise damaged from None
    return manifest, folder


def _ids_of(file: h5py.File, version: int) -> tuple[list[str], int]:
    """Their names, and the rows in each of their files. Version 1 had at most one id."""
    if version == 1:
        return list(filter(None, [file.attrs["id_name"]])), ID_ROWS
    return [name.decode() for name in file["id_names"]], int(file.attrs["id_rows"])
