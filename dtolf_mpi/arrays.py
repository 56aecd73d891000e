"""The array types that cross module boundaries, and the rules for their blocks and dtypes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.int32]  # positions within one partition
Ints = NDArray[np.int64]
Box = tuple[Floats, Floats]  # the least and the greatest value of each column

NO_ROW = 2**63 - 1  # sorts after every row number

_BLOCK_VALUES = 2**19


def bytes_of(array: Array) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def block_rows(columns: int) -> int:
    """How many rows to handle at a time: enough to amortise Python, few enough to stay in cache."""
    return max(1, _BLOCK_VALUES // max(columns, 1))


def ranges(starts: Array, stops: Array) -> tuple[Ints, Ints]:
    """Concatenate each range(start, stop). Also returns where each begins, and then the total."""
    offsets = np.concatenate([[0], np.cumsum(stops - starts)])
    return np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1]), offsets


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf"


def common_dtype(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """Return NumPy's common dtype, but float64 for a long double, which is read as float64."""
    dtype = np.result_type(*set(dtypes))
    return np.dtype(np.float64) if dtype.kind == "f" and dtype.itemsize > 8 else dtype


def as_floats(block: Array) -> Floats:
    with np.errstate(over="ignore"):  # a long double that overflows is refused as infinite
        return np.require(block, np.float64, ("C", "A", "W"))


def as_singles_or_floats(block: Array) -> Array:
    """Like `as_floats`, but float32 is kept. That saves a copy for kernels that only compare."""
    is_single = block.dtype == np.float32
    return np.require(block, None, ("C", "A", "W")) if is_single else as_floats(block)


def is_masked(values: object) -> bool:
    """Whether this is a masked array. Unlike NumPy's own test, it does not import `numpy.ma`."""
    return isinstance(values, np.ndarray) and hasattr(values, "mask")


def with_missing(values: Array, missing: Flags) -> Array:
    """Missing floats become NaN. Integers get a mask, since floats could not hold all of them."""
    if is_masked(values):
        values, missing = np.asarray(values), missing | np.ma.getmaskarray(values)
    if not missing.any():
        return values
    if values.dtype.kind == "f":
        return np.where(missing, np.nan, values)
    return np.ma.array(values, mask=np.broadcast_to(missing, values.shape))


def with_nan(values: Array) -> Floats:
    """Return the values as float64, with NaN for each masked value."""
    return with_missing(as_floats(np.asarray(values)), getattr(values, "mask", np.zeros(1, bool)))
