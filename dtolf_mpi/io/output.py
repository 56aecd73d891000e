"""Result files."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import orjson

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.arrow_arrays import from_numpy
from dtolf_mpi.io.columns import distinct_names
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.libraries import arrow

Block = Mapping[str, Array]  # some consecutive rows of named columns

HDF5_SUFFIXES = (".h5", ".hdf5")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", *PARQUET_SUFFIXES, *HDF5_SUFFIXES)

_CELLS, _GROUP_CELLS = 2**16, 2**19
_FORMULA = re.compile(r"(?![-+][0-9.]*\Z)(\s*[-+=@]|[\t\r])")  # a signed number is harmless
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def write_table(
    path: Path,
    blocks: Iterable[Block],
    rows: int,
    attributes: Mapping[str, Any],
    draft: Path | None = None,
) -> None:
    """Write `rows` rows in the format that the suffix names. CSV has no place for attributes."""
    with atomic_write(path, draft) as draft:
        if path.suffix.lower() in HDF5_SUFFIXES:
            _write_hdf5(draft, blocks, rows, attributes)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(draft, blocks, attributes)
        else:
            _write_csv(draft, blocks)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def create_columns(file: h5py.File, like: Block, rows: int, attributes: Mapping[str, Any]) -> None:
    file.attrs.update(attributes)
    for link, values in _by_link(like):
        file.create_dataset(link, (rows, *values.shape[1:]), values.dtype)


def fill_columns(file: h5py.File, start: int, block: Block) -> int:
    """Returns the row after the block."""
    for link, values in _by_link(block):
        file[link][start : start + len(values)] = values
    return start + len(values)


def as_cells(values: Array) -> list[Any]:
    """Text is held as UTF-8."""
    cells = values.tolist()
    return [cell.decode(errors="replace") for cell in cells] if values.dtype.kind == "S" else cells


def _by_link(block: Block) -> Iterator[tuple[str, Array]]:
    """In HDF5 a slash starts a group, and a lone dot is the group itself."""
    links = distinct_names("_" if name == "." else name.replace("/", "_") for name in block)
    return zip(links, block.values(), strict=True)


def _write_hdf5(
    path: Path, blocks: Iterable[Block], rows: int, attributes: Mapping[str, Any]
) -> None:
    with h5py.File(path, "w", locking=False) as file:
        start = 0
        for number, block in enumerate(blocks):
            if number == 0:
                create_columns(file, block, rows, attributes)
            start = fill_columns(file, start, block)


def _write_parquet(path: Path, blocks: Iterable[Block], attributes: Mapping[str, Any]) -> None:
    tables = (
        arrow().Table.from_arrays(list(map(from_numpy, block.values())), list(block))
        for block in blocks
    )
    # Row groups of one size, so that the bytes do not depend on how the ranks cut their blocks.
    waiting = next(tables)
    step = max(_GROUP_CELLS // waiting.num_columns, 1)
    schema = waiting.schema.with_metadata({"dtolf": json.dumps(attributes)})
    with (
        arrow().OSFile(os.fsencode(path), "w") as file,
        arrow("parquet").ParquetWriter(file, schema, use_dictionary=False) as writer,
    ):
        for table in tables:
            waiting = arrow().concat_tables([waiting, table])
            while len(waiting) >= step:
                writer.write_table(waiting[:step].combine_chunks())
                waiting = waiting[step:]
        if len(waiting):
            writer.write_table(waiting.combine_chunks(), step)


def _write_csv(path: Path, blocks: Iterable[Block]) -> None:
    with path.open("wb") as file:
        for number, block in enumerate(blocks):
            if number == 0:
                file.write(b",".join(map(_text_cell, block)) + b"\n")
            for part in in_parts(block):
                rows = zip(*map(_csv_cells, part.values()), strict=True)
                file.write(b"\n".join([*map(b",".join, rows), b""]))


def _csv_cells(values: Array) -> list[bytes]:
    """orjson too gives the fewest digits that read back exactly, in a tenth of Python's time."""
    if not len(values):
        return []
    if values.dtype.kind == "S":
        return _text_cells(values)
    numbers = np.ascontiguousarray(values, values.dtype.kind.replace("b", "u") + "8")
    cells = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    for place in np.flatnonzero(~np.isfinite(numbers)).tolist():  # JSON has no word for these
        cells[place] = b"%f" % numbers[place]
    return cells


def in_parts(block: Block) -> Iterator[Block]:
    """At least one part, each small enough to become Python objects."""
    step = max(1, _CELLS // len(block))
    for start in range(0, max(1, *map(len, block.values())), step):
        yield {name: values[start : start + step] for name, values in block.items()}


def _text_cells(values: Array) -> list[bytes]:
    """Plain ASCII that starts with a letter or a digit needs no care, which would be slow."""
    cells, codes = values.tolist(), np.ascontiguousarray(values)[:, None].view(np.uint8)
    is_odd = ((codes > 127) | np.isin(codes, list(b'",\r\n'))).any(axis=1)
    for place in np.flatnonzero(is_odd | ~np.strings.isalnum(values.astype("S1"))).tolist():
        cells[place] = _text_cell(cells[place].decode(errors="replace"))
    return cells


def _text_cell(text: str) -> bytes:
    """An apostrophe keeps a spreadsheet from taking the cell for a formula."""
    text = f"'{text}" if _FORMULA.match(text) else text
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()
