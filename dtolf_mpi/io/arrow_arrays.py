"""Between Arrow's arrays and NumPy's, by their buffers: pyarrow's own ways import pandas."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags
from dtolf_mpi.io.libraries import arrow


def dtype_of(kind: Any) -> np.dtype[Any] | None:
    """The dtype that holds an Arrow type, if that is a type of numbers."""
    types = arrow().types
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    return np.dtype(np.bool_) if types.is_boolean(kind) else None


def as_numbers(array: Any) -> Array:
    """Nulls become NaN."""
    pyarrow = arrow()
    if pyarrow.types.is_decimal(array.type):  # through text, which rounds correctly
        array = array.cast(pyarrow.string()).cast(pyarrow.float64())
    validity, data = array.buffers()
    dtype = dtype_of(array.type)
    if dtype == np.bool_:
        values: Array = _bits(data, array)
    else:
        values = np.frombuffer(data or b"", dtype, array.offset + len(array))[array.offset :]
    return np.where(_bits(validity, array), values, np.nan) if array.null_count else values


def as_texts(array: Any) -> Array:
    """UTF-8 of one width. Nulls become empty."""
    pyarrow = arrow()
    if getattr(array.type, "extension_name", "") == "arrow.uuid":  # which no cast spells out
        return np.array([str(value or "") for value in array.to_pylist()], "S36")
    if array.type not in (pyarrow.string(), pyarrow.binary()):
        array = array.cast(pyarrow.string())
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int32, array.offset + len(array) + 1)[array.offset :]
    lengths = np.diff(edges)
    width = int(lengths.max(initial=1))
    cells = np.zeros((len(array), width), np.uint8)
    if edges[-1] > edges[0]:
        cells[np.arange(width) < lengths[:, None]] = np.frombuffer(data, "u1")[edges[0] : edges[-1]]
    return cells.view(f"S{width}")[:, 0]


def is_binary(kind: Any) -> bool:
    """Of any width or layout, also as the values of a dictionary."""
    kind = kind.value_type if arrow().types.is_dictionary(kind) else kind
    return "binary" in str(kind).partition("<")[0]


def is_text(binary: Any) -> bool:
    """Whether all its values are UTF-8, and free of zero bytes."""
    try:
        texts = binary.cast("binary").cast("string")
    except arrow().ArrowInvalid:
        return False
    return not arrow("compute").match_substring(texts, "\0").true_count


def as_hex(array: Any) -> Array:
    """Nulls become empty."""
    return np.array([(value or b"").hex() for value in array.to_pylist()], "S")


def from_numpy(values: Array) -> Any:
    pyarrow = arrow()
    if values.dtype.kind == "S":
        lengths, width = np.strings.str_len(values), values.itemsize
        cells = np.ascontiguousarray(values).view(np.uint8).reshape(-1, width)
        edges = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        kind, buffers = pyarrow.string(), [edges, cells[np.arange(width) < lengths[:, None]]]
    elif values.dtype.kind == "b":
        kind, buffers = pyarrow.bool_(), [np.packbits(values, bitorder="little")]
    else:
        values = np.ascontiguousarray(values, f"{values.dtype.kind}{min(values.itemsize, 8)}")
        kind, buffers = pyarrow.from_numpy_dtype(values.dtype), [values]
    array = pyarrow.Array.from_buffers(kind, len(values), [None, *map(pyarrow.py_buffer, buffers)])
    try:
        array.validate(full=True)
    except pyarrow.ArrowInvalid:  # not UTF-8, which Parquet's text must be
        return from_numpy(np.strings.encode(np.strings.decode(values, "utf-8", "replace")))
    return array


def _bits(buffer: Any, array: Any) -> Flags:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)
