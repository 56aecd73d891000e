"""The list of formats, and detection of a file's format. Their modules are imported on demand."""

import importlib
from pathlib import Path
from typing import NamedTuple

from dtolf_mpi.errors import Answer, InputError, Question, unreadable
from dtolf_mpi.io.output import HDF5_SUFFIXES, PARQUET_SUFFIXES
from dtolf_mpi.io.reader import Hints, Reader
from dtolf_mpi.io.text import CODECS


class Format(NamedTuple):
    opener: str  # a callable in this package that takes (path, hints, the input's first reader)
    suffixes: tuple[str, ...]
    signature: bytes = b""  # the magic bytes at the start, if no other format has them
    codecs: tuple[str, ...] = ()  # the compression suffixes that may follow, such as .gz
    is_never_text: bool = False  # for one with no sure signature: its suffix then beats --format


_TEXT = ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".asc", ".ascii", ".xyz"
_HDF5 = *HDF5_SUFFIXES, ".hdf", ".he5", ".mat", ".nc", ".nc4"
FORMATS = {
    "csv": Format("csv.reader.open_csv", _TEXT, codecs=tuple(CODECS)),
    "ecsv": Format("ecsv.EcsvReader", (".ecsv",), b"# %ECSV", tuple(CODECS)),
    "jsonl": Format("jsonl.JsonLinesReader", (".jsonl", ".ndjson", ".json"), codecs=tuple(CODECS)),
    "xlsx": Format(
        "excel.ExcelReader", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), is_never_text=True
    ),
    "parquet": Format("parquet.ParquetReader", (*PARQUET_SUFFIXES, ".geoparquet"), b"PAR1"),
    "hdf5": Format("hdf5.layouts.open_hdf5", _HDF5, b"\x89HDF"),
    "npy": Format("npy.open_npy", (".npy",), b"\x93NUMPY"),
    "npz": Format("npy.open_npz", (".npz",), is_never_text=True),
    "fits": Format(
        "fits.open_fits", (".fits", ".fit", ".fts"), b"SIMPLE  =", (".gz",), is_never_text=True
    ),
    "las": Format("las.open_las", (".las", ".laz"), b"LASF"),
}
ALIASES = {"tsv": "csv", "text": "csv", "netcdf": "hdf5", "laz": "las"}

_BY_SUFFIX = {
    suffix + codec: name
    for name, each in FORMATS.items()
    for suffix in each.suffixes
    for codec in ("", *each.codecs)
}


def format_named(path: Path) -> str:
    """Return the format that a path's suffix names, or an empty string."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    return _BY_SUFFIX.get("".join(suffixes[-2:])) or _BY_SUFFIX.get("".join(suffixes[-1:]), "")


def plain_suffix(path: Path) -> str:
    """Return a path's suffix in lower case, apart from that of any compression."""
    return (path.with_suffix("") if path.suffix.lower() in CODECS else path).suffix.lower()


def format_of(path: Path, given: str | None) -> str:
    """Detect a format by suffix, or else by magic bytes. Those of a binary format beat `given`."""
    named = format_named(path)
    if named and not given:
        return named
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not an ordinary file; save it as one")
        with path.open("rb") as file:
            start = file.read(2**12)
    except OSError as error:
        raise unreadable(path, error) from None
    for name, each in FORMATS.items():
        if each.signature and start.startswith(each.signature) and not (each.codecs and given):
            return name
    if named and FORMATS[named].is_never_text:
        return named
    if given:
        return ALIASES.get(given, given)
    if any(start[offset:].startswith(FORMATS["hdf5"].signature) for offset in (512, 1024, 2048)):
        return "hdf5"  # the signature follows an HDF5 user block, as MATLAB writes one
    raise _unknown(path, start)


def open_reader(path: Path, format: str, hints: Hints, like: Reader | None) -> Reader:
    module, _, opener = FORMATS[format].opener.rpartition(".")
    return getattr(importlib.import_module(f"dtolf_mpi.io.{module}"), opener)(path, hints, like)


def _unknown(path: Path, start: bytes) -> Question:
    finding = (
        f"neither the name of {path} nor its first bytes tell its format "
        f"(--format takes {', '.join(FORMATS)}; --encoding serves for text that is not UTF-8)"
    )
    if start.startswith(b"PK"):
        return Question(finding, Answer({"format": "npz" if b".npy" in start else "xlsx"}))
    if b"\0" in start and path.suffix.lower() not in CODECS and start[:2] != b"\xff\xfe":
        return Question(finding)
    if start.lstrip().startswith(b"{"):
        return Question(finding, Answer({"format": "jsonl"}, "if it has an object of JSON a line"))
    return Question(finding, Answer({"format": "csv"}, "if it is a table of text"))
