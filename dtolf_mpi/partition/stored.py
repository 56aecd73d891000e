"""Rows that lie in a store's partitions already. Every public function here is collective."""

from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.io.joined import Input
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.io.store import Store
from dtolf_mpi.kernels.rows import Cuts
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.ordering import to_row_order
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.partition.share import Share, even_starts, sample_rows
from dtolf_mpi.partition.shuffle import Partition, Partitions, PileRows
from dtolf_mpi.spill.spill_dict import SpillDict

_UNEVEN = 1.1  # a rank's rows beside the mean


class Stored:
    """A store's partitions are small. A job joins them into the subtrees at some depth."""

    def __init__(self, team: Team, source: Input, store: Store) -> None:
        self.team, self.store, self._source = team, store, source
        self.total_rows, self.columns, self.dtype = store.rows, store.columns, store.dtype
        self.starts = even_starts(store.rows, team.size)
        manifest = store.manifest
        leaves = np.arange(len(manifest.count))
        self.layout = Layout(Cuts(manifest.cut_column, manifest.cut_value, leaves), manifest.piles)

    def in_row_order(self) -> Share:
        return sort_input(self.team, self._source)

    def fingerprint(self) -> int:
        return self.store.manifest.fingerprint()

    def pieces(self) -> Iterator[tuple[Ints, Array]]:
        """This rank's part, as (rows, values). Iterating is local, and may fail on one rank."""
        return self.store.read_part(self.team.rank, self.team.size)

    def sample(self, most_rows: int, most_values: int) -> Array:
        """Some rows on rank 0. Unlike a share's, they depend on the rank count."""
        wanted = sample_rows(self.columns, most_rows, most_values)
        stride, parts, place = -(-self.total_rows // wanted), [self.layout.piles[:0]], 0
        with self.team.collective_errors():
            for _, block in self.pieces():
                parts.append(block[place::stride].copy())
                place = (place - len(block)) % stride
        return np.concatenate([parts[0], *self.team.gather(np.concatenate(parts))])

    def choose_depth(self, count: int, most_rows: int, travelling: int) -> int | None:
        """The least that gives `count` partitions of `most_rows`, evenly; None if none fits."""
        deepest = self.layout.partitions.bit_length() - 1
        for depth in range(min(deepest, (count - 1).bit_length()), deepest + 1):
            sizes = self._sizes(depth, travelling)
            loads = np.bincount(np.arange(len(sizes)) % self.team.size, sizes)
            is_even = loads.max() <= _UNEVEN * sizes.sum() / self.team.size
            if sizes.max() <= most_rows and (is_even or depth == deepest):
                return depth
        return None

    def partitions(self, depth: int, travelling: int) -> Partitions:
        joined, no_rows = self.layout.partitions >> depth, np.empty(0, np.int64)

        def read(number: int) -> Iterator[tuple[Ints, Array]]:
            return self.store.read_partitions(range(number * joined, (number + 1) * joined))

        def load(number: int) -> Partition:
            piles = Piles(self.layout.piles, travelling)
            thinned = [(no_rows, self.layout.piles[:0])]
            thinned += (piles.thin(*piece)[:2] for piece in read(number))
            rows, points = map(np.concatenate, zip(*thinned, strict=True))
            return Partition.of(points, rows, piles.first_rows, piles.left_behind)

        def scan_piles() -> Iterator[tuple[Ints, Ints]]:
            piles = Piles(self.layout.piles, travelling=0)
            with_piles = np.flatnonzero(self.store.manifest.pile_rows)
            own = with_piles[self.team.rank :: self.team.size].tolist()
            return (piles.thin(*piece)[2] for piece in self.store.read_partitions(own))

        pile_rows = PileRows(len(self.layout.piles), scan_piles)
        return Partitions(1 << depth, int(self._sizes(depth, travelling).max()), load, pile_rows)

    def _sizes(self, depth: int, travelling: int) -> Ints:
        """The rows that `load` keeps."""
        count, pile_rows = self.store.manifest.count, self.store.manifest.pile_rows
        piles = np.bincount(self.layout.label(self.layout.piles), minlength=len(count))
        kept = np.minimum(pile_rows, piles * min(travelling, int(pile_rows.max())))
        return (count - pile_rows + kept).reshape(1 << depth, -1).sum(axis=1)


def sort_input(team: Team, source: Input) -> Share:
    """An input with stores in it, as if it were flat."""
    starts, step = even_starts(source.rows, team.size), block_rows(source.columns)
    blocks: SpillDict[int, Array] = SpillDict(team.budget)
    team.budget.require(source.buffer_bytes, "reading this input")
    with team.monitor.phase("read"):
        empty = np.empty((0, source.columns), source.dtype)
        pieces = source.read_part(team.rank, team.size)
        blocks.update(to_row_order(team, starts, step, empty, pieces))
    return Share(team, blocks, starts, source.columns, source.dtype, source.locate)
