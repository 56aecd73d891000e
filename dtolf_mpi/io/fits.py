"""FITS tables. astropy reads the headers, and a binary table's rows are then read in slices."""

import gzip
import warnings
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.errors import Answer, InputError, Question, listing, unreadable
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import ArrayReader, Column, Packing, RawArray, columns_in
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.memory import astropy_columns
from dtolf_mpi.io.names import to_degrees
from dtolf_mpi.io.reader import NO_NUMBERS, Hints, Reader

_PIXELS = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def open_fits(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table, fits = ArrayReader(path), optional("astropy.io.fits", f"reading {path}")
    try:
        # astropy warns about every header that bends the standard, which most real ones do.
        with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as units:
            number = _choose(path, units, hints.dataset)
            unit, offset = units[number], units.fileinfo(number)["datLoc"]
            if isinstance(unit, fits.BinTableHDU):
                columns = _binary_columns(path, unit, offset)
            elif isinstance(unit, fits.TableHDU):  # its cells are text, which astropy parses
                columns = astropy_columns(optional("astropy.table", "FITS").Table.read(unit))
            else:
                columns = _image_columns(path, unit.header, offset)
            return table.set_columns(unit.header["NAXIS2"], columns, str(number))
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, zlib.error, fits.VerifyError) as error:
        raise unreadable(path, error) from None


def _choose(path: Path, units: Any, wanted: str | None) -> int:
    """The only table; or, where there is none, the only image of two axes."""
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
        raise InputError(f"{path} is damaged, or holds no table and no image of two axes")
    answers = (
        Answer({"dataset": str(n)}, f"for {units[n].name or 'no name'} ({_size(units[n])})")
        for n in tables or images
    )
    finding = f"no table {wanted!r}" if wanted and not found else "several tables"
    raise Question(f"{path} holds {finding}", *answers)


def _size(unit: Any) -> str:
    names = f" of {listing(unit.columns.names[:5])}" if hasattr(unit, "columns") else ""
    return f"{unit.header['NAXIS2']:,} rows{names}"


def _array(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> RawArray:
    unpack: Any = partial(gzip.open, path) if path.suffix.lower() == ".gz" else None
    return RawArray(path, offset, shape, dtype, unpack=unpack)


def _binary_columns(path: Path, unit: Any, offset: int) -> list[Column]:
    stored = unit.columns.dtype.newbyteorder(">")
    formats, offsets = zip(*(stored.fields[name][:2] for name in stored.names), strict=True)
    layout = {"names": stored.names, "formats": formats, "offsets": offsets}
    dtype = np.dtype(layout | {"itemsize": unit.header["NAXIS1"]})  # type: ignore[call-overload]
    columns = columns_in(_array(path, offset, (unit.header["NAXIS2"],), dtype))
    return list(map(_as_declared, columns, unit.columns))


def _as_declared(column: Column, declared: Any) -> Column:
    letter = declared.format.format
    if letter in "PQX":
        return Column(column.field._replace(dtype=NO_NUMBERS, members=(), kind="nested"), ())
    if letter == "L":
        return column.then(lambda stored: stored == ord("T")).replace(kind=reader.TRUTH)
    if letter == "A":
        return column.then(np.strings.rstrip)
    factor = to_degrees(declared.name, declared.unit)
    fills = [declared.null] if isinstance(declared.null, int) and letter in "BIJK" else ()
    scale, offset = (declared.bscale or 1) * factor, (declared.bzero or 0) * factor
    return column.packed(Packing(fills, scale, offset))


def _image_columns(path: Path, header: Any, offset: int) -> list[Column]:
    shape, dtype = (header["NAXIS2"], header["NAXIS1"]), np.dtype(_PIXELS[header["BITPIX"]])
    fills = [header["BLANK"]] if "BLANK" in header else ()
    packing = Packing(fills, header.get("BSCALE", 1), header.get("BZERO", 0))
    return [column.packed(packing) for column in columns_in(_array(path, offset, shape, dtype))]
