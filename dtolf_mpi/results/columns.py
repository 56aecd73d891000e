"""Named columns of results, on their way to users."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, is_masked
from dtolf_mpi.io.output import as_cells
from dtolf_mpi.io.tagged import as_python, tag_of


def as_frame(table: dict[str, Array], index: Any) -> Any:
    import pandas

    frame = pandas.DataFrame({name: _for_pandas(values) for name, values in table.items()})
    return frame if index is None else frame.set_axis(index)


def _for_pandas(values: Array) -> Any:
    """Masked integers and booleans get pandas' nullable types. pandas fills in NaN for floats."""
    from pandas import arrays

    if is_masked(values) and values.dtype.kind in "biu":
        nullable = arrays.BooleanArray if values.dtype.kind == "b" else arrays.IntegerArray
        return nullable(np.asarray(values), np.ma.getmaskarray(values))
    if not isinstance(values, np.ndarray):
        return values
    return decoded(values)


def decoded(values: Array) -> Array:
    """The values with `str` in place of text, or None where that is masked, and with no tags."""
    if tag_of(values):
        return as_python(values)
    if values.dtype.kind not in "SO":
        return values
    return np.fromiter(as_cells(values.ravel()), object, values.size).reshape(values.shape)


def beside(results: Mapping[str, Array], carried: Mapping[str, Array]) -> dict[str, Array]:
    """The results and then the input's columns, of which any with a result's name is renamed."""
    table = dict(results)
    for name, values in carried.items():
        free = name
        while free in table or (free != name and free in carried):
            free = f"input_{free}"
        table[free] = values
    return table
