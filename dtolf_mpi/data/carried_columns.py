"""Carried columns as they wait for a long result: typed alike on all ranks, and packed by row.

A row's cells of fixed width lie side by side in one record, so that fetching rows costs one
exchange and one jump in memory for each, however many columns there are.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.blocks import RowBlocks
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES
from dtolf_mpi.data.ids import IdColumn, row_bytes_of
from dtolf_mpi.errors import listing
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, dtype_of, is_binary, is_null, plain
from dtolf_mpi.io.column_types import Survey, conform
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.tagged import is_list_of_numbers, tagged_dtype, to_numpy
from dtolf_mpi.io.texts import text_dtype
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict

_log = logging.getLogger(__name__)

_RAGGED = 2**62  # as a list's length, it says that the column is no vector


class _Sizes(NamedTuple):
    """What some cells of a column measure. The lengths are those of text, or of lists."""

    nulls: int
    total_bytes: int
    shortest: int = _RAGGED
    longest: int = 0


class _Records:
    """The packed rows. Each column asks for the same array of rows in turn, which is read once."""

    def __init__(self, packed: RowBlocks, layout: np.dtype[Any]) -> None:
        self._packed, self._layout = packed, layout
        self._last: dict[str, tuple[Ints, Array, set[str]]] = {}

    def get(self, how: str, rows: Ints, key: str) -> Array:
        """`how` is "take", or the collective "fetch". `key` names the column that asks."""
        last = self._last.get(how)
        # A rank with nothing to ask may pass one empty array each time, and must still take part.
        if last is None or last[0] is not rows or key in last[2]:
            records = getattr(self._packed, how)(rows).view(self._layout)
            last = self._last[how] = rows, records, set()
        last[2].add(key)
        return last[1]


@dataclass
class _LooseCells:
    """A block of cells that vary in size. They become Python's objects only when asked for."""

    cells: Any
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Ints) -> Array:
        return to_numpy(self.cells.take(as_arrow(rows)), self.dtype)


@dataclass
class CarriedColumn(IdColumn):
    """If the column has a gap anywhere, all its arrays are masked ones."""

    records: _Records
    key: str  # of its field in the records. Objects are in its own `blocks` instead.
    has_gaps: bool

    def take(self, rows: Ints) -> Array:
        return self._get("take", rows)

    def fetch(self, rows: Ints) -> Array:
        return self._get("fetch", rows)

    def _get(self, how: str, rows: Ints) -> Array:
        records = self.records.get(how, rows, self.key)
        if self.dtype == object:
            loose = IdColumn(self.job, self.blocks, self.starts, self.dtype, self.row_bytes)
            values = getattr(loose, how)(rows)
        else:
            values = records[self.key].copy()
        if not self.has_gaps:
            return values
        return np.ma.array(values, mask=records[f"gap {self.key}"].copy())


def settle_columns(
    job: Job, tables: SpillDict[int, Any], starts: Ints, declared: Mapping[str, Any]
) -> dict[str, IdColumn]:
    """Collective. Turn Arrow tables, which are drained, into columns of one type each.

    `declared` has the Arrow type of each column in its first table.
    """
    surveys = _for_each(job, tables, lambda first: Survey.of([tables[first]]))
    found = Survey.joined(job.team.allgather(Survey.joined(surveys))).schema()
    fields = {field.name: field for field in found}  # no listed row may be from a column's file
    schema = arrow().schema(fields.get(name, (name, arrow().null())) for name in declared)

    def measure(first: int) -> list[_Sizes]:
        if (table := conform(given := tables[first], schema)) is not given:
            tables[first] = table
        return [_measure(plain(cells)) for cells in table.columns]

    own = np.array(_for_each(job, tables, measure), np.int64).reshape(-1, len(schema), 4)
    sums = job.team.reduce(own[:, :, :2].sum(axis=0))
    shortest = job.team.reduce(own[:, :, 2].min(axis=0, initial=_RAGGED), "MIN")
    longest = job.team.reduce(own[:, :, 3].max(axis=0, initial=0), "MAX")
    sizes = [_Sizes(*each) for each in np.column_stack([sums, shortest, longest]).tolist()]
    # A file may promise text and then have bytes that are no UTF-8.
    garbled = [f.name for f in schema if is_binary(f.type) and not is_binary(declared[f.name])]
    if garbled and job.team.rank == 0:
        _log.warning(f"some text in {listing(map(repr, garbled))} is not UTF-8; see --encoding")
    kinds = [arrow().string() if field.name in garbled else field.type for field in schema]
    dtypes = [_dtype(kind, size, starts[-1]) for kind, size in zip(kinds, sizes, strict=True)]
    return dict(zip(declared, _pack(job, tables, starts, dtypes, sizes), strict=True))


def _for_each(job: Job, tables: SpillDict[int, Any], task: Callable[[int], Any]) -> list[Any]:
    """Collective. Return what threads make of each table's key, in order."""
    with job.team.collective_errors():
        return list(job.imap(task, sorted(tables), BLOCK_TASK_BYTES))


def _is_text(kind: Any) -> bool:
    types = arrow().types
    return types.is_string(kind) or types.is_large_string(kind) or types.is_null(kind)


def _measure(cells: Any) -> _Sizes:
    sizes = _Sizes(cells.null_count, cells.nbytes)
    if _is_text(cells.type) or is_binary(cells.type):
        lengths = as_texts(cells).lengths
        return sizes._replace(total_bytes=lengths.sum(), longest=lengths.max())
    if not is_list_of_numbers(cells.type) or cells.null_count == len(cells):
        return sizes
    lengths = as_numbers(cells.value_lengths().drop_null())
    longest = _RAGGED if cells.flatten().null_count else lengths.max()
    return sizes._replace(shortest=lengths.min(), longest=longest)


def _dtype(kind: Any, sizes: _Sizes, rows: int) -> np.dtype[Any]:
    if _is_text(kind):
        return text_dtype(max(sizes.longest, 1), sizes.total_bytes // rows)
    if (dtype := dtype_of(kind)) and not arrow().types.is_decimal(kind):
        return dtype
    is_vector = is_list_of_numbers(kind) and sizes.shortest == sizes.longest
    return tagged_dtype(kind, sizes.longest if is_vector else 0)


def _pack(
    job: Job,
    tables: SpillDict[int, Any],
    starts: Ints,
    dtypes: list[np.dtype[Any]],
    sizes: list[_Sizes],
) -> list[IdColumn]:
    fields = [(str(place), dtype) for place, dtype in enumerate(dtypes) if dtype.kind != "O"]
    fields += [(f"gap {place}", np.dtype(bool)) for place, own in enumerate(sizes) if own.nulls]
    layout = np.dtype(fields or [("nothing", np.dtype(bool))])
    packed = RowBlocks(job, SpillDict(job.budget), starts, np.dtype(f"V{layout.itemsize}"))
    records = _Records(packed, layout)
    columns = [
        CarriedColumn(
            *(job, SpillDict(job.budget), starts, dtype),
            row_bytes=row_bytes_of(dtype, own.total_bytes // int(starts[-1])),
            records=records,
            key=str(place),
            has_gaps=bool(own.nulls),
        )
        for place, (dtype, own) in enumerate(zip(dtypes, sizes, strict=True))
    ]

    def pack(first: int) -> None:
        table = tables.pop(first)
        block = np.empty(len(table), layout)
        for column, cells in zip(columns, map(plain, table.columns), strict=True):
            if column.dtype == object:
                column.blocks[first] = _LooseCells(cells, column.dtype)
            else:
                block[column.key] = to_numpy(cells, column.dtype)
            if column.has_gaps:
                block[f"gap {column.key}"] = is_null(cells)
        packed.blocks[first] = block.view(packed.dtype)

    _for_each(job, tables, pack)
    tables.clear()
    return list(columns)
