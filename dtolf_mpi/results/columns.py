"""Named columns of results, on their way to users."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.output import as_cells


def as_frame(table: dict[str, Array], index: Any) -> Any:
    import pandas

    texts = {name: decoded(own) for name, own in table.items() if own.dtype.kind == "S"}
    frame = pandas.DataFrame(table | texts)
    return frame if index is None else frame.set_axis(index)


def decoded(values: Array) -> Array:
    """The values with `str` in place of any bytes."""
    if values.dtype.kind not in "SO":
        return values
    return np.array(as_cells(values.ravel()), object).reshape(values.shape)


def beside(results: Mapping[str, Array], carried: Mapping[str, Array]) -> dict[str, Array]:
    """The results and then the input's columns, of which any with a result's name is renamed."""
    renamed = {f"input_{name}" if name in results else name: carried[name] for name in carried}
    return {**results, **renamed}
