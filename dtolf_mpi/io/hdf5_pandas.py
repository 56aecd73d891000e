"""The two layouts of `DataFrame.to_hdf`, read with h5py. Each splits the columns by their types."""

import io
import pickle
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np

from dtolf_mpi.errors import InputError
from dtolf_mpi.io.fields import Field, FieldTable, record_fields
from dtolf_mpi.io.hdf5_table import table_of

_PICKLED = "pickled text; only format='table' can be read"


def is_frame(group: h5py.Group) -> bool:
    return group.attrs.get("pandas_type") in (b"frame", b"frame_table")


def inspect_frame(path: Path, name: str, group: h5py.Group) -> FieldTable:
    try:
        rows, order, fields, index = (_table if "table" in group else _fixed)(path, group)
    except (pickle.UnpicklingError, TypeError, ValueError, KeyError):
        raise InputError(
            f"{path}: cannot read the pandas frame {name!r}; give its columns one level of "
            "plain names, or save it with to_parquet"
        ) from None
    places = {label: place for place, label in enumerate(order)}
    fields.sort(key=lambda field: places.get(field.name, len(places)))
    # The index comes last, so that columns have the numbers that they have in pandas.
    index = [field._replace(name="index", kind=field.kind or "the index") for field in index]
    return FieldTable(path, name, rows, fields + index)


def _fixed(path: Path, group: h5py.Group) -> tuple[int, list[str], list[Field], list[Field]]:
    fields = []
    for number in range(group.attrs["nblocks"]):
        labels, values = _labels(group[f"block{number}_items"]), group[f"block{number}_values"]
        if values.dtype == object:
            fields += [Field(label, values.dtype, (), kind=_PICKLED) for label in labels]
            continue
        holder = table_of(path, values.name, values)
        kind = _kind(values.attrs.get("value_type", b""))
        if isinstance(values.id.get_type(), h5py.h5t.TypeBitfieldID):
            kind = _kind(b"bool")
        fields += [
            Field(label, holder.dtype, (holder,), itemgetter(np.s_[:, place]), kind)
            for place, label in enumerate(labels)
        ]
    axis = group["axis1" if "axis1" in group else "axis1_label0"]
    index = []
    if "axis1" in group and axis.dtype != object:
        index = [Field("", axis.dtype, (table_of(path, axis.name, axis),))]
    return len(axis), _labels(group["axis0"]), fields, index


def _table(path: Path, group: h5py.Group) -> tuple[int, list[str], list[Field], list[Field]]:
    dataset = group["table"]
    members, fields = record_fields(table_of(path, dataset.name, dataset)), []
    index = members.pop("index")
    for member, own in members.items():
        notes = (dataset.attrs.get(f"{member}_{note}", b"") for note in ("dtype", "meta"))
        kind = _kind(b" ".join(notes))
        for field, label in zip(own, _plain_data(dataset.attrs[f"{member}_kind"]), strict=True):
            # A category's codes would pass for ids, but are not what the user sees.
            holders = () if kind == "a category" else field.holders
            fields.append(field._replace(name=str(label), kind=kind, holders=holders))
    ((_, order),) = _plain_data(group.attrs["non_index_axes"])
    return len(dataset), list(map(str, order)), fields, index


def _labels(dataset: h5py.Dataset) -> list[str]:
    if dataset.dtype == object:
        raise TypeError("the names are pickled")
    return [each.decode() if isinstance(each, bytes) else str(each) for each in dataset[:].tolist()]


def _kind(note: bytes) -> str:
    """Of columns that are stored as numbers, but are none."""
    kinds = {
        b"category": "a category",
        b"date": "dates",
        b"time": "times",
        b"bool": "true or false",
    }
    return next((kind for word, kind in kinds.items() if word in note), "")


class _PlainData(pickle.Unpickler):
    """Lists, text and numbers only: an input must not be able to run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _plain_data(pickled: bytes) -> Any:
    return _PlainData(io.BytesIO(pickled)).load()
