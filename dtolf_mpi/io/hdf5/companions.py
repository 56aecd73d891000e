"""Finding all datasets of a file that have a value for each row of its table, such as labels."""

import posixpath
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import h5py

from dtolf_mpi.io.hdf5 import netcdf
from dtolf_mpi.io.hdf5.datasets import is_transposed
from dtolf_mpi.io.hdf5.frames import is_frame
from dtolf_mpi.io.hdf5.openpmd import is_position
from dtolf_mpi.io.hdf5.snapshots import PARTICLE_TYPE

ASTROPY_HEADER = "__table_column_meta__"

_MATLAB_OWN = b"#refs#/", b"#subsystem#/"
_OF_A_FRAME = re.compile(r"table|axis1|axis1_label[0-9]+|block[0-9]+_values")


def datasets_in(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every array in the file, linked ones included, once and under its first name."""
    names: list[bytes] = []
    file.id.links.visit(names.append)
    first_names: dict[h5py.Dataset, Any] = {}
    for name in names:
        item = file.get(name)
        if isinstance(item, h5py.Dataset) and item.ndim and not name.startswith(_MATLAB_OWN):
            first_names.setdefault(item, name.decode(errors="surrogateescape"))
    return {name: dataset for dataset, name in first_names.items()}


def home_of(file: h5py.File, table: str) -> str:
    """Return the group that a table belongs to, without slashes at its ends."""
    item = file.get(table)
    if item is None:  # a set of columns, as in "group:axis"
        return table.rpartition(":")[0].strip("/")
    is_member = isinstance(item, h5py.Dataset) or is_position(item)
    return posixpath.dirname(table.strip("/")) if is_member else table.strip("/")


def row_axes(file: h5py.File, table: str, rows: int) -> dict[str, int] | None:
    """Return the axis along which each such dataset has the rows; or None if some are pickled."""
    home = home_of(file, table)
    group = file[home or "/"]
    if is_frame(group):
        own = {posixpath.join(home, key): group[key] for key in group if _OF_A_FRAME.fullmatch(key)}
        return None if any(d.dtype.hasobject for d in own.values()) else dict.fromkeys(own, 0)
    members = {posixpath.join(home, key): group.get(key) for key in group}
    datasets = {name: d for name, d in members.items() if isinstance(d, h5py.Dataset) and d.ndim}
    if netcdf.is_netcdf(Path(file.filename), file) and (scale := _scale(datasets, table, rows)):
        axes = {name: _axis_on(scale, dataset) for name, dataset in datasets_in(file).items()}
    else:
        is_own = _own_groups(file, home)
        datasets |= {n: d for n, d in datasets_in(file).items() if is_own(posixpath.dirname(n))}
        axes = {name: _axis_of_length(rows, name, dataset) for name, dataset in datasets.items()}
    return {name: axis for name, axis in axes.items() if axis is not None}


def _own_groups(file: h5py.File, home: str) -> Callable[[str], bool]:
    """Return a test that excludes other tables' groups, as test is one beside train/points."""
    if "openPMD" in file.attrs or PARTICLE_TYPE.fullmatch(home):
        return lambda group: f"{group}/".startswith(f"{home}/")
    members = set(file[home or "/"])

    @cache
    def is_own(group: str) -> bool:
        if not group or f"{home}/".startswith(f"{group}/"):
            return True
        is_table = is_frame(file[group]) or not members.isdisjoint(file[group])
        return not is_table and is_own(posixpath.dirname(group))

    return is_own


def _axis_of_length(rows: int, name: str, dataset: h5py.Dataset) -> int | None:
    axis = int(is_transposed(dataset))
    if dataset.shape == (1, rows):
        return 1
    is_index = name.endswith(ASTROPY_HEADER) or "/particlePatches/" in name or "_i_" in name[:3]
    return axis if dataset.shape[axis] == rows and not is_index else None


def _scale(datasets: dict[str, h5py.Dataset], table: str, rows: int) -> h5py.Dataset | None:
    """Return the NetCDF dimension of the rows. Another may have the same length by chance."""
    named = datasets.get(table.strip("/"))
    wanted = table.rpartition(":")[2] if ":" in table and named is None else ""
    columns = (d for name, d in datasets.items() if not netcdf.is_auxiliary(name, d))
    for dataset in [named] if named else sorted(columns, key=lambda each: each.ndim):
        dimension = netcdf.dimension_of(dataset)
        if len(dataset) == rows and dimension and wanted in ("", dimension):
            return dataset if dataset.is_scale else dataset.dims[0][0]
    return None


def _axis_on(scale: h5py.Dataset, dataset: h5py.Dataset) -> int | None:
    if dataset == scale:
        return 0
    lists = enumerate(dataset.attrs.get("DIMENSION_LIST", ()))
    return next((axis for axis, own in lists if scale in (dataset.file[r] for r in own)), None)
