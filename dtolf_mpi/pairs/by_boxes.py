"""Closest pairs on box partitions: join each box, share the limit, then join across the faces.

A pair from two boxes has each of its points within the pair's distance of a face. The limit never
falls below a listed pair's square, so such points are kept, and one of them travels to the other.
A point exactly at the limit is kept too, since its pair may win the tie on its rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Box, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.bounds import squares_to_faces, squares_to_one_box
from dtolf_mpi.kernels.found import room_for
from dtolf_mpi.kernels.join import OVERSHOOT, join_trees
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import Tree, build_tree, index_points
from dtolf_mpi.pairs.collector import Collector, Listing, first_rows
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.boxes import LEAST_ROWS, into_boxes, local_task
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.partition.shuffle import Partitions
from dtolf_mpi.spill.spill_dict import SpillDict


class _Indexed(NamedTuple):
    tree: Tree
    members: Members

    @staticmethod
    def of_rows(points: Array, rows: Ints, space: Space) -> "_Indexed":
        tree, runs = build_tree(points, rows, space)
        return _Indexed(tree, Members(rows, runs).ascending())

    @staticmethod
    def of_locations(locations: Locations, space: Space) -> "_Indexed":
        tree, order = index_points(locations.points, space)
        return _Indexed(tree, locations.members.take(order))


def box_footprint(rows: Dataset) -> Footprint:
    """A row in a tree and near a face, and a halo point beside it."""
    return Footprint(60 * rows.columns + 200, LEAST_ROWS)


def join_by_boxes(inputs: Sequence[Dataset], settings: PairSettings, collector: Collector) -> None:
    """Collective. Drains `inputs`: one, or the two whose crossing pairs are wanted.

    Step 5 is the collector's, which reduces the top list between the steps and at the end.
    """
    job, per_rank = inputs[0].job, settings.partitions_per_rank
    footprint = box_footprint(inputs[0])
    with job.monitor.phase("partition"):
        if len(inputs) == 2 and collector.top:
            _limit_from_samples(inputs, settings.metric.space, collector)
        layout, sides = into_boxes(inputs, footprint, collector.rows_needed, per_rank)
    join = _BoxJoin(inputs, layout, sides, settings.metric.space, collector)
    with job.monitor.phase("local"):
        job.for_own(layout.partitions, join.local_pass, sync=collector.sync_threshold)
        collector.sync_threshold()
    with job.monitor.phase("exchange"):
        halo = join.exchange()
    with job.monitor.phase("boundary"):
        job.for_own(layout.partitions, partial(join.boundary_pass, halo))


class _BoxJoin:
    """Steps 2 to 4, for this rank's partitions. Each has a side for each input."""

    def __init__(
        self,
        inputs: Sequence[Dataset],
        layout: Layout,
        sides: list[Partitions],
        space: Space,
        collector: Collector,
    ) -> None:
        self._job, self._layout = inputs[0].job, layout
        self._space, self._collector = space, collector
        self._sides = list(zip(sides, first_rows(inputs), strict=True))
        is_second_smaller = inputs[-1].total_rows < inputs[0].total_rows  # the smaller one moves
        self._moving, self._staying = (-1, 0) if is_second_smaller else (0, -1)
        self._remainders: SpillDict[int, list[Locations]] = SpillDict(self._job.budget)
        self._covers: dict[int, Box] = {}  # of the remainder that stays, where there is any

    def local_pass(self, number: int) -> None:
        work = partial(self._join_and_eliminate, number)
        remainder, counts = self._collector.run(local_task(number), work)
        self._remainders[number] = remainder
        if len(points := remainder[self._staying].points):
            self._covers[number] = _box_of(points)
        self._job.monitor.count_all(counts)

    def exchange(self) -> Mailbox[Locations]:
        """Collective."""
        published = self._job.team.allgather(self._covers)
        covers = {number: box for own in published for number, box in own.items()}
        return Mailbox(self._job, self._travellers(covers, _reach(self._collector)))

    def boundary_pass(self, halo: Mailbox[Locations], number: int) -> None:
        hosts = _Indexed.of_locations(self._remainders.pop(number)[self._staying], self._space)
        for _, parcel in halo.take(number):
            self._job.monitor.count("sent", len(parcel.points))
            _join(_Indexed.of_locations(parcel, self._space), hosts, self._collector.listing)

    def _join_and_eliminate(
        self, number: int, listing: Listing
    ) -> tuple[list[Locations], Counter[str]]:
        indexed, counts = [], Counter(partitions=1)
        for side, first_row in self._sides:
            points, rows, _, left_behind = side.load(number)
            indexed.append(_Indexed.of_rows(points, rows + first_row, self._space))
            locations = len(indexed[-1].members.runs) - 1
            counts.update(rows=len(rows) + left_behind.sum(), locations=locations)
        if len(indexed) == 1:
            listing.add_copies(indexed[0].members)
        _join(indexed[0], indexed[-1], listing)
        box = self._layout.box(number, self._space)
        remainder = [_near_faces(side, box, self._collector) for side in indexed]
        counts.update(eliminated=counts["rows"] - sum(len(side.members.rows) for side in remainder))
        return remainder, counts

    def _travellers(
        self, covers: dict[int, Box], reach: float
    ) -> Iterator[tuple[int, int, Locations]]:
        """The moving side, for each cover within reach. One input visits later partitions only."""
        for home, remainder in self._remainders.items():
            moving = remainder[self._moving]
            if not len(moving.points):
                continue
            low, high = _box_of(moving.points)
            hosts = self._layout.within_reach(low[None], high[None], np.array([reach]), self._space)
            for host, _ in hosts:
                is_due = host > home or (host < home and len(remainder) == 2)
                if is_due and host in covers:
                    near = _within(self._space, reach, covers[host], moving.points)
                    if len(near):
                        yield host, home, moving.take(near)


def _reach(collector: Collector) -> float:
    return max(collector.limit, TINY)  # so that every distance that underflows is met


def _join(a: _Indexed, b: _Indexed, listing: Listing) -> None:
    if not len(b.members.rows):
        return
    found, place = room_for(4096, OVERSHOOT), np.zeros(2, np.int64)
    stack, scanned = np.empty(2 * b.tree.depth + 2, np.int32), np.empty(LANES)
    while place[0] < len(a.tree.leaves) or place[1]:
        reach = _reach(listing.collector)
        pairs = found.head(join_trees(a.tree, b.tree, a is b, reach, stack, scanned, place, found))
        pairs.refuse_underflow(a.tree.coordinates.T, b.tree.coordinates.T)
        listing.add(pairs, a.members, b.members)


def _near_faces(side: _Indexed, box: Box, collector: Collector) -> Locations:
    to_faces = np.empty(len(side.members.runs) - 1)
    squares_to_faces(side.tree, *box, to_faces)
    near = np.flatnonzero(to_faces <= _reach(collector))
    return Locations(side.tree.coordinates.T[near], side.members.take(near, collector.rows_needed))


def _box_of(points: Floats) -> Box:
    return points.min(axis=0), points.max(axis=0)


def _within(space: Space, reach: float, box: Box, points: Floats) -> Ints:
    squares = np.empty(len(points))
    squares_to_one_box(space, np.ascontiguousarray(points), *box, squares)
    return np.flatnonzero(squares <= reach)


def _limit_from_samples(inputs: Sequence[Dataset], space: Space, collector: Collector) -> None:
    """Collective. Two inputs may share no box, and the local pass would then give no limit."""
    job, sides = inputs[0].job, []
    trial = Collector(job, collector.top, collector.limit, distinct=True)
    for number, rows in enumerate(inputs):
        sample = rows.sample(4096, 2**19)
        sides.append(_Indexed.of_rows(sample, np.arange(len(sample)) + number * 2**32, space))
    with job.team.collective_errors():
        _join(sides[0], sides[1], trial.listing)
    trial.sync_threshold()
    collector.lower_limit(trial.limit)
