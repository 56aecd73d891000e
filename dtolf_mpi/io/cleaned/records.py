"""Arrow tables as NumPy arrays, for the formats whose columns have a fixed type and width."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, dtype_of, is_null, plain
from dtolf_mpi.io.cleaned.rows import Tables
from dtolf_mpi.io.column_types import EXACT, as_text, is_list
from dtolf_mpi.io.libraries import arrow

_BLOCK_BYTES = 2**23
_OBJECT_BYTES = 48


class Abilities(NamedTuple):
    """What a format can hold besides numbers and padded text."""

    fills: str = ""  # the kinds of integer of which a value can stand for a missing one
    dates: bool = False
    ragged_text: bool = False
    needs_ranges: bool = False  # whether its writer must know each column's extremes beforehand


class Stored(NamedTuple):
    """How a column is stored. What the format cannot hold otherwise becomes text."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()  # of one cell
    unit: str = ""
    fill: int | None = None
    low: float = np.inf
    high: float = -np.inf
    has_gaps: bool = False
    is_utf8: bool = True

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "SO"


class _Extent(NamedTuple):
    """The shapes and extremes of some cells. Those of text are its lengths."""

    shapes: frozenset[tuple[int, ...]] = frozenset()
    has_gaps: bool = False
    low: float = np.inf
    high: float = -np.inf
    total: int = 0

    def joined(self, other: "_Extent") -> "_Extent":
        low, high = min(self.low, other.low), max(self.high, other.high)
        gaps, total = self.has_gaps or other.has_gaps, self.total + other.total
        return _Extent(self.shapes | other.shapes, gaps, low, high, total)


def plan_columns(tables: Tables, can: Abilities) -> list[Stored]:
    """Decide how to store each column. Unless all are floats, that takes a pass over the rows."""
    fields = list(tables.schema)
    numeric = [n for n, field in enumerate(fields) if _dtype(field.type, can)]
    unknown = [n for n in numeric if can.needs_ranges or not _evident(fields[n].type)]
    extents = _extents(tables, unknown, _extent_of_numbers)
    known = {n: extents.get(n) or _evident(fields[n].type) or _Extent() for n in numeric}
    columns = {n: _as_numbers(fields[n], known[n], can) for n in numeric}
    texts = [n for n in range(len(fields)) if not columns.get(n)]
    for n, extent in _extents(tables, texts, _extent_of_text).items():
        width = int(max(extent.high, 1))
        is_wasteful = width > 2 * extent.total / max(tables.rows, 1) + _OBJECT_BYTES
        dtype = np.dtype(object if can.ragged_text and is_wasteful else f"S{width}")
        columns[n] = Stored(fields[n].name, dtype, is_utf8=fields[n].type != arrow().binary())
    units = ((field.metadata or {}).get(b"unit", b"").decode() for field in fields)
    return [columns[n]._replace(unit=unit) for n, unit in enumerate(units)]  # type: ignore[union-attr]


def blocks_of(tables: Tables, columns: list[Stored]) -> Iterator[list[Array]]:
    """Yield an array for each column, in blocks that stay small however much text is padded."""
    row_bytes = sum(each.dtype.itemsize * int(np.prod(each.shape)) for each in columns)
    step = _BLOCK_BYTES // (row_bytes + 1) + 1
    parts = (table[at : at + step] for table in tables.each() for at in range(0, len(table), step))
    return tables.imap(lambda part: list(map(_array, columns, part.columns)), parts)


def as_records(dtype: np.dtype[Any], arrays: list[Array]) -> Array:
    records = np.empty(len(arrays[0]), dtype)
    for name, values in zip(dtype.names or (), arrays, strict=True):
        records[name] = values
    return records


def plain_width(tables: Tables, columns: list[Stored]) -> int:
    """Return how many of the first columns can be stored as one plain array again."""
    kinds = {(each.dtype, each.shape, each.fill) for each in columns[: tables.unnamed]}
    return tables.unnamed if len(kinds) == 1 and not columns[0].is_text else 0


def _extents(tables: Tables, columns: list[int], measure: Any) -> dict[int, _Extent]:
    def of_table(table: Any) -> list[_Extent]:
        return [measure(plain(table.column(column))) for column in columns]

    found = tables.imap(of_table, filter(len, tables.each())) if columns else ()
    join = partial(map, _Extent.joined)
    extents = reduce(lambda a, b: list(join(a, b)), found, [_Extent()] * len(columns))
    return dict(zip(columns, extents, strict=True))


def _evident(kind: Any) -> _Extent | None:
    """Return the shape of a type that can be stored as it is whatever its cells, or else None."""
    types = arrow().types
    if types.is_fixed_size_list(kind) and types.is_floating(kind.value_type):
        return _Extent(frozenset([(kind.list_size,)]))
    return _Extent() if types.is_floating(kind) or types.is_temporal(kind) else None


def _dtype(kind: Any, can: Abilities) -> np.dtype[Any] | None:
    """Return the dtype of a column of numbers, of dates, or of arrays of numbers."""
    types, kind = arrow().types, getattr(kind, "storage_type", kind)
    if is_list(kind) or types.is_dictionary(kind):
        return _dtype(kind.value_type, can._replace(dates=False))
    if can.dates and types.is_date32(kind):
        return np.dtype("M8[D]")
    if can.dates and (types.is_duration(kind) or (types.is_timestamp(kind) and not kind.tz)):
        return np.dtype(f"{'m' if types.is_duration(kind) else 'M'}8[{kind.unit}]")
    if types.is_null(kind):
        return np.dtype(np.float64)
    return None if types.is_decimal(kind) else dtype_of(kind)


def _leaves(cells: Any) -> tuple[set[tuple[int, ...]], Any]:
    """Return the shapes of the cells that are not null, and their numbers end to end."""
    cells, shapes = getattr(cells, "storage", cells), {tuple[int, ...]()}
    while is_list(cells.type):
        lengths = np.unique(as_numbers(cells.drop_null().value_lengths()))[:2].tolist()
        shapes = {(*shape, length) for shape in shapes for length in lengths}
        cells = plain(cells.flatten())
        if is_list(cells.type) and cells.null_count:
            shapes.add((0,))
    return shapes, cells


def _extent_of_numbers(cells: Any) -> _Extent:
    shapes, leaves = _leaves(cells)
    values = np.asarray(as_numbers(leaves.drop_null() if leaves.null_count else leaves))
    has_gaps = bool(cells.null_count or leaves.null_count)
    if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
        values, has_gaps = values[is_finite], True
    extremes = (values.min().item(), values.max().item()) if len(values) else ()
    return _Extent(frozenset(shapes), has_gaps, *extremes)


def _extent_of_text(cells: Any) -> _Extent:
    lengths = _texts(cells).lengths
    return _Extent(high=int(lengths.max()), total=int(lengths.sum()))


def _texts(cells: Any) -> Any:
    return as_texts(cells if cells.type == arrow().binary() else as_text(cells))


def _as_numbers(field: Any, extent: _Extent, can: Abilities) -> Stored | None:
    """Return how to store a column as numbers, or None if that would change a cell."""
    dtype, (shape, *others) = _dtype(field.type, can), extent.shapes or [()]
    has_lists = is_list(getattr(field.type, "storage_type", field.type))
    if dtype is None or others or 0 in shape or (has_lists and not shape):
        return None
    low, high = extent.low, extent.high
    column = Stored(field.name, dtype, shape, low=low, high=high, has_gaps=extent.has_gaps)
    if not extent.has_gaps or dtype.kind in "fMm":
        return column
    for own in (dtype, np.dtype(np.int16), np.dtype(np.int64)):
        if own.kind in can.fills and (limits := np.iinfo(own)).min <= low and high <= limits.max:
            if low > limits.min and own.kind == "i":
                return column._replace(dtype=own, fill=limits.min)
            if high < limits.max:
                return column._replace(dtype=own, fill=limits.max)
    return column._replace(dtype=np.dtype(np.float64)) if max(-low, high) <= EXACT else None


def _array(column: Stored, cells: Any) -> Array:
    cells, dtype = plain(cells), column.dtype
    if column.is_text:
        return np.asarray(_texts(cells), dtype)
    if dtype.kind in "Mm":
        counts = as_numbers(cells.view(f"int{cells.type.bit_width}"))
        return np.where(is_null(cells), dtype.type("NaT"), np.asarray(counts).astype(dtype))
    gap, leaves = np.nan if column.fill is None else column.fill, _leaves(cells)[1]
    values = np.asarray(as_numbers(leaves)).astype(dtype, copy=False)
    if leaves.null_count:
        values = np.where(is_null(leaves), np.array(gap, dtype), values)
    values = values.reshape(-1, *column.shape)
    if len(values) == len(cells):
        return values
    filled = np.full((len(cells), *column.shape), gap, dtype)
    filled[~is_null(cells)] = values
    return filled
