"""Rows as the lines of a CSV file. Both ways give the same bytes, so a budget may choose."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.arrow_arrays import from_numpy
from dtolf_mpi.io.libraries import arrow

_FORMULA = re.compile(r"(?![-+][0-9.]*\Z)(\s*[-+=@]|[\t\r])")  # a signed number is harmless
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_MAY_CHANGE = rf"^[^\pL\pN]|{_NEEDS_QUOTES.pattern}"  # for pyarrow: all that either one matches


def as_cells(values: Array) -> list[Any]:
    """Text is held as UTF-8."""
    cells = values.tolist()
    return [cell.decode(errors="replace") for cell in cells] if values.dtype.kind == "S" else cells


def header_line(names: Iterable[str]) -> bytes:
    return f"{','.join(map(_escaped, names))}\n".encode()


def lines_by_python(columns: Iterable[Array]) -> bytes:
    spellings: dict[str, Any] = {"S": _escaped, "f": _shortest, "b": ("false", "true").__getitem__}
    cells = (map(spellings.get(each.dtype.kind, str), as_cells(each)) for each in columns)
    return "\n".join([*map(",".join, zip(*cells, strict=True)), ""]).encode()


def lines_by_arrow(columns: Iterable[Array]) -> Any:
    """Not by pyarrow's CSV writer, which quotes all text and writes 1.0 as an integer."""
    compute, (comma, newline) = arrow("compute"), _texts(",\n")
    lines = compute.binary_join_element_wise(*map(_arrow_cells, columns), comma)
    lines = arrow().concat_arrays([lines, _texts([""])])  # for the last newline
    one_list = arrow().ListArray.from_arrays(from_numpy(np.array([0, len(lines)], np.int32)), lines)
    return compute.binary_join(one_list, newline)[0].as_buffer()


def _arrow_cells(values: Array) -> Any:
    compute = arrow("compute")
    if values.dtype.kind == "S":
        cells = from_numpy(values)
        may_change = compute.match_substring_regex(cells, _MAY_CHANGE)
        escaped = _texts(map(_escaped, cells.filter(may_change).to_pylist()))
        return compute.replace_with_mask(cells, may_change, escaped) if len(escaped) else cells
    if values.dtype.kind != "f":
        return from_numpy(values).cast("string")
    cells = from_numpy(values.astype(np.float64, copy=False)).cast("string")
    is_whole = compute.ascii_is_decimal(compute.ascii_ltrim(cells, "-"))
    if not is_whole.true_count:
        return cells
    ended = compute.binary_join_element_wise(cells, *_texts(["0", "."]))
    return compute.if_else(is_whole, ended, cells)


def _texts(texts: Iterable[str]) -> Any:
    return from_numpy(np.array([text.encode() for text in texts], "S"))


def _shortest(value: float) -> str:
    """The fewest digits that read back exactly, with an exponent where pyarrow writes one."""
    text = repr(float(value))
    if 1e10 <= abs(value) < np.inf:
        return format(Decimal(text).normalize(), "e")
    if text.endswith(("e-05", "e-06")):
        digits, zeros = text[:-4].lstrip("-").replace(".", ""), "0" * (int(text[-1]) - 1)
        return f"-0.{zeros}{digits}" if value < 0 else f"0.{zeros}{digits}"
    return text.replace("e-0", "e-")


def _escaped(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from taking the cell for a formula."""
    cell = f"'{cell}" if _FORMULA.match(cell) else cell
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
