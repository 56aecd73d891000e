"""Finding the table in an HDF5 file: an array, records, a group of columns, or a pandas frame."""

import posixpath
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import Undecided, listing
from dtolf_mpi.io.fields import Field, FieldTable, Holder, record_fields
from dtolf_mpi.io.hdf5_file import reading
from dtolf_mpi.io.hdf5_pandas import inspect_frame, is_frame
from dtolf_mpi.io.hdf5_table import (
    Table,
    contents,
    datasets_in,
    describe_dataset,
    inspect_table,
    is_table,
    shape_of,
    table_of,
)


def inspect_hdf5(path: Path, name: str | None) -> Table | FieldTable:
    with reading(path) as file:
        name = name or _only_table(path, file)
        item = file.get(name)
        if isinstance(item, h5py.Dataset) and is_frame(item.parent):
            item = item.parent
        if isinstance(item, h5py.Group):
            return (inspect_frame if is_frame(item) else _inspect_group)(path, name, item)
        if item is not None and _is_records(item):
            members = record_fields(table_of(path, name, item)).values()
            return FieldTable(path, name, len(item), [field for own in members for field in own])
    return inspect_table(path, name)


def inspect_ids(path: Path, table_name: str, rows: int, name: str) -> FieldTable:
    """A dataset of numbers or text, with one value for each row of a table."""
    with reading(path) as file:
        beside = posixpath.join(posixpath.dirname(table_name), name)
        dataset = file.get(beside, file.get(name))
        if not _is_column(dataset) or shape_of(dataset)[0] != rows:
            raise InputError(
                f"{path} has no column or dataset {name!r} of {rows} ids; it holds {contents(file)}"
            )
        holder = table_of(path, beside if beside in file else name, dataset)
        return FieldTable(path, name, rows, [Field(name, dataset.dtype, (holder,))])


def _only_table(path: Path, file: h5py.File) -> str:
    datasets = datasets_in(file)
    frames = {_frame_around(dataset) for dataset in datasets.values()} - {""}
    datasets = {name: each for name, each in datasets.items() if not _frame_around(each)}
    tables = [name for name, each in datasets.items() if is_table(each) or _is_records(each)]
    flat = [name for name in tables if _is_flat(datasets[name])]
    wide = [*frames, *(name for name in tables if name not in flat)]
    # A flat dataset beside others is more likely their labels than the points.
    if len(wide) == 1 or (not wide and len(tables) == len(datasets) == 1):
        return (wide or tables)[0]
    if not wide and flat and all(map(_is_column, datasets.values())):
        places = {(datasets[name].parent.name, shape_of(datasets[name])[0]) for name in flat}
        if len(places) == 1:
            return places.pop()[0]
    if wide or tables:
        held = [f"the frame {name!r}" for name in sorted(frames)]
        held += [describe_dataset(*item) for item in datasets.items()]
        raise Undecided(
            f"{path} holds {listing(held)}; choose one with --dataset, "
            "or name a group that holds a dataset for each column"
        )
    raise InputError(f"{path} has no table of real numbers; it holds {contents(file)}")


def _frame_around(item: h5py.Dataset | h5py.Group) -> str:
    while item.name != "/":
        item = item.parent
        if is_frame(item):
            return item.name[1:]
    return ""


def _is_records(item: h5py.Dataset) -> bool:
    return item.ndim == 1 and bool(item.dtype.names)


def _is_flat(dataset: h5py.Dataset) -> bool:
    """MATLAB has no arrays of one axis."""
    is_vector = dataset.ndim == 1 or ("MATLAB_class" in dataset.attrs and 1 in dataset.shape)
    return is_vector and not _is_records(dataset)


def _is_column(item: object) -> bool:
    if not isinstance(item, h5py.Dataset) or item.ndim not in (1, 2) or shape_of(item)[1] != 1:
        return False
    return is_table(item) or bool(h5py.check_string_dtype(item.dtype))


def _inspect_group(path: Path, name: str, group: h5py.Group) -> FieldTable:
    columns = {key: item for key in group if _is_column(item := group.get(key))}
    lengths = {shape_of(dataset)[0] for dataset in columns.values()}
    if len(lengths) != 1:
        raise InputError(
            f"{path}: the group {name!r} does not hold columns of one length; "
            f"the file holds {contents(group.file)}"
        )
    is_position = "openPMD" in group.file.attrs and group.name.endswith("/position")
    fields = []
    for key, dataset in columns.items():
        link = posixpath.join(name, key)
        holder = table_of(path, link, dataset)
        offset = group.parent.get(f"positionOffset/{key}") if is_position else None
        if offset is None:
            fields.append(Field(key, dataset.dtype, (holder,)))
        else:
            fields.append(Field(key, np.dtype(np.float64), *_shifted(holder, dataset, offset)))
    return FieldTable(path, name, lengths.pop(), fields)


def _shifted(
    holder: Table, position: h5py.Dataset, offset: h5py.Dataset | h5py.Group
) -> tuple[tuple[Holder, ...], Callable[..., Array]]:
    """In openPMD a particle lies at its position plus its offset, and each has a unit."""
    unit, offset_unit = (np.float64(each.attrs.get("unitSI", 1)) for each in (position, offset))
    if isinstance(offset, h5py.Group):  # one value for all
        shift = offset.attrs["value"] * offset_unit
        return (holder,), lambda own: own[:, 0] * unit + shift
    if offset.shape != position.shape:
        raise InputError(f"{holder.path}: {offset.name} and {position.name} differ in length")
    offsets = table_of(holder.path, offset.name, offset)
    return (holder, offsets), lambda own, shifts: own[:, 0] * unit + shifts[:, 0] * offset_unit
