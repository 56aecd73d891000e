"""Neighbour lists that are put together from several partitions.

While they grow, lists are edges to location *ids*. An id is the location's first row and then its
partition, so it says where the location lives, and ties sort by it as they do by row.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.words import number_distinct
from dtolf_mpi.kernels.lists import (
    NO_INTS,
    NO_MEMBERS,
    NeighbourLists,
    Rows,
    as_rows,
    shorten_lists,
)
from dtolf_mpi.kernels.tiles import offer_squares
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, Route
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.search.engine import Finish, Found, LocalIndex, Targets
from dtolf_mpi.spill.spill_dict import SpillDict

EDGE_BYTES = 60  # in the copies that joining makes
_PARTITION_BITS, _ROW_BITS = 22, 41


class Edges(NamedTuple):
    """From queries to the targets that may be their neighbours."""

    queries: Ints
    others: Array
    squares: Floats

    @staticmethod
    def of(lists: NeighbourLists) -> "Edges":
        sizes = lists.sizes
        return Edges(np.repeat(np.arange(len(sizes)), sizes), lists.others, lists.squares)

    def with_ids(self, index: LocalIndex, partition: int) -> "Edges":
        """From positions in a partition's index to ids."""
        first_rows = index.members.rows[index.members.runs[self.others]]
        return self._replace(others=first_rows << _PARTITION_BITS | partition)

    @property
    def other_rows(self) -> Ints:
        """The first row of each target, where the edges have ids."""
        return self.others >> _PARTITION_BITS

    def take(self, chosen: Ints) -> "Edges":
        return Edges._make(array.take(chosen) for array in self)

    def within(self, heaps: Floats) -> "Edges":
        """Those that are within the top of their query's heap. An equal square ties, and stays."""
        return self.take(np.flatnonzero(self.squares <= heaps.take(self.queries * heaps.shape[1])))

    def merged(
        self, earlier: "Edges", heaps: Floats, longest: int, members: Rows = NO_MEMBERS
    ) -> "Edges":
        """Offer these to the (query, k) heaps. Returns what is left of them and the earlier ones.

        `members` are those of the targets, unless the edges have ids.
        """
        offer_squares(heaps, self.queries, self.squares)
        edges = joined([earlier, self], heaps)
        if np.bincount(edges.queries).max(initial=0) <= longest:
            return edges
        lists = edges.as_lists(len(heaps), np.int64)
        shorten_lists(lists, as_rows(members), np.empty(longest, np.int64))
        return Edges.of(lists.without_room())

    def as_lists(self, count: int, dtype: type = np.int32) -> NeighbourLists:
        order = np.argsort(self.queries.astype(np.min_scalar_type(count)), kind="stable")
        offsets = np.concatenate([[0], np.cumsum(np.bincount(self.queries, minlength=count))])
        return NeighbourLists(offsets, self.others[order].astype(dtype), self.squares[order])


NO_EDGES = Edges(NO_INTS, NO_INTS, np.empty(0))


def joined(parts: Iterable[Edges], heaps: Floats) -> Edges:
    """The edges of all parts that are still within the heaps."""
    kept = (part.within(heaps) for part in parts)
    return Edges._make(map(np.concatenate, zip(*kept, strict=True)))


class PendingLists:
    """Final edges, which wait for their targets' rows and values."""

    def __init__(self, job: Job, indexes: Mapping[int, LocalIndex]) -> None:
        self._job, self._indexes = job, indexes
        self._waiting: SpillDict[int, Found] = SpillDict(job.budget)
        self._wanted: SpillDict[int, tuple[Ints, Ints]] = SpillDict(job.budget)

    def add(
        self, partition: int, queries: Locations, copies: Ints, edges: Edges, squares: Floats
    ) -> None:
        """Not collective. Targets are numbered as they will arrive: by partition, then by row."""
        numbers, firsts = number_distinct(edges.others[:, None])
        ids = edges.others[firsts]
        keys = (ids & (1 << _PARTITION_BITS) - 1) << _ROW_BITS | ids >> _PARTITION_BITS
        keys, places = np.unique(keys, return_inverse=True)
        lists = edges._replace(others=places[numbers]).as_lists(len(copies))
        senders, chosen = keys >> _ROW_BITS, np.arange(len(copies))
        none = Targets(Members.of_sizes(NO_INTS, NO_INTS), NO_INTS, np.empty((0, 0)))
        found = Found(partition, queries, copies, chosen, lists, squares, none, senders)
        self._waiting[partition] = found
        self._wanted[partition] = senders, keys & (1 << _ROW_BITS) - 1

    def finish(self, partitions: int, most_rows: int, finish: Finish) -> Route:
        """Collective. Fetch the targets, each with its first `most_rows`, and hand all on."""
        route = self._route()
        arrivals = route.carry_parts(
            lambda home: self._indexes[home].targets,
            lambda targets, chosen: targets.take(chosen, most_rows),
        )

        def complete(number: int) -> None:
            found = self._waiting.pop(number)
            if parts := [targets for _, targets in arrivals.take(number)]:
                found = found._replace(targets=concatenated(parts))
            finish(found)

        self._job.for_own(partitions, complete)
        return route

    def _route(self) -> Route:
        """Collective. Each partition asks the homes of its targets for them, by first row."""

        def requests() -> Iterator[tuple[int, int, Ints]]:
            for number, (senders, rows) in self._wanted.drain():
                homes, starts = np.unique(senders, return_index=True)
                for home, own in zip(homes.tolist(), np.split(rows, starts)[1:], strict=True):
                    yield home, number, own

        route, asked = Route(self._job), Mailbox(self._job, requests())

        def answer(home: int) -> None:
            if not (requests := list(asked.take(home))):
                return
            first_rows = self._indexes[home].members.first_rows
            wanted = np.flatnonzero(np.isin(first_rows, np.concatenate([r for _, r in requests])))
            order = wanted[np.argsort(first_rows[wanted])]
            for host, rows in requests:
                route.add(home, host, order[first_rows[order].searchsorted(rows)])

        with self._job.team.collective_errors():
            self._job.run_tasks(answer, self._indexes)
        return route


def concatenated(parts: list[Targets]) -> Targets:
    members, copies, values = zip(*parts, strict=True)
    rows, sizes = [each.rows for each in members], [each.sizes for each in members]
    members = Members.of_sizes(np.concatenate(rows), np.concatenate(sizes))
    return Targets(members, np.concatenate(copies), np.concatenate(values))
