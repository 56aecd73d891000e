"""TopK-DC: the close pairs among signatures, by dividing on their positions.

Two signatures that differ in at most t positions are equal on one of any t + 1 disjoint bands. So
they are grouped by each band in turn, and a large group is divided again on the positions left. A
pair is reported under the first band that it is equal on, so exactly once.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Ints
from dtolf_mpi.data.signatures import SignatureLayout
from dtolf_mpi.kernels.pairs import room_for
from dtolf_mpi.kernels.words import BandMasks, compare_runs, hash_bands
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.search.collector import Collector, Listing

COMPARISONS_PER_SORT = 200  # grouping one signature costs as much as comparing this many words
_MOST_BANDS = 256
_TRIAL_PAIRS = 2048


class Branch(NamedTuple):
    path: BandMasks
    positions: Ints  # those that no band has used yet, the most often unequal first

    @staticmethod
    def root(fields: SignatureLayout, unequal: Ints) -> "Branch":
        """Sort positions by how often trial pairs differ (`unequal` is a ^ b), for even bands."""
        telling = np.count_nonzero(fields.unpack(unequal), axis=0)
        nothing = np.zeros((1, fields.words), np.int64)
        return Branch(BandMasks(nothing[0], nothing[:0]), np.argsort(-telling, kind="stable"))

    def divide(self, fields: SignatureLayout, most: int) -> list["Branch"]:
        """Return branches that cover all pairs within `most`; none if that takes too many bands."""
        if most >= min(len(self.positions), _MOST_BANDS):
            return []
        bands = [self.positions[band :: most + 1] for band in range(most + 1)]
        masks = fields.masks(bands)
        differ = np.concatenate([self.path.differ, masks])
        return [
            Branch(
                BandMasks(self.path.agree | mask, differ[: len(self.path.differ) + band]),
                np.delete(self.positions, slice(band, None, most + 1)),
            )
            for band, mask in enumerate(masks)
        ]

    def keys(self, words: Ints, items: Ints) -> Ints:
        keys = np.empty(len(items), np.int64)
        hash_bands(words, items, self.path.agree, keys)
        return keys


def work_left(branches: list[Branch], unequal: Ints) -> float:
    """Return the mean number of branches on which a trial pair would still be compared."""
    return sum(float(np.mean(~(unequal & branch.path.agree).any(axis=1))) for branch in branches)


class Pass(NamedTuple):
    """A search for the pairs at a distance d with above < d <= most."""

    fields: SignatureLayout
    root: Branch
    above: int
    most: int
    collector: Collector

    @property
    def name(self) -> str:
        return f"pass-{self.above}-{self.most}"


class BandJoin:
    """One pass over the pairs within a set of signatures, or between two sets."""

    def __init__(self, a: Locations, b: Locations, search: Pass, listing: Listing) -> None:
        self._a, self._b, self._listing = a, b, listing
        self._fields, _, self._above, most, self._collector = search
        self._most = int(min(most, self._collector.limit))
        sides = [a] if a is b else [a, b]
        self._words = np.concatenate([side.points for side in sides])
        self._first_rows = np.concatenate([side.members.first_rows for side in sides])

    def run(self, branch: Branch, items: Ints | None = None) -> None:
        items = np.arange(len(self._words)) if items is None else items
        if self._most <= self._above or not len(items):
            return
        items, runs = self._group(branch, items)
        sizes = runs[:, 2] - runs[:, 0]
        from_a = runs[:, 1] - runs[:, 0]
        pairs = sizes * sizes // 2 if self._a is self._b else from_a * (sizes - from_a)
        large = pairs * self._fields.words > sizes * (self._most + 1) * COMPARISONS_PER_SORT // 2
        branches = branch.divide(self._fields, self._most) if large.any() else []
        if branches and self._pays(branches, items, runs[large], pairs[large]):
            crowded = items[np.repeat(large, sizes)]
            for smaller in branches:
                self.run(smaller, crowded)
            runs = runs[~large]
        self._compare(branch.path, items, runs)

    def _group(self, branch: Branch, items: Ints) -> tuple[Ints, Ints]:
        """Return the items whose band equals a partner's, and runs (start, first of b, stop)."""
        low_bits = (1 << len(self._words).bit_length()) - 1
        keys = np.sort(branch.keys(self._words, items) & ~low_bits | items)  # a's sort before b's
        items = keys & low_bits
        starts = np.flatnonzero(np.concatenate([[True], (keys[1:] ^ keys[:-1]) & ~low_bits != 0]))
        sizes = np.diff(starts, append=len(items))
        from_a = np.add.reduceat(items < len(self._a.points), starts, dtype=np.int64)
        paired = sizes > 1 if self._a is self._b else (from_a > 0) & (from_a < sizes)
        items, sizes = items[np.repeat(paired, sizes)], sizes[paired]
        starts = np.cumsum(sizes) - sizes
        return items, np.column_stack([starts, starts + from_a[paired], starts + sizes])

    def _pays(self, branches: list[Branch], items: Ints, runs: Ints, pairs: Ints) -> bool:
        random = np.random.default_rng(0)
        start, middle, stop = runs[random.choice(len(runs), _TRIAL_PAIRS, p=pairs / pairs.sum())].T
        a = random.integers(start, middle)
        b = random.integers(np.where(middle < stop, middle, start), stop)
        return work_left(branches, self._words[items[a]] ^ self._words[items[b]]) < 0.5

    def _compare(self, path: BandMasks, items: Ints, runs: Ints) -> None:
        words, counts = np.ascontiguousarray(self._words[items].T), np.empty(1024, np.int64)
        found, place = room_for(4096, len(items)), np.zeros(2, np.int64)
        first_b, tops = 0 if self._a is self._b else len(self._a.points), self._fields.tops
        first_rows = self._first_rows[items]
        while place[0] < len(runs):
            most, last_row, _ = min(self._collector.cutoff, (self._most, NO_ROW, NO_ROW))
            wanted = self._above, int(most), last_row
            size = compare_runs(
                words, items, first_rows, runs, tops, path, wanted, counts, place, found
            )
            batch = found.head(size)
            self._listing.add(batch._replace(b=batch.b - first_b), self._a.members, self._b.members)
