"""FITS tables. astropy reads the headers, and the rows are then read in slices."""

import importlib
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, with_missing
from dtolf_mpi.errors import Answer, InputError, Question, blaming_file, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import ArrayReader, Column, Packing, RawArray, columns_in
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.reader import FLOAT, NO_NUMBERS, BadCell, Field, Hints, Reader

_PIXELS = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_CODECS = {"gzip": "gzip", "bzip2": "bz2", "lzma": "lzma"}

Stored = Callable[[tuple[int, ...], np.dtype[Any]], RawArray]  # (shape, dtype) -> the HDU's data


def open_fits(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table, fits = ArrayReader(path), optional("astropy.io.fits", f"reading {path}")
    with opened_units(path) as units:
        number = _choose(path, units, hints.dataset)
        unit, stored = units[number], partial(array_at, path, units.fileinfo(number))
        if isinstance(unit, fits.BinTableHDU):
            columns = _binary_columns(unit, stored)
        elif isinstance(unit, fits.TableHDU):
            columns = _ascii_columns(unit, stored)
        else:
            columns = _image_columns(unit.header, stored)
        return table.set_columns(unit.header["NAXIS2"], columns, str(number))


@contextmanager
def opened_units(path: Path) -> Iterator[Any]:
    fits = optional("astropy.io.fits", f"reading {path}")
    with (
        blaming_file(path, OSError, EOFError, ValueError, KeyError, zlib.error, fits.VerifyError),
        # astropy warns about every header that bends the standard, which most real ones do.
        warnings.catch_warnings(action="ignore"),
        fits.open(path, memmap=False) as units,
    ):
        yield units


def _choose(path: Path, units: Any, wanted: str | None) -> int:
    """Return the HDU to read: the wanted one, else the only table, else the only 2-D image."""
    kinds = [type(unit).__name__ for unit in units]
    tables = [n for n, kind in enumerate(kinds) if kind in ("BinTableHDU", "TableHDU")]
    images = [n for n, kind in enumerate(kinds) if kind in ("PrimaryHDU", "ImageHDU")]
    images = [n for n in images if units[n].header["NAXIS"] == 2]
    found = tables or images
    if wanted:
        found = [n for n in (*tables, *images) if wanted.upper() in (str(n), units[n].name.upper())]
    if len(found) == 1:
        return found[0]
    if not tables and not images:
        raise InputError(
            f"{path} is damaged, or holds no table and no uncompressed image of two axes"
        )
    answers = (
        Answer({"dataset": str(n)}, f"for {units[n].name or 'no name'} ({_size(units[n])})")
        for n in tables or images
    )
    finding = f"no table {wanted!r}" if wanted and not found else "several tables"
    raise Question(f"{path} holds {finding}", *answers)


def _size(unit: Any) -> str:
    names = f" of {listing(unit.columns.names[:5])}" if hasattr(unit, "columns") else ""
    return f"{unit.header['NAXIS2']:,} rows{names}"


def array_at(path: Path, place: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> RawArray:
    codec = _CODECS.get(place["file"].compression)
    unpack: Any = codec and partial(importlib.import_module(codec).open, path)
    return RawArray(path, place["datLoc"], shape, dtype, unpack=unpack)


def _records(unit: Any, stored: Stored, formats: Any, offsets: Any) -> list[Column]:
    layout: Any = {"names": unit.columns.names, "formats": formats, "offsets": offsets}
    dtype = np.dtype(layout | {"itemsize": unit.header["NAXIS1"]})
    return columns_in(stored((unit.header["NAXIS2"],), dtype))


def _binary_columns(unit: Any, stored: Stored) -> list[Column]:
    dtype = unit.columns.dtype.newbyteorder(">")
    formats, offsets = zip(*(dtype.fields[name][:2] for name in dtype.names), strict=True)
    return list(map(_as_declared, _records(unit, stored, formats, offsets), unit.columns))


def _ascii_columns(unit: Any, stored: Stored) -> list[Column]:
    formats = [f"S{declared.format.width}" for declared in unit.columns]
    columns = _records(unit, stored, formats, [declared.start - 1 for declared in unit.columns])
    return list(map(_as_parsed, columns, unit.columns))


def _as_parsed(column: Column, declared: Any) -> Column:
    if declared.format.format == "A":
        return column.then(np.strings.strip)
    dtype = np.dtype(np.int64) if declared.format.format in "IJ" else FLOAT

    def parse(records: Array) -> Array:
        cells = np.strings.strip(column.take(records))
        missing = (cells == b"") | (cells == str(declared.null).strip().encode())
        cells = np.strings.replace(np.where(missing, b"0", cells), b"D", b"E")
        try:
            return with_missing(cells.astype(dtype), missing)
        except ValueError as error:
            raise BadCell(0, None, f"a cell from here on is not a number ({error})") from None

    field = Field(declared.name, dtype, unit=declared.unit or "")
    return Column(field, column.arrays, parse).packed(_packing(declared, ()))


def _packing(declared: Any, fills: Any) -> Packing:
    return Packing(fills, declared.bscale or 1, declared.bzero or 0)


def _as_declared(column: Column, declared: Any) -> Column:
    letter = declared.format.format
    if letter in "PQX":
        return Column(Field(declared.name, NO_NUMBERS, kind="nested"), ())
    if letter == "L":
        return column.then(lambda stored: stored == ord("T")).replace(kind=reader.TRUTH)
    if letter == "A":
        return column.then(np.strings.rstrip)
    fills = [declared.null] if isinstance(declared.null, int) and letter in "BIJK" else ()
    return column.replace(unit=declared.unit or "").packed(_packing(declared, fills))


def _image_columns(header: Any, stored: Stored) -> list[Column]:
    shape, dtype = (header["NAXIS2"], header["NAXIS1"]), np.dtype(_PIXELS[header["BITPIX"]])
    fills = [header["BLANK"]] if "BLANK" in header else ()
    packing = Packing(fills, header.get("BSCALE", 1), header.get("BZERO", 0))
    return [column.packed(packing) for column in columns_in(stored(shape, dtype))]
