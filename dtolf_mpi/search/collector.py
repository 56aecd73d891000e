"""What a join does with the close pairs of locations that it finds.

The engines know only `Collector` and `Listing`. Here they also become pairs of rows, which are kept
as a top list or in sorted runs. In `pairs/`, others become groups or each row's partner.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.kernels.pairs import PairBuffer, list_row_pairs, room_for
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.ordering import SortedRuns
from dtolf_mpi.parallel.top import TopK
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.search.blocks.schedule import for_block_pairs
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.spill.spill_dict import SpillRef

PAIR = np.dtype([("square", "f8"), ("row_a", "i8"), ("row_b", "i8")])
RUN_PAIRS = 2**20
BYTES_A_PAIR = 200  # the peak for one pair, while lists are merged and sorted

R = TypeVar("R")


def rows_needed(top: int | None, distinct: bool) -> int:
    """How many of a location's first rows can be in a listed pair."""
    return 1 if distinct else top + 1 if top else NO_ROW


def pairs_held(job: Job, top: int | None) -> int:
    """How many pairs are sorted at once."""
    # A group of --by may have only one thread's share of the budget.
    size = job.budget.work // 16 if job.whole else job.budget.room
    return top or min(RUN_PAIRS, max(size // BYTES_A_PAIR, 2**15))


def row_offsets(inputs: Sequence[Dataset]) -> list[int]:
    """Return each input's first row number: a second input is numbered after the first."""
    return [number * inputs[0].total_rows for number in range(len(inputs))]


def side_numbers(sides: Sequence[object]) -> list[int | None]:
    """For `Listing.add_copies`."""
    return [None] if len(sides) == 1 else [0, 1]


class Collector(ABC):
    """One rank's part of the result of a join. Threads may share it."""

    top: int | None = None
    rows_needed = 1  # of each location that travels on from its own partition
    copies_sent = 1  # of a pile, by each rank

    def __init__(self, job: Job, limit: float) -> None:
        self.job, self._limit = job, limit
        self._piles: list[tuple[Ints, PileRows, int]] = []

    @abstractmethod
    def listing_for(self, keep: Keep[Any]) -> "Listing": ...

    @abstractmethod
    def keep(self, found: Any, /) -> None:
        """Take what a listing hands on, which must be plain data that a checkpoint can hold."""

    @property
    def cutoff(self) -> tuple[float, int, int]:
        """Only a pair that sorts before this one is listed."""
        return self._limit, NO_ROW, NO_ROW

    @property
    def limit(self) -> float:
        """No listed pair has a larger square. An equal one may still win on its rows."""
        return self.cutoff[0]

    @property
    def listing(self) -> "Listing":
        """A `Listing` that adds pairs directly, for work that is not checkpointed."""
        return self.listing_for(self.keep)

    def lower_limit(self, limit: float) -> None:
        self._limit = min(self._limit, limit)

    def sync_threshold(self) -> None:  # noqa: B027
        """Collective. Adopt the cutoff of all ranks' top list so far, if there is one."""

    def run(self, task: str, work: Callable[["Listing"], R]) -> R:
        """Do a piece of the search, or take what it found from the checkpoint."""
        return self.job.checkpoint.run(task, lambda keep: work(self.listing_for(keep)), self.keep)

    def run_block_pairs(
        self, task: str, sides: Sequence[list[SpillRef[R]]], join: Callable[[R, R, "Listing"], None]
    ) -> None:
        """Collective. Join each pair of blocks once: within one input, or across two."""
        others = sides[1] if len(sides) == 2 else None

        def compare(own: SpillRef[R], other: SpillRef[R]) -> None:
            def work(listing: Listing) -> None:
                a = own.get()
                join(a, a if own is other else other.get(), listing)

            # Sort the task's name, since a resumed run may meet the two blocks in either order.
            keys = sorted([own.key, other.key]) if others is None else [own.key, other.key]
            self.run(f"{task}-{keys[0]}-{keys[1]}", work)

        for_block_pairs(self.job, sides[0], compare, others, between_steps=self.sync_threshold)

    def add_piles(self, pile_rows: PileRows, first_row: int) -> None:
        """Collective. Note the piles of an input whose rows are numbered from `first_row`."""
        if pile_rows.piles and not self.top:
            firsts = np.full(pile_rows.piles, NO_ROW)
            with self.job.team.collective_errors():
                for rows, piles in pile_rows.scan():
                    np.minimum.at(firsts, piles, rows + first_row)
            self._piles.append((self.job.team.reduce(firsts, "MIN"), pile_rows, first_row))

    @property
    def pile_firsts(self) -> Ints:
        """The first row of each pile, which always travels."""
        return np.concatenate([NO_INTS, *(firsts for firsts, _, _ in self._piles)])

    def pile_copies(self) -> Iterator[tuple[Ints, Ints]]:
        """This rank's rows in piles, which a listing may not have seen, and the first of each."""
        for firsts, pile_rows, first_row in self._piles:
            yield from ((rows + first_row, firsts[piles]) for rows, piles in pile_rows.scan())


@dataclass
class Listing(ABC):
    """Turns pairs of locations into what its collector keeps."""

    collector: Collector
    keep: Keep[Any]

    @abstractmethod
    def add_copies(self, members: Members, side: int | None) -> None:
        """Each location comes here once. `side` is None if there is only one input."""

    @abstractmethod
    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        """`a` and `b` are the ascending members of the pairs' two sides."""

    def add_close_pairs(self, search: LocalSearch, a: LocalIndex, b: LocalIndex) -> None:
        """With two inputs, `a` is of the first."""
        for found in search.close_pairs(a, b, lambda: self.collector.limit):
            self.add(found, a.members, b.members)

    def add_box(self, search: LocalSearch, sides: list[LocalIndex]) -> list[LocalIndex]:
        """Add all that lies within one box. Returns its sides as other boxes must see them."""
        for index, side in zip(sides, side_numbers(sides), strict=True):
            self.add_copies(index.members, side)
        self.add_close_pairs(search, sides[0], sides[-1])
        return sides


class PairCollector(Collector):
    """One rank's first `top` pairs of rows within a limit, or all of them."""

    def __init__(
        self, job: Job, top: int | None, limit: float, distinct: bool, listed: int | None = None
    ) -> None:
        """Where only so many are `listed`, a further pair is sought only if it ties."""
        super().__init__(job, limit)
        self._listed = listed or NO_ROW
        self.top, self.distinct = top, distinct
        self.rows_needed = self.copies_sent = rows_needed(top, distinct)
        self._best = TopK(top or NO_ROW, PAIR, (limit, NO_ROW, NO_ROW))
        self._all = SortedRuns(job, PAIR, pairs_held(job, top))  # used if there is no top list

    def listing_for(self, keep: Keep[Array]) -> Listing:
        return PairListing(self, keep)

    @property
    def cutoff(self) -> tuple[float, int, int]:
        return min(self._best.threshold, super().cutoff)

    def keep(self, pairs: Array) -> None:
        (self._best if self.top else self._all).keep(pairs)

    def sync_threshold(self) -> None:
        if self.top and len(best := self._best.sync_threshold(self.job)) >= self._listed:
            self.lower_limit(float(best["square"][self._listed - 1]))

    def finish(self) -> tuple[int, Iterator[Array]]:
        """Collective, as is iterating. Return the count of pairs and their batches in order.

        Every rank gets every pair.
        """
        if self.top:
            merged = self._best.sync_threshold(self.job)
            return len(merged), iter([merged])
        return self._all.merged()


class PairListing(Listing):
    """Hands on the pairs of rows that may be listed."""

    collector: PairCollector

    def add_copies(self, members: Members, side: int | None) -> None:
        """Add the pairs among each location's own copies, at distance 0."""
        if side is None and not self.collector.distinct and members.has_copies:
            repeated = np.flatnonzero(members.sizes > 1)
            self.add(PairBuffer(repeated, repeated, np.zeros(len(repeated)), 0), members, members)

    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        self.collector.job.check_running()
        if self.collector.distinct:
            apart = np.flatnonzero(found.squares > 0)
            a, b = a.take(found.a[apart], 1), b.take(found.b[apart], 1)
            found = PairBuffer(
                np.arange(len(apart)), np.arange(len(apart)), found.squares[apart], 0
            )
        listed, place = room_for(8192), np.zeros(3, np.int64)
        while place[0] < len(found.a):
            if size := list_row_pairs(found, a, b, self.collector.cutoff, place, listed):
                pairs = np.empty(size, PAIR)
                pairs["row_a"], pairs["row_b"], pairs["square"], _ = listed.head(size)
                self.keep(pairs)
