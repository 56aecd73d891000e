"""From an input to a dataset. Ranks share the reading, and each byte is parsed once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints, block_rows, common_dtype
from dtolf_mpi.data.blocks import even_starts
from dtolf_mpi.data.checks import find_tiny
from dtolf_mpi.data.columns import Choice
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, NO_COLUMN, Dataset, sort_store
from dtolf_mpi.data.ids import settle_ids
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.missing import LEAST_FILL, MissingRule
from dtolf_mpi.data.numbering import Numbering
from dtolf_mpi.data.parts import Batch, Part
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import reader, text
from dtolf_mpi.io.notation import MissingWords
from dtolf_mpi.io.reader import HEAD_ROWS, BadCell, Chunk, Values
from dtolf_mpi.io.texts import Texts
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import Store

_REBALANCE_ABOVE = 1.25  # rebalance if a rank has more than this multiple of the mean rows
_CHUNK = 2**32  # until rows are counted, a block's key is chunk * _CHUNK + its first row there


def load(
    job: Job,
    source: Input,
    choice: Choice,
    parts: Sequence[Part],
    rule: MissingRule,
    keeps_boxes: bool = False,
) -> Dataset:
    """Collective. Read an input into a dataset.

    With `keeps_boxes`, a store stays in its partitions if it is used whole and can have no gaps.
    """
    team, store = job.team, _whole_store(parts, rule) if keeps_boxes else None
    with job.monitor.phase("read", sum(part.reader.size for part in parts) // team.size):
        own, index, counts = _read(job, source, choice, parts, skips_points=bool(store))
        starts, id_starts = np.cumsum([[0, 0], *counts], axis=0).T
        own.number_from(int(starts[team.rank]), int(id_starts[team.rank]))
        dtype = common_dtype(set().union(*team.allgather(own.dtypes)))
        rows = Dataset(job, own.points, starts, dtype, len(choice.used), choice.names, index.locate)
        rows.missing, rows.numbering = replace(rule, cause=index.cause), index.numbering()
        rows.periods = next((part.periods for part in parts if part.periods), ())
        job.budget.set_aside(3 * rows.numbering.dropped.nbytes)
        if store:
            rows.store, rows.starts = store, even_starts(store.rows, team.size)
            rows.box = store.manifest.bounds[0], store.manifest.bounds[1]
            is_told = len(store.manifest.has_tiny)
            rows.has_tiny = bool(store.manifest.has_tiny[0]) if is_told else find_tiny(rows)
        elif source.paths and np.diff(starts).max() > _REBALANCE_ABOVE * starts[-1] / team.size + 1:
            rows = rows.moved_to(even_starts(rows.total_rows, team.size))  # as after gzipped text
        if not rows.total_rows:
            raise InputError(f"{choice.schema.label} has no rows")
        rows.input_starts = np.concatenate([[0], rows.numbering.reported(rows.starts[1:])])
        _confirm(job, source, choice, own.samples, rows.total_rows)
        for place, (name, blocks) in enumerate(zip(source.id_names, own.ids, strict=True)):
            ids = settle_ids(job, blocks, id_starts, any(part.binary_ids[place] for part in parts))
            rows.ids[name] = ids.moved_to(rows.input_starts)
    return rows


def _read(
    job: Job, source: Input, choice: Choice, parts: Sequence[Part], skips_points: bool
) -> tuple["_Loader", "_Index", list[Ints]]:
    """Collective. Read this rank's share, or raise the first fault in the input.

    Returns the loader, the index of all chunks, and each rank's counts of points and ids.
    """
    team, start = job.team, partial(_Loader, job, source, choice, parts, skips_points)
    own = start(cuts_text=True)
    if own.culprit < team.size and team.broadcast(own.was_cut_in_quotes, own.culprit):
        del own
        own = start(cuts_text=False)
    chunks = team.allgather(np.array(own.chunks, np.int64).reshape(-1, 4))
    source.chunks = np.concatenate(chunks)[:, :3]
    # If each rank passed its own rows in memory, the rank's number serves as the file number.
    labels, files = [part.reader.label for part in parts], parts
    if not source.paths:
        labels, files = team.allgather(source.readers[0].label), [*parts] * team.size
    index = _Index(files, np.concatenate(chunks), labels)
    with team.collective_errors():
        for part in parts:  # first, since a change is the likely cause of any other fault
            part.reader.check_unchanged()
        if own.culprit == team.rank:
            own.raise_fault(index, sum(map(len, chunks[: team.rank])))
    return own, index, [each[:, 2:].sum(axis=0) for each in chunks]


def _whole_store(parts: Sequence[Part], rule: MissingRule) -> Store | None:
    store = parts[0].reader if len(parts) == 1 and parts[0].is_whole else None
    if not isinstance(store, Store) or rule.hides_in_range:
        return None
    return store if np.abs(store.manifest.bounds).max() < LEAST_FILL else None


def _confirm(
    job: Job, source: Input, choice: Choice, samples: list[list[tuple[int, Texts]]], rows: int
) -> None:
    """Collective. Recheck, on a wider sample, the columns left out because of their first rows."""
    if not choice.is_open or rows <= choice.schema.head_rows:
        return
    own = []
    for column in samples:
        cells = Texts.concatenate(
            [Texts.of([]), *(texts for _, texts in sorted(column, key=itemgetter(0)))]
        )
        own.append(
            cells[np.arange(0, len(cells), len(cells) * job.team.size // (4 * HEAD_ROWS) + 1)]
        )
    late = {name: each for table in source.readers for name, each in table.late_fields.items()}
    everyone, missing = job.team.allgather((own, late)), MissingWords(source.hints.missing_words)
    cells_of = {
        column: [
            cell for each, _ in everyone for cell in each[place].decoded() if cell not in missing
        ]
        for place, column in enumerate(choice.watched)
    }
    choice.confirm(cells_of, {name: each for _, own in everyone for name, each in own.items()})


class _Index:
    """Finds a row's place in the input files, from the (file, start, rows, ids) of each chunk."""

    def __init__(self, parts: Sequence[Part], chunks: Ints, labels: Sequence[str]) -> None:
        self._labels = labels
        self._parts, self._chunks, self._stops = parts, chunks, np.cumsum(chunks[:, 2])

    def numbering(self) -> Numbering:
        """Return the row numbering, which skips the rows dropped when input stores were written."""
        rows = np.bincount(self._chunks[:, 0], self._chunks[:, 2], len(self._parts)).astype(int)
        dropped, first = [np.empty(0, np.int64)], 0
        for part, count in zip(self._parts, rows.tolist(), strict=False):
            if isinstance(part.reader, Store):
                dropped.append(first + part.reader.manifest.dropped)
                count = part.reader.size
            first += count
        return Numbering(np.concatenate(dropped))

    def locate(self, row: int, column: int) -> str:
        number, own_row = self._find(row)
        file, start = self._chunks[number, :2].tolist()
        if not self._parts:  # a rank that passed no rows may still be dealt a group of --by
            return f"{self._labels[file]}, row {start + own_row}"
        if column == NO_COLUMN:
            return self.name_cell(number, own_row, None)
        part = self._parts[file]
        return self.name_cell(number, own_row, *part.schema.places[part.columns[column]])

    def cause(self, row: int, column: int) -> str:
        number, own_row = self._find(row)
        part = self._parts[self._chunks[number, 0]]
        field, member = part.schema.places[part.columns[column]]
        return part.reader.why_missing(int(self._chunks[number, 1]) + own_row, field, member or 0)

    def name_cell(self, number: int, row: int, field: int | None, member: int | None = None) -> str:
        """Name the file, column and row of a cell, given its `row` within chunk `number`."""
        (file, start), earlier = self._chunks[number, :2].tolist(), self._chunks[:number]
        table, column = self._parts[file].reader, ""
        in_file = (
            int(earlier[earlier[:, 0] == file, 2].sum()) + row if table.is_text else start + row
        )
        if isinstance(table, Store):
            in_file = Numbering(table.manifest.dropped).reported(np.array([in_file]))[0]
        if field is not None:
            column = self._parts[file].name_column(field, member)
        return ", ".join(
            filter(None, [self._labels[file], column, f"row {in_file}", table.name_row(start, row)])
        )

    def _find(self, row: int) -> tuple[int, int]:
        """Return the number of a row's chunk, and the row within it."""
        number = int(np.searchsorted(self._stops, row, side="right"))
        return number, row - int(self._stops[number] - self._chunks[number, 2])


class _Task(NamedTuple):
    number: int  # of its chunk on this rank
    load: Callable[[], Batch]


class _Loader:
    """Collective. Reads this rank's share, up to the first fault.

    A fault cannot be named at once: its row is known only when earlier ranks have counted theirs.
    """

    def __init__(
        self,
        job: Job,
        source: Input,
        choice: Choice,
        parts: Sequence[Part],
        skips_points: bool,
        cuts_text: bool,
    ) -> None:
        self.chunks: list[list[int]] = []  # file, start, rows, ids
        self.points = SpillDict[int, Array](job.budget)
        self.ids = [SpillDict[int, Values](job.budget) for _ in source.id_names]
        self.samples: list[list[tuple[int, Texts]]] = [[] for _ in choice.watched]
        self.dtypes, self.was_cut_in_quotes = {part.dtype for part in parts}, False
        self._job, self._parts, self._step = job, parts, block_rows(len(choice.used))
        self._faults: dict[int, BadCell | InputError] = {}
        self._is_shared = bool(source.paths)

        buffer = max((part.reader.buffer_bytes(part.request) for part in parts), default=0)
        with job.team.collective_errors():
            if buffer > job.budget.least_work or any(part.reader.is_text for part in parts):
                job.budget.require(buffer, "reading this input")
        joined = max(1, min(job.task_bytes // (2 * BLOCK_TASK_BYTES), text.MOST_CHUNKS))
        self._chunk_bytes = joined * reader.CHUNK_BYTES
        edges = self._edges(cuts_text)
        self._stored = {
            file: sort_store(job, store, Numbering(store.manifest.dropped).kept_before(edges[file]))
            for file, store in enumerate(part.reader for part in parts)
            if isinstance(store, Store) and not skips_points
        }
        with job.team.collective_errors():
            job.run_tasks(self._run, self._tasks(edges), max(joined * BLOCK_TASK_BYTES, buffer))
        # Only the first failing rank is believed: later ones may have started inside quotes.
        self.culprit = job.team.first_rank(bool(self._faults))

    def number_from(self, start: int, id_start: int) -> None:
        """Re-key each block of points or ids by the global number of its first row."""
        self._rename(self.points, [rows for _, _, rows, _ in self.chunks], start)
        for blocks in self.ids:
            self._rename(blocks, [ids for *_, ids in self.chunks], id_start)

    @staticmethod
    def _rename(blocks: SpillDict[int, Any], counts: list[int], start: int) -> None:
        firsts = list(accumulate(counts, initial=start))
        blocks.rename(lambda key: firsts[key // _CHUNK] + key % _CHUNK)

    def raise_fault(self, index: _Index, chunks_before: int) -> None:
        number = min(self._faults)
        fault = self._faults[number]
        if isinstance(fault, BadCell):
            raise fault.named(index.name_cell(chunks_before + number, fault.row, fault.field))
        raise fault

    def _edges(self, cuts_text: bool) -> Ints:
        """Return where each rank's share of each file starts, shaped (files, ranks + 1)."""
        job, sizes = self._job, np.array([part.reader.size for part in self._parts], np.int64)
        if not self._is_shared:
            return sizes[:, None] * (np.arange(job.team.size + 1) > job.team.rank)
        firsts = np.cumsum(sizes) - sizes
        edges = np.clip(
            even_starts(int(sizes.sum()), job.team.size) - firsts[:, None], 0, sizes[:, None]
        )
        is_whole = np.array([part.reader.is_text and not cuts_text for part in self._parts])
        return np.where(is_whole[:, None] & (edges > 0), sizes[:, None], edges)

    def _tasks(self, edges: Ints) -> Iterator[_Task]:
        rank = self._job.team.rank
        for file in np.flatnonzero(edges[:, rank] < edges[:, rank + 1]).tolist():
            part, (start, stop) = self._parts[file], edges[file, rank : rank + 2].tolist()
            try:
                for chunk, load in self._loads(file, start, stop):
                    if self._faults:
                        return
                    self.chunks.append([file if self._is_shared else rank, chunk.start, 0, 0])
                    if load:
                        yield _Task(len(self.chunks) - 1, load)
                    else:
                        self._defer(part, chunk)
            except (BadCell, InputError) as fault:
                offset = fault.offset if isinstance(fault, text.OpenQuote) else start
                self.was_cut_in_quotes = (
                    isinstance(fault, text.OpenQuote) and stop < part.reader.size
                )
                self._faults[len(self.chunks)] = fault
                self.chunks.append([file if self._is_shared else rank, offset, 0, 0])
                return
            self._job.monitor.advance(stop - start if part.reader.is_text else 0)

    def _loads(
        self, file: int, start: int, stop: int
    ) -> Iterator[tuple[Chunk, Callable[[], Batch] | None]]:
        """Yield each chunk with its loader, or with None if it can be read later, when needed."""
        part = self._parts[file]
        if isinstance(part.reader, Store):
            for first, block in self._stored.get(file, ()):
                points = block if part.is_whole else block.take(part.columns, axis=1)
                yield Chunk(first, len(block), list), partial(Batch, points)
            for chunk in part.id_chunks(start, stop):
                yield chunk, lambda chunk=chunk: Batch(None, chunk.load())  # type: ignore[misc]
            return
        can_wait = part.reader.rereads and part.is_points_only
        for chunk in part.chunks(start, stop, self._chunk_bytes):
            yield chunk, None if can_wait else partial(part.load, chunk)

    def _defer(self, part: Part, chunk: Chunk) -> None:
        self.chunks[-1][2] = chunk.rows or 0
        self.points.defer((len(self.chunks) - 1) * _CHUNK, partial(_load_again, part, chunk))

    def _run(self, task: _Task) -> None:
        try:
            points, ids, samples = task.load()
        except (BadCell, InputError) as fault:
            self._faults[task.number] = fault
            return
        key, chunk = task.number * _CHUNK, self.chunks[task.number]
        if points is not None and len(points):
            chunk[2] = len(points)
            self.dtypes.add(points.dtype)
            for row in range(0, len(points), self._step):
                self.points[key + row] = points[row : row + self._step]
        for blocks, values in zip(self.ids, ids, strict=False):
            if len(values):
                blocks[key], chunk[3] = values, len(values)
        for column, cells in zip(self.samples, samples, strict=False):
            column.append((task.number, cells))


def _load_again(part: Part, chunk: Chunk) -> Array:
    """Load a deferred chunk, and check that its file has not changed in the meantime."""
    try:
        points = part.load(chunk).points
    except BadCell as fault:
        column = "" if fault.field is None else f", {part.name_column(fault.field)}"
        raise fault.named(f"{part.reader.label}{column}, row {chunk.start + fault.row}") from None
    finally:
        part.reader.check_unchanged()
    assert points is not None
    return points
