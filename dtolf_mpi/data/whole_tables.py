"""An input's rows with all their columns, as Arrow tables of one schema, for rank 0 to write."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, block_rows, with_missing
from dtolf_mpi.data.dataset import sort_store
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.errors import listing
from dtolf_mpi.io.cleaned.flat import flattened
from dtolf_mpi.io.cleaned.rows import Kept, Tables
from dtolf_mpi.io.column_types import Survey, conform, is_untyped
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import CHUNK_BYTES, HEAD_ROWS, Chunk, Reader
from dtolf_mpi.io.whole_rows import cell_bytes, read_whole, whole_schema
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

_log = logging.getLogger(__name__)

Chunks = Callable[[], Iterator[Chunk]]  # yields all of an input's rows, each time it is called


def gather_chunks(job: Job, source: Input) -> Chunks:
    """Collective. Give rank 0 access to all rows. It is sent those that it cannot read in order."""
    if not source.paths and job.team.comm:
        return _sent_to_root(job, source.readers[0])
    parts = [
        _store_chunks(job, each)
        if isinstance(each, Store)
        else partial(read_whole, each, 0, each.size)
        for each in source.readers
        if each.has_rows
    ]
    return lambda: chain.from_iterable(part() for part in parts)


def _sent_to_root(job: Job, own: Reader) -> Chunks:
    """Collective. Send each rank's table in memory to rank 0, which may spill it."""
    held = SpillDict[tuple[int, int, int], Array](job.budget)

    def packets() -> Iterator[tuple[int, Any]]:
        for chunk in read_whole(own, 0, own.size):
            table: Any = chunk.load()[0]
            sink = arrow().BufferOutputStream()  # a pickled slice would hold its whole table
            with arrow().ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
            yield (
                0,
                ((job.team.rank, chunk.start, len(table)), np.frombuffer(sink.getvalue(), "u1")),
            )

    def load(key: tuple[int, int, int]) -> list[Any]:
        return [arrow().ipc.open_stream(arrow().py_buffer(held[key])).read_all()]

    exchange(job, packets(), lambda packet: held.update([packet]))
    return lambda: (Chunk(key[1], key[2], partial(load, key)) for key in sorted(held))


def _store_chunks(job: Job, store: Store) -> Chunks:
    """Collective. Sort a store's points by row on rank 0. Rows that it dropped have none."""
    starts = np.minimum(np.arange(job.team.size + 1), 1) * store.rows
    points, blocks = SpillDict[int, Array](job.budget), sort_store(job, store, starts)
    with job.team.collective_errors():
        points.update(blocks)
    numbering, step = Numbering(store.manifest.dropped), block_rows(store.columns)

    def load(start: int, stop: int) -> list[Any]:
        low, high = numbering.kept_before(np.array([start, stop])).tolist()
        values = np.zeros((stop - start, store.columns), store.dtype)
        is_there = numbering.are_kept(start, stop)
        firsts = range(low - low % step, high, step) if low < high else ()
        own = (points[first][max(low - first, 0) : high - first] for first in firsts)
        values[is_there] = np.concatenate([values[:0], *own])
        cells = map(as_arrow, with_missing(values, ~is_there[:, None]).T)
        table = arrow().table(list(cells), store.manifest.column_names)
        for ids in read_whole(store, start, stop) if store.manifest.id_names else ():
            for name, column in zip(store.manifest.id_names, ids.load()[0].columns, strict=True):  # type: ignore[union-attr]
                table = table if name in table.column_names else table.append_column(name, column)
        return [table]

    def chunks() -> Iterator[Chunk]:
        id_rows = store.manifest.id_rows
        for edge in range(0, store.size, id_rows):
            end = min(edge + id_rows, store.size)
            for start in range(edge, end, step):
                stop = min(start + step, end)
                yield Chunk(start, stop - start, partial(load, start, stop))

    return chunks


def warn_of_unreadable(source: Input, path: Path) -> None:
    first = next((each for each in source.readers if each.has_rows), None)
    if names := first and first.unreadable_columns():
        _log.warning(f"{path} lacks the columns {listing(map(repr, names))}, which cannot be read")


def tables_of(job: Job, source: Input, chunks: Chunks, kept: Kept, format: str) -> Tables:
    """Return the rows that stay, with the types that suit an output of this format."""
    readers = [each for each in source.readers if each.has_rows]
    fields = source.schema.fields

    def prepared(table: Any) -> Any:
        return table if format == "parquet" else flattened(table, fields)

    first = prepared(next(chunks()).load()[0])
    schema = first.schema
    if not _is_uniform(job, source, readers, format):
        surveys = kept.imap(lambda chunk: Survey.of([prepared(chunk.load()[0])]), chunks())
        schema = Survey.joined(surveys).schema(keeps_text=format == "csv")

    def select(table: Any, flags: Flags) -> Any:
        own = prepared(table if flags.all() else table.filter(as_arrow(flags)))
        return own if format == "csv" and own.column_names == schema.names else conform(own, schema)

    def each() -> Iterator[Any]:
        tables = kept.of(chunks(), select)
        return tables if source.paths else _evenly(tables)

    units = {field.name: field.unit for field in fields if field.unit not in ("", "None")}
    if format != "parquet":
        noted = [f.with_metadata({"unit": units[f.name]}) if f.name in units else f for f in schema]
    plain = 0 if source.schema.is_named else len(source.schema.names)
    is_from_csv = bool(source.paths) and all(type(each) is CsvReader for each in readers)
    return Tables(
        schema if format == "parquet" else arrow().schema(noted),
        kept.count,
        each,
        kept.imap,
        plain,
        is_from_csv,
        source.readers[0],
    )


def _is_uniform(job: Job, source: Input, readers: list[Reader], format: str) -> bool:
    """Return whether all chunks surely have the first one's schema, so that none need be seen."""
    if not source.paths and job.team.comm:
        return False
    first, *others = map(whole_schema, readers)
    if any(other != first for other in others):
        return False
    if all(map(is_untyped, first)) and len(first):
        return format == "csv"
    # Text that is stored as bytes may prove not to be UTF-8.
    has_text = any(field.type == arrow().string() for field in first)
    is_declared = all(each.declares_text or not has_text for each in readers)
    return is_declared and not any(map(is_untyped, first)) and not readers[0].is_text


def _evenly(tables: Iterator[Any]) -> Iterator[Any]:
    """Cut tables anew, at rows that do not depend on how the ranks shared them."""
    waiting, step = None, 0
    for table in tables:
        waiting = table if waiting is None else arrow().concat_tables([waiting, table])
        if not step and len(waiting) >= HEAD_ROWS:
            step = max(1, 2 * CHUNK_BYTES * HEAD_ROWS // (cell_bytes(waiting[:HEAD_ROWS]) + 1))
        while step and len(waiting) >= step:
            yield waiting[:step].combine_chunks()
            waiting = waiting[step:]
    if waiting is not None:
        yield waiting.combine_chunks()
