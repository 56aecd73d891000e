"""Cleaned data as FITS. From FITS, all is copied but the removed rows and the stale checksums."""

import re
import shutil
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, bytes_of
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrays import RawArray
from dtolf_mpi.io.cleaned.records import (
    Abilities,
    Stored,
    as_records,
    blocks_of,
    plain_width,
    plan_columns,
)
from dtolf_mpi.io.cleaned.rows import PLAIN_NAME, Copier, Kept, Tables
from dtolf_mpi.io.fits import array_at, opened_units
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.reader import CHUNK_BYTES, Reader

_BLOCK, _CARD, _MOST_COLUMNS, _LONGEST_NAME = 2880, 80, 999, 60
_LAYOUT = re.compile(
    r"XTENSION|BITPIX|NAXIS1|B(SCALE|ZERO|LANK)|T(TYPE|FORM|UNIT|SCAL|ZERO|NULL|DIM|BCOL)\d+"
)
_LETTERS = {"b1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}
_LETTERS |= {"u2": "I", "u4": "J", "u8": "K"}
_WIDER = {"i1": "i2", "f2": "f4"}  # for the types that FITS lacks


class _Unit(NamedTuple):
    """The HDU that has the rows."""

    header: Any
    place: dict[str, Any]
    rows: RawArray  # as bytes


def copier(readers: Sequence[Reader], path: Path) -> Copier | None:
    units = [_unit_of(Path(reader.label), int(reader.dataset)) for reader in readers]
    layouts = [{k: v for k, v in unit.header.items() if _LAYOUT.fullmatch(k)} for unit in units]
    # Cells of varying length point into their own file's heap.
    has_heaps = any(unit.header.get("PCOUNT") for unit in units[1:])
    return None if has_heaps or layouts.count(layouts[0]) < len(units) else partial(_copy, units)


def _unit_of(path: Path, number: int) -> _Unit:
    with opened_units(path) as units:
        header, place = units[number].header, units.fileinfo(number)
        row = np.dtype(f"V{header['NAXIS1'] * abs(header['BITPIX']) // 8}")
        return _Unit(header, place, array_at(path, place, (header["NAXIS2"],), row))


def _copy(units: Sequence[_Unit], draft: Path, kept: Kept) -> None:
    header, place, rows = units[0]
    count, width, heap = rows.shape[0], rows.dtype.itemsize, header.get("PCOUNT", 0)
    changes = {"NAXIS2": kept.count}
    if "THEAP" in header:
        changes["THEAP"] = header["THEAP"] + (kept.count - count) * width
    with rows.stream() as source, draft.open("wb") as file:
        _copy_bytes(source, file, place["hdrLoc"])
        file.write(_changed(source.read(place["datLoc"] - place["hdrLoc"]), changes))
        for block in kept.of_arrays([unit.rows for unit in units]):
            file.write(bytes_of(block).data)
        source.seek(place["datLoc"] + count * width)
        _copy_bytes(source, file, heap)
        file.write((b" " if header.get("XTENSION") == "TABLE" else b"\0") * (-file.tell() % _BLOCK))
        source.seek(place["datLoc"] + place["datSpan"])
        shutil.copyfileobj(source, file)


def _copy_bytes(source: IO[bytes], file: IO[bytes], size: int) -> None:
    for done in range(0, size, CHUNK_BYTES):
        file.write(source.read(min(CHUNK_BYTES, size - done)))


def _changed(header: bytes, changes: dict[str, int]) -> bytes:
    """Change a header's cards in place. astropy would refuse those that bend the standard."""
    cards = []
    for start in range(0, len(header), _CARD):
        card = header[start : start + _CARD]
        if (key := card[:8].decode("latin-1").strip()) in changes:
            comment = card.partition(b"/")[2].rstrip()
            card = b"%b%20d%b" % (card[:10], changes[key], comment and b" /" + comment)
        if key not in ("CHECKSUM", "DATASUM"):
            cards.append(card.ljust(_CARD)[:_CARD])
        if key == "END":
            break
    return b"".join(cards) + b" " * (-len(cards) * _CARD % _BLOCK)


def check(names: Sequence[str], is_named: bool, path: Path) -> None:
    optional("astropy.io.fits", f"writing {path}")
    if is_named and len(names) > _MOST_COLUMNS:
        raise InputError(
            f"cannot write {path}: FITS holds {_MOST_COLUMNS} columns, and the input has "
            f"{len(names):,}"
        )


def write(draft: Path, path: Path, tables: Tables) -> None:
    fits = optional("astropy.io.fits", f"writing {path}")
    # Libraries disagree on whether the offset of an unsigned integer applies to its fill.
    columns = plan_columns(tables, Abilities(fills="i"))
    blocks = blocks_of(tables, columns)
    if len(columns) > _MOST_COLUMNS and (width := plain_width(tables, columns)):
        columns = [columns[0]._replace(name=PLAIN_NAME, shape=(width,)), *columns[width:]]
        blocks = ([np.column_stack(block[:width]), *block[width:]] for block in blocks)
    check([column.name for column in columns], True, path)
    names = distinct_names(_printable(column.name) for column in columns)
    with warnings.catch_warnings(action="ignore"):  # astropy advises against spaces in names
        declared = [fits.Column(n, **_keywords(own)) for n, own in zip(names, columns, strict=True)]
        header = fits.BinTableHDU.from_columns(declared, nrows=0).header
    header["NAXIS2"] = tables.rows
    dtype = np.dtype([("", _stored_dtype(column), column.shape) for column in columns])
    with draft.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for block in blocks:
            file.write(bytes_of(as_records(dtype, list(map(_encoded, block)))).data)
        file.write(b"\0" * (-file.tell() % _BLOCK))


def _printable(text: str) -> str:
    """Headers allow only ASCII, so other letters are escaped as in Python."""
    return text.encode("unicode_escape").decode()[:_LONGEST_NAME]


def _stored_dtype(column: Stored) -> np.dtype[Any]:
    code = column.dtype.str[1:]
    return np.dtype("u1" if code == "b1" else f">{_WIDER.get(code, code)}")


def _zero(dtype: np.dtype[Any]) -> int:
    """Return the offset by which FITS stores unsigned integers as signed ones."""
    return 2 ** (8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize > 1 else 0


def _keywords(column: Stored) -> dict[str, Any]:
    if column.is_text:
        return {"format": f"{column.dtype.itemsize}A"}
    code, zero, shape = column.dtype.str[1:], _zero(column.dtype), column.shape
    return {
        "format": f"{np.prod(shape) if shape else ''}{_LETTERS[_WIDER.get(code, code)]}",
        "unit": _printable(column.unit) or None,
        "bzero": zero or None,
        "null": column.fill,
        "dim": f"({','.join(map(str, shape[::-1]))})" if len(shape) > 1 else None,
    }


def _encoded(values: Array) -> Array:
    if values.dtype.kind == "b":
        return np.where(values, ord("T"), ord("F"))
    return values ^ values.dtype.type(zero) if (zero := _zero(values.dtype)) else values
