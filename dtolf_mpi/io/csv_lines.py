"""Turning the columns of a result into lines of CSV, with no Python for ordinary cells."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from dtolf_mpi.arrays import Array, Flags, Ints, bytes_of, is_masked
from dtolf_mpi.io.tagged import spelled, tag_of
from dtolf_mpi.io.texts import Texts

_MOST_PADDED_BYTES = 2**22
# A signed number is harmless.
_FORMULA = re.compile(r"(?! *[-+]([0-9.]+[eE][-+]?[0-9]+|[0-9.]*|[iI]nf) *\Z)(\s*[-+=@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def _byte_set(members: bytes) -> Flags:
    return np.isin(np.arange(256), list(members))


# A formula starts with one of these. The last four begin the blanks of Unicode.
_SUSPECT = _byte_set(b"=@+- \t\n\v\f\r\x1c\x1d\x1e\x1f\xc2\xe1\xe2\xe3")


class _Cells(NamedTuple):
    """A column's cells, which lie anywhere in `data`."""

    data: Array
    starts: Ints
    lengths: Ints

    def replaced(self, rows: Ints, texts: Texts) -> "_Cells":
        starts, lengths = self.starts.copy(), self.lengths.copy()
        starts[rows], lengths[rows] = len(self.data) + texts.edges[:-1], texts.lengths
        return _Cells(np.concatenate([self.data, texts.data]), starts, lengths)


def csv_lines(columns: Sequence[Array]) -> Iterator[Array]:
    """Yield the bytes of a line for each row. A masked cell is empty."""
    if len(columns[0]):
        yield from _joined(list(map(_cells_of, columns)))


def text_cell(text: str) -> bytes:
    """Quote a cell if needed. An apostrophe keeps a spreadsheet from taking it for a formula."""
    text = f"'{text}" if _FORMULA.match(text) else text
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()


def _cells_of(column: Array) -> _Cells:
    values = np.asarray(column)
    if values.dtype.kind == "S":
        padded = Texts(np.arange(len(values) + 1) * values.itemsize, bytes_of(values))
        cells = _text_cells(padded, np.strings.str_len(values))
    elif tag_of(values) or values.dtype == object:
        texts = spelled(values) if tag_of(values) else Texts.of_array(values)
        cells = _text_cells(texts, texts.lengths)
    else:
        cells = _number_cells(values)
    if is_masked(column):
        return cells._replace(lengths=np.where(np.ma.getmaskarray(column), 0, cells.lengths))
    return cells


def _number_cells(values: Array) -> _Cells:
    """Like Python, orjson gives the shortest exact digits, but ten times faster."""
    kind = values.dtype.kind
    size = 1 if kind == "b" else 4 if kind == "f" and values.itemsize <= 4 else 8
    numbers = np.ascontiguousarray(values, f"{kind}{size}")
    data = np.frombuffer(orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    marks = np.concatenate([[0], np.flatnonzero(data == ord(",")), [len(data) - 1]])
    cells = _Cells(data, marks[:-1] + 1, np.diff(marks) - 1)
    if len(rows := np.flatnonzero(~np.isfinite(numbers))):  # JSON has no word for these
        words = np.array([b"nan", b"inf", b"-inf"])[(numbers[rows] > 0) + 2 * (numbers[rows] < 0)]
        return cells.replaced(rows, Texts.of_array(words))
    return cells


def _text_cells(texts: Texts, lengths: Ints) -> _Cells:
    """Zeros may pad the texts. Only cells that may need quotes or an apostrophe see `text_cell`."""
    data, cells = texts.data, _Cells(texts.data, texts.edges[:-1], lengths)
    firsts = np.append(data, np.uint8(0))[cells.starts]
    is_odd = _SUSPECT[firsts]
    if (is_signed := (firsts == ord("-")) | (firsts == ord("+"))).any():
        is_other = (data - np.uint8(ord("0")) > 9) & (data != ord(".")) & (data != 0)
        is_odd &= ~is_signed | (_count_in(texts, is_other) > 1)
    is_special = (data == ord(",")) | (data == ord('"')) | (data == 10) | (data == 13)
    if texts.first_undecodable() is not None:
        is_special |= data > 127
    if not len(rows := np.flatnonzero(is_odd | (_count_in(texts, is_special) > 0))):
        return cells
    view, spans = data.data, zip(cells.starts[rows].tolist(), lengths[rows].tolist(), strict=True)
    escaped = (text_cell(str(view[at : at + size], errors="replace")) for at, size in spans)
    return cells.replaced(rows, Texts.of(escaped))


def _count_in(texts: Texts, are_counted: Flags) -> Ints:
    """Return how many bytes of each cell are counted."""
    return np.diff(np.flatnonzero(are_counted).searchsorted(texts.edges))


def _joined(columns: Sequence[_Cells]) -> Iterator[Array]:
    """Build lines of equal length, and then drop their padding.

    Each cell is copied as if it were its column's longest, and the next one overwrites the excess.
    """
    rows, widths = len(columns[0].starts), [int(each.lengths.max()) + 1 for each in columns]
    padded = [
        np.append(each.data, np.zeros(n, np.uint8)) for each, n in zip(columns, widths, strict=True)
    ]
    line = sum(widths)
    step = max(1, _MOST_PADDED_BYTES // line)
    for first in range(0, rows, step):
        own, count = slice(first, first + step), min(step, rows - first)
        lines, starts = np.empty(count * line, np.uint8), np.arange(count) * line
        ends = starts.copy()
        for cells, data, width in zip(columns, padded, widths, strict=True):
            _windows(lines, width)[ends] = _windows(data, width)[cells.starts[own]]
            ends += cells.lengths[own]
            lines[ends] = ord(",")
            ends += 1
        lines[ends - 1] = ord("\n")
        runs = np.column_stack([ends - starts, starts + line - ends]).ravel()
        yield lines[np.tile([True, False], count).repeat(runs)]


def _windows(data: Array, width: int) -> Array:
    """Return a view whose item i is the `width` bytes from i on."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
