"""Result files."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import orjson

from dtolf_mpi.arrays import Array, is_masked
from dtolf_mpi.io.arrow_arrays import as_texts, from_numpy, plain
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import distinct_names

# Some consecutive rows of named columns. Text is UTF-8: an array of fixed width, or an object
# array of bytes where padding would take more room than the text. A masked cell is written
# as an empty one or a null; HDF5 has neither, and gets the value under the mask.
Block = Mapping[str, Array]

HDF5_SUFFIXES = (".h5", ".hdf5")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", *PARQUET_SUFFIXES, *HDF5_SUFFIXES)

_CELLS, _GROUP_CELLS, _GROUP_TEXT_BYTES = 2**16, 2**19, 2**23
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
        file.create_dataset(link, (rows, *values.shape[1:]), for_hdf5(values[:0]).dtype)


def fill_columns(file: h5py.File, start: int, block: Block) -> int:
    """Write a block into the datasets from row `start` on. Returns the row after the block."""
    for link, values in _by_link(block):
        file[link][start : start + len(values)] = for_hdf5(values)
    return start + len(values)


def for_hdf5(values: Array) -> Array:
    """Make object text storable. Zero bytes are replaced, since HDF5 would end the text there."""
    if values.dtype != object:
        return np.asarray(values)
    cells = [cell.replace(b"\0", "\ufffd".encode()) for cell in np.asarray(values).flat]
    return np.array(cells, h5py.string_dtype()).reshape(values.shape)


def as_cells(values: Array) -> list[Any]:
    """Return Python's own values: `str` for text, and None for a masked cell."""
    cells = values.tolist()
    if values.dtype.kind not in "SO":
        return cells
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]


def _by_link(block: Block) -> Iterator[tuple[str, Array]]:
    """Give each column a safe HDF5 name: "/" would start a group, and "." is the group itself."""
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
    first = next(blocks := iter(blocks))
    schema = _as_arrow(first).schema.with_metadata({"dtolf": json.dumps(attributes)})
    with (
        arrow().OSFile(os.fsencode(path), "w") as file,
        arrow("parquet").ParquetWriter(file, schema, use_dictionary=False) as writer,
    ):
        for group in _row_groups(chain([first], blocks), max(_GROUP_CELLS // len(first), 1)):
            writer.write_table(group.combine_chunks(), len(group))


def _row_groups(blocks: Iterable[Block], most_rows: int) -> Iterator[Any]:
    """Yield Parquet row groups whose limits depend on the rows alone, not on the ranks' blocks."""
    waiting, text_bytes = [], np.empty(0, np.int64)
    for block in blocks:
        waiting.append(table := _as_arrow(block))
        lengths = (as_texts(plain(each)).lengths for each in table if each.type == "string")
        text_bytes = np.concatenate([text_bytes, sum(lengths, np.zeros(len(table), np.int64))])
        while len(text_bytes) >= most_rows or text_bytes.sum() >= _GROUP_TEXT_BYTES:
            rows = min(most_rows, text_bytes.cumsum().searchsorted(_GROUP_TEXT_BYTES) + 1)
            table = arrow().concat_tables(waiting)
            yield table[:rows]
            waiting, text_bytes = [table[rows:]], text_bytes[rows:]
    if len(text_bytes):
        yield arrow().concat_tables(waiting)


def _as_arrow(block: Block) -> Any:
    return arrow().Table.from_arrays(list(map(from_numpy, block.values())), list(block))


def _write_csv(path: Path, blocks: Iterable[Block]) -> None:
    with path.open("wb") as file:
        for number, block in enumerate(blocks):
            if number == 0:
                file.write(b",".join(map(_text_cell, block)) + b"\n")
            for part in in_parts(block):
                rows = zip(*map(_csv_cells, part.values()), strict=True)
                file.write(b"\n".join([*map(b",".join, rows), b""]))


def _csv_cells(values: Array) -> list[bytes]:
    """Format a column. Like Python, orjson gives the shortest exact digits, ten times faster."""
    if not len(values):
        return []
    if is_masked(values):
        filled = np.array(_csv_cells(np.asarray(values)), object)
        return np.where(np.ma.getmaskarray(values), np.array(b"", object), filled).tolist()
    if values.dtype.kind == "S":
        return _text_cells(values)
    if values.dtype == object:
        return list(map(_text_cell, as_cells(values)))
    numbers = np.ascontiguousarray(values, values.dtype.kind.replace("b", "u") + "8")
    cells = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    for place in np.flatnonzero(~np.isfinite(numbers)).tolist():  # JSON has no word for these
        cells[place] = b"%f" % numbers[place]
    return cells


def in_parts(block: Block) -> Iterator[Block]:
    """Split a block into one or more parts, each small enough to turn into Python objects."""
    step = max(1, _CELLS // len(block))
    for start in range(0, max(1, *map(len, block.values())), step):
        yield {name: values[start : start + step] for name, values in block.items()}


def _text_cells(values: Array) -> list[bytes]:
    """Format text. Plain ASCII that starts with a letter or digit skips the slow escaping."""
    cells, codes = values.tolist(), np.ascontiguousarray(values)[:, None].view(np.uint8)
    is_odd = ((codes > 127) | np.isin(codes, list(b'",\r\n'))).any(axis=1)
    for place in np.flatnonzero(is_odd | ~np.strings.isalnum(values.astype("S1"))).tolist():
        cells[place] = _text_cell(cells[place].decode(errors="replace"))
    return cells


def _text_cell(text: str) -> bytes:
    """Quote a cell if needed. An apostrophe keeps a spreadsheet from taking it for a formula."""
    text = f"'{text}" if _FORMULA.match(text) else text
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()
