"""Where close locations go: expanded to pairs of rows, and kept as a top list or in sorted runs."""

import threading
from collections.abc import Iterator

import numpy as np

from dtolf_mpi.arrays import Array
from dtolf_mpi.io.runs import Runs
from dtolf_mpi.kernels.found import Found, list_row_pairs, room_for
from dtolf_mpi.parallel.merging import merge_runs
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import best_of, merge_tops
from dtolf_mpi.partition.locations import Members

PAIR = np.dtype([("square", "f8"), ("row_a", "i8"), ("row_b", "i8")])
RUN_PAIRS = 2**20

NO_ROW = 2**63 - 1


def _by_square(pairs: Array) -> Array:
    order = np.argsort(pairs["square"])
    equal = np.diff(pairs["square"][order], prepend=-1, append=-1) == 0
    tied = equal[1:] | equal[:-1]  # sorting on three keys is slow, so only these are
    ties = pairs[order[tied]]
    order[tied] = order[tied][np.lexsort((ties["row_b"], ties["row_a"], ties["square"]))]
    return order


class Collector:
    """One rank's first `top` pairs within a limit, or all of them. Threads may share it.

    Rows of a second input are numbered after those of the first.
    """

    def __init__(self, top: int | None, limit: float, distinct: bool) -> None:
        self.top, self._distinct = top, distinct
        self.cutoff = (limit, NO_ROW, NO_ROW)  # only a pair that sorts before it is listed
        self._held, self._fresh = [np.empty(0, PAIR)], 0
        self._runs = Runs(PAIR)
        self._lock = threading.Lock()

    @property
    def limit(self) -> float:
        """No listed pair has a larger square. An equal one may still win on its rows."""
        return self.cutoff[0]

    @property
    def rows_needed(self) -> int:
        """Of a pile, no row after so many is in a listed pair."""
        return 1 if self._distinct else self.top + 1 if self.top else NO_ROW

    def lower_limit(self, limit: float) -> None:
        self.cutoff = min(self.cutoff, (limit, NO_ROW, NO_ROW))

    def add_copies(self, members: Members) -> None:
        if not self._distinct and len(members.rows) >= len(members.runs):
            piles = np.flatnonzero(members.sizes > 1)
            self.add(Found(piles, piles, np.zeros(len(piles)), 0), members, members)

    def add(self, found: Found, a: Members, b: Members) -> None:
        """Members must be ascending."""
        if self._distinct:
            apart = np.flatnonzero(found.squares > 0)
            a, b = a.take(found.a[apart], 1), b.take(found.b[apart], 1)
            found = Found(np.arange(len(apart)), np.arange(len(apart)), found.squares[apart], 0)
        listed, place = room_for(8192), np.zeros(3, np.int64)
        while place[0] < len(found.a):
            size = list_row_pairs(found, a, b, self.cutoff, place, listed)
            pairs = np.empty(size, PAIR)
            pairs["row_a"], pairs["row_b"], pairs["square"], _ = listed.head(size)
            with self._lock:
                self._held.append(pairs)
                self._fresh += size
                if self._fresh >= (self.top // 2 + 1 if self.top else RUN_PAIRS):
                    self._settle()

    def share(self, team: Team) -> Array:
        """Collective. The top list of all ranks so far, whose cutoff this rank adopts."""
        if not self.top:
            return self._held[0][:0]
        self._settle()
        merged = merge_tops(team, self._held[0], self.top, _by_square)
        self._adopt(merged)
        return merged

    def finish(self, team: Team) -> tuple[int, Iterator[Array]]:
        """Collective, as is iterating. The count of all pairs, and all in order, on every rank."""
        if self.top:
            merged = self.share(team)
            return len(merged), iter([merged])
        self._settle()
        return int(team.reduce(sum(self._runs.sizes))), merge_runs(
            team, self._runs.readers(), _by_square, RUN_PAIRS
        )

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
