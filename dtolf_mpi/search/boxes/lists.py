"""Neighbour lists on box partitions.

Queries and targets are cut into the same boxes. A query first searches its own box, which bounds
its k-distance. If that ball touches no face, its list is final. Otherwise the query visits each box
whose targets the ball reaches, and its list is the best of all their answers.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Ints, ranges
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.bounds import squares_to_faces, within_box
from dtolf_mpi.kernels.dense import skip_dense
from dtolf_mpi.kernels.lists import NO_INTS, SKIP, UNBOUNDED, ListSize
from dtolf_mpi.kernels.search import tree_graph
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.boxes import into_boxes
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.shuffle import Partition, Partitions
from dtolf_mpi.search.edges import NO_EDGES, Edges, PendingLists
from dtolf_mpi.search.engine import Engine, Finish, Found, LocalIndex, Searched
from dtolf_mpi.search.settings import Demand
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict

_FIRST_LEAVES = 64  # one in so many

# From some queries and their bounds to each partition that they must visit, with its visitors.
Hosts = Callable[[Floats, Floats], Iterator[tuple[int, Ints]]]


def list_in_boxes(
    trees: Engine, space: Space, inputs: Sequence[Dataset], demand: Demand, finish: Finish
) -> Searched:
    """Collective. As `Engine.find_lists`."""
    job = inputs[0].job
    with job.monitor.phase("partition"):
        layout, sides = into_boxes(inputs, trees.list_footprint(inputs[0], demand))
    search = _ListSearch(trees, space, job, layout, demand)
    with job.monitor.phase("local"):
        job.for_own(layout.partitions, partial(search.local_pass, sides, finish))
    with job.monitor.phase("boundary"):
        extents = _Extents(trees, space, job.team.allgather(search.extents), demand)
        # A query with too few targets in its own box would visit all, so one near box bounds it.
        if job.team.reduce(int(search.has_unbounded)):
            job.for_own(layout.partitions, partial(search.tighten, search.visit(extents.nearest)))
        pending, replies = PendingLists(job, search.indexes), search.visit(extents.in_reach)
        job.for_own(layout.partitions, partial(search.merge, replies, pending))
        route = pending.finish(layout.partitions, demand.copies, finish)
    return Searched(search.indexes, layout.partitions, route, sides[0].pile_rows)


class _Extent(NamedTuple):
    """The tight box of a partition's targets, and how many those are."""

    low: Floats
    high: Floats
    locations: int


class _Extents:
    """Those of all partitions that have targets. Near ones mostly have near numbers."""

    def __init__(
        self, trees: Engine, space: Space, by_rank: list[dict[int, _Extent]], demand: Demand
    ) -> None:
        extents = sorted((item for own in by_rank for item in own.items()), key=lambda n: n[0])
        self._trees, self._space, self._limit = trees, space, demand.limit
        self._numbers = np.array([number for number, _ in extents])
        self._low, self._high, sizes = map(np.array, zip(*(own for _, own in extents), strict=True))
        self._full = np.flatnonzero(sizes >= demand.k)

    def in_reach(self, points: Floats, squares: Floats) -> Iterator[tuple[int, Ints]]:
        """As `Hosts`. A target exactly on a ball would tie, so touching an extent is enough."""
        pending = [(0, len(self._numbers), np.arange(len(points)))]
        while pending:
            start, stop, chosen = pending.pop()
            box = self._low[start:stop].min(axis=0), self._high[start:stop].max(axis=0)
            chosen = chosen[within_box(self._space, points[chosen], box, squares[chosen])]
            if len(chosen) and stop - start == 1:
                yield int(self._numbers[start]), chosen
            elif len(chosen):
                middle = (start + stop) // 2
                pending += [(start, middle, chosen), (middle, stop, chosen)]

    def nearest(self, points: Floats, squares: Floats) -> Iterator[tuple[int, Ints]]:
        """As `Hosts`: for each query with no bound of its own, one box that has k targets."""
        if len(self._full) and len(unbounded := np.flatnonzero(squares == self._limit)):
            centres = (self._low[self._full] + self._high[self._full]) / 2
            index, bounds = (
                self._trees.index(Partition.of_points(centres)),
                np.full(len(unbounded), UNBOUNDED),
            )
            nearest = self._trees.nearest(index, points[unbounded], ListSize(1, 1), bounds).others
            for place, own in group_by(index.members.first_rows[nearest], len(centres)):
                yield int(self._numbers[self._full[place]]), unbounded[own]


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

    def __init__(
        self, trees: Engine, space: Space, job: Job, layout: Layout, demand: Demand
    ) -> None:
        self._trees, self._space, self._job = trees, space, job
        self._layout, self._demand = layout, demand
        self.indexes: SpillDict[int, LocalIndex] = SpillDict(job.budget)
        self.extents: dict[int, _Extent] = {}
        self.has_unbounded = False
        self._unsettled: SpillDict[int, _Unsettled] = SpillDict(job.budget)
        self._local_edges: SpillDict[int, Edges] = SpillDict(job.budget)

    def local_pass(self, sides: list[Partitions], finish: Finish, number: int) -> None:
        indexes = [self._trees.index(side.load(number)) for side in sides]
        queries, targets, size = indexes[0], indexes[-1], self._demand.size
        tree, copies = targets.structure, queries.copies
        to_faces, bounds = np.full((2, len(copies)), self._demand.limit)
        squares_to_faces(queries.structure, *self._layout.box(number, self._space), to_faces)
        edges, waiting, count = [], [], 0
        for squares in self._rounds(tree, queries is targets, bounds):
            if queries is targets:
                lists, _ = tree_graph(tree, size, squares, targets.members)
            else:
                lists = self._trees.nearest(targets, queries.structure.points, size, squares)
            # A target exactly on the ball would tie, so touching a face is enough to be unsettled.
            settled = np.flatnonzero((to_faces > squares) & (squares != SKIP))
            unsettled = np.flatnonzero((to_faces <= squares) & (squares != SKIP))
            own = Edges.of(lists.take(unsettled)).with_ids(targets, number)
            edges.append(own._replace(queries=own.queries + count))
            waiting.append((unsettled, squares[unsettled]))
            count += len(unsettled)
            found = queries.locations, copies, settled, lists, squares, targets.targets
            finish(Found(number, *found, senders=NO_INTS))
        self.indexes[number] = targets
        if tree.locations:
            self.extents[number] = _Extent(tree.low[0].copy(), tree.high[0].copy(), tree.locations)
        if count and tree.locations <= size.k:
            self.has_unbounded = True
        self._local_edges[number] = Edges._make(map(np.concatenate, zip(*edges, strict=True)))
        unsettled, squares = map(np.concatenate, zip(*waiting, strict=True))
        locations = queries.locations.take(unsettled)
        self._unsettled[number] = _Unsettled(locations, copies[unsettled], squares)
        self._job.monitor.count_all(sum((each.counts() for each in indexes), Counter(partitions=1)))

    def _rounds(self, tree: Tree, is_graph: bool, bounds: Floats) -> Iterator[Floats]:
        """The bounds of each search in a partition, with SKIP for the queries that it leaves out.

        Under a floor, the widest leaves go first, since their points are the likeliest to raise it.
        """
        floor = self._demand.floor
        if not (floor and is_graph and tree.locations):
            yield bounds
            return
        widths = (tree.high[tree.leaves] - tree.low[tree.leaves]).max(axis=1)
        widest = tree.leaves[np.argsort(-widths, kind="stable")[: len(widths) // _FIRST_LEAVES + 1]]
        first, squares = (
            ranges(tree.start[widest], tree.stop[widest])[0],
            np.full_like(bounds, SKIP),
        )
        squares[first], bounds[first] = bounds[first], SKIP
        yield squares
        if least := floor.square():
            skip_dense(tree, self._demand.k, least, bounds)
        yield bounds

    def visit(self, hosts: Hosts) -> Mailbox[Edges]:
        """Collective. Send the unsettled queries to their hosts, and return those hosts' lists."""
        job, answers = self._job, SpillDict[tuple[int, int], Edges](self._job.budget)

        def parcels() -> Iterator[tuple[int, int, _RemoteQueries]]:
            for home, ((points, _), _, squares) in self._unsettled.items():
                for host, chosen in hosts(points, squares):
                    if host != home:
                        job.monitor.count("sent", len(chosen))
                        yield host, home, _RemoteQueries(points[chosen], chosen, squares[chosen])

        def answer(number: int) -> None:
            index = None
            for home, (points, positions, squares) in visits.take(number):
                index = index or self.indexes[number]
                edges = Edges.of(self._trees.nearest(index, points, self._demand.size, squares))
                edges = edges._replace(queries=positions[edges.queries])
                answers[home, number] = edges.with_ids(index, number)

        visits = Mailbox(job, parcels())
        job.for_own(self._layout.partitions, answer)
        return Mailbox(job, ((home, host, edges) for (home, host), edges in answers.drain()))

    def tighten(self, replies: Mailbox[Edges], number: int) -> None:
        """Keep only the bounds that the replies give."""
        own = self._unsettled[number]
        _, squares = self._merged(NO_EDGES, own.squares, replies, number)
        self._unsettled[number] = own._replace(squares=squares)

    def merge(self, replies: Mailbox[Edges], pending: PendingLists, number: int) -> None:
        (queries, copies, bounds), local = (
            self._unsettled.pop(number),
            self._local_edges.pop(number),
        )
        pending.add(number, queries, copies, *self._merged(local, bounds, replies, number))

    def _merged(
        self, edges: Edges, bounds: Floats, replies: Mailbox[Edges], number: int
    ) -> tuple[Edges, Floats]:
        heaps, longest = np.repeat(bounds[:, None], self._demand.k, axis=1), self._demand.longest
        edges = edges.merged(NO_EDGES, heaps, longest)
        for _, more in replies.take(number):
            edges = more.merged(edges, heaps, longest)
        return edges, heaps[:, 0].copy()
