"""NumPy arrays that hold any Arrow type, so that a user's column reaches a result as it was.

Numbers, booleans and text have NumPy's own dtypes. Any other column is *tagged*: its dtype names
the Arrow type. Its cells are raw bytes if they have a fixed width, as dates, decimals and vectors
do, and otherwise Python's objects. Either kind is sliced, masked and sent like any other array.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from dtolf_mpi.arrays import Array, Flags, bytes_of, is_masked
from dtolf_mpi.errors import Answer, Question
from dtolf_mpi.io.arrow_arrays import as_texts, dtype_of, from_texts, is_null
from dtolf_mpi.io.column_types import as_text, between, is_list
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.texts import Texts


def tagged_dtype(kind: Any, vector_width: int = 0) -> np.dtype[Any]:
    """Return the dtype for an Arrow type. `vector_width` is for lists of so many numbers each."""
    types, tag = arrow().types, {"arrow": kind}
    if vector_width:
        members = np.dtype((dtype_of(kind.value_type), (vector_width,)))
        return np.dtype(f"V{members.itemsize}", metadata=tag | {"members": members})
    if types.is_temporal(kind) or types.is_decimal(kind):
        return np.dtype(f"V{kind.bit_width // 8}", metadata=tag)
    return np.dtype(object, metadata=tag)


def _tags(dtype: np.dtype[Any]) -> Mapping[str, Any]:
    return dtype.metadata or {}


def tag_of(values: Array) -> Any:
    """Return the Arrow type of a tagged array, or None for any other array."""
    return _tags(values.dtype).get("arrow")


def is_nested(kind: Any) -> bool:
    return arrow().types.is_nested(getattr(kind, "storage_type", kind))


def is_list_of_numbers(kind: Any) -> bool:
    members = kind.value_type if is_list(kind) else arrow().null()
    return bool(dtype_of(members)) and not arrow().types.is_decimal(members)


def vectors_of(values: Array) -> Array | None:
    """Return tagged vectors as numbers with one more axis, or None for any other array."""
    if not (members := _tags(values.dtype).get("members")):
        return None
    return bytes_of(values).view(members.base).reshape(*values.shape, *members.shape)


def to_numpy(array: Any, dtype: np.dtype[Any]) -> Array:
    """Convert an Arrow array to the dtype that was chosen for it. A null becomes a `blank`."""
    tag, is_there = _tags(dtype), ~is_null(array)
    if dtype.kind in "SO" and not tag:
        return np.asarray(as_texts(array), dtype)
    if dtype.kind == "O":
        return _as_objects(array).view(dtype)
    if "members" in tag:
        present = to_numpy(array.flatten(), tag["members"].base).view(dtype)
    elif dtype.kind == "b":
        present = to_numpy(array.drop_null().cast("uint8"), np.dtype(np.uint8)).view(dtype)
    else:
        dense = array.drop_null() if array.null_count else array
        stop = dense.offset + len(dense)
        present = np.frombuffer(dense.buffers()[1] or b"", dtype, stop)[dense.offset :]
    if not array.null_count:
        return present
    values = blanks(len(array), dtype)
    values[is_there] = present
    return values


def _as_objects(array: Any) -> Array:
    try:
        return np.fromiter(array.to_pylist(), object, len(array))
    except (OverflowError, ValueError) as error:  # such as a year beyond 9999, or an unknown zone
        finding = f"a column of {array.type} cannot be carried ({error})"
        raise Question(finding, Answer({"carry": "none"}, "or name the other columns")) from None


def blanks(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return what lies under a mask: NaN for floats, and otherwise zero or empty text."""
    values = np.zeros(shape, dtype)
    numbers = values if (vectors := vectors_of(values)) is None else vectors
    if numbers.dtype.kind in "fO":
        numbers[...] = np.nan if numbers.dtype.kind == "f" else None if tag_of(values) else b""
    return values


def spread(values: Array, is_there: Flags) -> Array:
    """Return a masked array that has `values` where `is_there`, and blanks under the mask."""
    cells, mask = blanks(is_there.shape, values.dtype), ~is_there
    places = np.nonzero(is_there)  # several times quicker than assigning through the mask
    cells[places], mask[places] = values, getattr(values, "mask", False)
    return np.ma.array(cells, mask=mask)


def joined(arrays: Sequence[Array]) -> Array:
    """Concatenate the pieces of a column. NumPy's own function would drop masks and some tags."""
    cells = np.concatenate(list(map(np.asarray, arrays)))
    cells = cells.view(arrays[0].dtype) if tag_of(arrays[0]) else cells
    if not any(map(is_masked, arrays)):
        return cells
    return np.ma.array(cells, mask=np.concatenate(list(map(np.ma.getmaskarray, arrays))))


def to_arrow(values: Array) -> Any:
    """Convert any column of a result. Masked cells become nulls."""
    pyarrow, kind, cells = arrow(), tag_of(values), np.asarray(values)
    if kind is not None and cells.dtype == object:
        return pyarrow.array(values.tolist(), kind)
    if (vectors := vectors_of(cells)) is not None:
        if not is_masked(values):
            return as_arrow(vectors).cast(kind)
        # In Parquet, only a list of free length can be null.
        mask = np.ma.getmaskarray(values)
        edges = np.cumsum(np.append(0, ~mask * vectors.shape[1]), dtype=np.int32)
        members = as_arrow(vectors[~mask].ravel())
        return pyarrow.ListArray.from_arrays(as_arrow(edges), members, mask=as_arrow(mask))
    if kind is not None:
        buffers = [None, pyarrow.py_buffer(bytes_of(cells))]
        array = pyarrow.Array.from_buffers(kind, len(cells), buffers)
    elif cells.dtype.kind in "SO":
        array = from_texts(Texts.of_array(cells)).cast(pyarrow.string())
    else:
        array = as_arrow(cells)
    if not is_masked(values):
        return array
    valid = as_arrow(~np.ma.getmaskarray(values)).buffers()[1]
    return pyarrow.Array.from_buffers(array.type, len(array), [valid, *array.buffers()[1:]])


def as_python(values: Array) -> Array:
    """Return tagged cells as users know them: NumPy's dates and times, or else objects."""
    kind, types = tag_of(values), arrow().types
    if values.dtype == object:
        return values
    array = to_arrow(values.ravel())
    if types.is_time(kind):  # Python's times end at microseconds
        array = array.cast("time64[us]", safe=False)
    if types.is_decimal(kind) or types.is_interval(kind) or getattr(kind, "tz", None):
        cells = _as_objects(array)
    else:
        cells = array.to_numpy(zero_copy_only=False)
    return cells.reshape(values.shape)


def spelled(values: Array) -> Texts:
    """Return tagged cells as text: times as in ISO 8601, and whatever is nested as JSON."""
    kind = tag_of(values)
    if (vectors := vectors_of(values)) is not None:
        wide = vectors.astype(np.float32) if vectors.dtype == np.float16 else vectors
        lines = orjson.dumps(wide, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        data = np.frombuffer(_with_words(lines, wide).replace(b"],", b"]"), np.uint8)
        return Texts(np.append(np.flatnonzero(data == ord("[")), len(data)), data)
    array = to_arrow(values)
    if getattr(kind, "tz", None):  # in UTC, since a node may have no database of time zones
        return as_texts(between("", as_text(array.view(arrow().timestamp(kind.unit))), "Z"))
    return as_texts(as_text(array))


def _with_words(listed: bytes, numbers: Array) -> bytes:
    """orjson writes null for what is not finite. Name those numbers as Python's json does."""
    if not np.isinf(numbers).any():
        return listed.replace(b"null", b"NaN")
    others = numbers[~np.isfinite(numbers)]
    words = np.array([b"NaN", b"Infinity", b"-Infinity"])[(others > 0) + 2 * (others < 0)]
    return listed.replace(b"null", b"%b") % tuple(words.tolist())
