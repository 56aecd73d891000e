"""Reading more columns of an input that was loaded: of each rank's rows, or of a few of them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Ints, block_rows
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset, name_cell, sort_store
from dtolf_mpi.data.ids import take_reported
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.data.offers import Offer, offers_of
from dtolf_mpi.data.parts import Part
from dtolf_mpi.data.selection import Selection
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.arrow_arrays import plain
from dtolf_mpi.io.column_types import as_text, is_untyped, without_extensions
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.geometry import points_in
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.numpy_columns import as_arrow
from dtolf_mpi.io.parquet import ParquetReader
from dtolf_mpi.io.reader import CHUNK_BYTES, Reader, Request
from dtolf_mpi.io.text import TextReader, only_spans
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

_PIECE_ROWS, _NEAR_ROWS = 2**20, 2**12

Tables = Iterator[tuple[int, Any]]  # Arrow tables, each after the number of its first row


class _Rows(NamedTuple):
    """A file's rows from `low` to `high`, or only the `picked` ones among them."""

    low: int
    high: int
    picked: Ints | None

    def within(self, low: int, high: int) -> "_Rows":
        """Return those that lie from `low` to `high`, with bounds that are as tight as can be."""
        if self.picked is None:
            return _Rows(max(low, self.low), min(high, self.high), None)
        own = self.picked[slice(*self.picked.searchsorted([low, high]))]
        return _Rows(int(own[0]), int(own[-1]) + 1, own) if len(own) else _Rows(0, 0, own)

    @property
    def numbers(self) -> Ints:
        return np.arange(self.low, self.high) if self.picked is None else self.picked

    def __bool__(self) -> bool:
        return self.low < self.high


class _Share(NamedTuple):
    """What one rank reads of one file."""

    part: Part
    first: int  # the number of the file's first row in the input
    rows: _Rows
    chunks: Ints  # of text: the offset and row count of each, as the first reading found them


def buffer_bytes(selection: Selection, names: Collection[str]) -> int:
    """Return the memory that reading these columns takes, beyond a few chunks."""
    sizes = [0]
    for part in selection.parts if names else ():
        fields = [n for n, each in enumerate(part.reader.fields) if each.name in names]
        sizes.append(part.reader.buffer_bytes(Request([], fields)))
    return max(sizes)


def read_again(
    job: Job,
    selection: Selection,
    names: Sequence[str],
    starts: Ints,
    wanted: Ints | None,
    is_verbatim: bool,
) -> SpillDict[int, Any]:
    """Collective. Read this rank's rows by `starts` into Arrow tables, keyed by their first rows.

    With `wanted`, which ascends, only those rows are read, and they are numbered by their places
    in it. A table lacks the columns that its file lacks. If `is_verbatim`, the cells of a CSV file
    stay text.
    """
    tables, shares = SpillDict[int, Any](job.budget), _shares(job, selection, starts, wanted)
    with job.team.collective_errors():
        offered = [offers_of(share.part, selection.source) for share in shares]

    def run(read: Callable[[], Tables], share: _Share, offers: dict[str, Offer]) -> None:
        # A decimal comma would not suit the numbers that are written beside it.
        reader = share.part.reader
        stays_text = is_verbatim and isinstance(reader, CsvReader) and reader.layout.decimal == "."
        for row, table in read():
            key = share.first + row if wanted is None else wanted.searchsorted(share.first + row)
            tables[int(key)] = _as_offered(table, offers, stays_text)

    tasks: list[Callable[[], None]] = []
    for share, known in zip(shares, offered, strict=True):
        offers = {name: known[name] for name in names if name in known}
        reads = _reads(job, share, sorted({offer.place for offer in offers.values()}), starts)
        tasks += [partial(run, read, share, offers) for read in reads]
    size = max(BLOCK_TASK_BYTES, buffer_bytes(selection, set(names)))
    with job.team.collective_errors():
        try:
            job.run_tasks(lambda task: task(), tasks, size)
        finally:  # since a change is the likely cause of any other fault
            for share in shares:
                share.part.reader.check_unchanged()
    return tables


def _shares(job: Job, selection: Selection, starts: Ints, wanted: Ints | None) -> list[_Share]:
    """Return this rank's rows of each file. All ranks have a part in reading a store."""
    source, shares = selection.source, []
    low, high = starts[job.team.rank : job.team.rank + 2].tolist()
    own, first = _Rows(low, high, wanted).within(low, high), 0 if source.paths else low
    for file, part in enumerate(selection.parts):
        chunks = source.chunks[slice(*source.chunks[:, 0].searchsorted([file, file + 1])), 1:]
        size = int(chunks[:, 1].sum()) if part.reader.is_text else part.reader.size
        if (rows := own.within(first, first + size)) or isinstance(part.reader, Store):
            picked = None if rows.picked is None else rows.picked - first
            shares.append(
                _Share(part, first, _Rows(rows.low - first, rows.high - first, picked), chunks)
            )
        first += size
    return shares


def _reads(job: Job, share: _Share, places: list[int], starts: Ints) -> list[Callable[[], Tables]]:
    """Divide a share into tasks for threads. For a store, this is collective."""
    table, rows = share.part.reader, share.rows
    if not places:
        return [partial(_no_columns, rows)]
    if isinstance(table, Store):
        return _store_reads(job, table, places, rows, np.clip(starts - share.first, 0, table.size))
    if isinstance(table, TextReader):
        return _text_reads(table, places, rows, share.chunks)
    return [partial(_read_rows, table, places, piece) for piece in _pieces(table, rows)]


def _no_columns(rows: _Rows) -> Tables:
    numbers = rows.numbers
    for start in range(0, len(numbers), _NEAR_ROWS):
        count = min(_NEAR_ROWS, len(numbers) - start)
        yield int(numbers[start]), arrow().table({"": arrow().nulls(count)})


def _pieces(table: Reader, rows: _Rows) -> list[_Rows]:
    """Divide the rows where reading can start afresh, so that threads share them or skip some."""
    if isinstance(table, ParquetReader):
        groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
        edges = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        spans = list(pairwise(edges))
    elif not table.rereads:
        spans = [(0, table.size)]
    elif rows.picked is None:
        spans = [(row, row + _PIECE_ROWS) for row in range(rows.low, rows.high, _PIECE_ROWS)]
    else:
        lows = np.unique(rows.picked - rows.picked % _NEAR_ROWS).tolist()
        spans = [(row, row + _NEAR_ROWS) for row in lows]
    return [piece for span in spans if (piece := rows.within(*span))]


def _read_rows(table: Reader, places: list[int], rows: _Rows) -> Tables:
    for chunk in table.read_arrow(rows.low, rows.high, places):
        if own := rows.within(chunk.start, chunk.start + (chunk.rows or 0)):
            whole: Any = chunk.load()[0]
            is_all = own.picked is None
            yield own.low, whole if is_all else whole.take(as_arrow(own.numbers - chunk.start))


def _text_reads(table: TextReader, places: list[int], rows: _Rows, chunks: Ints) -> list[Any]:
    """Only the chunks that have some of the rows are scanned, and only those rows are parsed."""

    def read(start: int, stop: int, first: int, rows: _Rows) -> Tables:
        for _, data in table.own_records(start, stop, CHUNK_BYTES):
            spans = table.row_spans(data)
            if own := rows.within(first, first + len(spans)):
                records = only_spans(data, spans[own.numbers - first])
                yield own.low, table.parse_arrow(records, places)
            if (first := first + len(spans)) >= rows.high:
                return
        raise InputError(f"{table.label} has fewer rows than when it was first read")

    if not table.file.is_seekable:
        return [partial(read, 0, table.size, 0, rows)]
    offsets, firsts = [*chunks[:, 0].tolist(), table.size], np.cumsum([0, *chunks[:, 1]]).tolist()
    return [
        partial(read, start, stop, low, own)
        for (start, stop), (low, high) in zip(pairwise(offsets), pairwise(firsts), strict=True)
        if (own := rows.within(low, high))
    ]


def _store_reads(job: Job, store: Store, places: list[int], rows: _Rows, starts: Ints) -> list[Any]:
    """Collective. A store's points must be sorted first. Those of its dropped rows are nulls."""
    ids, numbering = store.manifest.id_names, Numbering(store.manifest.dropped)
    stored = [place for place in places if place < len(ids)]
    members = [place - len(ids) for place in places[len(stored) :]]
    blocks, kept_starts = SpillDict[int, Any](job.budget), numbering.kept_before(starts)
    if members:
        blocks.update(sort_store(job, store, kept_starts))
    locate = partial(name_cell, store.label)
    points = Dataset(job, blocks, kept_starts, store.dtype, store.columns, [], locate)

    def read(rows: _Rows) -> Tables:
        columns = []
        if stored:
            parts = [table for _, table in _read_rows(store, stored, rows)]
            columns += arrow().concat_tables(parts).columns
        if members:
            values = take_reported(points, numbering, rows.numbers)
            columns += [as_arrow(values[:, member]) for member in members]
        yield rows.low, arrow().table(columns, list(map(str, places)))

    step = block_rows(store.columns)
    pieces = (rows.within(low, low + step) for low in range(rows.low, rows.high, step))
    return [partial(read, piece) for piece in pieces if piece]


def _as_offered(table: Any, offers: dict[str, Offer], is_verbatim: bool) -> Any:
    """Name the columns, and give them plain types and memory of their own."""
    pyarrow, places = arrow(), sorted({offer.place for offer in offers.values()})
    positions = {place: position for position, place in enumerate(places)}
    fields, columns = [], []
    for name, offer in offers.items():
        field, cells = table.field(positions[offer.place]), plain(table[positions[offer.place]])
        if getattr(cells.type, "extension_name", "") == "arrow.uuid":
            cells = as_text(cells)
        cells = without_extensions(cells)
        if offer.geometry:
            cells = as_arrow(points_in(cells, len(offer.members))[:, offer.members.index(name)])
        notes = field.metadata if is_untyped(field) and not is_verbatim else None
        fields.append(pyarrow.field(name, cells.type, metadata=notes))
        columns.append(pyarrow.concat_arrays([cells]))  # a slice would be saved with all its array
    return pyarrow.Table.from_arrays(columns, schema=pyarrow.schema(fields)) if fields else table
