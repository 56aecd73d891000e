"""Making HDF5 objects like those of another file, down to their stored types and filters."""

from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np

from dtolf_mpi.arrays import Array

_SCALE_ATTRIBUTES = "DIMENSION_LIST", "REFERENCE_LIST"
_TEXT_ROWS = 2**12


def copy_attributes(source: Any, target: Any) -> bool:
    """Copy attributes, and return whether the object has any that `mend_references` must set."""
    has_references = isinstance(source, h5py.Dataset) and _is_reference(source.dtype)
    for name in source.attrs:
        old = source.attrs.get_id(name)
        if name in _SCALE_ATTRIBUTES or _is_reference(old.dtype):
            has_references = True
        elif old.dtype.hasobject:
            target.attrs.create(name, source.attrs[name], dtype=old.dtype)
        else:  # as bytes, since h5py would change the padding of text, on which NetCDF relies
            kind = old.get_type().copy()
            new = h5py.h5a.create(target.id, old.name, kind, old.get_space())
            if old.shape is not None:
                old.read(stored := np.empty(old.shape, f"V{kind.get_size()}"), kind)
                new.write(stored, kind)
    return has_references


def _is_reference(dtype: np.dtype[Any]) -> bool:
    return h5py.check_ref_dtype(dtype) is h5py.Reference


def mend_references(source: h5py.File, file: h5py.File, names: Iterable[str]) -> None:
    """Point these objects' dimensions and other references at the copies of their targets."""

    def moved(references: Any) -> Array:
        old = np.asarray(references, h5py.ref_dtype)
        targets = (file.get(source[each].name) if each else None for each in old.flat)
        new = [h5py.Reference() if target is None else target.ref for target in targets]
        return np.array(new, h5py.ref_dtype).reshape(old.shape)

    for name in names:
        old, new = source[name], file[name]
        for key in old.attrs:
            if _is_reference(old.attrs.get_id(key).dtype):
                new.attrs.create(key, moved(old.attrs[key]), dtype=h5py.ref_dtype)
        for axis, scales in enumerate(old.attrs.get("DIMENSION_LIST", ())):
            for scale in scales:
                new.dims[axis].attach_scale(file[source[scale].name])
        if isinstance(old, h5py.Dataset) and _is_reference(old.dtype) and old.size:
            new[...] = moved(old[()] if old.shape == new.shape else new[()])


def copy_whole(file: h5py.File, name: str, like: Any) -> None:
    """Copy a dataset or a named type, without its attributes."""
    is_text = isinstance(like, h5py.Dataset) and like.dtype.hasobject and not like.is_virtual
    properties = like.id.get_create_plist() if is_text and like.shape is not None else None
    if not properties or properties.fill_value_defined() != h5py.h5d.FILL_VALUE_USER_DEFINED:
        file.copy(like, name, without_attrs=True)
        return
    # HDF5's own copy leaves the fill value of NetCDF's strings pointing into the old file.
    properties.set_obj_track_times(False)
    kind, space = like.id.get_type().copy(), like.id.get_space()
    new = h5py.Dataset(h5py.h5d.create(file.id, name.encode(), kind, space, properties))
    if not like.ndim:
        new[...] = like[...]
    for start in range(0, len(like) if like.ndim else 0, _TEXT_ROWS):
        new[start : start + _TEXT_ROWS] = like[start : start + _TEXT_ROWS]


def create_like(file: h5py.File, name: str, like: h5py.Dataset, axis: int, length: int) -> Any:
    """Create a dataset that differs from `like` only in its length, and holds its own values."""
    shape = (*like.shape[:axis], length, *like.shape[axis + 1 :])
    limits = [h5py.h5s.UNLIMITED if most is None else most for most in like.maxshape]
    properties = like.id.get_create_plist()
    if like.chunks:
        if like.maxshape[axis] is not None:
            limits[axis] = max(length, 1)
        properties.set_chunk(tuple(map(min, like.chunks, limits)))
    else:
        limits = list(shape)
        if properties.get_layout() != h5py.h5d.CONTIGUOUS or properties.get_external_count():
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    space = h5py.h5s.create_simple(shape, tuple(limits))
    kind = like.id.get_type().copy()
    return h5py.Dataset(h5py.h5d.create(file.id, name.encode(), kind, space, properties))


def transfer(
    dataset: h5py.Dataset, axis: int, start: int, count: int, values: Array | None = None
) -> Array:
    """Write `values` along an axis, or else read them. Values of fixed size stay plain bytes."""
    shape = (*dataset.shape[:axis], count, *dataset.shape[axis + 1 :])
    kind = None if dataset.dtype.hasobject else dataset.id.get_type()
    move = dataset.id.read if values is None else dataset.id.write
    if values is None:
        values = np.empty(shape, f"V{kind.get_size()}" if kind else dataset.dtype)
    if values.size:
        space = dataset.id.get_space()
        space.select_hyperslab(tuple(start * (n == axis) for n in range(len(shape))), shape)
        kind = kind or h5py.h5t.py_create(dataset.dtype)
        move(h5py.h5s.create_simple(shape), space, np.ascontiguousarray(values), kind)
    return values
