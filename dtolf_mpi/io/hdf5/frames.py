"""The two layouts of `DataFrame.to_hdf`, read with h5py. Each splits the columns by their types."""

import io
import pickle
import re
from pathlib import Path
from typing import Any, NoReturn

import h5py

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import Column, StoredArray, column_of, field_of
from dtolf_mpi.io.hdf5.datasets import Hdf5Array, check_filters
from dtolf_mpi.io.reader import NO_NUMBERS, Field

_PICKLED = "pickled text; only format='table' can be read"

# The rows, the names in their order, the columns in any order, and the index if it can be read.
_Frame = tuple[int, list[str], list[Column], list[Column]]


def is_frame(group: h5py.Group) -> bool:
    return group.attrs.get("pandas_type") in (b"frame", b"frame_table")


def frame_columns(path: Path, name: str, group: h5py.Group) -> tuple[int, list[Column]]:
    try:
        rows, order, columns, index = (_table if "table" in group else _fixed)(path, group)
    except InputError:
        raise
    except (pickle.UnpicklingError, TypeError, ValueError, KeyError):
        raise InputError(
            f"{path}: cannot read the pandas frame {name!r}; give its columns one level of "
            "plain names, or save it with to_parquet"
        ) from None
    places = {label: place for place, label in enumerate(order)}
    columns.sort(key=lambda column: places.get(column.field.name, len(places)))
    # The index comes last, so that columns have the numbers that they have in pandas.
    index = [each.replace(name="index", kind=each.field.kind or reader.INDEX) for each in index]
    return rows, columns + index


def _fixed(path: Path, group: h5py.Group) -> _Frame:
    columns = []
    for number in range(group.attrs["nblocks"]):
        labels, values = (
            _labels(path, group[f"block{number}_items"]),
            group[f"block{number}_values"],
        )
        if values.dtype == object:
            columns += [Column(Field(label, NO_NUMBERS, kind=_PICKLED), ()) for label in labels]
            continue
        array, note = Hdf5Array(path, values.name, values), values.attrs.get("value_type", b"")
        if isinstance(values.id.get_type(), h5py.h5t.TypeBitfieldID):
            note = b"bool"
        columns += [_column(array, None, *each, note) for each in enumerate(labels)]
    axis = group["axis1" if "axis1" in group else "axis1_label0"]
    index = []
    if "axis1" in group and axis.dtype != object:
        times = _times(axis.attrs.get("kind", b""))
        index = [column_of("", Hdf5Array(path, axis.name, axis))._replace(times=times)]
    return len(axis), _labels(path, group["axis0"]), columns, index


def _table(path: Path, group: h5py.Group) -> _Frame:
    dataset = group["table"]
    array, columns = Hdf5Array(path, dataset.name, dataset), []
    for member in dataset.dtype.names[1:]:
        notes = (dataset.attrs.get(f"{member}_{note}", b"") for note in ("dtype", "meta"))
        kind = _kind(note := b" ".join(notes))
        for place, label in enumerate(map(str, _plain_data(dataset.attrs[f"{member}_kind"]))):
            if kind == "a category":  # its codes would pass for ids, but are not what the user sees
                columns.append(Column(Field(label, NO_NUMBERS, kind=kind), ()))
            else:
                columns.append(_column(array, member, place, label, note))
    ((_, order),) = _plain_data(group.attrs["non_index_axes"])
    times = _times(dataset.attrs.get("index_kind", b""))
    index = _column(array, "index", 0, "", b"")._replace(times=times)
    return len(dataset), list(map(str, order)), columns, [index]


def _column(array: StoredArray, member: str | None, place: int, label: str, note: bytes) -> Column:
    """Return one column of a pandas block, which is `array` itself or a member of its records."""
    field = field_of(label, array.dtype[member].base if member else array.dtype)

    def take(rows: Array) -> Array:
        return (rows[member] if member else rows).reshape(len(rows), -1)[:, place]

    return Column(
        field._replace(kind=_kind(note) or field.kind), (array,), take, times=_times(note)
    )


def _labels(path: Path, dataset: h5py.Dataset) -> list[str]:
    if dataset.dtype == object:
        raise TypeError("the names are pickled")
    check_filters(path, dataset)
    return [each.decode() if isinstance(each, bytes) else str(each) for each in dataset[:].tolist()]


def _kind(note: bytes) -> str:
    """Return the kind of a column that pandas stores as numbers, such as dates; else empty."""
    kinds = {
        b"category": "a category",
        b"date": "dates",
        b"time": "times",
        b"bool": reader.TRUTH,
    }
    return next((kind for word, kind in kinds.items() if word in note), "")


def _times(note: bytes) -> str:
    """Return the dtype of dates or durations, or "". Older releases of pandas name no unit."""
    found = re.match(rb"(datetime64|timedelta64)(?:\[([mun]?s))?", note)
    return (b"%b[%b]" % (found[1], found[2] or b"ns")).decode() if found else ""


class _PlainData(pickle.Unpickler):
    """An unpickler of lists, text and numbers only, since an input must not be able to run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _plain_data(pickled: bytes) -> Any:
    return _PlainData(io.BytesIO(pickled)).load()
