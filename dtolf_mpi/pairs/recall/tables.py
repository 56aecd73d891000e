"""Hash tables over the signatures of all rows. Each rank holds those, and takes some tables."""

import threading
from collections.abc import Callable

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.signatures import SignatureLayout
from dtolf_mpi.kernels.collisions import link_collisions, nearest_collisions
from dtolf_mpi.kernels.groups import find_roots, unite_pairs
from dtolf_mpi.kernels.pairs import room_for
from dtolf_mpi.kernels.words import hash_bands
from dtolf_mpi.pairs.recall.chances import Effort, Shape
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.top import TopK, best_of
from dtolf_mpi.search.collector import PAIR

HELD_BYTES, TABLE_BYTES = 24, 48  # a row, beside its signature: on a rank, and for each thread
_TRIAL_TABLES, _WINDOW = 4, 256
_TRIAL, _SEARCH = 1, 2  # streams of random numbers


class Tables:
    """Every method is collective. A second input's rows follow those of the first."""

    def __init__(self, job: Job, words: Ints, shape: Shape, seed: int) -> None:
        self._job, self._words, self._shape, self._seed = job, words, shape, seed
        self._rows, self._shift = np.arange(len(words)), len(words).bit_length()

    def likely_pairs(self, count: int, first_b: int, distinct: bool) -> tuple[Ints, Ints]:
        """Up to `count` different pairs whose signatures are near, from a few tables."""
        rule = _WINDOW, int(distinct), first_b
        best = TopK(count * _TRIAL_TABLES, PAIR, (np.inf, 0, 0))  # each table may find a pair

        def search(rows: Ints) -> None:
            found = room_for(count, count)
            pairs = np.empty(nearest_collisions(self._words, rows, self._shift, rule, found), PAIR)
            pairs["row_a"], pairs["row_b"], pairs["square"], _ = found.head(len(pairs))
            best.keep(best_of([pairs], count))

        self._for_tables(_TRIAL, _TRIAL_TABLES, search)
        pairs = _without_repeats(best.sync_threshold(self._job))[:count]
        return pairs["row_a"].copy(), pairs["row_b"].copy()

    def link(self, effort: Effort, known: tuple[Ints, Ints]) -> Ints:
        """The first row of each row's group, which the `known` pairs and all candidates link."""
        team, links, lock = self._job.team, self._rows.copy(), threading.Lock()
        unite_pairs(*known, links)

        def search(rows: Ints) -> None:
            leaders = np.empty_like(rows)
            size = link_collisions(self._words, rows, self._shift, effort.most, leaders)
            with lock:
                unite_pairs(rows[:size], leaders[:size], links)

        self._for_tables(_SEARCH, effort.tables, search)
        step = 1
        while step < team.size:  # each turn doubles the ranks whose links this one has
            linked = np.flatnonzero(links != self._rows)
            unite_pairs(*self._job.shift((linked, links[linked]), step), links)
            step *= 2
        find_roots(links)
        return links

    def _for_tables(self, stream: int, count: int, search: Callable[[Ints], None]) -> None:
        """Call `search` with the sorted entries of each table."""
        job, bits = self._job, self._shape.bits

        def task(table: int) -> None:
            band = np.random.default_rng([self._seed, stream, table]).permutation(bits)
            (mask,) = SignatureLayout(bits, 1).masks([band[: self._shape.band]])
            entries = np.empty_like(self._rows)
            hash_bands(self._words, self._rows, mask, entries)
            entries &= -1 << self._shift
            entries |= self._rows
            entries.sort()
            search(entries)
            job.monitor.advance()

        own = job.team.own(count)
        with job.monitor.phase("tables", len(own)), job.team.collective_errors():
            job.run_tasks(task, own, TABLE_BYTES * len(self._rows))


def _without_repeats(pairs: Array) -> Array:
    """They must be sorted."""
    is_new = np.ones(len(pairs), np.bool_)
    is_new[1:] = pairs[1:] != pairs[:-1]
    return pairs[is_new]
