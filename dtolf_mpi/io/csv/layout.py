"""Inferring a text file's layout from its first lines. If they are ambiguous, the user is asked."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io.csv.header import find_header, numeric_columns
from dtolf_mpi.io.csv.records import BLANKS, REMARK, Record, is_comment, records
from dtolf_mpi.io.csv.totals import find_totals
from dtolf_mpi.io.notation import NUMBER, MissingWords, is_value, is_vector
from dtolf_mpi.io.reader import HEAD_ROWS, Hints
from dtolf_mpi.io.text import LEAST_LINES, WINDOWS, TextFile

_HEAD_CELLS = 50_000
_SEVERAL = re.compile(r"\s*[-+0-9.eE]+(\s+[-+0-9.eE]+)+\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_POINT_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})?\s*|0")


class Layout(NamedTuple):
    delimiter: str
    decimal: str
    newline: bytes
    names: list[str] | None
    header_line: int  # from 1, or 0 if there is none
    preamble: bytes  # all that comes before the first row
    is_numeric: list[bool]  # for each column
    head: list[list[str]]  # the first rows
    header_cells: list[str] | None  # for spotting a repeated header; None if it could be a row
    header_bytes: bytes

    def is_row(self, record: Record, missing: MissingWords) -> bool:
        is_header = record.cells == self.header_cells
        return not is_header and not is_comment(record, self.is_numeric, missing)


def find_layout(file: TextFile, hints: Hints, delimiter: str | None = None) -> Layout:
    whole, is_all = file.first_lines()
    data, path = whole.removeprefix(codecs.BOM_UTF8), file.path
    mark_bytes = len(whole) - len(data)
    delimiter = delimiter or _delimiter(path, data, hints)
    newline = b"\r" if b"\n" not in data and b"\r" in data else b"\n"
    if is_all and hints.total == "drop":  # totals may be formatted unlike the rows
        data = data[: find_totals(data, delimiter, newline).start]
    found = _first_records(path, data, delimiter, hints)
    below = [record for record in found if record.line >= (hints.header or (0, 0))[1]]
    missing = MissingWords(hints.missing_words)
    is_numeric = numeric_columns(_typical(below or found), missing, bool(any(hints.header or ())))
    header = find_header(path, data, found, is_numeric, hints)
    if header.names and "\ufffd" in "".join(header.names):
        raise Question(f"{path}, line {header.line}: the names are not UTF-8", WINDOWS)
    width = len(header.names or is_numeric)
    is_numeric = (is_numeric + [False] * width)[:width]
    named = [r for r in found if r.line + 1 == header.line and not any(map(is_value, r.cells))]
    layout = Layout(
        delimiter=delimiter,
        decimal=".",
        newline=newline,
        names=header.names,
        header_line=header.line,
        preamble=whole[: mark_bytes + header.stop],
        is_numeric=is_numeric,
        head=[],
        header_cells=named[0].cells if named and width > 1 else None,
        header_bytes=data[named[0].start : named[0].stop] if named and width > 1 else b"",
    )
    rows = [each for each in found if each.start >= header.stop and layout.is_row(each, missing)]
    head = [record.cells for record in rows if len(record.cells) == width][:HEAD_ROWS]
    if rows and not head:
        line, count = rows[-1].line + 1, len(rows[-1].cells)
        raise InputError(f"{path}, line {line}: it has {count} cells, but the header has {width}")
    decimal = hints.decimal or _decimal(path, head, delimiter, missing)
    return layout._replace(decimal=decimal, head=head)


def _first_records(path: Path, data: bytes, delimiter: str, hints: Hints) -> list[Record]:
    found, rows, cells = [], 0, 0
    for record in records(data, delimiter):
        found.append(record)
        if record.line >= (hints.header or (0, 0))[1] and not REMARK.match(record.cells[0]):
            rows, cells = rows + 1, cells + len(record.cells)
        if rows > HEAD_ROWS + LEAST_LINES or (cells > _HEAD_CELLS and rows > LEAST_LINES):
            break
    if not found:
        raise InputError(f"{path} has no rows")
    last = found[-1]
    if rows < LEAST_LINES < last.cells[-1].count("\n") and data.count(b'"', last.start) % 2:
        raise InputError(f"{path}, line {last.line + 1}: a quote opens and never closes")
    return found


def _typical(found: Sequence[Record]) -> list[Record]:
    """Return the records of the most common width, leaving aside those that may be comments."""
    unmarked = [record for record in found if not record.is_marked]
    if len(unmarked) < 2:
        unmarked = [record for record in found if not REMARK.match(record.cells[0])] or list(found)
    widths = Counter(len(record.cells) for record in reversed(unmarked)).most_common(1)
    return [record for record in unmarked if len(record.cells) == widths[0][0]]


def _delimiter(path: Path, data: bytes, hints: Hints) -> str:
    """Pick the delimiter that yields most numbers. The comma loses ties, as it may be decimal."""
    lines = data.splitlines(keepends=True)[max((hints.header or (0, 0))[0] - 1, 0) :]
    below = list(islice(dropwhile(lambda line: line.startswith(b"#"), lines), 3 * LEAST_LINES))
    sample = b"".join(below if len(below) > 1 else lines[-3 * LEAST_LINES :])

    def merit(mark: str) -> tuple[int, bool]:
        rows = [record.cells for record in _typical(list(records(sample, mark)))]
        width = len(rows[0]) if rows else 0
        values = [cell for row in rows for cell in row[:100] if is_value(cell) and cell[-1] != ","]
        values = values if width > 1 else [cell for cell in values if " " not in cell.strip()]
        # Cutting at decimal commas can give two numbers for one, so each of those counts twice.
        has_commas = width > 1 or hints.decimal == ","
        count = len(values) + has_commas * sum("," in cell for cell in values)
        count += 100 * sum(map(is_vector, values))
        return count, width > 1 and mark != hints.decimal

    # Text may have spaces and numbers in it, so blanks count only where the others fail.
    best = max("\t;|,", key=merit)
    every = list(records(sample, best))
    rows = [record.cells for record in _typical(every)]
    is_joined = any(_SEVERAL.fullmatch(c) and not is_value(c) for row in rows for c in row[:100])
    is_regular = all(merit(best)) and 2 * len(rows) > len(every) and not is_joined
    is_named_so = ".csv" in path.name.lower() or ".tsv" in path.name.lower()
    if is_regular or (is_named_so and any(merit(best))):
        return best
    return max([best, BLANKS, " "], key=merit)


def _decimal(path: Path, head: list[list[str]], delimiter: str, missing: MissingWords) -> str:
    cells = [cell for row in head for cell in row]
    commas, points = (
        [cell for cell in cells if mark in cell and NUMBER[mark].fullmatch(cell)] for mark in ",."
    )
    if len(commas) <= len(points):
        for column in zip(*head, strict=True):
            _refuse_point_thousands(path, [cell for cell in column if cell not in missing])
        return "."
    if delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        raise _decimal_or_thousands(path, "comma", commas[0])
    return ","


def _refuse_point_thousands(path: Path, column: list[str]) -> None:
    """Ask about a column with both 1.250 and 500: with decimal points it would have 500.000."""
    if all(map(_POINT_THOUSANDS.fullmatch, column)):
        padded = [cell for cell in column if "." in cell and cell.endswith("0")]
        if padded and any(cell.isdecimal() and cell != "0" for cell in column):
            raise _decimal_or_thousands(path, "point", padded[0])


def _decimal_or_thousands(path: Path, mark: str, cell: str) -> Question:
    return Question(
        f"{path}: the {mark} in {cell!r} may mark decimals or thousands",
        Answer({"decimal": mark}, "for decimals, or save the numbers without thousands separators"),
    )
