"""From text to the rows that ranks start with. Each byte is parsed once, by one rank."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import text_file
from dtolf_mpi.io.fields import TEXT
from dtolf_mpi.io.source import block_rows, common_dtype
from dtolf_mpi.io.text_input import TextIndex, TextInput
from dtolf_mpi.io.text_table import BadRow
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.share import BLOCK_TASK_BYTES, Share, even_starts
from dtolf_mpi.spill.spill_dict import SpillDict

_UNEVEN = 1.25  # a rank's rows beside the mean
_CHUNK = 2**32  # until rows are counted, a block's key is chunk * _CHUNK + its first row there


def read_text(team: Team, source: TextInput) -> tuple[Share, Share | None]:
    """Collective. The points, and the ids if there are any."""
    team.budget.require(BLOCK_TASK_BYTES, "reading this input")
    with team.monitor.phase("read", sum(part.table.size for part in source.parts) // team.size):
        own = _Parser(team, source, cuts_files=True)
        if own.culprit < team.size and team.broadcast(own.was_cut_in_quotes, own.culprit):
            del own
            own = _Parser(team, source, cuts_files=False)
        chunks = team.allgather(np.array(own.chunks, np.int64).reshape(-1, 3))
        index = TextIndex(source, np.concatenate(chunks))
        with team.collective_errors():
            if own.culprit == team.rank:
                own.raise_fault(index, sum(map(len, chunks[: team.rank])))
        starts = np.cumsum([0] + [each[:, 2].sum() for each in chunks])
        dtypes, widths = zip(*team.allgather((own.dtypes, own.id_bytes)), strict=True)
        own.number_from(int(starts[team.rank]))
        dtype = common_dtype(set().union(*dtypes))
        points, ids = Share(team, own.points, starts, source.columns, dtype, index.locate), None
        if source.has_ids:
            ids = Share(team, own.ids, starts, 1, np.dtype(f"S{max(widths)}"), index.locate)
        if np.diff(starts).max() > _UNEVEN * starts[-1] / team.size:  # as from a compressed file
            return _evened(points), _evened(ids) if ids else None
    return points, ids


class _Parser:
    """Collective. Parses this rank's bytes, up to the first fault.

    A fault cannot be named at once: its row is known only when earlier ranks have counted theirs.
    """

    def __init__(self, team: Team, source: TextInput, cuts_files: bool) -> None:
        self.chunks: list[list[int]] = []  # file, offset, rows
        self.points: SpillDict[int, Array] = SpillDict(team.budget)
        self.ids: SpillDict[int, Array] = SpillDict(team.budget)
        self.dtypes, self.was_cut_in_quotes = {source.dtype}, False
        self._team, self._source = team, source
        self._id_sizes, self._faults = {TEXT.itemsize}, dict[int, BadRow | InputError]()
        joined = max(1, min(team.task_bytes // (2 * BLOCK_TASK_BYTES), text_file.MOST_CHUNKS))
        chunks = self._read(cuts_files, joined * text_file.CHUNK_BYTES)
        team.run_tasks(self._parse, chunks, joined * BLOCK_TASK_BYTES)
        self.id_bytes = max(self._id_sizes)
        # Ranks after the first that fails may have started within quotes, so only it is believed.
        self.culprit = int(team.reduce(team.rank if self._faults else team.size, "MIN"))

    def number_from(self, start: int) -> None:
        """Put each block of points or ids under its first row's number."""
        firsts = list(accumulate((rows for *_, rows in self.chunks), initial=start))
        for blocks in (self.points, self.ids):
            blocks.rename(lambda key: firsts[key // _CHUNK] + key % _CHUNK)

    def raise_fault(self, index: TextIndex, chunks_before: int) -> None:
        number = min(self._faults)
        fault = self._faults[number]
        if isinstance(fault, BadRow):
            cell = index.name_cell(chunks_before + number, fault.row, fault.column)
            raise InputError(f"{cell}: {fault.fault}")
        raise fault

    def _read(self, cuts_files: bool, size: int) -> Iterator[tuple[int, bytearray]]:
        for file, low, high in self._source.spans(self._team.rank, self._team.size, cuts_files):
            table = self._source.parts[file].table
            try:
                for offset, data in table.chunks(low, high, size):
                    if self._faults:
                        return
                    self.chunks.append([file, offset, 0])
                    yield len(self.chunks) - 1, data
            except text_file.OpenQuote as error:
                self.was_cut_in_quotes = high < table.size
                self._faults[len(self.chunks)] = BadRow(0, None, "a quote opens and never closes")
                self.chunks.append([file, error.args[0], 0])
                return
            except InputError as error:
                self._faults[len(self.chunks)] = error
                return

    def _parse(self, chunk: tuple[int, bytearray]) -> None:
        number, data = chunk
        try:
            points, ids = self._source.parse(self.chunks[number][0], data)
        except (BadRow, InputError) as error:
            self._faults[number] = error
            return
        self.chunks[number][2], step = len(points), block_rows(self._source.columns)
        self.dtypes.add(points.dtype)
        for row in range(0, len(points), step):
            self.points[number * _CHUNK + row] = points[row : row + step]
            if ids is not None:
                self.ids[number * _CHUNK + row] = ids[row : row + step]
                self._id_sizes.add(ids.itemsize)
        self._team.monitor.advance(len(data))


def _evened(share: Share) -> Share:
    team, starts = share.team, even_starts(share.total_rows, share.team.size)
    blocks: SpillDict[int, Array] = SpillDict(team.budget)

    def packets() -> Iterator[tuple[int, tuple[int, Array]]]:
        for first, block in share.numbered(emptying=True):
            edges = np.clip(starts - first, 0, len(block)).tolist()
            for rank, (low, high) in enumerate(pairwise(edges)):
                if low < high:
                    yield rank, (first + low, block[low:high])

    exchange(team, packets(), lambda packet: blocks.update([packet]))
    return replace(share, blocks=blocks, starts=starts)
