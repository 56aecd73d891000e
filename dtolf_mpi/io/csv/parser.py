"""Parsing a chunk of delimited text into values, by pyarrow with explicit column types."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.errors import Answer, InputError
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, plain
from dtolf_mpi.io.csv.layout import Layout
from dtolf_mpi.io.csv.records import (
    BLANKS,
    Record,
    collapse_blanks,
    record_ends,
    records,
    stray_quote,
)
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.notation import NUMBER, MissingWords, not_a_number, read_notation
from dtolf_mpi.io.reader import FLOAT, BadCell, Field, Request, Values
from dtolf_mpi.io.text import first_codes, line_spans
from dtolf_mpi.io.texts import Texts

Types = Mapping[int, np.dtype[Any] | None]  # for each column to parse; None keeps its bytes

_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")


class Parser:
    def __init__(self, layout: Layout, fields: Sequence[Field], missing: MissingWords) -> None:
        self._layout, self._fields, self._missing = layout, fields, missing
        end, mark = layout.newline, re.escape(layout.delimiter.encode())
        # Spreadsheets write an empty row as its delimiters.
        self._empty_row = re.compile(rb'%b(?!""[\r\n])(?:[ \t%b]|"")*+\r?(?=%b)' % (end, mark, end))

    def parse(self, data: bytes | bytearray, request: Request) -> list[Values] | None:
        """Parse a chunk, or return None if a row does not fit. Slow repairs run only on need."""
        layout, given = self._layout, data
        if self._may_have_comments(data):
            data = self._rows_only(data)
        data = collapse_blanks(data) if layout.delimiter == BLANKS else data
        types = {column: self._fields[column].dtype for column in request.numbers}
        table = self._table(data, dict.fromkeys(request.cells, None) | types)
        if (table is None or not types) and layout.header_bytes and layout.header_bytes in given:
            data, table = self._rows_only(data), None  # as where files were concatenated
        if table is None or not types or any(column.null_count for column in table.columns):
            filled = self._without_empty_rows(data)
            table, data = (None, filled) if len(filled) < len(data) else (table, data)
        values = self._values(table, request) if table is not None else None
        if values is None:
            values = self._repaired(data, request)
        if values and b'"' in data and len(values[0]) < data.count(layout.newline):
            self._check_quotes(given)
        return values

    def rows_in(self, data: bytes | bytearray) -> Iterator[Record]:
        found = records(data, self._layout.delimiter)
        return (record for record in found if self._layout.is_row(record, self._missing))

    def row_spans(self, data: bytearray) -> Ints:
        """Return the (start, stop) of the `rows_in`, which is asked only about doubtful lines."""
        layout, codes = self._layout, np.frombuffer(data, np.uint8)
        ends = record_ends(data, layout.delimiter, layout.newline)
        if ends is None:
            return np.array([row[2:] for row in self.rows_in(data)], np.int64).reshape(-1, 2)
        spans = line_spans(ends, len(data))
        firsts = first_codes(codes, spans, f'"{BLANKS}{layout.delimiter}'.encode())
        is_row = ~np.isin(firsts, list(b"#%/\r\n"))  # neither a comment nor empty
        if header := layout.header_bytes.rstrip(b"\r\n"):
            alike = np.flatnonzero(np.diff(spans)[:, 0] >= len(header))
            for place, code in enumerate(header[:64]):
                if not len(alike := alike[codes[spans[alike, 0] + place] == code]):
                    break
            is_row[alike] = False
        if is_row.all():
            return spans
        for line in np.flatnonzero(~is_row).tolist():
            is_row[line] = any(self.rows_in(data[slice(*spans[line])]))
        return spans[is_row]

    def cells(self, data: bytes | bytearray, columns: Sequence[int]) -> Any:
        """Parse rows into a table of their bytes, or return None if one does not fit."""
        data = collapse_blanks(data) if self._layout.delimiter == BLANKS else data
        return self._table(data, dict.fromkeys(columns, None))

    def first_fault(self, data: bytearray, request: Request, label: str) -> Exception:
        decimal, width = self._layout.decimal, len(self._fields)
        for row, (cells, *_) in enumerate(self.rows_in(data)):
            if len(cells) != width:
                return BadCell(row, None, f"it has {len(cells)} cells, not {width}")
            for column in request.numbers:
                if (cell := cells[column]) in self._missing or NUMBER[decimal].fullmatch(cell):
                    continue
                if not NUMBER[".,"].fullmatch(cell):
                    return not_a_number(row, column, cell, self._missing)
                fault = f"{cell[:40]!r} is not a number with the decimal mark {decimal!r}"
                has_points = any(self._fields[number].dtype == FLOAT for number in request.numbers)
                answers = [Answer({"decimal": "comma"})] * (decimal == "." and not has_points)
                return BadCell(row, column, fault, *answers)
        return InputError(f"cannot read {label} as a table; check its quotes")

    def _values(self, table: Any, request: Request) -> list[Values] | None:
        if not set(request.numbers).isdisjoint(request.cells):
            return None  # a column has only one type in one parse
        values: list[Values] = [as_numbers(plain(table[str(n)])) for n in request.numbers]
        return values + [as_texts(plain(table[str(n)])) for n in request.cells]

    def _repaired(self, data: bytes | bytearray, request: Request) -> list[Values] | None:
        numbers = self._numbers(data, request.numbers) if request.numbers else []
        cells = self._texts(data, request.cells) if request.cells else []
        return None if numbers is None or cells is None else [*numbers, *cells]

    def _numbers(self, data: bytes | bytearray, columns: Sequence[int]) -> list[Values] | None:
        """Parse numeric columns. Integers, such as hashes, stay exact unless one has a fraction."""
        given = {column: self._fields[column].dtype for column in columns}
        attempts = [given]
        if whole := [column for column in columns if given[column].kind != "f"]:
            attempts += [given | dict.fromkeys(whole, np.dtype(each)) for each in ("u8", "f8")]
        for types in attempts:
            if (table := self._table(data, types)) is not None:
                return [as_numbers(plain(table[str(column)])) for column in columns]
        # Last come the spellings that pyarrow's parser refuses, such as padded gaps or 1.5D+03.
        texts = self._texts(data, columns)
        try:
            return texts and list(map(self._from_text, texts, columns))
        except BadCell:
            return None

    def _from_text(self, texts: Texts, column: int) -> Values:
        if self._layout.decimal == ",":
            swapped = texts.data.tobytes().translate(_SWAPPED_MARKS)
            texts = Texts(texts.edges, np.frombuffer(swapped, np.uint8))
        return read_notation(texts, self._fields[column], self._missing)

    def _texts(self, data: bytes | bytearray, columns: Sequence[int]) -> Any:
        table = self._table(data, dict.fromkeys(columns, None))
        return None if table is None else [as_texts(plain(table[str(n)])) for n in columns]

    def _table(self, data: bytes | bytearray, types: Types) -> Any:
        """Parse `data` into an Arrow table, or return None if a row does not fit."""
        pyarrow, csv, layout = arrow(), arrow("csv"), self._layout
        whole = [n for n, dtype in types.items() if dtype is not None and dtype.kind != "f"]
        # pyarrow reads 0x10 as an integer, but not as a float. A lone letter is faster to seek.
        may_be_hex = whole and any(x in data and b"0" + x in data for x in (b"x", b"X"))
        if may_be_hex and self._table(data, dict.fromkeys(whole, FLOAT)) is None:
            return None
        kinds = {
            str(column): pyarrow.binary() if dtype is None else pyarrow.from_numpy_dtype(dtype)
            for column, dtype in types.items()
        }
        names = list(map(str, range(len(self._fields))))
        try:
            return csv.read_csv(
                pyarrow.BufferReader(data or b"\n"),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(delimiter=layout.delimiter[0], newlines_in_values=b'"' in data),
                csv.ConvertOptions(
                    column_types=kinds,
                    include_columns=list(kinds),
                    null_values=self._missing.spellings,
                    decimal_point=layout.decimal,
                ),
                memory_pool=pyarrow.system_memory_pool(),
            )
        except pyarrow.ArrowInvalid:
            return None

    def _may_have_comments(self, data: bytes | bytearray) -> bool:
        layout = self._layout
        if b"#" not in data:
            return False
        return layout.delimiter == BLANKS or data.startswith(b"#") or layout.newline + b"#" in data

    def _rows_only(self, data: bytes | bytearray) -> bytes:
        return b"".join(data[record.start : record.stop] for record in self.rows_in(data))

    def _without_empty_rows(self, data: bytes | bytearray) -> bytes | bytearray:
        end = self._layout.newline
        enclosed = end + data + (b"" if data.endswith(end) else end)
        if not self._empty_row.search(enclosed):
            return data
        # An empty line within quotes is part of a cell, which only a true parser can tell.
        return self._rows_only(data) if b'"' in data else self._empty_row.sub(b"", enclosed)[1:]

    def _check_quotes(self, data: bytes | bytearray) -> None:
        if (start := stray_quote(data, self._layout.delimiter)) is not None:
            row = sum(1 for _ in self.rows_in(data[:start]))
            fault = (
                "a quote opens, and closes within a cell some lines below; quote such cells whole"
            )
            raise BadCell(row, None, fault)
