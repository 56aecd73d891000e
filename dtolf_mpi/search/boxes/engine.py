"""The box engine, and its neighbour lists.

Queries and targets are cut into the same boxes. A query first searches its own box, which bounds
its k-distance. If that ball touches no face, its list is final. Otherwise the query visits each box
that the ball reaches, and its list is the best of all their answers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.bounds import squares_to_faces
from dtolf_mpi.kernels.join import OVERSHOOT, join_trees
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import ENTRY_BYTES, NO_NUMBERS, ListSize, NeighbourLists
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.pairs import PairBuffer, room_for
from dtolf_mpi.kernels.search import find_neighbours
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import build_tree
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.boxes import LEAST_ROWS, into_boxes
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.partition.shuffle import Partition, Partitions
from dtolf_mpi.search.boxes.join import join_boxes
from dtolf_mpi.search.collector import Collector
from dtolf_mpi.search.edges import EDGE_BYTES, NO_EDGES, Edges, PendingLists
from dtolf_mpi.search.engine import Engine, Finish, Found, Limit, LocalIndex, Searched
from dtolf_mpi.search.settings import Demand
from dtolf_mpi.spill.spill_dict import SpillDict


@dataclass(frozen=True)
class Boxes(Engine):
    space: Space

    @staticmethod
    def footprint(rows: Dataset, demand: Demand) -> Footprint:
        """A row in a tree, and a halo point beside it: more of those with more columns."""
        if not demand.k:
            return Footprint(60 * rows.columns + 200, LEAST_ROWS, demand.copies)
        in_trees = int(min(1 + rows.columns / 2, 6) * (28 * rows.columns + 100)) + 8 * rows.columns
        row_bytes = in_trees + ENTRY_BYTES * demand.longest + 80 + demand.row_bytes
        return Footprint(row_bytes, max(LEAST_ROWS, 4 * demand.k), demand.copies)

    def index(self, partition: Partition) -> LocalIndex:
        rows = partition.rows.copy()  # the tree reorders them
        tree, runs = build_tree(partition.points, rows, self.space)
        return LocalIndex.of(tree, Members(rows, runs).ascending(), partition)

    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        return find_nearest(index.structure, points, size, squares, index.members)

    def close_pairs(
        self, a: LocalIndex, b: LocalIndex, limit: Limit | Floats
    ) -> Iterator[PairBuffer]:
        found, place = room_for(4096, OVERSHOOT), np.zeros(2, np.int64)
        stack, scanned = np.empty(2 * b.structure.depth + 2, np.int32), np.empty(LANES)
        reaches = np.empty(0) if callable(limit) else np.append(limit, np.zeros(LANES))
        while len(b.copies) and (place[0] < len(a.structure.leaves) or place[1]):
            limits = limit() if callable(limit) else 0.0, reaches
            trees = a.structure, b.structure
            yield found.head(join_trees(*trees, a is b, *limits, stack, scanned, place, found))

    def list_footprint(self, rows: Dataset, demand: Demand) -> Footprint:
        """At worst, every query reaches a face, and its list becomes edges."""
        in_edges = EDGE_BYTES * demand.longest
        return self.footprint(rows, demand._replace(row_bytes=demand.row_bytes + in_edges))

    def find_lists(self, inputs: Sequence[Dataset], demand: Demand, finish: Finish) -> Searched:
        job, footprint = inputs[0].job, self.list_footprint(inputs[0], demand)
        with job.monitor.phase("partition"):
            layout, sides = into_boxes(inputs, footprint)
        search = _ListSearch(self, job, layout, demand)
        with job.monitor.phase("local"):
            job.for_own(layout.partitions, partial(search.local_pass, sides, finish))
        with job.monitor.phase("exchange"):
            visits = Mailbox(job, search.visits())
        with job.monitor.phase("boundary"):
            job.for_own(layout.partitions, partial(search.answer, visits))
            pending, replies = PendingLists(job, search.indexes), Mailbox(job, search.replies())
            job.for_own(layout.partitions, partial(search.merge, replies, pending))
            route = pending.finish(layout.partitions, demand.copies, finish)
        return Searched(search.indexes, layout.partitions, route, sides[0].pile_rows)

    def join(self, inputs: Sequence[Dataset], demand: Demand, collector: Collector) -> None:
        join_boxes(self, self.space, inputs, self.footprint(inputs[0], demand), collector)


class _Unsettled(NamedTuple):
    """The queries of a partition whose balls touch a face."""

    queries: Locations
    copies: Ints
    squares: Floats  # their bounds


class _RemoteQueries(NamedTuple):
    points: Floats
    positions: Ints  # among the unsettled queries of their own partition
    squares: Floats


class _ListSearch:
    """What this rank's partitions hold between the exchanges."""

    def __init__(self, engine: Boxes, job: Job, layout: Layout, demand: Demand) -> None:
        self._engine, self._job, self._layout, self._demand = engine, job, layout, demand
        self.indexes: SpillDict[int, LocalIndex] = SpillDict(job.budget)
        self._unsettled: SpillDict[int, _Unsettled] = SpillDict(job.budget)
        self._local_edges: SpillDict[int, Edges] = SpillDict(job.budget)
        self._answers: SpillDict[tuple[int, int], Edges] = SpillDict(job.budget)

    def local_pass(self, sides: list[Partitions], finish: Finish, number: int) -> None:
        indexes = [self._engine.index(side.load(number)) for side in sides]
        queries, targets, size = indexes[0], indexes[-1], self._demand.size
        squares, to_faces = np.full((2, len(queries.copies)), self._demand.limit)
        if queries is targets:
            lists, _ = find_neighbours(targets.structure, size, squares, targets.members)
        else:
            lists = self._engine.nearest(targets, queries.structure.points, size, squares)
        squares_to_faces(queries.structure, *self._layout.box(number, self._engine.space), to_faces)
        # A target exactly on the ball would tie, so touching a face is enough to be unsettled.
        settled, unsettled = np.flatnonzero(to_faces > squares), np.flatnonzero(to_faces <= squares)
        self.indexes[number] = targets
        self._local_edges[number] = Edges.of(lists.take(unsettled)).with_ids(targets, number)
        locations, copies = queries.locations, queries.copies
        waiting = locations.take(unsettled), copies[unsettled], squares[unsettled]
        self._unsettled[number] = _Unsettled(*waiting)
        finish(
            Found(number, locations, copies, settled, lists, squares, targets.targets, NO_NUMBERS)
        )
        self._job.monitor.count_all(sum((each.counts() for each in indexes), Counter(partitions=1)))

    def visits(self) -> Iterator[tuple[int, int, _RemoteQueries]]:
        for home, ((points, _), _, squares) in self._unsettled.items():
            for host, chosen in self._layout.within_reach(
                points, points, squares, self._engine.space
            ):
                if host != home:
                    self._job.monitor.count("sent", len(chosen))
                    yield host, home, _RemoteQueries(points[chosen], chosen, squares[chosen])

    def answer(self, visits: Mailbox[_RemoteQueries], number: int) -> None:
        index = self.indexes[number]
        for home, (points, positions, squares) in visits.take(number):
            edges = Edges.of(self._engine.nearest(index, points, self._demand.size, squares))
            edges = edges._replace(queries=positions[edges.queries])
            self._answers[home, number] = edges.with_ids(index, number)

    def replies(self) -> Iterator[tuple[int, int, Edges]]:
        return ((home, host, edges) for (home, host), edges in self._answers.drain())

    def merge(self, replies: Mailbox[Edges], pending: PendingLists, number: int) -> None:
        (queries, copies, bounds), longest = self._unsettled.pop(number), self._demand.longest
        heaps = np.repeat(bounds[:, None], self._demand.k, axis=1)
        edges = self._local_edges.pop(number).merged(NO_EDGES, heaps, longest)
        for _, more in replies.take(number):
            edges = more.merged(edges, heaps, longest)
        pending.add(number, queries, copies, edges, heaps[:, 0].copy())
