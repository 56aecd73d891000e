"""CSV and its relatives. pyarrow parses them, with the types given, so it guesses nothing."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, plain
from dtolf_mpi.io.csv.layout import Layout, find_layout
from dtolf_mpi.io.csv.records import BLANKS, Record, collapse_blanks, is_comment, records
from dtolf_mpi.io.csv.totals import Totals, find_totals
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import plain_names
from dtolf_mpi.io.notation import (
    MINUS,
    NUMBER,
    as_float,
    describe_cells,
    missing_words,
    not_a_number,
)
from dtolf_mpi.io.reader import FLOAT, BadCell, Field, Hints, Reader, Request, Values
from dtolf_mpi.io.text import OpenQuote, TextFile, TextReader
from dtolf_mpi.io.texts import Texts

_TAIL_BYTES = 2**18
_ONLY_FRACTIONS = re.compile(rb"[-+0-9eE,;| \t]*\.[-+0-9eE.,;| \t]*[\r\n]")

Types = Mapping[int, np.dtype[Any] | None]  # for each column to parse; None keeps its bytes


class CsvReader(TextReader):
    guesses_types = True
    layout: Layout

    def __init__(self, path: Path, hints: Hints, like: Reader | None) -> None:
        super().__init__(path)
        self._hints, self._missing = hints, missing_words(hints.missing_words)
        self.file = self.open_file(path, hints)
        self.size = self.file.size
        self._is_borrowed = isinstance(like, CsvReader) and self._starts_as(like)
        if isinstance(like, CsvReader) and self._is_borrowed:
            self.layout, self.fields = like.layout, like.fields
        else:
            self.layout = self.find_layout()
            self.fields = self.describe_fields()
        self.newline, self.first_row = self.layout.newline, len(self.layout.preamble)
        self.is_named = self.layout.names is not None

    def open_file(self, path: Path, hints: Hints) -> TextFile:
        return TextFile(path, hints.encoding)

    def find_layout(self) -> Layout:
        return find_layout(self.file, self._hints)

    def describe_fields(self) -> list[Field]:
        names = self.layout.names or plain_names(len(self.layout.is_numeric))
        fields = [describe_cells(name, self._head_cells(n)) for n, name in enumerate(names)]
        if not names[0].strip():  # as pandas and R write their index
            fields[0] = fields[0]._replace(kind=reader.INDEX, is_doubtful=False)
        return fields

    def _starts_as(self, other: "CsvReader") -> bool:
        """Such a file borrows the other's layout, since finding it costs more than a small file."""
        preamble = other.layout.preamble
        with self.file.opened() as stream:
            data = stream.read(len(preamble) + 2**12)
        has_row = other.layout.names or _ONLY_FRACTIONS.match(data, len(preamble))
        return type(self) is type(other) and data.startswith(preamble) and bool(has_row)

    @property
    def has_rows(self) -> bool:
        return bool(self.layout.head)

    @property
    def head_rows(self) -> int:
        return len(self.layout.head)

    def head(self, request: Request) -> list[Values]:
        """Without any cells that are no numbers. Those are named once their rows are known."""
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

    # Cutting the bytes into chunks.

    def end_of_records(self, data: bytearray, line_end: int) -> int:
        if b'"' not in data or data.count(b'"', 0, line_end) % 2 == 0:
            return line_end
        # The odd one may be an inch mark. If it opens a cell, that swallows the line added here.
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
        """The end shows only when it comes, so each chunk waits for a true row to follow it."""
        offset, held = self.first_row, bytearray()
        try:
            for start, data in self.chunks(offset, None, size):
                if held and self._totals_in(data).start:
                    yield offset, held
                    offset, held = start, bytearray()
                held = held + data if held else data
        except OpenQuote:
            yield offset, held  # its rows count towards the number of the faulty one
            raise
        del held[self._end_of_rows(held) :]
        yield offset, held

    def _totals_in(self, tail: bytes | bytearray) -> Totals:
        return find_totals(tail, self.layout.delimiter, self.newline)

    def _end_of_rows(self, tail: bytes | bytearray) -> int:
        """How many of the file's last bytes to read."""
        start, name = self._totals_in(tail)
        if name and not self._hints.total:
            raise Question(
                f"{self.label} ends with a row named {name!r}",
                Answer({"total": "drop"}, "if it sums up the others"),
                Answer({"total": "keep"}, "if it is one of them"),
            )
        return start if name and self._hints.total == "drop" else len(tail)

    # Parsing a chunk.

    def parse(self, data: bytearray, request: Request) -> list[Values]:
        layout = self.layout
        values = self._parse(data, request)
        if values is None and self._is_borrowed:  # perhaps this file has other decimal marks
            own = self.find_layout()
            self.layout = own if own.preamble == layout.preamble else layout
            values = self._parse(data, request)
        if values is None:
            raise self._first_fault(data, request)
        return values

    def _parse(self, data: bytes | bytearray, request: Request) -> list[Values] | None:
        """None if a row does not fit. Most chunks need none of the repairs, which are slow."""
        layout, mark = self.layout, self.layout.delimiter
        if b"#" in data and (
            data.startswith(b"#") or self.newline + b"#" in data or mark == BLANKS
        ):
            data = self._without_comments(data)
        data = collapse_blanks(data) if mark == BLANKS else data
        # Integers stay exact, as hashes must, until a later row turns out to have a fraction.
        numbers = {column: self.fields[column].dtype for column in request.numbers}
        types = dict.fromkeys(request.cells, None) | numbers
        table = self._table(data, types)
        if table is None or not numbers or any(column.null_count for column in table.columns):
            filled = _without_empty_rows(data, layout)
            if table is None or len(filled) < len(data):
                table = self._repaired(data := filled, numbers)
                types = dict(numbers)
        if table is None:
            return None
        cells = table  # a column has only one type in a parse, and a repair may alter text
        if any(types.get(column, FLOAT) is not None for column in request.cells):
            cells = self._table(data, dict.fromkeys(request.cells, None))
        if cells is None:
            return None
        values: list[Values] = [as_numbers(plain(table[str(n)])) for n in request.numbers]
        return values + [as_texts(plain(cells[str(n)])) for n in request.cells]

    def _repaired(self, data: bytes, numbers: Mapping[int, np.dtype[Any]]) -> Any:
        """An Arrow table of the numbers, by the first of their possible types that fits."""
        data = data.replace(MINUS.encode(), b"-")
        as_bytes: Types = {0: None}  # pyarrow needs some column
        unsigned = {
            n: np.dtype(np.uint64) if each.kind == "i" else each for n, each in numbers.items()
        }
        attempts: list[Types] = [
            numbers if numbers else as_bytes,
            unsigned,
            dict.fromkeys(numbers, FLOAT),
        ]
        distinct = [
            types for at, types in enumerate(attempts) if types and types not in attempts[:at]
        ]
        return next((t for types in distinct if (t := self._table(data, types)) is not None), None)

    def _table(self, data: bytes | bytearray, types: Types) -> Any:
        """An Arrow table, or None if a row does not fit."""
        pyarrow, csv = arrow(), arrow("csv")
        whole = [
            column for column, dtype in types.items() if dtype is not None and dtype.kind != "f"
        ]
        # pyarrow reads 0x10 as an integer, but not as a float. A lone letter is faster to seek.
        may_be_hex = whole and any(x in data and b"0" + x in data for x in (b"x", b"X"))
        if may_be_hex and self._table(data, dict.fromkeys(whole, FLOAT)) is None:
            return None
        kinds = {
            str(column): pyarrow.binary() if dtype is None else pyarrow.from_numpy_dtype(dtype)
            for column, dtype in types.items()
        }
        names = list(map(str, range(len(self.fields))))
        try:
            return csv.read_csv(
                pyarrow.BufferReader(data or b"\n"),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(
                    delimiter=self.layout.delimiter[0], newlines_in_values=b'"' in data
                ),
                csv.ConvertOptions(
                    column_types=kinds,
                    include_columns=list(kinds),
                    null_values=list(self._missing),
                    decimal_point=self.layout.decimal,
                ),
                memory_pool=pyarrow.system_memory_pool(),
            )
        except pyarrow.ArrowInvalid:
            return None

    def _is_comment(self, record: Record) -> bool:
        return is_comment(record, self.layout.is_numeric, self._missing)

    def _without_comments(self, data: bytes | bytearray) -> bytes | bytearray:
        kept, start = [], 0
        for record in filter(self._is_comment, records(data, self.layout.delimiter)):
            kept.append(data[start : record.start])
            start = record.stop
        return b"".join([*kept, data[start:]]) if kept else data

    # Naming a fault.

    def _rows_in(self, data: bytes | bytearray) -> Iterator[Record]:
        return (each for each in records(data, self.layout.delimiter) if not self._is_comment(each))

    def line_within(self, data: bytes, row: int) -> int:
        return next((record.line for record in islice(self._rows_in(data), row, None)), 0)

    def _first_fault(self, data: bytearray, request: Request) -> Exception:
        decimal, width = self.layout.decimal, len(self.fields)
        for row, (cells, *_) in enumerate(self._rows_in(data)):
            if len(cells) != width:
                return BadCell(row, None, f"it has {len(cells)} cells, not {width}")
            for column in request.numbers:
                if (cell := cells[column]) in self._missing or NUMBER[decimal].fullmatch(cell):
                    continue
                if NUMBER[".,"].fullmatch(cell):
                    fault = f"{cell[:40]!r} is not a number with the decimal mark {decimal!r}"
                    return BadCell(row, column, f"{fault}, which the other cells have")
                return not_a_number(row, column, cell, self._hints.missing_words)
        return InputError(f"cannot read {self.label} as a table; check its quotes")


def _without_empty_rows(data: bytes | bytearray, layout: Layout) -> bytes:
    """Spreadsheets write an empty row as its delimiters."""
    end, mark = layout.newline, re.escape(layout.delimiter.encode())
    empty = rb'%b(?!""[\r\n])(?:[ \t%b]|"")*+\r?(?=%b|\Z)' % (end, mark, end)
    return re.sub(empty, b"", end + data + end).removeprefix(end)
