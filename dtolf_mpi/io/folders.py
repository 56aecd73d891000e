"""Folders of Parquet files, as Spark, Dask, DuckDB and pyarrow write them."""

from pathlib import Path
from urllib.parse import unquote

from dtolf_mpi.errors import InputError
from dtolf_mpi.io.notation import describe_cells
from dtolf_mpi.io.output import PARQUET_SUFFIXES
from dtolf_mpi.io.parquet import ParquetReader
from dtolf_mpi.io.reader import NO_NUMBERS, Field, Hints

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_folder(folder: Path, hints: Hints) -> list[ParquetReader]:
    """Open a folder's files in pyarrow's order, so that rows are numbered as in pandas."""
    if (folder / "_delta_log").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(
            f"{folder} is a Delta or Iceberg table, whose files include deleted rows; "
            "export it as plain Parquet"
        )
    paths = sorted(_files_in(folder), key=str)
    if not paths:
        raise InputError(f"{folder} is a folder without Parquet files; name the files to read")
    keys = [_keys_of(path.parent.relative_to(folder)) for path in paths]
    names = dict.fromkeys(name for own in keys for name in own)
    fields = [_key_field(name, [own[name] for own in keys if own.get(name)]) for name in names]
    readers = [ParquetReader(path, hints, None) for path in paths]
    for each, own in zip(readers, keys, strict=True):
        each.add_keys({field: own.get(field.name, "") for field in fields})
    return readers


def _files_in(folder: Path) -> list[Path]:
    """Find Parquet files recursively. Names starting with . or _ are a writer's notes or drafts."""
    found = []
    for path in folder.iterdir():
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            found += _files_in(path)
        elif path.suffix.lower() in (*PARQUET_SUFFIXES, ".parq") or _is_parquet(path):
            found.append(path)
    return found


def _is_parquet(path: Path) -> bool:
    """Recognise a Parquet file that has no suffix, as Hive and Athena write them."""
    if not path.is_file() or path.suffix:
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _keys_of(place: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in place.parts if "=" in part)
    return {unquote(name): "" if value == _NO_VALUE else unquote(value) for name, value in pairs}


def _key_field(name: str, values: list[str]) -> Field:
    found = describe_cells(name, values)
    dtype = NO_NUMBERS if found.kind or found.notation else found.dtype
    return Field(name, dtype, kind="a folder's key", notation="plain")
