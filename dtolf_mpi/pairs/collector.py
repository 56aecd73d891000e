"""Where close locations go: expanded to pairs of rows, and kept as a top list or in sorted runs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array
from dtolf_mpi.blocks.schedule import for_block_pairs
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.found import PairBuffer, list_row_pairs, room_for
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.merging import merge_runs
from dtolf_mpi.parallel.top import best_of, merge_tops
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.spill.runs import Runs
from dtolf_mpi.spill.spill_dict import SpillRef

PAIR = np.dtype([("square", "f8"), ("row_a", "i8"), ("row_b", "i8")])
RUN_PAIRS = 2**20
BYTES_A_PAIR = 200  # while lists are merged and sorted

R = TypeVar("R")


def _by_square(pairs: Array) -> Array:
    order = np.argsort(pairs["square"])
    equal = np.diff(pairs["square"][order], prepend=-1, append=-1) == 0
    tied = equal[1:] | equal[:-1]  # sorting on three keys is slow, so only these are
    ties = pairs[order[tied]]
    order[tied] = order[tied][np.lexsort((ties["row_b"], ties["row_a"], ties["square"]))]
    return order


def pairs_held(job: Job, top: int | None) -> int:
    """How many pairs are sorted at once."""
    return top or min(RUN_PAIRS, max(job.budget.room // BYTES_A_PAIR, 2**15))


def first_rows(inputs: Sequence[Dataset]) -> list[int]:
    """Rows of a second input are numbered after those of the first."""
    return [number * inputs[0].total_rows for number in range(len(inputs))]


class Collector:
    """One rank's first `top` pairs within a limit, or all of them. Threads may share it."""

    def __init__(self, job: Job, top: int | None, limit: float, distinct: bool) -> None:
        self._job, self.top, self.distinct = job, top, distinct
        self._most_held = pairs_held(job, top)
        self.cutoff = (limit, NO_ROW, NO_ROW)  # only a pair that sorts before it is listed
        self._held, self._fresh = [np.empty(0, PAIR)], 0
        self._runs = Runs(job.budget, PAIR)
        self._lock = threading.Lock()

    @property
    def limit(self) -> float:
        """No listed pair has a larger square. An equal one may still win on its rows."""
        return self.cutoff[0]

    @property
    def rows_needed(self) -> int:
        """Of a pile, no row after so many is in a listed pair."""
        return 1 if self.distinct else self.top + 1 if self.top else NO_ROW

    @property
    def listing(self) -> "Listing":
        """For work that no checkpoint saves."""
        return Listing(self, self.keep)

    def lower_limit(self, limit: float) -> None:
        self.cutoff = min(self.cutoff, (limit, NO_ROW, NO_ROW))

    def run(self, task: str, work: Callable[["Listing"], R]) -> R:
        """Do a piece of the search, or take what it found from the checkpoint."""
        return self._job.checkpoint.run(task, lambda keep: work(Listing(self, keep)), self.keep)

    def run_block_pairs(
        self, task: str, sides: Sequence[list[SpillRef[R]]], join: Callable[[R, R, "Listing"], None]
    ) -> None:
        """Collective. Join each pair of one side's blocks once, or each block with the other's."""
        others = sides[1] if len(sides) == 2 else None

        def meet(host: SpillRef[R], guest: SpillRef[R]) -> None:
            def work(listing: Listing) -> None:
                a = host.get()
                join(a, a if host is guest else guest.get(), listing)

            keys = [host.key, guest.key]
            first, second = (
                sorted(keys) if others is None else keys
            )  # where either block may be the remote one
            self.run(f"{task}-{first}-{second}", work)

        for_block_pairs(self._job, sides[0], meet, others, between_steps=self.sync_threshold)

    def keep(self, pairs: Array) -> None:
        with self._lock:
            self._held.append(pairs)
            self._fresh += len(pairs)
            if self._fresh >= (self.top // 2 + 1 if self.top else self._most_held):
                self._settle()

    def sync_threshold(self) -> Array:
        """Collective. The top list of all ranks so far, whose cutoff this rank adopts."""
        if not self.top:
            return self._held[0][:0]
        self._settle()
        merged = merge_tops(self._job, self._held[0], self.top, _by_square)
        self._adopt(merged)
        return merged

    def finish(self) -> tuple[int, Iterator[Array]]:
        """Collective, as is iterating. The count of all pairs, and all in order, on every rank."""
        if self.top:
            merged = self.sync_threshold()
            return len(merged), iter([merged])
        self._settle()
        count = int(self._job.team.reduce(sum(self._runs.sizes)))
        return count, merge_runs(self._job, self._runs.readers(), _by_square, self._most_held)

    def _settle(self) -> None:
        pairs = best_of(self._held, self.top or NO_ROW, _by_square)
        if self.top:
            self._adopt(pairs)
        else:
            self._runs.append(pairs)
        self._held, self._fresh = [pairs if self.top else np.empty(0, PAIR)], 0

    def _adopt(self, best: Array) -> None:
        if len(best) == self.top:
            self.cutoff = min(self.cutoff, best[-1].item())


class Listing(NamedTuple):
    """Turns pairs of locations into the pairs of rows that may be listed, and hands them on."""

    collector: Collector
    keep: Keep[Array]

    def add_copies(self, members: Members) -> None:
        if not self.collector.distinct and len(members.rows) >= len(members.runs):
            piles = np.flatnonzero(members.sizes > 1)
            self.add(PairBuffer(piles, piles, np.zeros(len(piles)), 0), members, members)

    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        """Members must be ascending."""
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
