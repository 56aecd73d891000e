"""Cleaned data as a .npy file: a plain array if the input is one, and else an array of records."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, bytes_of
from dtolf_mpi.io.arrays import RawArray
from dtolf_mpi.io.cleaned.records import Abilities, as_records, blocks_of, plain_width, plan_columns
from dtolf_mpi.io.cleaned.rows import Copier, Kept, Tables
from dtolf_mpi.io.npy import array_in
from dtolf_mpi.io.reader import Reader

_ALIGNMENT = 64


def copier(readers: Sequence[Reader], path: Path) -> Copier | None:
    arrays = [array_in(Path(reader.label)) for reader in readers]
    are_alike = len({(array.dtype, array.shape[1:]) for array in arrays}) == 1
    return partial(_copy, arrays) if are_alike else None


def _copy(arrays: Sequence[RawArray], draft: Path, kept: Kept) -> None:
    _save(draft, arrays[0].dtype, (kept.count, *arrays[0].shape[1:]), kept.of_arrays(arrays))


def write(draft: Path, path: Path, tables: Tables) -> None:
    columns = plan_columns(tables, Abilities(dates=True))
    blocks, first = blocks_of(tables, columns), columns[0]
    if plain_width(tables, columns) == len(columns):
        return _save(draft, first.dtype, (tables.rows, len(columns)), map(np.column_stack, blocks))
    if len(columns) == 1 and len(first.shape) == 1:
        return _save(draft, first.dtype, (tables.rows, *first.shape), (b[0] for b in blocks))
    are_text = [each.is_text and each.is_utf8 for each in columns]
    kinds = (
        f"U{c.dtype.itemsize}" if t else c.dtype for c, t in zip(columns, are_text, strict=True)
    )
    dtype = np.dtype([(c.name, kind, c.shape) for c, kind in zip(columns, kinds, strict=True)])

    def records(block: list[Array]) -> Array:
        return as_records(dtype, list(map(_decoded, block, are_text)))

    _save(draft, dtype, (tables.rows,), map(records, blocks))


def _decoded(values: Array, is_text: bool) -> Array:
    """Assigning bytes to an array of characters decodes only ASCII, but does so much faster."""
    return (
        np.strings.decode(values, "utf-8") if is_text and bytes_of(values).max() > 127 else values
    )


def _save(
    draft: Path, dtype: np.dtype[Any], shape: tuple[int, ...], blocks: Iterable[Array]
) -> None:
    described = np.lib.format.dtype_to_descr(dtype)
    text = repr({"descr": described, "fortran_order": False, "shape": shape}).encode()
    # NumPy's public functions cannot write version 3, which alone allows any name.
    version, size = (1, 2) if text.isascii() and len(text) < 2**16 - _ALIGNMENT else (3, 4)
    text += b" " * (-(9 + size + len(text)) % _ALIGNMENT) + b"\n"
    with draft.open("wb") as file:
        file.write(np.lib.format.magic(version, 0) + len(text).to_bytes(size, "little") + text)
        for block in blocks:
            file.write(bytes_of(block).data)
