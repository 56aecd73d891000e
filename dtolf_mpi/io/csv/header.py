"""Finding the header line and the first row. A line that could be a row is taken as a row."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.io.csv.records import Record, is_comment
from dtolf_mpi.io.names import angle_pairs
from dtolf_mpi.io.notation import NUMBER, MissingWords, as_float, is_value
from dtolf_mpi.io.reader import Hints

_MOST_ROWS = 200  # the number of rows that are examined
_SURELY_NUMBERED = 10  # with this many columns, 0, 1, 2, ... above fractions is surely a header


class Header(NamedTuple):
    names: list[str] | None
    line: int  # from 1, or 0 if there is none
    stop: int  # the byte offset at which the rows start


def numeric_columns(
    full: Sequence[Record], missing: MissingWords, are_all_rows: bool
) -> list[bool]:
    """Flag the mostly numeric columns. Unless `are_all_rows`, skip the first record as a header."""
    numbers, words = (each[0 if are_all_rows else 1 :] for each in _kinds(full, missing))
    return (numbers.sum(axis=0) >= np.maximum(words.sum(axis=0), 1)).tolist()


def find_header(
    path: Path, data: bytes, found: list[Record], is_numeric: list[bool], hints: Hints
) -> Header:
    finder = _Finder(path, data, found, is_numeric, hints)
    if hints.header is None:
        return finder.guess()
    first, last = hints.header
    if not first:
        return Header(None, 0, finder.full[0].start)
    named = next((record for record in found if record.line + 1 == first), None)
    if not named:
        raise InputError(f"{path} has no header on line {first}")
    stop = max(record.stop for record in found if record.line < last)
    return Header(finder.fitted(named) or _unmarked(named), first, stop)


class _Finder:
    def __init__(
        self, path: Path, data: bytes, found: list[Record], is_numeric: list[bool], hints: Hints
    ) -> None:
        self._path, self._data, self._found = path, data, found
        self._missing, self._wanted = MissingWords(hints.missing_words), hints.columns + hints.ids
        self._is_numeric, self._width = is_numeric, len(is_numeric)
        full = [record for record in found if len(record.cells) == self._width]
        self.full = [record for record in full if not self._is_comment(record)] or full

    def guess(self) -> Header:
        """Find the header as the line that has words above the columns of numbers."""
        full, (numbers, words) = self.full, _kinds(self.full, self._missing)
        if not any(self._is_numeric):
            return self._headless(0) if numbers[0].any() and len(full) == 1 else self._named(0)
        numbers, words = numbers[:, self._is_numeric], words[:, self._is_numeric]
        # A title may have a number in it, such as a year, but not one in every column.
        first = int((numbers.any(axis=1) & ~words.any(axis=1)).argmax())
        is_all_words = words[: max(numbers.all(axis=1).argmax(), first)].all(axis=1)
        best = int(
            is_all_words.argmax() if is_all_words.any() else words[: first + 1].sum(1).argmax()
        )
        if not words[best].any():
            return self._headless(first)
        if numbers[best].any():
            raise self._unsure(full[best], "has both words and numbers above columns of numbers")
        is_note: Any = words.any(axis=1) & ~numbers.any(axis=1)
        if notes := list(takewhile(lambda row: is_note[row], range(best + 1, len(is_note)))):
            raise self._ask_about_notes(full[best], full[notes[-1]])
        return self._named(best)

    def fitted(self, record: Record) -> list[str] | None:
        """Return a record's cells as names, or None if they do not match the columns below."""
        names, rows = _unmarked(record), [r.cells for r in self.full if r.start >= record.stop]
        if len(record.cells) == self._width and record.cells[0].strip() == "#":
            return record.cells  # as a column of row numbers is often named
        if len(names) == self._width or (len(names) == self._width + 1 and not names[-1]):
            return names[: self._width]
        if len(names) + 1 != self._width or not rows:
            return None
        if not any(row[-1].strip() for row in rows):  # only the rows end in a delimiter
            return [*names, ""]
        return ["", *names] if self._has_row_names(record, [row[0] for row in rows]) else None

    def _has_row_names(self, header: Record, firsts: list[str]) -> bool:
        """Return whether each row starts with a name that has no header cell, as in R or pandas."""
        is_quoted = self._data[header.start : header.stop].lstrip().startswith(b'"')
        counts = all(map(str.isdecimal, firsts)) and set(np.diff(list(map(int, firsts)))) == {1}
        are_names = is_quoted or (self._width > 2 and (counts or not self._is_numeric[0]))
        return are_names and len(set(firsts)) == len(firsts) and not header.is_marked

    def _is_comment(self, record: Record) -> bool:
        """Detect a comment. Above the rows, any marked line without a number counts as one."""
        if is_comment(record, self._is_numeric, self._missing):
            return True
        cells = record.cells[1:] if len(record.cells) == self._width else []
        is_empty = bool(cells) and all(cell in self._missing for cell in cells)
        return (
            record.is_marked
            and not self._is_numeric[0]
            and not (is_empty or any(map(is_value, cells)))
        )

    def _named(self, number: int) -> Header:
        record = self.full[number]
        return Header(self.fitted(record), record.line + 1, record.stop)

    def _headless(self, first: int) -> Header:
        """Find the header if no full-width line has names. `first` is the first with numbers."""
        start, row = self.full[0], self.full[first]
        above = list(takewhile(lambda record: record is not start, self._found))
        others = [record for record in above if not self._is_comment(record)]
        if names := _listed_names(above, self._data, self._width):
            return Header(names, above[0].line + 1, above[-1].stop)
        # NumPy writes the names as a comment. Units may follow, and they tend to repeat.
        fitting = [(self.fitted(record) or [], record) for record in others[-1:] or above[-3:]]
        if fitting := [(names, record) for names, record in fitting if _could_be_names(names)]:
            names, record = max(reversed(fitting), key=lambda each: _merit_as_names(each[0]))
            return Header(names, record.line + 1, above[-1].stop)
        if others:
            answers = [Answer({"header": 0}, "if the file has no header")]
            if self._width == 2 and self._data[row.start : row.stop].count(b",") == 1:
                answers += [Answer({"decimal": "comma"}, "for one column")] * _is_split(row)
            fault = f"does not name the {self._width} columns below it"
            raise Question(f"{self._path}, line {others[0].line + 1} {fault}", *answers)
        is_above_index = first == 1 and not start.cells[0] and sum(self._is_numeric[1:]) == 0
        if is_above_index or (first == 0 and self._is_numbered(row)):
            return self._named(0)
        return Header(None, 0, start.start)

    def _is_numbered(self, record: Record) -> bool:
        """Return whether a first line of numbers is a header, like pandas' default 0, 1, 2."""
        top, *below = (
            [as_float(cell) for cell in each.cells if NUMBER[".,"].fullmatch(cell)]
            for each in self.full[:10]
        )
        if record.cells[0] == "" and self._is_numeric[0]:  # above an index
            below = [row[1:] for row in below]
            if record.cells[1:] == list(map(str, range(self._width - 1))):
                return True
        has_fractions = all(any(value % 1 for value in row) for row in below)
        are_years = bool(top) and top == sorted(top) and top[0] >= 1900 and top[-1] <= 2100
        is_series = _is_series(top) or (has_fractions and (record.cells == ["0"] or are_years))
        if not is_series or any(_is_series(row) and len(row) > 2 for row in below):
            return False
        if has_fractions and top == list(range(max(len(top), _SURELY_NUMBERED))):
            return True
        if (len(top) > 2 and _is_series(top)) or (
            (has_fractions or are_years) and not any(n % 1 for n in top)
        ):
            raise self._unsure(record, "counts upwards, as names of columns may")
        return False

    def _unsure(self, record: Record, finding: str) -> Question:
        return Question(
            f"{self._path}, line {record.line + 1} {finding}",
            Answer({"header": record.line + 1}, "if it is the header"),
            Answer({"header": 0}, "if it is a row"),
        )

    def _ask_about_notes(self, names: Record, last: Record) -> Question:
        first, line, example = names.line + 1, last.line + 1, max(last.cells, key=len)[:40]
        answers = [Answer({"header": f"{first}-{line}"}, "if they are units or notes")]
        is_lacking = any(name in names.cells and name not in last.cells for name in self._wanted)
        if len(set(last.cells)) == self._width and not is_lacking:
            answers.append(Answer({"header": line}, "if they are the names"))
        return Question(
            f"{self._path}, line {line} has words such as {example!r} below the names",
            *answers,
            Answer({"header": first}, "if they are a row"),
        )


def _kinds(full: Sequence[Record], missing: MissingWords) -> tuple[Array, Array]:
    """Return two (record, column) masks for the first records: the numbers and the words."""
    cells = [record.cells for record in full[:_MOST_ROWS]]
    are_missing = np.array([[cell in missing for cell in row] for row in cells])
    numbers = np.array([list(map(is_value, row)) for row in cells])
    # Above plain numbers, a time of day or a word like deadbeef is a name.
    plain = np.array([[bool(NUMBER[".,"].fullmatch(cell)) for cell in row] for row in cells])
    numbers = np.where(2 * plain.sum(axis=0) >= numbers.sum(axis=0), plain, numbers)
    return numbers & ~are_missing, ~numbers & ~are_missing


def _could_be_names(cells: list[str]) -> bool:
    return not any(map(is_value, cells)) and bool(re.search(r"\w", "".join(cells)))


def _merit_as_names(cells: list[str]) -> tuple[bool, bool]:
    return bool(angle_pairs(cells)), len(set(cells)) == len(cells)


def _listed_names(comments: list[Record], data: bytes, width: int) -> list[str] | None:
    """Read the names from Source Extractor's comments, one with each column's number and name."""
    lines = (data[record.start : record.stop].decode(errors="replace") for record in comments)
    found = [re.match(r"#\s+([0-9]+) ([A-Z][A-Z0-9_]+)\b", line) for line in lines]
    names = {int(each[1]): each[2] for each in found if each}
    if not all(found) or 1 not in names or max(names) > width:
        return None
    # A vector has one comment for all its columns.
    return [names[max(n for n in names if n <= number)] for number in range(1, width + 1)]


def _unmarked(record: Record) -> list[str]:
    """Return a record's cells without the leading comment mark."""
    first, *rest = record.cells
    if not record.is_marked:
        return record.cells
    name = first.lstrip("#%/ \t")
    return [name, *rest] if name else rest


def _is_split(row: Record) -> bool:
    """Return whether a row's two cells could be one number that has a decimal comma."""
    return bool(re.fullmatch(r"[-+]?[0-9]+,[0-9]+", ",".join(row.cells).strip()))


def _is_series(values: list[float]) -> bool:
    steps = np.diff(values) if np.isfinite(values).all() else np.empty(0)
    return len(steps) > 0 and steps[0] > 0 and bool(np.allclose(steps, steps[0], atol=0))
