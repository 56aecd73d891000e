"""NumPy arrays that hold any Arrow type, so that a user's column reaches a result as it was.

Numbers, booleans and text have NumPy's own dtypes. Any other column is *tagged*: its dtype names
the Arrow type. Its cells are raw bytes if they have a fixed width, as dates, decimals and vectors
do, and otherwise Python's objects. Either kind is sliced, masked and sent like any other array.
"""

from typing import Any

import numpy as np
import orjson

from dtolf_mpi.arrays import Array, bytes_of, is_masked
from dtolf_mpi.io.arrow_arrays import as_texts, dtype_of, from_numpy, is_null, with_nulls
from dtolf_mpi.io.libraries import arrow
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


def tag_of(values: Array) -> Any:
    """Return the Arrow type of a tagged array, or None for any other array."""
    return (values.dtype.metadata or {}).get("arrow")


def is_nested(kind: Any) -> bool:
    return arrow().types.is_nested(getattr(kind, "storage_type", kind))


def vectors_of(values: Array) -> Array | None:
    """Return tagged vectors as numbers with one more axis, or None for any other array."""
    if not (members := (values.dtype.metadata or {}).get("members")):
        return None
    return bytes_of(values).view(members.base).reshape(*values.shape, *members.shape)


def to_numpy(array: Any, dtype: np.dtype[Any]) -> Array:
    """Convert an Arrow array to the dtype that was chosen for it. A null becomes a `blank`."""
    tag, is_there = dtype.metadata or {}, ~is_null(array)
    if dtype.kind in "SO" and not tag:
        return np.asarray(as_texts(array), dtype)
    if dtype.kind == "O":
        return np.fromiter(array.to_pylist(), object, len(array)).view(dtype)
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


def blanks(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return what lies under a mask: NaN for floats, and otherwise zero or empty text."""
    values = np.zeros(shape, dtype)
    numbers = values if (vectors := vectors_of(values)) is None else vectors
    if numbers.dtype.kind in "fO":
        numbers[...] = np.nan if numbers.dtype.kind == "f" else None if tag_of(values) else b""
    return values


def to_arrow(values: Array) -> Any:
    """Convert any column of a result. Masked cells become nulls."""
    pyarrow, kind, cells = arrow(), tag_of(values), np.asarray(values)
    if kind is None:
        array = from_numpy(cells)
    elif cells.dtype == object:
        return pyarrow.array(values.tolist(), kind)
    elif (vectors := vectors_of(cells)) is not None:
        lists = pyarrow.FixedSizeListArray.from_arrays(from_numpy(vectors.ravel()), vectors.shape[1])
        array = lists.cast(kind)
    else:
        array = pyarrow.Array.from_buffers(
            kind, len(cells), [None, pyarrow.py_buffer(bytes_of(cells))]
        )
    return with_nulls(array, np.ma.getmaskarray(values)) if is_masked(values) else array


def spelled(values: Array) -> Texts:
    """Return tagged cells as text: times as in ISO 8601, and whatever is nested as JSON."""
    pyarrow, kind = arrow(), tag_of(values)
    if (vectors := vectors_of(values)) is not None:
        wide = vectors.astype(np.float32) if vectors.dtype == np.float16 else vectors
        lines = orjson.dumps(wide, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        data = np.frombuffer(lines.replace(b"],", b"]").replace(b"null", b"NaN"), np.uint8)
        return Texts(np.append(np.flatnonzero(data == ord("[")), len(data)), data)
    if values.dtype == object:
        cells = values.tolist()
        return Texts.of((orjson.dumps(cell, str) for cell in cells) if is_nested(kind) else cells)
    array, ending = to_arrow(np.asarray(values)), ""
    if pyarrow.types.is_duration(kind):
        ending = f" {kind.unit}"
    elif getattr(kind, "tz", None):  # in UTC, since a node may have no database of time zones
        array, ending = array.view(pyarrow.timestamp(kind.unit)), "Z"
    texts = as_texts(array)
    data = np.insert(
        texts.data, texts.edges[1:].repeat(len(ending)), np.tile(list(ending.encode()), len(texts))
    )
    return Texts(texts.edges + len(ending) * np.arange(len(texts) + 1), data)
