"""Result files: checked before the work, written whole or not at all, and never over an input."""

import csv
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError

Block = Mapping[str, Array]  # some consecutive rows of named columns

HDF5_SUFFIXES = (".h5", ".hdf5")
TABLE_SUFFIXES = (".csv", *HDF5_SUFFIXES)


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    if len({os.path.realpath(path) for path in outputs}) < len(outputs):
        raise InputError(f"{outputs[0]} is named for two outputs")
    for path in outputs:
        try:
            if path.exists():
                if any(map(path.samefile, inputs)):
                    raise InputError(f"cannot write {path}: it is an input")
                if not path.is_file():
                    raise InputError(f"cannot write {path}: it is not an ordinary file")
                if not os.access(path, os.W_OK):
                    raise InputError(f"cannot write {path}: it is read-only")
            draft = _draft_for(path)
            draft.touch(exist_ok=False)
            draft.unlink()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_table(
    path: Path, blocks: Iterable[Block], rows: int, attributes: Mapping[str, Any]
) -> None:
    """Write `rows` rows in the format that the suffix names. CSV has no place for attributes."""
    with _whole(path) as draft:
        if path.suffix.lower() in HDF5_SUFFIXES:
            _write_hdf5(draft, blocks, rows, attributes)
        else:
            _write_csv(draft, blocks)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with _whole(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def _write_hdf5(
    path: Path, blocks: Iterable[Block], rows: int, attributes: Mapping[str, Any]
) -> None:
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(attributes)
        start = 0
        for block in blocks:
            for name, values in block.items():
                dataset = file.require_dataset(name, (rows, *values.shape[1:]), values.dtype)
                dataset[start : start + len(values)] = values
            start += len(values)


def _write_csv(path: Path, blocks: Iterable[Block]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, block in enumerate(blocks):
            if number == 0:
                writer.writerow(block)
            # A Python float prints as the shortest text that reads back exactly.
            writer.writerows(zip(*(values.tolist() for values in block.values()), strict=True))


def _draft_for(path: Path) -> Path:
    return Path(os.path.realpath(path)).with_name(f".dtolf-{secrets.token_hex(8)}.part")


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """Yield a draft that replaces `path` once it is complete and on disk."""
    draft = _draft_for(path)
    try:
        draft.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(os.path.realpath(path))
    except (OSError, RuntimeError) as error:
        # h5py fails again on closing a file that it could not write, and that hides the cause.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.errno:
            raise OSError(f"cannot write {path}: {os.strerror(cause.errno)}") from None
        raise
    finally:
        draft.unlink(missing_ok=True)
