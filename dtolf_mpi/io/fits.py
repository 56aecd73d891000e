"""FITS tables. astropy reads the headers, and the rows are then read in slices."""

import importlib
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, ranges, with_missing
from dtolf_mpi.errors import Answer, InputError, Question, blaming_file, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.arrays import (
    ArrayReader,
    Column,
    Packing,
    RawArray,
    Slicer,
    StoredArray,
    columns_in,
)
from dtolf_mpi.io.libraries import arrow, optional
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import FLOAT, NO_NUMBERS, BadCell, Field, Hints, Reader
from dtolf_mpi.io.texts import Texts

_PIXELS = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_IN_HEAP = {"L": "u1", "A": "u1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4"}
_IN_HEAP |= {"D": ">f8", "C": ">c8", "M": ">c16"}
_CODECS = {"gzip": "gzip", "bzip2": "bz2", "lzma": "lzma"}

Stored = Callable[[tuple[int, ...], np.dtype[Any]], RawArray]  # (shape, dtype) -> the HDU's data


def open_fits(path: Path, hints: Hints, like: Reader | None) -> Reader:
    table, fits = ArrayReader(path), optional("astropy.io.fits", f"reading {path}")
    with opened_units(path) as units:
        number = _choose(path, units, hints.dataset)
        unit, stored = units[number], partial(array_at, path, units.fileinfo(number))
        if isinstance(unit, fits.BinTableHDU):
            raw = _binary_columns(unit, stored)
            columns = list(map(_as_declared, raw, unit.columns))
            heap = _Heap(unit.header, stored)
            pairs = zip(raw, unit.columns, columns, strict=True)
            whole = [_as_nested(heap, own, declared) or usual for own, declared, usual in pairs]
            table.all_columns = lambda: whole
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
    return _records(unit, stored, formats, offsets)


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


class _Heap(StoredArray):
    """The bytes after a table's rows, into which its cells of varying length point."""

    def __init__(self, header: Any, stored: Stored) -> None:
        rows_end = header["NAXIS1"] * header["NAXIS2"]
        self._start, size = header.get("THEAP", rows_end), header.get("PCOUNT", 0)
        self._bytes = stored((rows_end + size,), np.dtype(np.uint8))
        self.shape = header["NAXIS2"], size // (header["NAXIS2"] or 1)  # so that chunks stay small
        self.dtype = self._bytes.dtype

    def opened(self) -> AbstractContextManager[Slicer]:
        return nullcontext(lambda start, stop: self._read)

    def _read(self, start: int, stop: int) -> Array:
        with self._bytes.opened() as read:
            return read(self._start + start, self._start + stop)


def _as_nested(heap: _Heap, column: Column, declared: Any) -> Column | None:
    """Return how to read a column of bits or of arrays of varying length, which no job uses."""
    if (form := declared.format).format not in "PQX":
        return None

    def bits(rows: Array) -> Array:
        packed = column.take(rows).reshape(len(rows), -1)
        return np.unpackbits(packed, axis=1, count=form.repeat).view(np.bool_)

    def arrays(rows: Array, read: Slicer) -> Any:
        dtype = np.dtype(_IN_HEAP[form.p_format])
        counts, starts = column.take(rows).astype(np.int64).T
        stops = starts + counts * dtype.itemsize
        first = int(starts[counts > 0].min(initial=stops.max(initial=0)))
        data = read(first, int(stops.max(initial=0)))
        places, edges = ranges(starts - first, stops - first)
        if form.p_format == "A":
            return Texts(edges, data[places])
        values = data[places].view(dtype)
        members = as_arrow(values == ord("T") if form.p_format == "L" else values)
        edges = (edges // dtype.itemsize).astype(np.int32)
        return arrow().ListArray.from_arrays(as_arrow(edges), members)

    field = Field(declared.name, NO_NUMBERS, unit=declared.unit or "")
    if form.format == "X":
        return Column(field, column.arrays, bits)
    return Column(field, (*column.arrays, heap), arrays)


def _image_columns(header: Any, stored: Stored) -> list[Column]:
    shape, dtype = (header["NAXIS2"], header["NAXIS1"]), np.dtype(_PIXELS[header["BITPIX"]])
    fills = [header["BLANK"]] if "BLANK" in header else ()
    packing = Packing(fills, header.get("BSCALE", 1), header.get("BZERO", 0))
    return [column.packed(packing) for column in columns_in(stored(shape, dtype))]
