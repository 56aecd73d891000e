"""The reader for tables stored as one 2-D array, one array per column, or an array of records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, block_rows, is_masked, is_real, with_missing
from dtolf_mpi.errors import InputError, unreadable
from dtolf_mpi.io import reader
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import (
    NO_NUMBERS,
    BadCell,
    Chunk,
    Field,
    Reader,
    Request,
    Values,
    is_unnamed,
    members_of,
)
from dtolf_mpi.io.texts import Texts

Slicer = Callable[[int, int], Any]  # takes (start, stop) and returns that range of rows
Slices = dict["StoredArray", Any]  # the same range of rows from each array

_MOST_BLOCKS = 4  # blocks of rows in one chunk, unless one compressed piece is larger
_FEW_MEMBERS = 16
_KINDS = {"b": reader.TRUTH, "M": "dates", "m": "times", "c": "complex", "V": "nested"}


class StoredArray:
    """An array whose rows can be read a slice at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    files: Sequence[Path] = ()
    rereads = False
    is_stream = False  # whether it is best opened once and read in order
    piece_rows = 1  # the number of rows that are compressed together
    buffer_bytes = 0

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape[1:])) * max(self.dtype.itemsize, 8)

    def opened(self) -> AbstractContextManager[Slicer]:
        raise NotImplementedError

    def why_missing(self, row: int, column: int) -> str:
        return ""


class RawArray(StoredArray):
    """An array's raw bytes at a file offset. It is not mapped, as mapped pages count as memory."""

    def __init__(
        self,
        path: Path,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        is_by_column: bool = False,
        unpack: Callable[[], AbstractContextManager[IO[bytes]]] | None = None,
    ) -> None:
        """If the file is compressed or an archive, `unpack` opens a stream of the plain bytes."""
        self.path, self.shape, self.dtype, self._offset = path, shape, dtype, offset
        self._is_by_column, self._unpack = is_by_column and len(shape) == 2, unpack
        self.is_stream, self.rereads = bool(unpack), not unpack
        if self._is_by_column and unpack:  # a stream cannot go back for the next rows
            self.piece_rows, self.buffer_bytes = shape[0], 2 * shape[0] * self.row_bytes

    @contextmanager
    def opened(self) -> Iterator[Slicer]:
        try:
            with self.stream() as file:
                yield partial(self._read, file)
        except (OSError, EOFError) as error:
            raise unreadable(self.path, error) from None

    def stream(self) -> AbstractContextManager[IO[bytes]]:
        """Open the plain bytes of the whole file."""
        return self._unpack() if self._unpack else self.path.open("rb")

    def _read(self, file: IO[bytes], start: int, stop: int) -> Array:
        rows, columns = self.shape[0], int(np.prod(self.shape[1:]))
        if self._is_by_column:
            starts = range(start, rows * columns, rows)
            return np.ascontiguousarray(self._runs(file, starts, stop - start).T)
        values = self._runs(file, [start * columns], (stop - start) * columns)
        return values.reshape(stop - start, *self.shape[1:])

    def _runs(self, file: Any, starts: Sequence[int], length: int) -> Array:
        runs = np.empty((len(starts), length * self.dtype.itemsize), np.uint8)
        for start, run in zip(starts, runs, strict=True):
            file.seek(self._offset + start * self.dtype.itemsize)
            if file.readinto(run) < len(run):
                raise InputError(f"{self.path} is damaged: it was cut short")
        return runs.view(self.dtype)


class PaddedArray(StoredArray):
    """An array that is shorter than its table, padded with missing values."""

    def __init__(self, array: StoredArray, rows: int) -> None:
        self._array, self.shape, self.dtype = array, (rows, *array.shape[1:]), array.dtype
        self.files, self.buffer_bytes = array.files, array.buffer_bytes

    @contextmanager
    def opened(self) -> Iterator[Slicer]:
        with self._array.opened() as read:
            yield partial(self._read, read)

    def why_missing(self, row: int, column: int) -> str:
        if row < (stored := self._array.shape[0]):
            return self._array.why_missing(row, column)
        return f"rows {stored} to {self.shape[0] - 1} were never written"

    def _read(self, read: Slicer, start: int, stop: int) -> Array:
        values = np.zeros((stop - start, *self.shape[1:]), self.dtype)
        missing, count = np.ones(values.shape, np.bool_), min(stop, self._array.shape[0]) - start
        if count > 0:
            stored = read(start, start + count)
            values[:count], missing[:count] = stored, getattr(stored, "mask", False)
        return with_missing(values, missing)


class Packing(NamedTuple):
    """How a file turns stored numbers into values, as NetCDF and FITS declare it."""

    fills: Sequence[Any] = ()  # stored numbers that stand for a missing value
    scale: float = 1.0
    offset: float = 0.0
    is_unsigned: bool = False  # whether to reinterpret the stored integers as unsigned
    valid: tuple[float, float] | None = None  # stored numbers outside this range are missing too

    def unpack(self, stored: Array) -> Array:
        values, size = np.asarray(stored), stored.dtype.itemsize
        missing: Any = getattr(stored, "mask", np.False_)
        for fill in self.fills:
            missing = missing | (values == fill)
        if self.is_unsigned:
            values = values.astype(f"u{size}")
        if self.valid:
            missing = missing | (values < self.valid[0]) | (values > self.valid[1])
        if values.dtype.kind == "i" and self[1:3] == (1, 2 ** (8 * size - 1)):
            # This is how FITS stores unsigned integers, which floats would round.
            values = values.astype(f"u{size}") + np.array(int(self.offset), f"u{size}")
        elif self[1:3] != (1, 0):
            values = values.astype(np.float64) * self.scale + self.offset
        return with_missing(values, missing)


class Column(NamedTuple):
    """A field, with the arrays that store it and a function that takes it from their slices."""

    field: Field
    arrays: tuple[StoredArray, ...]  # empty if the field is unreadable or constant
    take: Callable[..., Any] = lambda values: values
    take_cells: Callable[..., Values] | None = None  # for `Request.cells`, if `take` will not do
    times: str = ""  # the dtype of the dates or durations that its integers stand for, if known

    def then(self, convert: Callable[[Array], Array]) -> "Column":
        dtype = convert(np.empty(0, self.field.dtype)).dtype
        field = self.field._replace(dtype=dtype) if is_real(self.field.dtype) else self.field
        return Column(field, self.arrays, lambda *slices: convert(self.take(*slices)))

    def packed(self, packing: Packing) -> "Column":
        is_plain = packing == Packing() or not is_real(self.field.dtype)
        return self if is_plain else self.then(packing.unpack)

    def replace(self, **changes: Any) -> "Column":
        return self._replace(field=self.field._replace(**changes))


class ArrayReader(Reader):
    def __init__(self, source: Path | str) -> None:
        super().__init__(source)
        self.findings: dict[str, str] = {}
        # Formats whose fields leave out some of the file's values for each row list them here.
        self.all_columns: Callable[[], Sequence[Column]] = lambda: self._columns

    def set_columns(self, rows: int, columns: Sequence[Column], dataset: str = "") -> "ArrayReader":
        self.size, self._columns, self.dataset = rows, columns, dataset
        self.fields = [column.field for column in columns]
        self.is_named = not any(is_unnamed(field) for field in self.fields)
        arrays = self._arrays(range(len(columns)))
        self.rereads = all(array.rereads for array in arrays)
        for path in (path for array in arrays for path in array.files):
            self.depend_on(path)
        return self

    def read(self, start: int, stop: int, request: Request) -> Iterator[Chunk]:
        arrays = self._arrays([*request.numbers, *request.cells])
        return read_slices(arrays, start, stop, partial(self._values, request))

    @cached_property
    def _whole(self) -> list[tuple[str, Column, int | None]]:
        """Each Arrow column's name, its column here, and its member if that is no vector."""
        found: list[tuple[str, Column, int | None]] = []
        for column in self.all_columns():
            field = column.field
            if field.members and (field.is_position or not field.name):
                found += [(name, column, member) for member, name in enumerate(field.members)]
            elif column.arrays or field.dtype != NO_NUMBERS:
                found.append((field.name, column, None))
        return found

    def with_vector(self, name: str) -> "ArrayReader":
        """Return a reader whose Arrow tables have a plain array as one column, and not as many."""
        other, (first, *rest) = copy(self), self.all_columns()
        other.all_columns = lambda: [first.replace(name=name), *rest]
        vars(other).pop("_whole", None)
        return other

    def unreadable_columns(self) -> list[str]:
        columns = self.all_columns()
        return [c.field.name for c in columns if not c.arrays and c.field.dtype == NO_NUMBERS]

    def arrow_schema(self) -> Any:
        return next(self.read_arrow(0, 1, None)).load()[0].schema  # type: ignore[union-attr]

    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        chosen = self._whole if columns is None else [self._whole[place] for place in columns]
        distinct = {id(column): column for _, column, _ in chosen}

        def convert(slices: Slices, rows: int) -> list[Any]:
            taken = {key: _taken(column, slices, rows) for key, column in distinct.items()}
            cells, fields = [], []
            for name, column, member in chosen:
                values, unit = taken[id(column)], column.field.unit
                cells.append(as_arrow(values if member is None else values[:, member]))
                notes = {"unit": unit} if unit else None
                fields.append(arrow().field(name, cells[-1].type, metadata=notes))
            return [arrow().Table.from_arrays(cells, schema=arrow().schema(fields))]

        arrays = dict.fromkeys(array for column in distinct.values() for array in column.arrays)
        return read_slices(list(arrays), start, stop, convert)

    def buffer_bytes(self, request: Request) -> int:
        arrays = self._arrays([*request.numbers, *request.cells])
        return max((array.buffer_bytes for array in arrays), default=0)

    def why_missing(self, row: int, field: int, member: int) -> str:
        causes = (array.why_missing(row, member) for array in self._columns[field].arrays)
        return next(filter(None, causes), "")

    def describe(self) -> dict[str, str]:
        return self.findings

    def _arrays(self, fields: Sequence[int]) -> list[StoredArray]:
        return list(dict.fromkeys(array for n in fields for array in self._columns[n].arrays))

    def _values(self, request: Request, slices: Slices, rows: int) -> list[Values]:
        values = []
        for place, number in enumerate([*request.numbers, *request.cells]):
            field, arrays, take, take_cells, _ = self._columns[number]
            if not arrays and field.dtype == NO_NUMBERS:
                raise InputError(f"{self.label}: cannot read column {field.name!r} ({field.kind})")
            take = take_cells if take_cells and place >= len(request.numbers) else take
            try:
                taken = take(*(slices[array] for array in arrays))
            except BadCell as fault:
                raise BadCell(fault.row, number, fault.fault) from None
            values.append(_plain(taken if arrays else np.full(rows, taken)))
        return values


def read_slices(
    arrays: Sequence[StoredArray],
    start: int,
    stop: int,
    convert: Callable[[Slices, int], list[Any]],
) -> Iterator[Chunk]:
    """Yield chunks that load what `convert` makes of the arrays' slices and their row count."""

    def load(first: int, last: int) -> list[Any]:
        slices = {}
        for array in arrays:
            with array.opened() as read:
                slices[array] = read(first, last)
        return convert(slices, last - first)

    step = _chunk_rows(arrays)
    edges = range(start - start % step, stop, step) if start < stop else ()
    spans = [(max(edge, start), min(edge + step, stop)) for edge in edges]
    if any(array.is_stream for array in arrays):
        with ExitStack() as stack:
            slicers = {array: stack.enter_context(array.opened()) for array in arrays}
            for first, last in spans:
                slices = {array: read(first, last) for array, read in slicers.items()}
                yield Chunk(first, last - first, partial(convert, slices, last - first))
    else:
        for first, last in spans:
            yield Chunk(first, last - first, partial(load, first, last))


def _taken(column: Column, slices: Slices, rows: int) -> Any:
    """Return a column's cells with the type that they have in the file."""
    if not column.arrays:
        return np.full(rows, column.take())
    values = column.take(*(slices[array] for array in column.arrays))
    if column.times:
        return values.astype(column.times)
    return values.astype(np.bool_) if column.field.kind == reader.TRUTH else values


def _chunk_rows(arrays: Sequence[StoredArray]) -> int:
    """Return the rows per chunk: whole compressed pieces if they fit, so none is unpacked twice."""
    rows = block_rows(sum(array.row_bytes for array in arrays) // 8)
    piece = max((array.piece_rows for array in arrays), default=1)
    buffered = (array.buffer_bytes // (3 * array.row_bytes or 1) for array in arrays)
    most = max([_MOST_BLOCKS * rows, *buffered])
    if any(array.is_stream for array in arrays):
        return max(rows, piece)
    return min(piece * max(1, rows // piece), most)


def _plain(values: Values) -> Values:
    if isinstance(values, Texts) or is_real(values.dtype):
        return values
    if values.ndim > 1 or values.dtype.kind in "Vc":
        return Texts.of(np.asarray(values).tolist())
    is_date = values.dtype.kind in "Mm" and not is_masked(values)
    return Texts.of_array(values.astype(str) if is_date else values)


def field_of(name: str, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> Field:
    """Describe a column whose cells have this dtype and shape."""
    kind = "" if dtype.kind in "iuf" else _KINDS.get(dtype.kind, reader.TEXT)
    if not is_real(dtype):
        return Field(name, NO_NUMBERS, kind="nested" if shape else kind)
    if len(shape) > 1:
        places = np.ndindex(shape)
        return Field(name, dtype, tuple("_".join([name, *map(str, at)]) for at in places), kind)
    # A few values in each row of a catalogue are more likely its bands than an embedding.
    is_doubtful = bool(shape) and not kind and shape[0] <= _FEW_MEMBERS
    return Field(name, dtype, members_of(name, shape[0]) if shape else (), kind, is_doubtful)


def column_of(name: str, array: StoredArray) -> Column:
    field = field_of(name, array.dtype, array.shape[1:])
    return Column(field, (array,), partial(_flattened, field))


def record_columns(array: StoredArray) -> list[Column]:
    """Return a column for each member of the records. An array-valued member is a vector."""

    def column(name: str) -> Column:
        field = field_of(name, array.dtype[name].base, array.dtype[name].shape)
        return Column(field, (array,), lambda records: _flattened(field, records[name]))

    return list(map(column, array.dtype.names or ()))


def columns_in(array: StoredArray) -> list[Column]:
    """Return the members of a record array, or the unnamed columns of a 1-D or 2-D array."""
    if array.dtype.names:
        return record_columns(array)
    field = Field("", array.dtype, tuple(plain_names((*array.shape, 1)[1])))
    return [Column(field, (array,), partial(_flattened, field))] if field.members else []


def is_table(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return len(shape) == 1 if dtype.names else is_real(dtype) and len(shape) in (1, 2)


def _flattened(field: Field, values: Array) -> Array:
    return values.reshape(len(values), len(field.members)) if field.members else values
