"""Numbers in cells of text: telling what a column holds, and reading its rarer notations.

plain     1.5
vector    [0.9, -0.1], or as NumPy prints it
wrapped   [np.float32(0.9), np.float32(-0.1)], or tensor([0.9, -0.1])
hex       f0f0f0f0f0f0f0f1, as 64-bit words
hours     01:02:03.4, as degrees
degrees   +10:00:01 or 10°00'01"N
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.errors import Answer
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, from_texts
from dtolf_mpi.io.arrow_columns import among_gaps, unequal_lists, vectors_in
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import angle_in
from dtolf_mpi.io.reader import FLOAT, NO_NUMBERS, BadCell, Field, members_of
from dtolf_mpi.io.texts import Texts

MINUS = "\u2212"  # as typeset tables have it
_EXPONENT = rf"e[-+{MINUS}]?[0-9]+|d[-+][0-9]+"  # the second is Fortran's
NUMBER = {
    mark: re.compile(
        rf"[ \t]*[-+{MINUS}]?(([0-9]++[{mark}]?[0-9]*|[{mark}][0-9]+)({_EXPONENT})?"
        r"|inf(inity)?|nan)[ \t]*",
        re.IGNORECASE,
    )
    for mark in (".", ",", ".,")
}
SAMPLE_BYTES = 64  # sampled cells are cut to this length, and so may lack a closing bracket
STANDS_IN = "if it stands for a missing value"

_OPENING = re.compile(r"(?:tensor|array)?([\[({])")
_WRAPPERS = r"np\.float[0-9]+|tensor|array|dtype=[a-z0-9.]+|[\[\](){},]"
_BARE_VECTOR = re.compile(r"(?:-?[0-9]\.[0-9e-]+[, ]+){2}-?[0-9]\.")
_POINT = re.compile(r"(?:SRID=[0-9]+;)?POINT ?Z? ?\(")
_HEX = re.compile(r"\s*(?:0x)?([0-9a-f]+)\s*", re.IGNORECASE)

_MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "NULL", "null", "None", "?")
_WHOLE = re.compile(r"\s*-?[0-9]+\s*")
_PADDED = re.compile(r"\s*0[0-9]+\s*")
_DATE = re.compile(r"\s*[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{1,4}\s*")
# This matches numbers with separators or units, such as 1,234.5 or $12 or 7 %.
_DRESSED = re.compile(r"[^\w#]{0,3}[0-9][0-9.,'\u2019\s]*(e\W?[0-9]+)?(\W{0,3}|\s[a-z]{1,3})", re.I)
_PRIME, _SECONDS = "\u2032", '"\u2033'
_PART = r"[0-9]+(?:\.[0-9]*)?"
_ANGLE = (
    rf"^(?P<sign>[-+{MINUS}]?)(?P<whole>{_PART})(?:[:hd°\s]+(?:(?P<minutes>{_PART})"
    rf"(?:[:m'{_PRIME}\s]+(?:(?P<seconds>{_PART})(?:[s{_SECONDS}]|'')?)?)?)?)?\s*(?P<side>[NSEW]?)$"
)
_BRACKETS = "[](){} \t\r\n"


class MissingWords:
    """The cells that stand for a missing value, with or without blanks around them."""

    def __init__(self, more: Iterable[str] = ()) -> None:
        self.more = tuple(more)  # the extra words that the user named
        self._words = frozenset([*_MISSING, *self.more])
        self.spellings = [space + word for word in self._words for space in ("", " ")]

    def __contains__(self, cell: str) -> bool:
        return cell.strip() in self._words


def is_value(cell: str) -> bool:
    """Return whether a cell is a number in any notation, and so cannot be a column's name."""
    if NUMBER[".,"].fullmatch(cell) or is_vector(cell):
        return True
    if len(cell) >= 8 and _HEX.fullmatch(cell):
        return True
    return bool((angle := re.match(_ANGLE, cell.strip())) and angle["seconds"])


def is_vector(cell: str) -> bool:
    """Detect numbers in matching brackets. Round ones need two, since (5) means -5 in accounts."""
    if not (opening := _OPENING.match(cell := cell.strip())):
        return False
    closing = {"[": "]", "(": ")", "{": "}"}[opening[1]]
    is_closed = cell.endswith(closing) or SAMPLE_BYTES - 2 <= len(cell) <= SAMPLE_BYTES
    values = _values_in(cell[:SAMPLE_BYTES])
    first = values[:2] if len(cell) < SAMPLE_BYTES - 2 else values[:1]
    are_numbers = all(value == "..." or NUMBER["."].fullmatch(value) for value in first)
    return is_closed and are_numbers and len(values) > (closing == ")")


def _values_in(vector: str) -> list[str]:
    return re.sub(_WRAPPERS, " ", vector).split()


def as_float(cell: str) -> float:
    return float(cell.replace(",", ".").replace(MINUS, "-").lower().replace("d", "e"))


def describe_cells(name: str, cells: list[str]) -> Field:
    """Infer a field from its non-missing cells. The majority decides; the rest become errors."""

    def mostly(found: Iterable[object]) -> bool:
        return 2 * sum(map(bool, found)) >= len(cells)

    if not cells:
        return Field(name, FLOAT, kind=reader.EMPTY)
    numbers = list(filter(NUMBER[".,"].fullmatch, cells))
    if width := _hash_words(cells, len(numbers)):
        members = members_of(name, width) if width > 1 else ()
        return Field(name, np.dtype(np.uint64), members, reader.HASH, notation="hex")
    if mostly(numbers):
        return _describe_numbers(name, numbers)
    if mostly(vectors := [cell for cell in cells if is_vector(cell) or _BARE_VECTOR.match(cell)]):
        return _describe_vectors(name, vectors)
    if mostly(map(_POINT.match, cells)):
        kind = "holds points as text, which are read only as two columns or as GeoParquet"
        return Field(name, NO_NUMBERS, kind=kind, is_doubtful=True)
    if angle_in(name) and mostly(re.match(_ANGLE, cell.strip()) for cell in cells):
        is_hours = angle_in(name) == "ra" and not mostly(re.search("[d°]", cell) for cell in cells)
        return Field(name, FLOAT, notation="hours" if is_hours else "degrees")
    if mostly(map(_DATE.fullmatch, cells)):
        return Field(name, NO_NUMBERS, kind="dates")
    words = list(dict.fromkeys(cell.strip() for cell in cells if not NUMBER[".,"].fullmatch(cell)))
    stand_in = words[0] if len(words) == 1 and _may_stand_in(words[0]) else ""
    is_dressed = mostly(_DRESSED.fullmatch(cell.strip()) for cell in cells)
    if 4 * len(numbers) >= len(cells) or is_dressed or (numbers and stand_in):
        kind = f"may be numbers, once cells like {words[0][:40]!r} are mended"
        return Field(name, NO_NUMBERS, kind=kind, is_doubtful=True, stand_in=stand_in)
    return Field(name, NO_NUMBERS, kind=reader.TEXT, stand_in=stand_in)


def _describe_numbers(name: str, numbers: list[str]) -> Field:
    if not all(len(cell) < 32 and _WHOLE.fullmatch(cell) for cell in numbers):
        return Field(name, FLOAT)
    kind = "an id, by its leading zeros" if any(map(_PADDED.fullmatch, numbers)) else ""
    return Field(name, np.dtype("u8" if max(map(int, numbers)) >= 2**63 else "i8"), kind=kind)


def _hash_words(cells: list[str], numbers: int) -> int:
    """Return how many 64-bit words a cell takes, or 0 if the cells are not hexadecimal hashes."""
    digits = [found[1] for found in map(_HEX.fullmatch, cells) if found]
    lengths = set(map(len, digits))
    if 2 * len(digits) < len(cells) or max(lengths) < 8:
        return 0
    if all(map(NUMBER["."].fullmatch, digits)) and numbers >= len(digits):
        # Without a letter, only a length that no decimal number would have tells a hash.
        is_padded = any(each[0] == "0" for each in digits)
        is_hash = len(lengths) == 1 and (max(lengths) >= 32 or (is_padded and lengths == {16}))
    else:
        is_hash = len(lengths) == 1 or 2 * numbers < len(cells)
    return -(-max(lengths) // 16) if is_hash else 0


def _describe_vectors(name: str, cells: list[str]) -> Field:
    if any("..." in cell for cell in cells):
        kind = "holds vectors that were cut short by '...' when they were saved"
        return Field(name, NO_NUMBERS, kind=kind, is_doubtful=True)
    lengths = {len(_values_in(cell)) for cell in cells}
    if len(lengths) > 1:
        return unequal_lists(name, min(lengths), max(lengths))
    # Whole numbers, or a tuple such as a size or a place, are seldom an embedding.
    is_doubtful = not any("." in cell for cell in cells) or cells[0].lstrip()[0] not in "[{at"
    notation = "wrapped" if any("(" in cell.strip()[1:] for cell in cells) else "vector"
    return Field(name, FLOAT, members_of(name, min(lengths)), "", is_doubtful, notation)


def _may_stand_in(word: str) -> bool:
    """Return whether `--missing-values` could name this word."""
    return bool(re.fullmatch(r"[^\d,\ufffd\n]{1,40}|#DIV/0!", word)) and word.lower() != "none"


def not_a_number(row: int, field: int | None, cell: str, missing: MissingWords) -> BadCell:
    answer = Answer({"missing_values": [*missing.more, cell.strip()]}, STANDS_IN)
    answers = [answer] * _may_stand_in(cell.strip())
    return BadCell(row, field, f"{cell[:40]!r} is not a number", *answers)


def read_notation(texts: Texts, field: Field, missing: MissingWords) -> Array:
    compute = arrow("compute")
    cells = compute.utf8_trim_whitespace(from_texts(texts))
    known = from_texts(Texts.of([*missing.spellings, "nan", "[]"]))
    is_present = compute.invert(compute.is_in(cells, value_set=known))
    rows, cells = np.flatnonzero(as_numbers(is_present)), cells.filter(is_present)
    read = _READERS[field.notation or ("vector" if field.members else "plain")]
    try:
        return among_gaps(read(cells, field), as_numbers(is_present))
    except BadCell as fault:
        raise BadCell(int(rows[fault.row]), None, fault.fault) from None
    except ValueError:
        row = _first_failing(lambda part: read(part, field), cells)
        raise not_a_number(int(rows[row]), None, cells[row].as_py(), missing) from None


def _first_failing(read: Callable[[Any], object], cells: Any) -> int:
    """Find the first cell that `read` rejects by bisection, since Arrow does not say which."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            read(cells[low:middle])
            low = middle
        except (ValueError, BadCell):
            high = middle
    return low


def _as_floats(cells: Any) -> Floats:
    return as_numbers(arrow("compute").ascii_trim_whitespace(cells).cast("float64"))


def _plain(cells: Any, field: Field) -> Array:
    compute = arrow("compute")
    cells = compute.replace_substring(cells, MINUS, "-")
    # Integers are parsed as floats first too, since the integer cast would accept 0x10.
    floats = _as_floats(compute.replace_substring_regex(cells, "[dD]([-+])", r"e\1"))
    for name in (field.dtype.name, "uint64") if field.dtype.kind in "iu" else ():
        with suppress(ValueError):
            return as_numbers(cells.cast(name))
    return floats


def _vectors(cells: Any, field: Field) -> Array:
    compute = arrow("compute")
    if field.notation == "wrapped":
        cells = compute.replace_substring_regex(cells, _WRAPPERS, " ")
    cells = compute.ascii_trim(cells, characters=_BRACKETS)
    if compute.match_substring(cells, ",").true_count:
        return vectors_in(compute.split_pattern(cells, ","), len(field.members), _as_floats)
    return vectors_in(compute.ascii_split_whitespace(cells), len(field.members), _as_floats)


def _hashes(cells: Any, field: Field) -> Array:
    compute, words = arrow("compute"), reader.width_of(field)
    cells = compute.replace_substring_regex(cells, "^0[xX]", "")
    digits = as_texts(compute.ascii_lpad(cells, 16 * words, "0"))
    packed = bytes.fromhex(digits.data.tobytes().decode())
    if (digits.lengths != 16 * words).any() or len(packed) != 8 * words * len(cells):
        raise ValueError("a hash is longer than the first ones")
    values = np.frombuffer(packed, ">u8").astype(np.uint64)
    return values.reshape(-1, words) if field.members else values


def _angles(cells: Any, field: Field) -> Floats:
    compute = arrow("compute")
    found = compute.extract_regex(cells, _ANGLE)
    if found.null_count:
        raise ValueError("a cell is no angle")
    sign, *parts, side = found.flatten()
    whole, minutes, seconds = (_as_floats(compute.ascii_lpad(part, 1, "0")) for part in parts)
    is_hours = field.notation == "hours"
    # Among hours, a lone number is more likely in degrees.
    is_no_hour = (whole >= 24) | ~as_numbers(compute.match_substring_regex(cells, "[:h ]"))
    if len(odd := np.flatnonzero((minutes > 60) | (seconds > 60) | (is_hours & is_no_hour))):
        form = "h:m:s" if is_hours else "d:m:s"
        raise BadCell(int(odd[0]), None, f"{cells[odd[0]].as_py()!r} is no angle in {form} form")
    is_negative = as_numbers(compute.match_substring_regex(sign, f"-|{MINUS}"))
    is_negative = is_negative | as_numbers(compute.match_substring_regex(side, "S|W"))
    degrees = (3600 * whole + 60 * minutes + seconds) / (240 if is_hours else 3600)
    return np.where(is_negative, -degrees, degrees)


_READERS = {
    "plain": _plain,
    "vector": _vectors,
    "wrapped": _vectors,
    "hex": _hashes,
    "hours": _angles,
    "degrees": _angles,
}
