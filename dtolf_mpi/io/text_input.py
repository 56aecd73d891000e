"""The chosen columns of one or several text files, which ranks divide by their bytes."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.io.joined import MISSING_VALUE, first_missing
from dtolf_mpi.io.source import common_dtype
from dtolf_mpi.io.text_table import BadRow, Parsed, TextTable


class TextPart(NamedTuple):
    table: TextTable
    chosen: list[int]
    id_column: int | None


class TextInput:
    def __init__(self, parts: Sequence[TextPart], allows_missing: bool) -> None:
        self.parts, self._allows_missing = parts, allows_missing
        self.column_names = [parts[0].table.column_names[column] for column in parts[0].chosen]
        self.columns, self.files = len(self.column_names), [part.table.path for part in parts]
        self.dtype = common_dtype(part.table.dtype_of(part.chosen) for part in parts)
        self.has_ids = parts[0].id_column is not None

    def spans(self, number: int, count: int, cuts_files: bool) -> Iterator[tuple[int, int, int]]:
        """One of so many even shares of the bytes, as (file, start, stop)."""
        edges = list(accumulate((part.table.size for part in self.parts), initial=0))
        low, high = (-(-edges[-1] * each // count) for each in (number, number + 1))
        for file, (first, last) in enumerate(pairwise(edges)):
            if cuts_files and max(low, first) < min(high, last):
                yield file, max(low, first) - first, min(high, last) - first
            elif not cuts_files and low <= first < high:
                yield file, 0, last - first

    def parse(self, file: int, data: bytearray) -> Parsed:
        table, chosen, id_column = self.parts[file]
        parsed = table.parse(data, chosen, id_column, self.dtype)
        if not self._allows_missing and (cell := first_missing(parsed.points)):
            raise BadRow(cell[0], chosen[cell[1]], MISSING_VALUE)
        return parsed


class TextIndex:
    """Where the rows lie, from the (file, offset, rows) of each chunk in turn."""

    def __init__(self, source: TextInput, chunks: Ints) -> None:
        self._source, self._chunks = source, chunks
        self._stops = np.cumsum(chunks[:, 2])

    def locate(self, row: int, column: int) -> str:
        number = int(np.searchsorted(self._stops, row, side="right"))
        file, _, rows = self._chunks[number].tolist()
        own_row = row - int(self._stops[number]) + rows
        return self.name_cell(number, own_row, self._source.parts[file].chosen[column])

    def name_cell(self, number: int, row: int, column: int | None) -> str:
        """By its row in a chunk, and its column in the file."""
        file, offset, _ = self._chunks[number].tolist()
        table, earlier = self._source.parts[file].table, self._chunks[:number]
        place = f"row {earlier[earlier[:, 0] == file, 2].sum() + row}"
        if column is not None:
            name = repr(table.column_names[column]) if table.is_named else column
            place = f"column {name}, {place}"
        return f"{table.path}, {place}, line {table.line_of(offset, row)}"
