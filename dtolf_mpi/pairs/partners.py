"""Each row's best partner in a second input: the nearest within a radius, or the first.

Every close pair of locations meets in some task of the join, and each task hands on the best that
it saw. The best of those is then the best of all.
"""

from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Floats, Ints
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.partners import Partners, find_least_rows, find_tree_partners, offer_partners
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.pairs.joining import Join
from dtolf_mpi.pairs.pieces import PIECE_ROWS, Piece, Pieces, ToSpans
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.search.boxes.join import index_locations
from dtolf_mpi.search.collector import Collector, Listing
from dtolf_mpi.search.engine import LocalIndex, LocalSearch

_BYTES_AN_OFFER = 48
_DENSE = 4  # close pairs a location


def find_offers(join: Join, by_row: bool) -> Pieces:
    """Collective. (rows, partners, squares), among which is the best partner of each row."""
    collector = _PartnerCollector(join, by_row)
    join.run(collector)
    with collector.job.monitor.phase("reduce"):
        collector.add_pile_copies()
    return collector.offers


def best_offers(offers: Pieces, starts: Ints, by_row: bool) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Collective, though iterating is not. The best offer to each row that has any, in row order.

    Rank r gets the rows from `starts[r]` on. It drains `offers`.
    """
    job, total = offers.job, int(starts[-1])
    step = max(PIECE_ROWS * total // max(offers.total_rows(), total), 1)
    firsts = range(starts[job.team.rank], starts[job.team.rank + 1], step)
    with job.monitor.phase("reduce"):
        spans = ToSpans(job, firsts, [NO_INTS, NO_INTS, np.empty(0)], offers.drain())
    job.budget.require(spans.largest * _BYTES_AN_OFFER, "so many partners")

    def best_in(first: int) -> tuple[Ints, Ints, Floats]:
        (rows, *offered), best = spans.take(first), Partners.none(min(step, total), by_row)
        offer_partners(best, rows - first, *offered)
        places, partners, squares = best.found()
        return first + places, partners, squares

    return job.imap(best_in, firsts, max(spans.largest, step, 1) * _BYTES_AN_OFFER)


def local_partners(
    search: LocalSearch, a: LocalIndex, b: LocalIndex, reaches: Floats, by_row: bool
) -> Partners:
    """The best partner in `b` of each location of `a`, within a reach that may be negative."""
    best, rows = Partners.none(len(reaches), by_row), b.members.first_rows
    if not len(reaches) or not len(rows):
        return best
    if isinstance(tree := b.structure, Tree):
        least_rows, stack = np.empty(len(tree.child)), np.empty(tree.depth + 2, np.int32)
        if by_row:
            find_least_rows(tree, rows, least_rows)
        padded, scanned = np.append(reaches, np.zeros(LANES)), np.empty(LANES)
        find_tree_partners(a.structure, tree, (rows, least_rows), padded, best, stack, scanned)
        return best
    # A block compares whole tiles. Where many of their pairs are close, the first few rows decide.
    own = np.flatnonzero(reaches >= 0)
    if _offer_close_pairs(search, a, own, b, reaches, best, _DENSE if by_row else np.inf):
        return best
    order, start = np.argsort(rows), 0
    while len(own) and start < len(order):
        targets = part_of(search, b, order[start : (start := 4 * start + 1)])
        _offer_close_pairs(search, a, own, targets, reaches, best, np.inf)
        own = own[best.rows[own] > targets.members.rows[-1]]
    return best


def _offer_close_pairs(
    search: LocalSearch,
    a: LocalIndex,
    own: Ints,
    b: LocalIndex,
    reaches: Floats,
    best: Partners,
    most: float,
) -> bool:
    """For the locations `own` of `a`. Returns false if it gave up, at `most` pairs for each."""
    part = a if len(own) == len(reaches) else part_of(search, a, own)
    rows, left = b.members.first_rows, most * len(own)
    for found in search.close_pairs(part, b, reaches[own]) if len(own) else ():
        found = within(found, found.squares <= reaches[own[found.a]])
        offer_partners(best, own[found.a], rows[found.b], found.squares)
        if (left := left - len(found.a)) < 0:
            return False
    return True


def part_of(search: LocalSearch, index: LocalIndex, chosen: Ints) -> LocalIndex:
    """An index of some locations, by their first rows. A block keeps the order of `chosen`."""
    members = index.members.take(chosen, 1)
    if isinstance(index.structure, Tree):
        return index_locations(search, Locations(index.structure.points[chosen], members))
    return LocalIndex(index.structure.part(chosen), members, members.sizes, index.values[chosen])


def within(found: PairBuffer, is_near: Flags) -> PairBuffer:
    """A filter lets a few farther pairs through."""
    return PairBuffer(found.a[is_near], found.b[is_near], found.squares[is_near], 0)


def for_members(members: Members, places: Ints, *values: Array) -> Piece:
    """From values for some locations to values for all their rows."""
    own = members.take(places)
    return own.rows, *(array.repeat(own.sizes) if own.has_copies else array for array in values)


class _PartnerCollector(Collector):
    rows_needed = 2**62  # all but the copies that a pile leaves behind

    def __init__(self, join: Join, by_row: bool) -> None:
        super().__init__(job := join.inputs[0].job, join.demand.limit)
        self.by_row, self.offers = by_row, Pieces(job)

    def listing_for(self, keep: Keep[Piece]) -> Listing:
        return _PartnerListing(self, keep)

    def keep(self, piece: Piece) -> None:
        self.offers.add(piece)

    def add_pile_copies(self) -> None:
        """Collective. The rows of a pile get the best offer to its first row."""
        if not len(firsts := np.unique(self.pile_firsts)):
            return
        best = Partners.none(len(firsts), self.by_row)
        for rows, partners, squares in self.offers:
            own = np.flatnonzero(np.isin(rows, firsts))
            offer_partners(best, firsts.searchsorted(rows[own]), partners[own], squares[own])
        for offered in self.job.team.allgather(best.found()):
            offer_partners(best, *offered)
        for rows, own_firsts in self.pile_copies():
            piles = firsts.searchsorted(own_firsts)
            piles, rows = piles[has_one := best.rows[piles] < np.inf], rows[has_one]
            self.offers.add((rows, best.rows[piles].astype(np.int64), best.squares[piles]))


class _PartnerListing(Listing):
    collector: _PartnerCollector

    def add_copies(self, members: Members, side: int | None) -> None:
        pass

    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        self.collector.job.check_running()
        locations, places = np.unique(found.a, return_inverse=True)
        best = Partners.none(len(locations), self.collector.by_row)
        offer_partners(best, places, b.rows[b.runs[found.b]], found.squares)
        self.keep(for_members(a, locations, *best.found()[1:]))

    def add_close_pairs(self, search: LocalSearch, a: LocalIndex, b: LocalIndex) -> None:
        reaches = np.full(len(a.copies), self.collector.limit)
        best = local_partners(search, a, b, reaches, self.collector.by_row)
        self.keep(for_members(a.members, *best.found()))
