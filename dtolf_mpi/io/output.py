"""Result files."""

import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, count, pairwise
from pathlib import Path
from threading import Event
from typing import Any

import h5py
import numpy as np
import orjson

from dtolf_mpi.arrays import Array, is_masked
from dtolf_mpi.io.arrow_arrays import as_texts, is_binary, plain
from dtolf_mpi.io.csv_lines import csv_lines, text_cell
from dtolf_mpi.io.drafts import atomic_write
from dtolf_mpi.io.geojson import GEOJSON_SUFFIX, PLACES, features, is_geojson
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.names import distinct_names
from dtolf_mpi.io.tagged import is_nested, spelled, tag_of, to_arrow, vectors_of

# Some consecutive rows of named columns. Text is UTF-8: an array of fixed width, or an object
# array of bytes where padding would take more room than the text. A masked cell is written
# as an empty one or a null; HDF5 has neither, and gets the value under the mask. For dates,
# vectors and the like, see `tagged.py`.
Block = Mapping[str, Array]
# Like `map`. It may run tasks on threads, which start in order.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

HDF5_SUFFIXES = (".h5", ".hdf5")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", *PARQUET_SUFFIXES, *HDF5_SUFFIXES, GEOJSON_SUFFIX)

_CELLS, _CSV_CELLS, _GROUP_CELLS, _GROUP_TEXT_BYTES = 2**16, 2**17, 2**19, 2**23


def write_table(
    path: Path,
    blocks: Iterable[Block],
    rows: int,
    attributes: Mapping[str, Any],
    draft: Path | None = None,
    imap: Mapper = map,
) -> None:
    """Write `rows` rows in the format that the suffix names. CSV has no place for attributes."""
    with atomic_write(path, draft) as draft:
        if path.suffix.lower() in HDF5_SUFFIXES:
            _write_hdf5(draft, blocks, rows, attributes)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(draft, blocks, attributes, imap)
        elif is_geojson(path):
            _write_geojson(draft, blocks, attributes)
        else:
            _write_csv(draft, blocks, imap)


def why_not_held(path: Path, kind: Any, is_vector: bool) -> str:
    """Return why a result file cannot hold a column of this Arrow type, or nothing if it can."""
    suffix, pyarrow = path.suffix.lower(), arrow()
    if suffix in PARQUET_SUFFIXES or getattr(kind, "extension_name", "") == "arrow.uuid":
        return ""
    kind = getattr(kind, "storage_type", kind)
    kind = kind.value_type if pyarrow.types.is_dictionary(kind) else kind
    if is_binary(kind) or re.search(r"[<:,] ?(large_|fixed_size_)?binary[,>\[]", str(kind)):
        return "raw bytes"
    return "nested" if suffix in HDF5_SUFFIXES and is_nested(kind) and not is_vector else ""


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def create_columns(file: h5py.File, like: Block, rows: int, attributes: Mapping[str, Any]) -> None:
    file.attrs.update(attributes)
    for link, values in _by_link({name: values[:0] for name, values in like.items()}):
        file.create_dataset(link, (rows, *values.shape[1:]), values.dtype)


def fill_columns(file: h5py.File, start: int, block: Block) -> int:
    """Write a block into the datasets from row `start` on. Returns the row after the block."""
    for link, values in _by_link(block):
        file[link][start : start + len(values)] = values
    return start + len(values)


def for_hdf5(values: Array) -> Array:
    """Make a column storable. Zero bytes in text are replaced, since HDF5 would end it there."""
    if (vectors := vectors_of(values)) is not None:
        return vectors
    if tag_of(values):  # MPI-IO needs a width that is known beforehand
        width = {4: 16, 8: 40}.get(values.itemsize, 3 * values.itemsize)
        dtype = object if values.dtype == object else f"S{width}"
        texts = np.asarray(spelled(values.ravel()), dtype).reshape(values.shape)
        texts[getattr(values, "mask", False)] = b""
        values = texts
    values = np.asarray(values)
    if values.dtype != object:
        return values
    cells = [cell.replace(b"\0", "\ufffd".encode()) for cell in values.flat]
    return np.array(cells, h5py.string_dtype()).reshape(values.shape)


def as_cells(values: Array) -> list[Any]:
    """Return numbers and `str` as Python's own, and None for a masked cell."""
    cells = np.asarray(values)
    if tag_of(cells):
        cells = np.asarray(spelled(cells))
    elif cells.dtype.kind == "f" and cells.itemsize < 8:  # so that 0.1 is not 0.10000000149
        cells = cells.astype("S").astype(np.float64)
    listed = (
        np.ma.array(cells, mask=np.ma.getmask(values)) if is_masked(values) else cells
    ).tolist()
    if cells.dtype.kind not in "SO":
        return listed
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in listed]


def _by_link(block: Block) -> Iterator[tuple[str, Array]]:
    """Give each column a safe HDF5 name: "/" would start a group, and "." is the group itself.

    Whole numbers and booleans have no value for a gap. As in astropy's files, NAME.mask marks them.
    """
    columns = [(name, for_hdf5(values)) for name, values in block.items()]
    columns += [
        (f"{name}.mask", np.ma.getmaskarray(block[name]))
        for name, stored in columns
        if is_masked(block[name]) and stored.dtype.kind in "biu"
    ]
    links = distinct_names("_" if name == "." else name.replace("/", "_") for name, _ in columns)
    return zip(links, (stored for _, stored in columns), strict=True)


def _write_hdf5(
    path: Path, blocks: Iterable[Block], rows: int, attributes: Mapping[str, Any]
) -> None:
    with h5py.File(path, "w", locking=False) as file:
        start = 0
        for number, block in enumerate(blocks):
            if number == 0:
                create_columns(file, block, rows, attributes)
            start = fill_columns(file, start, block)


def _write_parquet(
    path: Path, blocks: Iterable[Block], attributes: Mapping[str, Any], imap: Mapper
) -> None:
    first = next(blocks := iter(blocks))
    schema = _as_arrow(first).schema.with_metadata({"dtolf": json.dumps(attributes)})
    with (
        arrow().OSFile(os.fsencode(path), "w") as file,
        arrow("parquet").ParquetWriter(file, schema, use_dictionary=False) as writer,
    ):

        def write(task: tuple[Any, tuple[Event, Event]]) -> None:
            """Groups are written in turn, while the caller's thread makes the next ones."""
            group, (has_turn, is_done) = task
            try:
                group = group.combine_chunks()
                has_turn.wait()
                writer.write_table(group, len(group))
            finally:
                is_done.set()

        (start := Event()).set()
        turns = pairwise(chain([start], (Event() for _ in count())))
        most_rows = max(_GROUP_CELLS // _cells_in_row(first), 1)
        groups = _row_groups(chain([first], blocks), most_rows)
        deque(imap(write, zip(groups, turns, strict=False)), maxlen=0)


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
    return arrow().Table.from_arrays(list(map(to_arrow, block.values())), list(block))


def _write_csv(path: Path, blocks: Iterable[Block], imap: Mapper) -> None:
    first = next(blocks := iter(blocks))
    parts = (part for block in chain([first], blocks) for part in in_parts(block, _CSV_CELLS))
    with path.open("wb") as file:
        file.write(b",".join(map(text_cell, first)) + b"\n")
        for pieces in imap(lambda part: list(csv_lines(list(part.values()))), parts):
            file.writelines(piece.data for piece in pieces)


def _write_geojson(path: Path, blocks: Iterable[Block], attributes: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        file.write(
            b'{"type":"FeatureCollection","dtolf":%b,"features":[' % orjson.dumps(attributes, float)
        )
        separator = b"\n"
        for part in (part for block in blocks for part in in_parts(block)):
            properties = {name: _as_json(part[name]) for name in part if name != PLACES}
            if lines := features(part[PLACES], properties):
                file.write(separator + b",\n".join(lines))
                separator = b",\n"
        file.write(b"\n]}\n")


def _as_json(values: Array) -> list[Any]:
    """Lists and records stay nested."""
    if vectors_of(values) is not None:
        return [cell and json.loads(cell) for cell in as_cells(values)]
    return values.tolist() if tag_of(values) and is_nested(tag_of(values)) else as_cells(values)


def in_parts(block: Block, cells: int = _CELLS) -> Iterator[Block]:
    """Split a block into one or more parts, each small enough to turn into Python objects."""
    step = max(1, cells // _cells_in_row(block))
    for start in range(0, max(1, *map(len, block.values())), step):
        yield {name: values[start : start + step] for name, values in block.items()}


def _cells_in_row(block: Block) -> int:
    """A vector or a wide text counts as several cells."""
    return sum(max(1, values.itemsize // 16) for values in block.values())
