"""Taking pairs by (distance, row_a, row_b) while both rows are free.

The pairs are sorted on disk, and every rank reads them all in that order, so a long chain of
choices costs no more communication than any other pairs. The copies of a location in the second
input are equally far from every row, so they are used in order, and one pair stands for them all.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.pairs import PairBuffer, take_free_pairs
from dtolf_mpi.pairs.capacity import Capacity, least_pairs, possible_pairs
from dtolf_mpi.pairs.joining import Join
from dtolf_mpi.pairs.pieces import Pieces
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.search.collector import (
    BYTES_A_PAIR,
    PAIR,
    Listing,
    PairCollector,
    PairListing,
    pairs_held,
)

_COPY = -1.0  # in place of a square, it marks a first row and a later copy, and sorts them first
_BYTES_A_COPY = 80


def set_memory_aside(datasets: Sequence[Dataset]) -> None:
    """For the pairs that are being sorted, and on every rank a flag for each row."""
    job, rows = datasets[0].job, sum(each.total_rows for each in datasets)
    job.budget.set_aside(pairs_held(job, None) * BYTES_A_PAIR + rows)


def match_one_to_one(join: Join) -> Pieces:
    """Collective. (rows, partners, squares) of the pairs that are taken."""
    job, (a, b) = join.inputs[0].job, join.inputs
    if possible_pairs(join.inputs) > (capacity := Capacity(job, holds_all=False)).pairs:
        least = least_pairs(join.engine, join.inputs, join.demand.limit, copies_count=False)
        capacity.require(least, "at least about ", may_have_top=False)
    collector = _Collector(job, None, join.demand.limit, distinct=False)
    join.run(collector)
    start, stop = a.starts[job.team.rank : job.team.rank + 2]
    taken, is_used = Pieces(job), np.zeros(a.total_rows + b.total_rows, np.bool_)
    with job.monitor.phase("reduce"):
        copies, table = [np.empty(0, PAIR)], None
        for pairs in _in_whole_ties(collector.finish()[1]):
            count = int(np.count_nonzero(pairs["square"] == _COPY))
            if count:
                copies.append(pairs[:count].copy())
                job.budget.require(sum(map(len, copies)) * _BYTES_A_COPY, "so many copies")
            if count == len(pairs):
                continue
            firsts, later_rows, counts = table = table or _table_of(np.concatenate(copies))
            row_a, row_b, squares = (pairs[n][count:].copy() for n in ("row_a", "row_b", "square"))
            places, partners = firsts.searchsorted(row_b), np.full(len(row_a), -1)
            places[firsts[places] != row_b] = len(firsts) - 1
            found = PairBuffer(row_a, row_b, squares, 0)
            take_free_pairs(found, (later_rows, counts), places, is_used, partners)
            own = np.flatnonzero((partners >= 0) & (start <= row_a) & (row_a < stop))
            taken.add((row_a[own], partners[own], squares[own]))
    return taken


def _table_of(copies: Array) -> tuple[Ints, Ints, Ints]:
    """The copies as `take_free_pairs` wants them. The last entry serves all that have none."""
    ends = np.flatnonzero(np.diff(copies["row_a"], append=NO_ROW)) + 1
    firsts = np.append(np.insert(copies["row_a"], ends, copies["row_a"][ends - 1]), NO_ROW)
    later_rows = np.append(np.insert(copies["row_b"], ends, NO_ROW), NO_ROW)
    return firsts, later_rows, np.zeros_like(firsts)


def _in_whole_ties(batches: Iterator[Array]) -> Iterator[Array]:
    """The same pairs, in batches that do not part those of one row at one distance."""
    rest = np.empty(0, PAIR)
    for batch in batches:
        if len(pairs := np.concatenate([rest, batch])):
            square, row, _ = pairs[-1].item()
            ties = (pairs["square"] == square) & (pairs["row_a"] == row) & (square != _COPY)
            done, rest = np.split(pairs, [len(pairs) - np.count_nonzero(ties)])
            yield done
    yield rest


class _Collector(PairCollector):
    def listing_for(self, keep: Keep[Array]) -> Listing:
        return _Listing(self, keep)


class _Listing(PairListing):
    def add_copies(self, members: Members, side: int | None) -> None:
        if side == 1 and members.has_copies:
            copies = np.empty(len(members.rows) - len(members.sizes), PAIR)
            copies["square"], copies["row_b"] = _COPY, np.delete(members.rows, members.runs[:-1])
            copies["row_a"] = members.first_rows.repeat(members.sizes - 1)
            self.keep(copies)

    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        super().add(found._replace(b=np.arange(len(found.b))), a, b.take(found.b, 1))
