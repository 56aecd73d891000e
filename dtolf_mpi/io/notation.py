"""Numbers in cells of text: telling what a column holds, and reading its rarer notations.

plain     1.5
vector    [0.9, -0.1], or as NumPy prints it
hex       f0f0f0f0f0f0f0f1, as 64-bit words
hours     01:02:03.4, as degrees
degrees   +10:00:01 or 10°00'01"N
"""

import re
from collections.abc import Callable, Iterable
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
NUMBER = {
    mark: re.compile(
        rf"[ \t]*[-+{MINUS}]?(([0-9]++[{mark}]?[0-9]*|[{mark}][0-9]+)(e[-+{MINUS}]?[0-9]+)?"
        r"|inf(inity)?|nan)[ \t]*",
        re.IGNORECASE,
    )
    for mark in (".", ",", ".,")
}
_VECTOR = re.compile(r"\s*([\[{]|\((?=[^,]*,))\s*[-+]?\.?[0-9][-+.,0-9enaif\s]*[\]})]?\s*", re.I)
_HEX = re.compile(r"\s*(?:0x)?([0-9a-f]+)\s*", re.IGNORECASE)

_MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "NULL", "null", "None", "?")
_WHOLE = re.compile(r"\s*-?[0-9]+\s*")
_PADDED = re.compile(r"\s*0[0-9]+\s*")
_DATE = re.compile(r"\s*[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{1,4}\s*")
# Such as 1,234.5 or $12 or 7 %.
_DRESSED = re.compile(r"\W{0,3}[0-9][0-9.,'\u2019\s]*(e\W?[0-9]+)?(\W{0,3}|\s[a-z]{1,3})", re.I)
_PRIME, _SECONDS = "\u2032", '"\u2033'
_PART = r"[0-9]+(?:\.[0-9]*)?"
_ANGLE = (
    rf"^(?P<sign>[-+{MINUS}]?)(?P<whole>{_PART})(?:[:hd°\s]+(?:(?P<minutes>{_PART})"
    rf"(?:[:m'{_PRIME}\s]+(?:(?P<seconds>{_PART})(?:[s{_SECONDS}]|'')?)?)?)?)?\s*(?P<side>[NSEW]?)$"
)
_BRACKETS = "[](){} \t\r\n"


def missing_words(more: Iterable[str] = ()) -> frozenset[str]:
    return frozenset(space + word for word in (*_MISSING, *more) for space in ("", " "))


def is_value(cell: str) -> bool:
    """Whether it is in any of the notations, and so is no name of a column."""
    if NUMBER[".,"].fullmatch(cell) or _VECTOR.fullmatch(cell):
        return True
    if len(cell) >= 8 and _HEX.fullmatch(cell):
        return True
    return bool((angle := re.match(_ANGLE, cell.strip())) and angle["seconds"])


def is_whole_vector(cell: str) -> bool:
    return bool(_VECTOR.fullmatch(cell)) and cell.strip()[-1] in _BRACKETS


def as_float(cell: str) -> float:
    return float(cell.replace(",", ".").replace(MINUS, "-"))


def describe_cells(name: str, cells: list[str]) -> Field:
    """From cells that are not missing. Most of them decide, so that each other one is an error."""

    def mostly(found: Iterable[object]) -> bool:
        return 2 * sum(map(bool, found)) >= len(cells)

    if not cells:
        return Field(name, FLOAT, kind=reader.EMPTY)
    numbers = list(filter(NUMBER[".,"].fullmatch, cells))
    if words := _hash_words(cells, len(numbers)):
        members = members_of(name, words) if words > 1 else ()
        return Field(name, np.dtype(np.uint64), members, reader.HASH, notation="hex")
    if mostly(numbers):
        is_whole = all(len(cell) < 32 and _WHOLE.fullmatch(cell) for cell in numbers)
        kind = (
            "an id, by its leading zeros"
            if is_whole and any(map(_PADDED.fullmatch, numbers))
            else ""
        )
        integers = np.uint64 if is_whole and max(map(int, numbers)) >= 2**63 else np.int64
        return Field(name, np.dtype(integers) if is_whole else FLOAT, kind=kind)
    if mostly(vectors := list(filter(_VECTOR.fullmatch, cells))):
        return _describe_vectors(name, vectors)
    if angle_in(name) and mostly(re.match(_ANGLE, cell.strip()) for cell in cells):
        is_hours = angle_in(name) == "ra" and not mostly(re.search("[d°]", cell) for cell in cells)
        return Field(name, FLOAT, notation="hours" if is_hours else "degrees")
    if mostly(map(_DATE.fullmatch, cells)):
        return Field(name, NO_NUMBERS, kind="dates")
    if 4 * len(numbers) >= len(cells) or mostly(_DRESSED.fullmatch(c.strip()) for c in cells):
        example = next(cell for cell in cells if not NUMBER[".,"].fullmatch(cell))
        kind = f"may be numbers, once cells like {example[:40]!r} are mended"
        return Field(name, NO_NUMBERS, kind=kind, is_doubtful=True)
    return Field(name, NO_NUMBERS, kind=reader.TEXT)


def _hash_words(cells: list[str], numbers: int) -> int:
    """How many 64-bit words a cell takes, or 0 if the cells are no hexadecimal hashes."""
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
    lengths = {len(cell.strip(_BRACKETS).replace(",", " ").split()) for cell in cells}
    if len(lengths) > 1:
        return unequal_lists(name, min(lengths), max(lengths))
    return Field(name, FLOAT, members_of(name, min(lengths)), notation="vector")


def not_a_number(row: int, field: int | None, cell: str, known: Iterable[str] = ()) -> BadCell:
    """`known` has the words that the user has declared missing so far."""
    fault, word = f"{cell[:40]!r} is not a number", cell.strip()
    if not re.fullmatch(r"[^0-9,\ufffd\n]{1,40}|#DIV/0!", word) or word.lower() == "none":
        return BadCell(row, field, fault)
    answer = Answer({"missing_values": [*known, word]}, "if it stands for a missing value")
    return BadCell(row, field, fault, answer)


def read_notation(texts: Texts, field: Field, more_missing: tuple[str, ...]) -> Array:
    compute = arrow("compute")
    cells = compute.utf8_trim_whitespace(from_texts(texts))
    known = from_texts(Texts.of([*missing_words(more_missing), "nan", "[]"]))
    is_present = compute.invert(compute.is_in(cells, value_set=known))
    rows, cells = np.flatnonzero(as_numbers(is_present)), cells.filter(is_present)
    read = _READERS[field.notation or ("vector" if field.members else "plain")]
    try:
        return among_gaps(read(cells, field), as_numbers(is_present))
    except BadCell as fault:
        raise BadCell(int(rows[fault.row]), None, fault.fault) from None
    except ValueError:
        row = _first_failing(lambda part: read(part, field), cells)
        raise not_a_number(int(rows[row]), None, cells[row].as_py(), more_missing) from None


def _first_failing(read: Callable[[Any], object], cells: Any) -> int:
    """By halving, since Arrow does not say which cell it could not read."""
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
    cells = arrow("compute").replace_substring(cells, MINUS, "-")
    floats = _as_floats(cells)  # also for integers, whose own cast would take 0x10
    try:
        return floats if field.dtype.kind not in "iu" else as_numbers(cells.cast(field.dtype.name))
    except ValueError:
        return floats


def _vectors(cells: Any, field: Field) -> Array:
    compute = arrow("compute")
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
    if len(odd := np.flatnonzero((minutes > 60) | (seconds > 60) | (is_hours & (whole >= 24)))):
        form = "h:m:s" if is_hours else "d:m:s"
        raise BadCell(int(odd[0]), None, f"{cells[odd[0]].as_py()!r} is no angle in {form} form")
    is_negative = as_numbers(compute.match_substring_regex(sign, f"-|{MINUS}"))
    is_negative = is_negative | as_numbers(compute.match_substring_regex(side, "S|W"))
    degrees = (3600 * whole + 60 * minutes + seconds) / (240 if is_hours else 3600)
    return np.where(is_negative, -degrees, degrees)


_READERS = {
    "plain": _plain,
    "vector": _vectors,
    "hex": _hashes,
    "hours": _angles,
    "degrees": _angles,
}
