"""The rows at the end of a text file that sum up the others. A true row may be named so too."""

import re
from typing import NamedTuple

_NAMES = rb"grand total|totals?|sum|mean|average"


class Totals(NamedTuple):
    start: int  # in bytes; only they and empty rows follow
    name: str  # the first's, if there are any


def find_totals(tail: bytes | bytearray, delimiter: str, newline: bytes) -> Totals:
    """Any one character of `delimiter` parts two cells."""
    mark = re.escape(delimiter.encode())
    total = re.compile(rb'[\s"%b]*+(%b)\b[^a-z%b]*+[%b]' % (mark, _NAMES, mark, mark), re.I)
    stop, name = len(tail), ""
    while stop:
        start = tail.rfind(newline, 0, stop - 1) + 1
        line = tail[start:stop]
        if line.count(b'"') % 2:  # it ends a cell of several lines
            break
        if found := total.match(line):
            name = found[1].decode()
        elif line.strip(b' \t\r\n"' + delimiter.encode()):
            break
        stop = start
    return Totals(stop, name)
