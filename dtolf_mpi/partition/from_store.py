"""Using a store's partitions in a job. They are small, so each subtree of them becomes one."""

from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.kernels.rows import Cuts
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.partition.shuffle import Partition, Partitions, PileRows
from dtolf_mpi.store.blocks import Store

_MOST_UNEVEN = 1.1  # the largest accepted ratio of a rank's rows to the mean


class StoredBoxes:
    def __init__(self, team: Team, store: Store) -> None:
        self.team, self.store, manifest = team, store, store.manifest
        leaves = np.arange(len(manifest.count))
        self.layout = Layout(Cuts(manifest.cut_column, manifest.cut_value, leaves), manifest.piles)

    def choose_depth(self, count: int, most_rows: int, max_copies_sent: int) -> int | None:
        """Return the least depth with `count` balanced partitions of at most `most_rows` rows each.

        The deepest level need only meet `most_rows`. Returns None if no depth does.
        """
        deepest = self.layout.partitions.bit_length() - 1
        for depth in range(min(deepest, (count - 1).bit_length()), deepest + 1):
            sizes = self._sizes(depth, max_copies_sent)
            loads = np.bincount(np.arange(len(sizes)) % self.team.size, sizes)
            is_even = loads.max() <= _MOST_UNEVEN * sizes.sum() / self.team.size
            if sizes.max() <= most_rows and (is_even or depth == deepest):
                return depth
        return None

    def partitions(self, depth: int, max_copies_sent: int) -> Partitions:
        joined, no_rows = self.layout.partitions >> depth, np.empty(0, np.int64)

        def read(number: int) -> Iterator[tuple[Ints, Array]]:
            return self.store.read_partitions(range(number * joined, (number + 1) * joined))

        def load(number: int) -> Partition:
            piles = Piles(self.layout.piles, max_copies_sent)
            thinned = [(no_rows, self.layout.piles[:0])]
            thinned += (piles.thin(*piece)[:2] for piece in read(number))
            rows, points = map(np.concatenate, zip(*thinned, strict=True))
            return Partition.of(points, rows, piles.first_rows, piles.left_behind)

        def scan_piles() -> Iterator[tuple[Ints, Ints]]:
            piles = Piles(self.layout.piles, max_copies_sent=0)
            with_piles = np.flatnonzero(self.store.manifest.pile_rows)
            own = with_piles[self.team.rank :: self.team.size].tolist()
            return (piles.thin(*piece)[2] for piece in self.store.read_partitions(own))

        pile_rows = PileRows(len(self.layout.piles), scan_piles)
        return Partitions(
            1 << depth, int(self._sizes(depth, max_copies_sent).max()), load, pile_rows
        )

    def _sizes(self, depth: int, max_copies_sent: int) -> Ints:
        """Return the row count of each partition at this depth, without the copies left behind."""
        count, pile_rows = self.store.manifest.count, self.store.manifest.pile_rows
        piles = np.bincount(self.layout.label(self.layout.piles), minlength=len(count))
        kept = np.minimum(pile_rows, piles * min(max_copies_sent, int(pile_rows.max())))
        return (count - pile_rows + kept).reshape(1 << depth, -1).sum(axis=1)
