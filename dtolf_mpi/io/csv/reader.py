"""The reader of CSV and its relatives: their fields, and their bytes in chunks of whole rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io import reader
from dtolf_mpi.io.column_types import untyped_field
from dtolf_mpi.io.csv.layout import Layout, find_layout
from dtolf_mpi.io.csv.parser import Parser
from dtolf_mpi.io.csv.records import BLANKS, records
from dtolf_mpi.io.csv.totals import Totals, find_totals
from dtolf_mpi.io.formats import open_reader
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.io.notation import (
    NUMBER,
    MissingWords,
    as_float,
    describe_cells,
)
from dtolf_mpi.io.numpy_columns import text_if_valid
from dtolf_mpi.io.reader import Field, Hints, Reader, Request, Values
from dtolf_mpi.io.text import OpenQuote, TextFile, TextReader
from dtolf_mpi.io.texts import Texts

_TAIL_BYTES = 2**18
_ONLY_FRACTIONS = re.compile(rb"[-+0-9eE,;| \t]*\.[-+0-9eE.,;| \t]*[\r\n]")


def open_csv(path: Path, hints: Hints, like: Reader | None) -> Reader:
    """Open a CSV file, or an ECSV file that has the suffix .csv, as in some archives."""
    if TextFile(path, hints.encoding).first_bytes.startswith(b"# %ECSV"):
        return open_reader(path, "ecsv", hints, like)
    return CsvReader(path, hints, like)


class CsvReader(TextReader):
    guesses_types = True
    layout: Layout

    def __init__(self, path: Path, hints: Hints, like: Reader | None) -> None:
        super().__init__(path)
        self._hints, self._missing = hints, MissingWords(hints.missing_words)
        self.file = self.open_file(path, hints)
        self.size = self.file.size
        self._is_borrowed = isinstance(like, CsvReader) and self._starts_as(like)
        if isinstance(like, CsvReader) and self._is_borrowed:
            self.layout, self.fields = like.layout, like.fields
        else:
            self.layout = self.find_layout()
            self.fields = self.describe_fields()
        self.newline, self.first_row = self.layout.newline, len(self.layout.preamble)
        self._parser = Parser(self.layout, self.fields, self._missing)
        self.is_named = self.layout.names is not None

    def open_file(self, path: Path, hints: Hints) -> TextFile:
        return TextFile(path, hints.encoding)

    def find_layout(self) -> Layout:
        return find_layout(self.file, self._hints)

    def describe_fields(self) -> list[Field]:
        names = self.layout.names or plain_names(len(self.layout.is_numeric))
        fields = [describe_cells(name.strip(), self._head_cells(n)) for n, name in enumerate(names)]
        if not names[0].strip():  # as pandas and R write their index
            fields[0] = fields[0]._replace(kind=reader.INDEX, is_doubtful=False)
        return fields

    def _starts_as(self, other: "CsvReader") -> bool:
        """Return whether this file can reuse the layout of `other`, which is slow to infer."""
        preamble = other.layout.preamble
        with self.file.opened() as stream:
            data = stream.read(len(preamble) + 2**12)
        has_row = other.layout.names or _ONLY_FRACTIONS.match(data, len(preamble))
        is_plain = type(self) is type(other) and not any(field.notation for field in other.fields)
        return is_plain and data.startswith(preamble) and bool(has_row)

    @property
    def has_rows(self) -> bool:
        return bool(self.layout.head)

    @property
    def head_rows(self) -> int:
        return len(self.layout.head)

    def head(self, request: Request) -> list[Values]:
        """Return the first rows without any bad numbers, which the full read will report."""
        is_number = NUMBER[self.layout.decimal].fullmatch
        numbers = (filter(is_number, self._head_cells(column)) for column in request.numbers)
        values: list[Values] = [np.array(list(map(as_float, cells))) for cells in numbers]
        return values + [Texts.of(self._head_cells(column)) for column in request.cells]

    def _head_cells(self, column: int) -> list[str]:
        return [row[column] for row in self.layout.head if row[column] not in self._missing]

    def describe(self) -> dict[str, str]:
        layout = self.layout
        header = f"header on line {layout.header_line}" if layout.header_line else "no header"
        marks = "aligned" if layout.delimiter == BLANKS else f"delimiter {layout.delimiter!r}"
        return {"format": f"text; {marks}, decimal {layout.decimal!r}, {header}"}

    def end_of_records(self, data: bytearray, line_end: int) -> int:
        if b'"' not in data or data.count(b'"', 0, line_end) % 2 == 0:
            return line_end
        # The odd quote may be an inch mark. If it does open a cell, it swallows the added line.
        *_, last = records(data[:line_end] + b"\nend", self.layout.delimiter)
        return min(last.start, line_end)

    def records_between(self, start: int, stop: int, size: int) -> Iterator[tuple[int, bytearray]]:
        if not self.file.is_seekable or stop - start == self.size <= size:
            return self._streamed(size)
        tail = max(self.size - _TAIL_BYTES, self.first_row)
        with self.file.opened(tail) as stream:
            end = tail + self._end_of_rows(stream.read())
        return self.chunks(min(self.line_start(start), end), min(self.line_start(stop), end), size)

    def _streamed(self, size: int) -> Iterator[tuple[int, bytearray]]:
        """Yield each chunk only once a data row follows it, since the file may end in totals."""
        offset, held = self.first_row, bytearray()
        try:
            for start, data in self.chunks(offset, None, size):
                if held and self._totals_in(data).start:
                    yield offset, held
                    offset, held = start, bytearray()
                held = held + data if held else data
        except OpenQuote:
            yield offset, held  # these rows are needed to number the faulty row
            raise
        del held[self._end_of_rows(held) :]
        yield offset, held

    def _totals_in(self, tail: bytes | bytearray) -> Totals:
        return find_totals(tail, self.layout.delimiter, self.newline)

    def _end_of_rows(self, tail: bytes | bytearray) -> int:
        """Return how many bytes of the file's `tail` to keep, leaving out any dropped totals."""
        start, name = self._totals_in(tail)
        if name and not self._hints.total:
            raise Question(
                f"{self.label} ends with a row named {name!r}",
                Answer({"total": "drop"}, "if it sums up the others"),
                Answer({"total": "keep"}, "if it is one of them"),
            )
        return start if name and self._hints.total == "drop" else len(tail)

    def parse(self, data: bytearray, request: Request) -> list[Values]:
        values = self._parser.parse(data, request)
        if values is None and self._is_borrowed:  # perhaps this file has other decimal marks
            own = self.find_layout()
            if own.preamble == self.layout.preamble:
                self._parser = Parser(own, self.fields, self._missing)
                values = self._parser.parse(data, request)
        if values is None:
            raise self._parser.first_fault(data, request, self.label)
        return values

    def row_spans(self, data: bytearray) -> Ints:
        return self._parser.row_spans(data)

    def arrow_schema(self) -> Any:
        return arrow().schema(map(self._arrow_field, self.fields))

    def _arrow_field(self, field: Field) -> Any:
        return untyped_field(field.name, self.layout.decimal, self._missing, field.unit)

    def parse_arrow(self, data: bytes | bytearray, columns: Sequence[int] | None) -> Any:
        columns = range(len(self.fields)) if columns is None else columns
        if (table := self._parser.cells(data, columns)) is None:
            raise InputError(f"cannot read {self.label} as a table; check its quotes")
        cells = list(map(text_if_valid, table.columns))
        fields = (self._arrow_field(self.fields[column]) for column in columns)
        typed = [field.with_type(own.type) for field, own in zip(fields, cells, strict=True)]
        return arrow().Table.from_arrays(cells, schema=arrow().schema(typed))

    def line_within(self, data: bytes, row: int) -> int:
        return next((record.line for record in islice(self._parser.rows_in(data), row, None)), 0)
