"""An input's rows with all their columns, as Arrow tables of one schema, for rank 0 to write."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, block_rows, with_missing
from dtolf_mpi.data.dataset import sort_store
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.data.schema import Schema
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io.arrays import ArrayReader
from dtolf_mpi.io.cleaned.flat import flattened
from dtolf_mpi.io.cleaned.rows import PLAIN_NAME, Kept, Tables
from dtolf_mpi.io.column_types import Misfit, Survey, conform
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.formats import format_named
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.reader import CHUNK_BYTES, HEAD_ROWS, BadCell, Chunk, Reader
from dtolf_mpi.io.whole_rows import cell_bytes, read_whole
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

_log = logging.getLogger(__name__)

_ARRAY_FORMATS = "hdf5", "npy", "fits"
_FEW_COLUMNS = 16  # a wider array is one vector in those formats, which is much faster to write

Chunks = Callable[[], Iterator[Chunk]]  # yields all of an input's rows, each time it is called


def gather_chunks(job: Job, source: Input, path: Path) -> Chunks:
    """Collective. Give rank 0 access to all rows. It is sent those that it cannot read in order."""
    readers: list[Any] = [each for each in source.readers if each.has_rows]
    is_wide = len(source.schema.names) > _FEW_COLUMNS and format_named(path) in _ARRAY_FORMATS
    are_plain = all(type(each) is ArrayReader and not each.is_named for each in readers)
    if job.team.reduce(int(is_wide and are_plain), "MIN"):
        readers = [each.with_vector(PLAIN_NAME) for each in readers]
    if not source.paths and job.team.comm:
        return _sent_to_root(job, readers)
    parts = [
        _store_chunks(job, own) if isinstance(own, Store) else partial(read_whole, own, 0, own.size)
        for own in readers
    ]

    def renamed(reader: Reader, chunk: Chunk) -> list[Any]:
        return [_named_as(source.schema, reader.is_named, chunk.load()[0])]

    def chunks() -> Iterator[Chunk]:
        yield from parts[0]()
        for reader, part in zip(readers[1:], parts[1:], strict=True):
            yield from (chunk._replace(load=partial(renamed, reader, chunk)) for chunk in part())

    return chunks


def _named_as(lead: Schema, is_named: bool, table: Any) -> Any:
    """Give a later file's columns the names of the first's, where the job matches them so."""
    names = table.column_names
    if is_named != lead.is_named:
        titles = list(dict.fromkeys(map(lead.title_of, range(len(lead.names)))))
        names[: len(titles)] = titles if titles == lead.names else names[: len(titles)]
    else:
        spellings = {name.lower(): name for name in lead.names if name not in names}
        names = [n if n in lead.names else spellings.pop(n.lower(), n) for n in names]
    is_valid = len(set(names)) == len(names) == table.num_columns
    return table.rename_columns(names) if is_valid and names != table.column_names else table


def _sent_to_root(job: Job, readers: list[Reader]) -> Chunks:
    """Collective. Send each rank's table in memory to rank 0, which may spill it."""
    held = SpillDict[tuple[int, int, int], Array](job.budget)

    def packets() -> Iterator[tuple[int, Any]]:
        for chunk in (chunk for own in readers for chunk in read_whole(own, 0, own.size)):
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


def write_tables(
    source: Input, chunks: Chunks, kept: Kept, path: Path, write: Callable[[Tables], None]
) -> None:
    """Call `write` with the rows that stay, in the types that suit the format of `path`.

    The first chunk's types mostly hold all others, which saves a pass. If not, it is called again.
    """
    format, fields = format_named(path), source.schema.fields
    keeps_text = format == "csv"

    def prepared(table: Any) -> Any:
        return table if format == "parquet" else flattened(table, fields)

    def surveyed(chunk: Chunk) -> Survey:
        return Survey.of([prepared(chunk.load()[0])])

    def guessed(table: Any) -> Any:
        if not table.schema.equals(first.schema, check_metadata=True):
            wider = Survey.joined([survey, Survey.of([table])]).schema(keeps_text)
            if wider != schema:
                raise Misfit
        return conform(table, schema, is_guess=True)

    def write_as(schema: Any, convert: Callable[[Any], Any]) -> None:
        def select(table: Any, flags: Flags) -> Any:
            own = convert(prepared(table))
            return own if flags.all() else own.filter(as_arrow(flags))

        def each() -> Iterator[Any]:
            tables = kept.of(chunks(), select)
            return tables if source.paths else _evenly(tables)

        write(_described(source, schema, format == "parquet", kept, each))

    unreadable = dict.fromkeys(n for each in source.readers for n in each.unreadable_columns())
    if unreadable:
        names = listing(map(repr, unreadable))
        _log.warning(f"{path} lacks the columns {names}, which cannot be read by row")
    try:
        survey = Survey.of([first := prepared(next(chunks()).load()[0])])
        schema = survey.schema(keeps_text)
        with suppress(Misfit):
            if keeps_text or survey.has_seen_cells:
                return write_as(schema, guessed)
        schema = Survey.joined(kept.imap(surveyed, chunks())).schema(keeps_text)
        write_as(schema, lambda table: conform(table, schema))
    except BadCell as fault:  # in a column that the job did not read
        raise fault.named(f"cannot write {path}") from None
    except (arrow().ArrowInvalid, arrow().ArrowNotImplementedError) as error:
        raise InputError(f"cannot write {path}: {error}") from None


def _described(
    source: Input, schema: Any, is_as_given: bool, kept: Kept, each: Callable[[], Iterator[Any]]
) -> Tables:
    units = {field.name: field.unit for field in source.schema.fields if field.unit}
    if not is_as_given:  # astropy keeps its units in metadata that only Parquet can take along
        noted = (f.with_metadata({"unit": units[f.name]}) if f.name in units else f for f in schema)
        schema = arrow().schema(noted)
    names = source.schema.names
    unnamed = 0 if source.schema.is_named or schema.names[: len(names)] != names else len(names)
    is_from_csv = all(type(reader) is CsvReader for reader in source.readers)
    return Tables(schema, kept.count, each, kept.imap, unnamed, is_from_csv, source.readers[0])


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
