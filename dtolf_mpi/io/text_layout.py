"""How a text file is laid out, as its first lines show. What they leave open, the user must say."""

import codecs
import re
from collections import Counter
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import HEAD_ROWS, Undecided
from dtolf_mpi.io.text_file import Record, reading, records, text_suffix
from dtolf_mpi.io.text_totals import find_totals

_MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "NULL", "null", "None", "?")
MISSING = frozenset(space + word for word in _MISSING for space in ("", " "))
NUMBER = {
    mark: re.compile(
        r"[ \t]*[-+]?"
        rf"(([0-9]++[{mark}]?[0-9]*|[{mark}][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)[ \t]*",
        re.IGNORECASE,
    )
    for mark in (".", ",", ".,")
}

_HEAD_BYTES, _HEAD_CELLS, _LEAST_LINES = 2**18, 50_000, 30
_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_POINT_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})?\s*|0")


class Hints(NamedTuple):
    header: int | None = None  # its line, from 1; 0 if there is none
    decimal: str | None = None
    total: str | None = None  # whether to "keep" or "drop" last rows that are named like totals


class Layout(NamedTuple):
    delimiter: str
    decimal: str
    newline: bytes
    header: Record | None
    start: int  # the offset after the header
    width: int
    head: list[list[str]]  # the first rows


def find_layout(path: Path, hints: Hints) -> Layout:
    data, skipped, is_whole = _first_lines(path)
    delimiter = _delimiter(path, data, hints)
    newline = b"\r" if b"\n" not in data and b"\r" in data else b"\n"
    if is_whole and hints.total == "drop":  # they may be formatted unlike the rows
        data = data[: find_totals(data, delimiter, newline).start]
    found, cells = [], 0
    for record in islice(records(data, delimiter), HEAD_ROWS + (hints.header or _LEAST_LINES)):
        found.append(record)
        if (cells := cells + len(record.cells)) > _HEAD_CELLS and len(found) > _LEAST_LINES:
            break
    if not found:
        raise InputError(f"{path} has no rows")
    if len(found) < _LEAST_LINES < found[-1].cells[-1].count("\n"):  # it hides the first rows
        raise InputError(f"{path}, line {found[-1].line + 1}: a quote opens and never closes")
    if hints.header:
        header = next((record for record in found if record.line + 1 == hints.header), None)
        if not header:
            raise InputError(f"{path} has no header on line {hints.header}")
        width, start = len(header.cells), header.stop
    else:
        width = Counter(len(record.cells) for record in found[::-1]).most_common(1)[0][0]
        header, start = _header(path, found, width, is_absent=hints.header == 0)
    head = [each.cells for each in found if each.start >= start and len(each.cells) == width]
    if not head and found[-1].start >= start:
        line, count = found[-1].line + 1, len(found[-1].cells)
        raise InputError(f"{path}, line {line}: it has {count} cells, but the header has {width}")
    decimal = hints.decimal or _decimal(path, head, delimiter)
    return Layout(delimiter, decimal, newline, header, skipped + start, width, head[:HEAD_ROWS])


def _first_lines(path: Path) -> tuple[bytes, int, bool]:
    """Also returns the size of the byte-order mark before them, and whether they are all."""
    with reading(path) as stream:
        data = stream.read(_HEAD_BYTES)
        while (more := stream.read(_HEAD_BYTES)) and len(data) < 32 * _HEAD_BYTES:
            if max(map(data.count, (b"\n", b"\r"))) > _LEAST_LINES:
                break
            data += more
    if b"\0" in data:
        line = len(data[: data.index(b"\0") + 1].splitlines())
        raise InputError(
            f"{path}, line {line} has a zero byte, so it is damaged or not UTF-8 text; "
            "save it as 'CSV UTF-8', or convert it by iconv"
        )
    if more:
        data = data[: max(map(data.rfind, (b"\n", b"\r"))) + 1]
    text = data.removeprefix(codecs.BOM_UTF8)
    return text, len(data) - len(text), not more


def _delimiter(path: Path, data: bytes, hints: Hints) -> str:
    """The one that sets most numbers apart. The comma loses a tie, since it may be decimal."""
    marks = "\t;|, " if text_suffix(path) in (".txt", ".dat") else "\t;|,"
    lines = b"".join(data.splitlines(keepends=True)[: 3 * _LEAST_LINES + (hints.header or 0)])

    def merit(mark: str) -> tuple[int, bool]:
        rows = [record.cells for record in records(lines, mark)]
        width = Counter(map(len, rows[::-1])).most_common(1)[0][0] if rows else 0
        cells = (cell for row in rows if len(row) == width for cell in row[:100])
        numbers = [cell for cell in cells if NUMBER[".,"].fullmatch(cell)]
        # Cutting at decimal commas can give two numbers for one, so each of those counts twice.
        has_commas = width > 1 or hints.decimal == ","
        count = len(numbers) + has_commas * sum("," in cell for cell in numbers)
        return count, width > 1 and mark != hints.decimal

    return max(marks, key=merit)


def _header(
    path: Path, found: list[Record], width: int, is_absent: bool
) -> tuple[Record | None, int]:
    """The line that has words above the columns of numbers, and the offset of the rows."""
    full = [record for record in found if len(record.cells) == width]
    kinds = np.array([[_kind(cell) for cell in record.cells] for record in full[:200]])
    numbers, words = kinds == "number", kinds == "word"
    is_numeric = numbers[1:].sum(axis=0) >= np.maximum(words[1:].sum(axis=0), 1)
    if is_absent:
        return None, next((r for r in full if not r.cells[0].startswith("#")), full[0]).start
    if not is_numeric.any():
        header = None if numbers[0].all() else full[0]
        return header, header.stop if header else full[0].start
    numbers, words = numbers[:, is_numeric], words[:, is_numeric]
    # A title may have a number in it, such as a year, but not one in every column.
    is_all_words = words[: numbers.all(axis=1).argmax()].all(axis=1)
    if is_all_words.any():
        header = full[is_all_words.argmax()]
        return header, header.stop
    first = int((numbers.any(axis=1) & ~words.any(axis=1)).argmax())
    best = int(words[: first + 1].sum(axis=1).argmax())
    if words[best].any():
        if numbers[best].any():
            raise _unsure(path, full[best], "has both words and numbers above columns of numbers")
        return full[best], full[best].stop
    above = list(takewhile(lambda record: record is not full[first], found))
    if above and above[-1].cells[0] == "#" and len(above[-1].cells) == width + 1:
        return above[-1]._replace(cells=above[-1].cells[1:]), above[-1].stop  # as numpy writes it
    for record in above:
        if not record.cells[0].startswith("#"):
            raise Undecided(
                f"{path}, line {record.line + 1} does not name the {width} columns below it; if "
                "the file has no header give --header 0, or for decimal commas --decimal comma"
            )
    values = [
        [float(cell.replace(",", ".")) for cell in np.array(record.cells)[is_numeric][is_number]]
        for record, is_number in zip(full[first : first + 10], numbers[first:], strict=False)
    ]
    if _names_by_number(path, full[first], *values):
        return full[first], full[first].stop
    return None, full[first].start


def _names_by_number(path: Path, record: Record, top: list[float], *below: list[float]) -> bool:
    """Whether a first line of numbers is a header, as pandas gives the columns of an array."""
    if not _is_series(top) or any(_is_series(row) and len(row) > 2 for row in below):
        return False
    has_fractions = all(any(value % 1 for value in row) for row in below)
    if has_fractions and record.cells[-len(top) :] == list(map(str, range(len(top)))):
        return True
    are_years = top[0] >= 1900 and top[-1] <= 2100
    if len(top) > 2 or ((has_fractions or are_years) and not any(n % 1 for n in top)):
        raise _unsure(path, record, "counts upwards, as names of columns may")
    return False


def _is_series(values: list[float]) -> bool:
    steps = np.diff(values) if np.isfinite(values).all() else np.empty(0)
    return len(steps) > 0 and steps[0] > 0 and bool(np.allclose(steps, steps[0], atol=0))


def _unsure(path: Path, record: Record, finding: str) -> Undecided:
    return Undecided(
        f"{path}, line {record.line + 1} {finding}; "
        f"give --header {record.line + 1} if it is the header, or --header 0 if it is a row"
    )


def _kind(cell: str) -> str:
    return "missing" if cell in MISSING else "number" if NUMBER[".,"].fullmatch(cell) else "word"


def _decimal(path: Path, head: list[list[str]], delimiter: str) -> str:
    cells = [cell for row in head for cell in row]
    commas, points = (
        [cell for cell in cells if mark in cell and NUMBER[mark].fullmatch(cell)] for mark in ",."
    )
    if len(commas) <= len(points):
        for column in zip(*head, strict=True):
            _refuse_point_thousands(path, [cell for cell in column if cell not in MISSING])
        return "."
    if delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        raise Undecided(
            f"{path}: the comma in {commas[0]!r} may mark decimals or thousands; "
            "give --decimal comma, or save the numbers without thousands separators"
        )
    return ","


def _refuse_point_thousands(path: Path, column: list[str]) -> None:
    """Whatever writes decimals as 1.250 would also write 500.000, and not 500."""
    if all(map(_POINT_THOUSANDS.fullmatch, column)):
        padded = [cell for cell in column if "." in cell and cell.endswith("0")]
        if padded and any(cell.isdecimal() and cell != "0" for cell in column):
            raise Undecided(
                f"{path}: the point in {padded[0]!r} may mark decimals or thousands; "
                "give --decimal point, or save the numbers without thousands separators"
            )
