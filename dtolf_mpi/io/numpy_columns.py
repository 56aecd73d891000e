"""NumPy arrays of any dtype as Arrow arrays. pyarrow's own conversion would import pandas."""

from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.texts import Texts


def as_arrow(values: Any) -> Any:
    """Convert an array or `Texts`. Further axes become lists, and masked values nulls."""
    pyarrow = arrow()
    if isinstance(values, Texts):
        return _text(values)
    if not isinstance(values, np.ndarray):  # it is Arrow's already
        return values
    if values.ndim > 1:
        inner = as_arrow(values.reshape(len(values) * values.shape[1], *values.shape[2:]))
        kind = pyarrow.list_(inner.type, values.shape[1])
        return pyarrow.Array.from_buffers(kind, len(values), [None], children=[inner])
    if names := values.dtype.names:
        return pyarrow.StructArray.from_arrays([as_arrow(values[name]) for name in names], names)
    if values.dtype.kind == "c":
        parts = [as_arrow(values.real), as_arrow(values.imag)]
        return pyarrow.StructArray.from_arrays(parts, ["real", "imag"])
    if values.dtype.kind in "SUT":
        return _text(Texts.of_array(values))
    if values.dtype.kind in "OV":
        return _text(Texts.of(_objects(values)))
    missing: Any = getattr(values, "mask", np.False_)
    values = np.asarray(values)
    if values.dtype.kind in "Mm":
        kind, stored = _times(values)
        missing = missing | np.isnat(values)
    else:
        stored = np.ascontiguousarray(values, f"{values.dtype.kind}{min(values.itemsize, 8)}")
        kind = pyarrow.from_numpy_dtype(stored.dtype)
    data = _bits(stored) if stored.dtype == np.bool_ else pyarrow.py_buffer(stored)
    valid = _bits(~missing) if missing.any() else None
    return pyarrow.Array.from_buffers(kind, len(values), [valid, data])


def _objects(values: Array) -> list[Any]:
    return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in values.tolist()]


def _text(texts: Texts) -> Any:
    """Return strings, or bytes if the cells are not all UTF-8."""
    pyarrow = arrow()
    buffers = [None, *map(pyarrow.py_buffer, (texts.edges, np.ascontiguousarray(texts.data)))]
    cells = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(texts), buffers)
    return text_if_valid(cells.cast(pyarrow.binary()))


def text_if_valid(cells: Any) -> Any:
    try:
        return cells.cast(arrow().string())
    except arrow().ArrowInvalid:
        return cells


def _times(values: Array) -> tuple[Any, Array]:
    """Return the Arrow type of dates or durations, and the integers that it stores."""
    letter, (unit, _) = values.dtype.kind, np.datetime_data(values.dtype)
    if letter == "M" and unit in ("Y", "M", "W", "D"):
        return arrow().date32(), values.astype("M8[D]").astype(np.int32)
    unit = unit if unit in ("ms", "us", "ns") else "s"
    kind = arrow().timestamp(unit) if letter == "M" else arrow().duration(unit)
    return kind, values.astype(f"{letter}8[{unit}]").view(np.int64)


def _bits(flags: Flags) -> Any:
    return arrow().py_buffer(np.packbits(flags, bitorder="little"))
