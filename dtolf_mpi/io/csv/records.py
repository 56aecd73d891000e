"""Splitting text into records in Python, which is slow but, unlike pyarrow, gives their offsets."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.io.notation import MissingWords, is_value
from dtolf_mpi.io.text import LONGEST_RECORD

BLANKS = " \t"  # as a delimiter, this means any run of spaces and tabs, as in an aligned table
REMARK = re.compile(r"\s*(#+|%+|//)(\s|$)")

_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0_]+[!?]?|n/a|##+)")

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))


class Record(NamedTuple):
    cells: list[str]
    line: int  # the record's first line, from 0
    start: int  # `start` and `stop` are byte offsets
    stop: int

    @property
    def is_marked(self) -> bool:
        """Whether the record starts with a comment mark. An id may start with one too."""
        return self.cells[0].lstrip().startswith(("#", "//")) or bool(REMARK.match(self.cells[0]))


def records(data: bytes | bytearray, delimiter: str) -> Iterator[Record]:
    """Yield the records of `data` that are not empty."""
    start = stop = 0

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in io.StringIO(data.decode("latin-1"), newline=""):  # a character for each byte
            is_remark = stop == start and REMARK.match(line) and line.count('"') % 2
            stop += len(line)
            text = line.encode("latin-1").decode(errors="replace")
            text = text.replace('"', "") if is_remark else text  # or it would swallow the rows
            yield text.replace("\t", " ").strip(" \r\n") + "\n" if delimiter == BLANKS else text

    reader = csv.reader(lines(), delimiter=delimiter[0], skipinitialspace=delimiter == BLANKS)
    line = 0
    for cells in reader:
        if cells == [""] or "".join(cells).strip(BLANKS):  # a lone "" is a missing value
            yield Record(cells, line, start, stop)
        line, start = reader.line_num, stop


def record_ends(data: bytes | bytearray, delimiter: str, newline: bytes) -> Ints | None:
    """Return the offsets of the newlines that end records, or None if only `records` can tell."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord(newline))
    if newline == b"\r":
        if b"\n" in data:
            return None
    elif b"\r" in data:
        paired = np.count_nonzero(codes.take(ends - 1, mode="clip") == ord("\r"))
        if paired != np.count_nonzero(codes == ord("\r")):  # a lone one ends a record too
            return None
    if b'"' not in data:
        return ends
    # Quotes take turns to open and close, unless one lies within a cell, as an inch mark does.
    quotes = np.flatnonzero(codes == ord('"'))
    before_opening = codes.take(quotes[::2] - 1, mode="clip")
    if len(quotes) % 2 or not np.isin(before_opening, list(b'"\r\n' + delimiter.encode())).all():
        return None
    return ends[quotes.searchsorted(ends) % 2 == 0]


def is_comment(record: Record, is_numeric: Sequence[bool], missing: MissingWords) -> bool:
    """Return whether a record has a comment mark and cannot be a row of these columns."""
    if not record.is_marked:
        return False
    (first, *rest), is_full = record.cells, len(record.cells) == len(is_numeric)
    numbers = [cell for cell, wanted in zip(rest, is_numeric[1:], strict=False) if wanted]
    numbers = [cell for cell in numbers if cell not in missing]
    fits = is_full and all(map(is_value, numbers))
    if is_numeric[0]:  # no number starts with #, but a spreadsheet's error, such as #REF!, does
        return not (fits and _SPREADSHEET_ERROR.fullmatch(first.strip()))
    return bool(REMARK.match(first)) and not (fits and numbers)


def stray_quote(data: bytes | bytearray, delimiter: str) -> int | None:
    """Return the offset of a record in which a stray quote swallowed the next lines, or None."""
    codes = np.frombuffer(data + b"\n", np.uint8)
    after_closing = codes[np.flatnonzero(codes == ord('"'))[1::2] + 1]
    if np.isin(after_closing, list(b'"\r\n' + delimiter.encode())).all():
        return None
    for record in records(data, delimiter):
        if any("\n" in cell or "\r" in cell for cell in record.cells):
            lines = io.StringIO(data[record.start : record.stop].decode("latin-1"), newline="")
            try:
                list(csv.reader(lines, delimiter=delimiter[0], strict=True))
            except csv.Error:
                return record.start
    return None


def collapse_blanks(data: bytes | bytearray) -> bytes:
    """Leave one space between cells and none at the ends of lines. Quoted cells are unchanged."""
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    is_blank = (codes == ord(" ")) | (codes == ord("\t"))
    if b'"' in data:
        is_blank &= ~np.logical_xor.accumulate(codes == ord('"'))
    is_kept = ~is_blank
    is_kept[:-1] |= ~is_blank[1:]  # the last of each run
    codes, is_blank = np.where(is_blank, np.uint8(ord(" ")), codes)[is_kept], is_blank[is_kept]
    is_end = (codes == ord("\n")) | (codes == ord("\r"))
    return codes[1:-1][~(is_blank[1:-1] & (is_end[:-2] | is_end[2:]))].tobytes()
