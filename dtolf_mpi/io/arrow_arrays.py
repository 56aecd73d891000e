"""Conversion between Arrow and NumPy arrays by their buffers, as pyarrow's own imports pandas."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, with_missing
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.texts import Texts


def dtype_of(kind: Any) -> np.dtype[Any] | None:
    """Return the NumPy dtype for a numeric or boolean Arrow type, or None for any other."""
    types = arrow().types
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    return np.dtype(np.bool_) if types.is_boolean(kind) else None


def plain(array: Any) -> Any:
    """Return an Arrow array as a single chunk, with any dictionary encoding decoded."""
    if hasattr(array, "chunks"):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.dictionary_decode() if arrow().types.is_dictionary(array.type) else array


def is_null(array: Any) -> Flags:
    if not array.null_count or arrow().types.is_null(array.type):
        return np.full(len(array), bool(array.null_count))
    return ~_bits(array.buffers()[0], array)


def as_numbers(array: Any) -> Array:
    pyarrow = arrow()
    if pyarrow.types.is_null(array.type):
        return np.full(len(array), np.nan)
    if pyarrow.types.is_decimal(array.type):  # through text, which rounds correctly
        array = array.cast(pyarrow.string()).cast(pyarrow.float64())
    data, dtype = array.buffers()[1] or b"", dtype_of(array.type)
    if dtype == np.bool_:
        values: Array = _bits(data, array)
    else:
        values = np.frombuffer(data, dtype, array.offset + len(array))[array.offset :]
    return with_missing(values, is_null(array)) if array.null_count else values


def as_texts(array: Any) -> Texts:
    """Convert any array that Arrow can cast to text into `Texts`. Nulls become empty."""
    pyarrow = arrow()
    if getattr(array.type, "extension_name", "") == "arrow.uuid":  # which no cast spells out
        return Texts.of(array.to_pylist())
    array = getattr(array, "storage", array)
    narrow = pyarrow.string(), pyarrow.binary()
    if array.type not in (*narrow, pyarrow.large_string(), pyarrow.large_binary()):
        array = array.cast(pyarrow.large_binary() if is_binary(array.type) else "large_string")
    _, offsets, data = array.buffers()
    dtype = np.int32 if array.type in narrow else np.int64
    edges = np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :]
    texts = Texts(edges.astype(np.int64), np.frombuffer(data or b"", np.uint8))
    if array.null_count and texts.lengths[is_null(array)].any():  # a null may keep stale bytes
        cells = zip(texts.tolist(), is_null(array).tolist(), strict=True)
        return Texts.of(None if is_gap else cell for cell, is_gap in cells)
    return texts


def is_binary(kind: Any) -> bool:
    """Return whether an Arrow type holds raw bytes, of any width or layout."""
    return "binary" in str(kind).partition("<")[0]


def from_texts(texts: Texts) -> Any:
    """Convert `Texts` to Arrow strings, replacing any bytes that are not valid UTF-8."""
    if texts.first_undecodable() is not None:
        texts = Texts.of(texts.decoded())
    return _from_buffers(arrow().large_string(), len(texts), texts.edges, texts.data)


def _from_buffers(kind: Any, length: int, *buffers: Array) -> Any:
    return arrow().Array.from_buffers(kind, length, [None, *map(arrow().py_buffer, buffers)])


def _bits(buffer: Any, array: Any) -> Flags:
    first, skipped = divmod(array.offset, 8)
    own = np.frombuffer(buffer, np.uint8)[first : first + len(array) // 8 + 2]
    return np.unpackbits(own, bitorder="little")[skipped : skipped + len(array)].view(np.bool_)
