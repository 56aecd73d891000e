"""Readers for data in memory: arrays, and the tables of pandas, polars, Arrow and astropy.

None of those libraries is imported here unless the caller has passed one of its objects.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, is_masked, is_real, with_missing
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import (
    ArrayReader,
    Column,
    Slicer,
    StoredArray,
    column_of,
    columns_in,
)
from dtolf_mpi.io.arrow_columns import Address, cells_in, describe_arrow, numbers_in
from dtolf_mpi.io.column_types import objects_as_text, without_views
from dtolf_mpi.io.libraries import arrow, optional
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.io.reader import BESIDE, CHUNK_BYTES, Chunk, Field, Hints, Reader, width_of


class _InMemory(StoredArray):
    """A NumPy array, or an Arrow table of one column."""

    rereads = True

    def __init__(self, values: Any, width: int = 1) -> None:
        self._values = values
        is_numpy = isinstance(values, np.ndarray)
        self.shape = values.shape if is_numpy else (len(values), width)
        self.dtype = values.dtype if is_numpy else np.dtype(np.float64)

    def opened(self) -> AbstractContextManager[Slicer]:
        return nullcontext(lambda start, stop: self._values[start:stop])


class _TableReader(ArrayReader):
    """A table whose library can export it to Arrow, with types that no field has.

    `export` returns its schema and columns. Those of NumPy are converted only as they are read.
    """

    def __init__(self, label: str, export: Callable[[], tuple[Any, list[Any]]]) -> None:
        super().__init__(label)
        self._export = cache(export)

    def unreadable_columns(self) -> list[str]:
        return []

    def arrow_schema(self) -> Any:
        return self._export()[0]

    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        schema, cells = self._export()
        if columns is not None:
            schema = arrow().schema(map(schema.field, columns), schema.metadata)
            cells = [cells[place] for place in columns]

        def load(rows: slice) -> list[Any]:
            own = [
                arrow().array(each[rows], from_pandas=True)
                if isinstance(each, np.ndarray)
                else each[rows]
                for each in cells
            ]
            return [arrow().Table.from_arrays(own, schema=schema)]

        size = sum(
            c.nbytes if isinstance(c, np.ndarray) else c.get_total_buffer_size() for c in cells
        )
        step = max(1, 2 * CHUNK_BYTES * self.size // (size + 1))
        for first in range(start, stop, step):
            last = min(first + step, stop)
            yield Chunk(first, last - first, partial(load, slice(first, last)))


def open_in_memory(points: Any, label: str, hints: Hints) -> Reader:
    table, is_labelled = ArrayReader(label), True
    if _is_a(points, "polars", "LazyFrame"):
        points = points.collect()
    if _is_a(points, "pandas", "DataFrame"):
        table = _TableReader(label, partial(_frame_as_arrow, points))
        columns = _pandas_columns(points) + _index_columns(points, hints.ids)
        is_labelled = not all(isinstance(name, int) for name in points) or not _are_numbers(points)
    elif _is_a(points, "pandas", "Series") and not _is_numpy(points.dtype):
        frame = points.to_frame("x0" if points.name is None else points.name)
        table, columns = (
            _TableReader(label, partial(_frame_as_arrow, frame)),
            _pandas_columns(frame),
        )
    elif _is_a(points, "astropy.table", "Table"):
        columns = astropy_columns(points)
    elif _is_arrow(points):
        points = without_views(_as_arrow_table(points, label))
        whole = arrow().table(points)
        table = _TableReader(label, lambda: (whole.schema, whole.columns))
        columns = _arrow_columns(points)
    else:
        points = _as_array(points, label)
        columns = columns_in(_InMemory(points))
    table.set_columns(len(points), columns)
    table.is_judged = table.is_named and is_labelled  # a plain array's columns are all used
    return table


def index_of(points: Any) -> Any:
    """Return the index of a pandas frame or series, or None for anything else."""
    is_pandas = _is_a(points, "pandas", "DataFrame") or _is_a(points, "pandas", "Series")
    return points.index if is_pandas else None


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_numpy(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and is_real(dtype)


def _is_arrow(points: Any) -> bool:
    """Detect an Arrow exporter. xarray's arrays do not count: they export their axes as columns."""
    exports = hasattr(points, "__arrow_c_stream__") or hasattr(points, "__arrow_c_array__")
    return exports and not hasattr(points, "ndim")


def _as_array(points: Any, label: str) -> Array:
    try:
        array = np.asanyarray(points)
        if array.dtype.kind == "f" and _are_large_integers(points, array):
            array = np.array(points, np.uint64)
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            array = np.array(array.tolist())  # one vector in each cell, as in a pandas column
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{label} must be a table of real numbers: {error}") from None
    if array.dtype.names and array.ndim == 1:
        return array if is_masked(array) else np.asarray(array)
    if not is_real(array.dtype):
        raise InputError(f"{label} must be real numbers, not {array.dtype}")
    if array.ndim not in (1, 2):
        raise InputError(f"{label} must have the shape (rows, columns), not {array.shape}")
    return _as_base_array(array)


def _as_base_array(array: Array) -> Array:
    """Strip any subclass, such as a matrix or a quantity, but keep masked values missing."""
    values = np.asarray(getattr(array, "unmasked", array))
    return with_missing(values, np.asarray(array.mask)) if is_masked(array) else values  # type: ignore[attr-defined]


def _are_large_integers(points: Any, array: Array) -> bool:
    """Detect a list of 64-bit hashes, which NumPy reads as floats and so would round."""
    if not isinstance(points, list | tuple) or not array.max(initial=0) >= 2.0**63:
        return False
    return all(isinstance(value, int) and value >= 0 for value in np.array(points, object).flat)


def _names_in(frame: Any) -> tuple[str, ...]:
    if list(frame) == list(range(frame.shape[1])):  # as pandas numbers the columns of an array
        return tuple(plain_names(frame.shape[1]))
    return tuple(
        "_".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame
    )


def _frame_as_arrow(frame: Any) -> tuple[Any, list[Any]]:
    """Export a pandas frame's columns, and then the levels of its index that have a name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    named = [*zip(_names_in(frame), (series for _, series in frame.items()), strict=True)]
    named += [(str(name), frame.index.get_level_values(name).to_series()) for name in levels]
    fields, columns = [], []
    for name, series in named:
        dtype = series.dtype
        is_plain = _is_numpy(dtype) and dtype.isnative and dtype.itemsize <= 8
        table = _series_as_arrow(name, series.iloc[:0] if is_plain else series, True)
        fields.append(table.field(0))
        columns.append(series.to_numpy() if is_plain else table[0])
    return arrow().schema(fields), columns


def _pandas_columns(frame: Any) -> list[Column]:
    dtypes, names = set(frame.dtypes), _names_in(frame)
    if len(dtypes) == 1 and _is_numpy(dtype := dtypes.pop()) and dtype.kind != "b":
        # One 2-D array is much faster to slice than hundreds of separate columns.
        return [Column(Field("", dtype, names), (_InMemory(frame.to_numpy()),))]
    each = zip(names, frame.items(), strict=True)
    return [column for name, (_, series) in each for column in _series_columns(name, series)]


def _are_numbers(frame: Any) -> bool:
    return all(getattr(dtype, "kind", "O") in "biuf" for dtype in frame.dtypes)


def _index_columns(frame: Any, ids: tuple[str, ...]) -> list[Column]:
    """Return a column for each level of the frame's index that is named in `ids`."""
    names = [name for name in frame.index.names if name in ids and name not in frame]
    levels = {name: frame.index.get_level_values(name).to_series() for name in names}
    columns = (column for name in names for column in _series_columns(name, levels[name]))
    return [column.replace(kind=BESIDE) for column in columns]


def _series_columns(name: str, series: Any) -> list[Column]:
    series = _dense(series)
    if _is_numpy(series.dtype):
        return [column_of(name, _InMemory(series.to_numpy()))]
    return _arrow_columns(_series_as_arrow(name, series))


def _dense(series: Any) -> Any:
    return series.sparse.to_dense() if series.dtype.name.startswith("Sparse") else series


def _series_as_arrow(name: str, series: Any, keeps_categories: bool = False) -> Any:
    pyarrow, series = arrow(), _dense(series)
    if series.dtype.name == "geometry":
        return pyarrow.table(series.to_frame(name).set_geometry(name).to_arrow(index=False))
    is_category = series.dtype.name == "category"
    kind = (series.dtype.categories if is_category else series).dtype.name
    if (is_category and not keeps_categories) or kind.startswith(("period", "interval")):
        series = series.astype(str).where(series.notna(), None)
    try:
        return pyarrow.table({name: pyarrow.array(series, from_pandas=True)})
    except (pyarrow.ArrowException, OverflowError, TypeError, UnicodeError):  # mixed objects
        cells = series.astype(object).where(series.notna(), None)
        objects = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
        return pyarrow.table({name: objects_as_text(objects)})


def _as_arrow_table(points: Any, label: str) -> Any:
    """Convert an Arrow exporter to a table. A series becomes a table of one column."""
    pyarrow = arrow()
    if isinstance(points, pyarrow.Table | pyarrow.RecordBatch):
        return points
    try:
        if hasattr(points, "columns") or hasattr(points, "schema"):
            return pyarrow.table(points)
        is_stream = hasattr(points, "__arrow_c_stream__")
        values = pyarrow.chunked_array(points) if is_stream else pyarrow.array(points)
    except pyarrow.ArrowException as error:
        raise InputError(f"{label} has a column of a type that Arrow lacks ({error})") from None
    return pyarrow.table({getattr(points, "name", "") or "x0": values})


def _arrow_columns(table: Any) -> list[Column]:
    def batches(address: Address) -> Iterator[Any]:
        return (address.within(table[row : row + 64]) for row in range(0, len(table), 64))

    def column(field: Field, address: Address) -> Column:
        place = table.schema.get_all_field_indices(address.name)[address.namesakes]
        own, inside = (
            _InMemory(table.select([place]), width_of(field)),
            address._replace(namesakes=0),
        )
        return Column(
            field,
            (own,),
            lambda rows: numbers_in(inside.within(rows), field),
            lambda rows: cells_in(inside.within(rows)),
        )

    return list(map(column, *describe_arrow(table.schema, batches)))


def astropy_columns(table: Any) -> list[Column]:
    """Return an astropy table's columns. Sky coordinates `c` become `c.ra` and `c.dec`."""
    plain = optional("astropy.table", "this table").represent_mixins_as_columns(table)
    return [
        column_of(name, _InMemory(_as_base_array(values))).replace(
            unit=str(getattr(values, "unit", None) or "")
        )
        for name, values in plain.columns.items()
    ]
