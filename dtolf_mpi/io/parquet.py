"""Parquet files and folders of them, through pyarrow."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import block_rows
from dtolf_mpi.errors import blaming_file
from dtolf_mpi.io.arrow_columns import Address, describe_arrow, values_in
from dtolf_mpi.io.column_types import untyped_field, without_views
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.notation import MissingWords
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import CHUNK_BYTES, Chunk, Hints, Reader, Request, Values, width_of
from dtolf_mpi.io.texts import Texts

_PAGE_BYTES = 3 * 2**20  # for each column: a page as stored, unpacked, and a dictionary
# By default pyarrow holds whole row groups, and ignores the checksums that a file may have.
_READING = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}


class ParquetReader(Reader):
    def __init__(self, path: Path, hints: Hints, like: Reader | None) -> None:
        super().__init__(path)
        self._path, self._keys = path, dict[int, str]()
        self.metadata: Any = None
        with self._reading() as file:
            self.metadata, self._schema = file.metadata, file.schema_arrow
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            self.fields, self._addresses = describe_arrow(
                file.schema_arrow, partial(_first_batches, file)
            )
        self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._group_bytes = max((group.total_byte_size for group in groups), default=0)
        self._row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
        self.size = self._starts[-1]

    def add_keys(self, keys: Mapping[Any, str]) -> None:
        """Add the partition keys from the folders' names, as fields that are constant in a file."""
        for field, value in keys.items():
            names = [each.name for each in self.fields]
            if field.name in names:  # some writers store it in the file too
                place = names.index(field.name)
                self.fields[place] = self.fields[place]._replace(kind=field.kind)
            else:
                self._keys[len(self.fields)] = value
                self.fields.append(field)

    def buffer_bytes(self, request: Request) -> int:
        return min(len(self._names(request)) * _PAGE_BYTES, 2 * self._group_bytes)

    def read(self, start: int, stop: int, request: Request) -> Iterator[Chunk]:
        step = min(block_rows(sum(width_of(self.fields[n]) for n in request.numbers)), 2**18)
        if request.cells:  # verbatim cells may be long texts
            step = max(1, min(step, 2 * request.chunk_bytes // (self._row_bytes + 1)))
        for first, batch in self._batches(start, stop, step, self._names(request)):
            yield Chunk(first, len(batch), partial(self._values, batch, request))

    def arrow_schema(self) -> Any:
        names = (self.fields[number].name for number in self._keys)
        keys = [untyped_field(name, ".", MissingWords()) for name in names]
        index, metadata = _named_range(self._schema)
        labels = [arrow().field(index["name"], "int64")] if index else []
        return arrow().schema([*self._schema, *keys, *labels], metadata)

    def read_arrow(self, start: int, stop: int, columns: Sequence[int] | None) -> Iterator[Chunk]:
        schema = self.arrow_schema()
        columns = range(len(schema)) if columns is None else columns
        stored = [self._schema.names[column] for column in columns if column < len(self._schema)]
        # A name that several columns share would select them all.
        names = stored if len(set(self._schema.names)) == len(self._schema) else None
        keys, index = list(self._keys.values()), _named_range(self._schema)[0]

        def load(first: int, batch: Any) -> list[Any]:
            def cells(column: int) -> Any:
                if column < len(self._schema):
                    return batch.column(column if names is None else schema.field(column).name)
                if index and column == len(schema) - 1:
                    return as_arrow(
                        index["start"] + index["step"] * (first + np.arange(len(batch)))
                    )
                key = as_arrow(Texts.of([keys[column - len(self._schema)]]))
                return key.take(as_arrow(np.zeros(len(batch), np.int32)))

            own = arrow().schema(map(schema.field, columns), schema.metadata)
            return [without_views(arrow().Table.from_arrays(list(map(cells, columns)), schema=own))]

        step = min(max(1, 2 * CHUNK_BYTES // (self._row_bytes + 1)), block_rows(len(columns)))
        for first, batch in self._batches(start, stop, step, names):
            yield Chunk(first, len(batch), partial(load, first, batch))

    def _batches(
        self, start: int, stop: int, step: int, names: list[str] | None
    ) -> Iterator[tuple[int, Any]]:
        """Yield (first row, batch). Only the row groups that have these rows are decoded."""
        edges = enumerate(pairwise(self._starts))
        groups = [number for number, (low, high) in edges if max(low, start) < min(high, stop)]
        if not groups:
            return
        row = self._starts[groups[0]]
        with self._reading() as file:
            for batch in file.iter_batches(min(step, stop - row), groups, names, use_threads=False):
                first, row = row, row + len(batch)
                if row > start:
                    yield max(start, first), batch[max(start - first, 0) : stop - first]
                if row >= stop:
                    return

    def _values(self, batch: Any, request: Request) -> list[Values]:
        cells = [number for number in request.cells if number not in self._keys]
        stored = iter(values_in(batch, self.fields, self._addresses, request._replace(cells=cells)))
        return [
            Texts.of([self._keys[n]] * len(batch)) if n in self._keys else next(stored)
            for n in (*request.numbers, *request.cells)
        ]

    def _names(self, request: Request) -> list[str]:
        stored = (n for n in (*request.numbers, *request.cells) if n not in self._keys)
        return list(dict.fromkeys(self._addresses[number].name for number in stored))

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        with (
            blaming_file(self._path, OSError, KeyError, ValueError, arrow().ArrowException),
            arrow().OSFile(os.fsencode(self._path)) as stream,
            arrow("parquet").ParquetFile(stream, metadata=self.metadata, **_READING) as file,
        ):
            yield file


def _named_range(schema: Any) -> tuple[dict[str, Any], Any]:
    """Find ids that pandas stored as a range. Also return metadata that calls them a column."""
    notes = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    index = next(iter(notes.get("index_columns", ())), None)
    name = index.get("name") if isinstance(index, dict) else None
    if not index or not isinstance(name, str) or name in schema.names:
        return {}, schema.metadata
    column = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
    notes |= {"index_columns": [name], "columns": [*notes["columns"], column | {"metadata": None}]}
    return index, schema.metadata | {b"pandas": json.dumps(notes)}


def _first_batches(file: Any, address: Address) -> Iterator[Any]:
    yield from map(address.within, file.iter_batches(64, columns=[address.name], use_threads=False))
