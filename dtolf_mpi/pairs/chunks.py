"""Rows in order of (group, row), cut into chunks that fit the budget. Chunks are dealt in turn."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.pairs.pieces import PIECE_ROWS, Pieces
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.spill.spill_dict import SpillDict

_SAMPLED = 32  # for each chunk
_SORTING_BYTES = 64  # a row


class Chunks(NamedTuple):
    """A row's *key* is its group, plus a fraction below one half that never falls with its number.

    So a whole cut lies between two groups, and any other within one.
    """

    cuts: Floats  # ascending: the least key of each chunk but the first
    total_rows: int

    @staticmethod
    def of(groups: Pieces, total_rows: int, size: int) -> "Chunks":
        """Collective. Chunks of about `size` rows. No group is cut that is much smaller."""
        stride, place, own = max(size // _SAMPLED, 1), 0, [np.empty(0)]
        chunks = Chunks(own[0], total_rows)
        for rows, labels in groups:
            own.append(chunks.keys(rows[place::stride], labels[place::stride]))
            place = (place - len(rows)) % stride
        sample = np.sort(np.concatenate(groups.job.team.allgather(np.concatenate(own))))
        places = np.arange(step := size // stride, len(sample), step)
        cuts, starts = sample[places], np.floor(sample[places])
        cuts = np.where(sample[places - step // 2] < starts, starts, cuts)
        # With these too, a chunk's groups and rows fit one integer together.
        span = 2**62 // total_rows
        return Chunks(np.union1d(cuts, np.arange(span, total_rows, span)), total_rows)

    @property
    def chunks(self) -> int:
        return len(self.cuts) + 1

    def keys(self, rows: Ints, groups: Ints | int) -> Floats:
        return groups + rows / (2 * self.total_rows)

    def label(self, rows: Ints, groups: Ints | int) -> Ints:
        return self.cuts.searchsorted(self.keys(rows, groups), "right")

    def followers(self, chunk: int) -> range:
        """The later chunks that may have rows of a group of this one."""
        if chunk == len(self.cuts) or not self.cuts[chunk] % 1:
            return range(0)
        return range(chunk + 1, int(self.cuts.searchsorted(np.ceil(self.cuts[chunk]))) + 1)


def sort_groups(groups: Pieces, total_rows: int) -> tuple[int, Iterator[tuple[Ints, Ints, Ints]]]:
    """Collective, as is iterating. The count of rows, and (groups, rows, sizes) in order.

    Every rank gets every block, and there is at least one. It drains `groups`.
    """
    job, chunks = groups.job, Chunks.of(groups, total_rows, PIECE_ROWS // 2)
    batches = ([chunks.label(*piece), *piece] for piece in groups.drain())
    shuffled = RowShuffle(job, chunks.chunks, [NO_INTS, NO_INTS], batches)
    job.fit_tasks(shuffled.largest * _SORTING_BYTES, "sorting the groups")
    ordered, counts = SpillDict[int, tuple[Ints, Ints, Ints]](job.budget), list[int]()
    ends: list[tuple[int, int]] = []  # the sizes of the groups that may go on in another chunk

    def sort(chunk: int) -> None:
        rows, labels = shuffled.take(chunk)
        least = labels.min(initial=total_rows)
        keys = np.sort((labels - least) * total_rows + rows)
        labels, rows = np.divmod(keys[np.diff(keys, prepend=-1) > 0], total_rows)
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        labels, sizes = labels[starts] + least, np.diff(starts, append=len(rows))
        ordered[chunk] = labels, sizes, rows
        counts.append(len(rows))
        ends.extend({int(labels[end]): int(sizes[end]) for end in (0, -1) if len(rows)}.items())

    job.for_own(chunks.chunks, sort)
    whole_sizes = Counter[int]()
    for label, size in (end for own in job.team.allgather(ends) for end in own):
        whole_sizes[label] += size

    def blocks() -> Iterator[tuple[Ints, Ints, Ints]]:
        for chunk in range(chunks.chunks):
            own = ordered.pop(chunk, (NO_INTS, NO_INTS, NO_INTS))
            labels, here, rows = job.team.broadcast(own, job.team.owner(chunk))
            sizes = here.copy()
            for end in (0, -1) if len(rows) else ():
                sizes[end] = whole_sizes[labels[end]]
            yield labels.repeat(here), rows, sizes.repeat(here)

    return int(job.team.reduce(sum(counts))), blocks()
