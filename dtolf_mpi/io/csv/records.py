"""Splitting text into records in Python. That is slow, but unlike pyarrow it knows their places."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.io.notation import is_value
from dtolf_mpi.io.text import LONGEST_RECORD

BLANKS = " \t"  # as a delimiter: any run of them, as in a table that is aligned for the eye
REMARK = re.compile(r"\s*#+(\s|$)")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|##+)")

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))


class Record(NamedTuple):
    cells: list[str]
    line: int  # its first, from 0
    start: int  # bytes
    stop: int

    @property
    def is_marked(self) -> bool:
        """Whether it starts as a comment does. An id may start so too."""
        return self.cells[0].lstrip().startswith("#")


def records(data: bytes | bytearray, delimiter: str) -> Iterator[Record]:
    """Those that are not empty."""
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


def is_comment(record: Record, is_numeric: Sequence[bool], missing: frozenset[str]) -> bool:
    """A line that starts with # and could not be a row. `is_numeric` tells each column's kind."""
    cells, is_full = record.cells, len(record.cells) == len(is_numeric)
    if not record.is_marked or (is_full and _SPREADSHEET_ERROR.fullmatch(cells[0].strip())):
        return False
    if is_numeric[0]:
        return True
    own = [cell for cell, wanted in zip(cells, is_numeric, strict=False) if wanted]
    own = [cell for cell in own if cell not in missing]
    could_be_row = is_full and cells[0] != "#" and bool(own) and all(map(is_value, own))
    return bool(REMARK.match(cells[0])) and not could_be_row


def collapse_blanks(data: bytes | bytearray) -> bytes:
    """With one space between cells, and none at the ends of lines. Quoted cells stay whole."""
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    is_blank = (codes == ord(" ")) | (codes == ord("\t"))
    if b'"' in data:
        is_blank &= ~np.logical_xor.accumulate(codes == ord('"'))
    is_kept = ~is_blank
    is_kept[:-1] |= ~is_blank[1:]  # the last of each run
    codes, is_blank = np.where(is_blank, np.uint8(ord(" ")), codes)[is_kept], is_blank[is_kept]
    is_end = (codes == ord("\n")) | (codes == ord("\r"))
    return codes[1:-1][~(is_blank[1:-1] & (is_end[:-2] | is_end[2:]))].tobytes()
