"""Parquet files, through pyarrow."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError, unreadable
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, dtype_of
from dtolf_mpi.io.columns import Verdict, distinct_names
from dtolf_mpi.io.fields import TEXT
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.source import block_rows, common_dtype

_PAGE_BYTES = 3 * 2**20  # for each column: a page as stored, unpacked, and a dictionary
# By default pyarrow holds whole row groups, and ignores the checksums that a file may have.
_READING = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}


class ParquetTable:
    """A column of lists of one length, as embeddings are kept, counts as so many columns."""

    name, is_named, rereads = "", True, False

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name its files, as in {path}/*.parquet")
        self.path = path
        self._places: list[tuple[str, int, int]] = []  # field, place in its lists, their length
        self._types, names = [], []
        with self._reading() as file:
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            for field in file.schema_arrow:
                length = _list_length(file, field)
                self._places += [(field.name, place, length) for place in range(length or 1)]
                self._types += [field.type.value_type if length else field.type] * (length or 1)
                names += [f"{field.name}_{place}" for place in range(length)] or [field.name]
            self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
            self._largest_group = max((group.total_byte_size for group in groups), default=0)
        self.rows, self.columns = self._starts[-1], len(names)
        self.column_names = distinct_names(names)
        kinds = map(_kind_of, self._types)
        self.others = {column: Verdict(kind) for column, kind in enumerate(kinds) if kind}

    def files(self) -> list[Path]:
        return [self.path]

    def buffer_bytes_of(self, columns: Sequence[int]) -> int:
        return min(len(self._fields(columns)) * _PAGE_BYTES, 2 * self._largest_group)

    def dtype_of(self, columns: Sequence[int]) -> np.dtype[Any]:
        return common_dtype(dtype_of(self._types[column]) or TEXT for column in columns)

    def read_columns(
        self, start: int, stop: int, columns: Sequence[int], as_text: bool = False
    ) -> Iterator[Array]:
        convert = as_texts if as_text or self.dtype_of(columns) == TEXT else as_numbers
        fields, places = self._fields(columns), [self._places[column] for column in columns]
        lengths = {field: length for field, _, length in places}
        step = min(block_rows(sum(length or 1 for length in lengths.values())), 2**18)
        edges = enumerate(pairwise(self._starts))
        groups = [number for number, (low, high) in edges if max(low, start) < min(high, stop)]
        if not groups:
            return
        row = self._starts[groups[0]]
        with self._reading() as file:
            for batch in file.iter_batches(step, groups, fields, use_threads=False):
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
        """Text for decimals, and for integers with nulls: as floats, these would lose digits."""
        types, kind = arrow().types, self._types[column]
        if types.is_nested(kind):
            raise InputError(f"{self.path}: {self.column_names[column]!r} is nested, and so no id")
        is_whole = types.is_integer(kind) or types.is_boolean(kind)
        is_text = types.is_decimal(kind) or (is_whole and self._has_nulls(column))
        return TEXT if is_text else self.dtype_of([column])

    def _has_nulls(self, column: int) -> bool:
        with self._reading() as file:
            batches = file.iter_batches(columns=self._fields([column]), use_threads=False)
            return any(batch.column(0).null_count for batch in batches)

    def _fields(self, columns: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(self._places[column][0] for column in columns))

    def _values(self, batch: Any, field: str, length: int, convert: Any) -> Array:
        array = batch.column(field)
        if not length:
            return convert(array)[:, None]
        lengths = as_numbers(array.value_lengths())
        is_there = ~np.isnan(lengths)
        if len(others := lengths[is_there & (lengths != length)]):
            fault = f"its lists have {length} and {others[0]:.0f} values"
            raise InputError(f"{self.path}, column {field!r}: {fault}")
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


def _list_length(file: Any, field: Any) -> int:
    """Of the first list in a column of lists of numbers; otherwise 0."""
    types, kind = arrow().types, field.type
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if not is_list or not dtype_of(kind.value_type):
        return 0
    batches = file.iter_batches(64, columns=[field.name], use_threads=False)
    return next((len(cell) for batch in batches for cell in batch.column(0) if cell.is_valid), 0)


def _kind_of(kind: Any) -> str:
    types = arrow().types
    if types.is_boolean(kind):
        return "true or false"
    if dtype_of(kind):
        return ""
    return "dates" if types.is_temporal(kind) else "nested" if types.is_nested(kind) else "text"
