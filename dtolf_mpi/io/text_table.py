"""CSV and its relatives. pyarrow parses them, with the types given, so it guesses nothing."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import text_file
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts
from dtolf_mpi.io.columns import Undecided, Verdict, distinct_names, plain_names
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.text_layout import MISSING, NUMBER, Hints, find_layout
from dtolf_mpi.io.text_totals import Totals, find_totals

_TAIL_BYTES = 2**18
_WHOLE = re.compile(r"\s*-?[0-9]+\s*")
_PADDED = re.compile(r"\s*0[0-9]+\s*")
_DATE = re.compile(r"\s*[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{1,4}\s*")
# Such as 1,234.5 or $12 or 7 %.
_DRESSED = re.compile(r"\W{0,3}[0-9][0-9.,'\u2019\s]*(e\W?[0-9]+)?(\W{0,3}|\s[a-z]{1,3})", re.I)


class BadRow(Exception):
    def __init__(self, row: int, column: int | None, fault: str) -> None:
        self.row, self.column, self.fault = row, column, fault  # the row is within a chunk


class Parsed(NamedTuple):
    points: Array
    ids: Array | None


class TextTable:
    """Its number of rows is known only once it is parsed."""

    name = ""

    def __init__(self, path: Path, hints: Hints) -> None:
        arrow("csv")
        self.path, self.layout = path, find_layout(path, hints)
        header, self.columns = self.layout.header, self.layout.width
        self.is_named = header is not None
        self.column_names = plain_names(self.columns)
        if header:
            first, *rest = header.cells
            self.column_names = distinct_names([first.removeprefix("# "), *rest])
        self._cells = [[row[n] for row in self.layout.head] for n in range(self.columns)]
        self._total, self.size = hints.total, path.stat().st_size

    def files(self) -> list[Path]:
        return [self.path]

    @property
    def others(self) -> dict[int, Verdict]:
        verdicts = enumerate(map(self._verdict, self._cells))
        return {column: verdict for column, verdict in verdicts if verdict}

    def head(self, column: int) -> Floats:
        numbers = filter(NUMBER[self.layout.decimal].fullmatch, self._cells[column])
        return np.array([float(cell.replace(",", ".")) for cell in numbers])

    def dtype_of(self, columns: Sequence[int]) -> np.dtype[Any]:
        """Integers stay exact, as hashes must, until a later row turns out to have a fraction."""
        cells = [cell for n in columns for cell in self._cells[n] if cell not in MISSING]
        if not all(len(cell) < 32 and _WHOLE.fullmatch(cell) for cell in cells):
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if max(map(int, cells), default=0) >= 2**63 else np.int64)

    def chunks(self, low: int, high: int, size: int) -> Iterator[tuple[int, bytearray]]:
        """The lines that start in this range of bytes, or, if compressed, all or none."""
        if not text_file.codec_of(self.path):
            tail = max(self.size - _TAIL_BYTES, self.layout.start)
            with text_file.reading(self.path, tail) as stream:
                end = tail + self._end_of_rows(stream.read())
            start, stop = (min(self._line_start(each), end) for each in (low, high))
            yield from self._between(start, stop, size)
        elif low == 0 < high:
            yield from self._unpacked(size)

    def parse(
        self, data: bytearray, columns: Sequence[int], id_column: int | None, dtype: np.dtype[Any]
    ) -> Parsed:
        table = self._try(data, columns, id_column, dtype)
        if table is None or any(column.null_count for column in table.columns):
            filled = self._without_empty_rows(data)
            if len(filled) < len(data):
                table = self._try(filled, columns, id_column, dtype)
            if table is None and dtype != np.float64:
                table = self._try(filled, columns, id_column, np.dtype(np.float64))
        if table is None:
            raise self._bad_row(data, columns, id_column)
        if not len(table):
            return Parsed(np.empty((0, len(columns)), dtype), None)
        (batch,) = table.combine_chunks().to_batches()
        points = np.column_stack([as_numbers(batch.column(str(column))) for column in columns])
        if id_column is None:
            return Parsed(points, None)
        if id_column in columns:  # a column has one type in one parse
            table = self._try(self._without_empty_rows(data), [], id_column, dtype)
            (batch,) = table.combine_chunks().to_batches()
        return Parsed(points, as_texts(batch.column(str(id_column)))[:, None])

    def line_of(self, offset: int, row: int) -> int:
        """From 1, of a row counted from `offset`."""
        layout = self.layout
        with text_file.reading(self.path, offset) as stream:
            data = stream.read((5 + text_file.MOST_CHUNKS) * text_file.CHUNK_BYTES)
        found = islice(text_file.records(data, layout.delimiter), row, None)
        line = next((record.line for record in found), 0)
        return text_file.count_lines(self.path, offset, layout.newline) + line + 1

    def _between(self, start: int, stop: int | None, size: int) -> Iterator[tuple[int, bytearray]]:
        layout = self.layout
        return text_file.chunks(self.path, start, stop, size, layout.delimiter, layout.newline)

    def _line_start(self, offset: int) -> int:
        if offset <= self.layout.start:
            return self.layout.start
        return text_file.line_start(self.path, offset, self.layout.newline)

    def _unpacked(self, size: int) -> Iterator[tuple[int, bytearray]]:
        """The end shows only when it comes, so each chunk waits for a true row to follow it."""
        offset, held = self.layout.start, bytearray()
        try:
            for start, data in self._between(offset, None, size):
                if held and self._totals_in(data).start:
                    yield offset, held
                    offset, held = start, bytearray()
                held += data
        except text_file.OpenQuote:
            yield offset, held  # its rows count towards the number of the faulty one
            raise
        yield offset, held[: self._end_of_rows(held)]

    def _totals_in(self, tail: bytes | bytearray) -> Totals:
        return find_totals(tail, self.layout.delimiter, self.layout.newline)

    def _end_of_rows(self, tail: bytes | bytearray) -> int:
        """How many of the file's last bytes to read."""
        start, name = self._totals_in(tail)
        if name and not self._total:
            raise Undecided(
                f"{self.path} ends with a row named {name!r}; "
                "give --total drop if it sums up the others, or --total keep if it is one of them"
            )
        return start if name and self._total == "drop" else len(tail)

    def _try(
        self,
        data: bytes | bytearray,
        columns: Sequence[int],
        id_column: int | None,
        dtype: np.dtype[Any],
    ) -> Any:
        """An Arrow table, or None if a row does not fit."""
        pyarrow, csv = arrow(), arrow("csv")
        # pyarrow reads 0x10 as an integer, but not as a float. A lone letter is faster to seek.
        may_be_hex = dtype.kind != "f" and any(x in data and b"0" + x in data for x in (b"x", b"X"))
        if may_be_hex and self._try(data, columns, id_column, np.dtype(np.float64)) is None:
            return None
        types = {} if id_column is None else {str(id_column): pyarrow.string()}
        types |= dict.fromkeys(map(str, columns), pyarrow.from_numpy_dtype(dtype))
        names = list(map(str, range(self.columns)))
        try:
            return csv.read_csv(
                pyarrow.BufferReader(data or b"\n"),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=b'"' in data),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=list(MISSING),
                    decimal_point=self.layout.decimal,
                ),
                memory_pool=pyarrow.system_memory_pool(),
            )
        except pyarrow.ArrowInvalid:
            return None

    def _without_empty_rows(self, data: bytearray) -> bytes:
        """Spreadsheets write an empty row as its delimiters."""
        end, mark = self.layout.newline, re.escape(self.layout.delimiter.encode())
        empty = rb'%b(?!""[\r\n])(?:[ \t%b]|"")*+\r?(?=%b|\Z)' % (end, mark, end)
        return re.sub(empty, b"", end + data)

    def _bad_row(self, data: bytearray, columns: Sequence[int], id_column: int | None) -> Exception:
        decimal = self.layout.decimal
        for row, (cells, *_) in enumerate(text_file.records(data, self.layout.delimiter)):
            if len(cells) != self.columns:
                return BadRow(row, None, f"it has {len(cells)} cells, not {self.columns}")
            for column in columns:
                if (cell := cells[column]) not in MISSING and not NUMBER[decimal].fullmatch(cell):
                    fault = f"{cell[:40]!r} is not a number"
                    if NUMBER[".,"].fullmatch(cell):
                        fault += f" with the decimal mark {decimal!r}; see --decimal"
                    return BadRow(row, column, fault)
            if id_column is not None and "\ufffd" in cells[id_column]:
                return BadRow(row, id_column, "this is not UTF-8; save the file as 'CSV UTF-8'")
        return InputError(f"cannot read {self.path} as a table; check its quotes")

    def _verdict(self, column: list[str]) -> Verdict | None:
        """Numbers with a few words among them are numbers, so that each word is an error."""
        cells = [cell for cell in column if cell not in MISSING]
        if not cells:
            return Verdict(f"empty in the first {len(column)} rows")
        numbers = [cell for cell in cells if NUMBER[".,"].fullmatch(cell)]
        if 2 * len(numbers) >= len(cells):
            is_padded = any(map(_PADDED.fullmatch, numbers)) and all(map(_WHOLE.fullmatch, numbers))
            return Verdict("an id, by its leading zeros") if is_padded else None
        if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in cells) >= len(cells):
            return Verdict("dates")
        dressed = sum(bool(_DRESSED.fullmatch(cell.strip())) for cell in cells)
        if 4 * len(numbers) >= len(cells) or 2 * dressed >= len(cells):
            example = next(cell for cell in cells if not NUMBER[".,"].fullmatch(cell))
            return Verdict(f"may be numbers, once cells like {example[:40]!r} are mended", False)
        return Verdict("text")
