"""Parquet files, through pyarrow."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError, unreadable
from dtolf_mpi.io.arrow_arrays import as_hex, as_numbers, as_texts, dtype_of, is_binary, is_text
from dtolf_mpi.io.columns import Verdict, distinct_names
from dtolf_mpi.io.fields import TEXT
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.source import block_rows, common_dtype

_PAGE_BYTES = 3 * 2**20  # for each column: a page as stored, unpacked, and a dictionary
# By default pyarrow holds whole row groups, and ignores the checksums that a file may have.
_READING = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}


class _Field(NamedTuple):
    name: str
    namesakes: int  # the fields of that name before it

    def within(self, batch: Any) -> Any:
        return batch.column(batch.schema.get_all_field_indices(self.name)[self.namesakes])

    def batches(self, file: Any, rows: int = 2**16) -> Iterator[Any]:
        return map(self.within, file.iter_batches(rows, columns=[self.name], use_threads=False))


class ParquetTable:
    """A column of tensors or equal lists, as embeddings are kept, counts as so many columns."""

    name, is_named, rereads = "", True, False

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name its files, as in {path}/*.parquet")
        self.path = path
        self._places: list[tuple[_Field, int, int]] = []  # field, place in its lists, their length
        self._types, names, seen = [], [], Counter[str]()
        self._hex_columns: set[int] = set()
        with self._reading() as file:
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            for name, kind in zip(file.schema_arrow.names, file.schema_arrow.types, strict=True):
                field, stored = _Field(name, seen[name]), getattr(kind, "storage_type", kind)
                seen[name] += 1
                length = _list_length(file, field, stored)
                self._places += [(field, place, length) for place in range(length or 1)]
                self._types += [stored.value_type] * length if length else [kind]
                names += [f"{name}_{place}" for place in range(length)] or [name]
            self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
            self._largest_group = max((group.total_byte_size for group in groups), default=0)
        self.rows, self.columns = self._starts[-1], len(names)
        self.column_names = distinct_names(names)
        kinds = map(_kind_of, self._types)
        self.others = {column: Verdict(kind) for column, kind in enumerate(kinds) if kind}

    def files(self) -> list[Path]:
        return [self.path]

    def buffer_bytes_of(self, columns: Sequence[int]) -> int:
        return min(len(self._names(columns)) * _PAGE_BYTES, 2 * self._largest_group)

    def dtype_of(self, columns: Sequence[int]) -> np.dtype[Any]:
        return common_dtype(dtype_of(self._types[column]) or TEXT for column in columns)

    def read_columns(
        self, start: int, stop: int, columns: Sequence[int], as_text: bool = False
    ) -> Iterator[Array]:
        convert = as_texts if as_text or self.dtype_of(columns) == TEXT else as_numbers
        if self._hex_columns.issuperset(columns):
            convert = as_hex
        names, places = self._names(columns), [self._places[column] for column in columns]
        lengths = {field: length for field, _, length in places}
        step = min(block_rows(sum(length or 1 for length in lengths.values())), 2**18)
        edges = enumerate(pairwise(self._starts))
        groups = [number for number, (low, high) in edges if max(low, start) < min(high, stop)]
        if not groups:
            return
        row = self._starts[groups[0]]
        with self._reading() as file:
            for batch in file.iter_batches(step, groups, names, use_threads=False):
                first, row = row, row + len(batch)
                if row > start:
                    own = batch[max(start - first, 0) : stop - first]
                    values = {
                        field: self._values(own, field, length, convert)
                        for field, length in lengths.items()
                    }
                    yield np.column_stack([values[field][:, place] for field, place, _ in places])
                if row >= stop:
                    return

    def id_dtype(self, column: int) -> np.dtype[Any]:
        """Text for decimals, and for integers with nulls: as floats, these would lose digits.

        This also decides whether bytes are text, or are to be read as their hexadecimal digits.
        """
        types, kind = arrow().types, self._types[column]
        if types.is_nested(kind):
            raise InputError(f"{self.path}: {self.column_names[column]!r} is nested, and so no id")
        is_whole = types.is_integer(kind) or types.is_boolean(kind)
        if is_binary(kind) and self._has_any(column, lambda array: not is_text(array)):
            self._hex_columns.add(column)
        has_nulls = is_whole and self._has_any(column, lambda array: array.null_count)
        return TEXT if types.is_decimal(kind) or has_nulls else self.dtype_of([column])

    def _has_any(self, column: int, test: Callable[[Any], bool]) -> bool:
        with self._reading() as file:
            return any(map(test, self._places[column][0].batches(file)))

    def _names(self, columns: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(self._places[column][0].name for column in columns))

    def _values(self, batch: Any, field: _Field, length: int, convert: Any) -> Array:
        array = field.within(batch)
        if not length:
            return convert(array)[:, None]
        array = getattr(array, "storage", array)
        lengths = as_numbers(array.value_lengths())
        is_there = ~np.isnan(lengths)
        if len(others := lengths[is_there & (lengths != length)]):
            fault = f"its lists have {length} and {others[0]:.0f} values"
            raise InputError(f"{self.path}, column {field.name!r}: {fault}")
        values = convert(array.flatten()).reshape(-1, length)
        if is_there.all():
            return values
        filled = np.full((len(array), length), np.nan)
        filled[is_there] = values
        return filled

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            with (
                arrow().OSFile(os.fsencode(self.path)) as stream,
                arrow("parquet").ParquetFile(stream, **_READING) as file,
            ):
                yield file
        except (OSError, KeyError, arrow().ArrowException) as error:
            raise unreadable(self.path, error) from None


def _list_length(file: Any, field: _Field, kind: Any) -> int:
    """Of the first list in a column of lists of numbers; otherwise 0."""
    types = arrow().types
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if not is_list or not dtype_of(kind.value_type):
        return 0
    arrays = (getattr(array, "storage", array) for array in field.batches(file, 64))
    return next((len(cell) for array in arrays for cell in array if cell.is_valid), 0)


def _kind_of(kind: Any) -> str:
    types = arrow().types
    if types.is_boolean(kind):
        return "true or false"
    if dtype_of(kind):
        return ""
    return "dates" if types.is_temporal(kind) else "nested" if types.is_nested(kind) else "text"
