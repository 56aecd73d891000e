"""Finding rows such as "Total" at the end of a text file. A data row may have such a name too."""

import re
from typing import NamedTuple

_NAMES = rb"grand total|totals?|sum|mean|average"


class Totals(NamedTuple):
    start: int  # the byte offset after which only totals and empty rows follow
    name: str  # the name of the first row of totals, or empty if there is none


def find_totals(tail: bytes | bytearray, delimiter: str, newline: bytes) -> Totals:
    """Find the totals at the end of `tail`. Any one character of `delimiter` separates cells."""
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
