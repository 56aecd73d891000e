"""Closest pairs on box partitions: join each box, share the limit, then join across the faces.

A pair from two boxes has each of its points within the pair's distance of a face. The limit never
falls below a listed pair's square, so such points are kept, and one of them travels to the other.
A point exactly at the limit is kept too, since its pair may win the tie on its rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dtolf_mpi.arrays import Box, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.bounds import squares_to_faces, within_box
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.boxes import into_boxes, local_task
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.shuffle import Partition, Partitions
from dtolf_mpi.search.collector import Collector, Listing, PairCollector, row_offsets
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.spill.spill_dict import SpillDict


def join_boxes(
    trees: LocalSearch,
    space: Space,
    inputs: Sequence[Dataset],
    footprint: Footprint,
    collector: Collector,
) -> None:
    """Collective. Give the collector the close pairs within one input, or between two.

    The collector does step 5: it merges the ranks' top lists between the steps and at the end.
    """
    job = inputs[0].job
    with job.monitor.phase("partition"):
        if len(inputs) == 2 and collector.top:
            _limit_from_samples(trees, inputs, collector)
        layout, sides = into_boxes(inputs, footprint)
        for side, first_row in zip(sides, row_offsets(inputs), strict=True):
            collector.add_piles(side.pile_rows, first_row)
    join = _BoxJoin(trees, inputs, layout, sides, space, collector)
    with job.monitor.phase("local"):
        job.for_own(layout.partitions, join.local_pass, sync=collector.sync_threshold)
        collector.sync_threshold()
    with job.monitor.phase("exchange"):
        halo = join.exchange()
    with job.monitor.phase("boundary"):
        job.for_own(layout.partitions, partial(join.boundary_pass, halo))


class _BoxJoin:
    """Steps 2 to 4, for this rank's partitions. A partition has one *side* for each input."""

    def __init__(
        self,
        trees: LocalSearch,
        inputs: Sequence[Dataset],
        layout: Layout,
        sides: list[Partitions],
        space: Space,
        collector: Collector,
    ) -> None:
        self._trees, self._job, self._layout = trees, inputs[0].job, layout
        self._space, self._collector = space, collector
        self._sides = list(zip(sides, row_offsets(inputs), strict=True))
        is_second_smaller = inputs[-1].total_rows < inputs[0].total_rows  # the smaller one moves
        self._moving, self._staying = (-1, 0) if is_second_smaller else (0, -1)
        self._remainders: SpillDict[int, list[Locations]] = SpillDict(self._job.budget)
        self._covers: dict[int, Box] = {}  # the box of each staying remainder that is not empty

    def local_pass(self, number: int) -> None:
        work = partial(self._join_and_eliminate, number)
        remainder, counts = self._collector.run(local_task(number), work)
        self._remainders[number] = remainder
        if len(points := remainder[self._staying].points):
            self._covers[number] = _box_of(points)
        self._job.monitor.count_all(counts)

    def exchange(self) -> Mailbox[Locations]:
        """Collective. Send each remainder's points to the partitions that may pair with them."""
        published = self._job.team.allgather(self._covers)
        covers = {number: box for own in published for number, box in own.items()}
        return Mailbox(self._job, self._halo_points(covers, self._collector.limit))

    def boundary_pass(self, halo: Mailbox[Locations], number: int) -> None:
        staying = index_locations(self._trees, self._remainders.pop(number)[self._staying])
        for _, parcel in halo.take(number):
            self._job.monitor.count("sent", len(parcel.points))
            moving = index_locations(self._trees, parcel)
            sides = (staying, moving) if self._moving else (moving, staying)
            self._collector.listing.add_close_pairs(self._trees, *sides)

    def _join_and_eliminate(
        self, number: int, listing: Listing
    ) -> tuple[list[Locations], Counter[str]]:
        partitions = (side.load(number).numbered_from(first) for side, first in self._sides)
        indexed = list(map(self._trees.index, partitions))
        counts = sum((index.counts() for index in indexed), Counter(partitions=1))
        indexed = listing.add_box(self._trees, indexed)
        box = self._layout.box(number, self._space)
        remainder = [_near_faces(side, box, self._collector) for side in indexed]
        counts.update(eliminated=counts["rows"] - sum(len(side.members.rows) for side in remainder))
        return remainder, counts

    def _halo_points(
        self, covers: dict[int, Box], reach: float
    ) -> Iterator[tuple[int, int, Locations]]:
        """Yield (host, home, points in reach of its cover). With one input, only later hosts."""
        for home, remainder in self._remainders.items():
            moving = remainder[self._moving]
            if not len(moving.points):
                continue
            low, high = _box_of(moving.points)
            hosts = self._layout.within_reach(low[None], high[None], np.array([reach]), self._space)
            for host, _ in hosts:
                is_due = host > home or (host < home and len(remainder) == 2)
                if is_due and host in covers:
                    near = np.flatnonzero(
                        within_box(self._space, moving.points, covers[host], reach)
                    )
                    if len(near):
                        yield host, home, moving.take(near)


def index_locations(search: LocalSearch, locations: Locations) -> LocalIndex:
    """Index points that are known to be distinct, and keep their members."""
    index = search.index(Partition.of_points(locations.points))
    return index._replace(members=locations.members.take(index.members.rows))


def _near_faces(side: LocalIndex, box: Box, collector: Collector) -> Locations:
    to_faces = np.empty(len(side.copies))
    squares_to_faces(side.structure, *box, to_faces)
    near = np.flatnonzero(to_faces <= collector.limit)
    return Locations(side.structure.points[near], side.members.take(near, collector.rows_needed))


def _box_of(points: Floats) -> Box:
    return points.min(axis=0), points.max(axis=0)


def _limit_from_samples(
    trees: LocalSearch, inputs: Sequence[Dataset], collector: Collector
) -> None:
    """Collective. Set a first limit from samples, since the two inputs may share no box."""
    job = inputs[0].job
    trial = PairCollector(job, collector.top, collector.limit, distinct=True)
    first, second = (Partition.of_points(rows.sample(4096, 2**19)) for rows in inputs)
    with job.team.collective_errors():
        sides = trees.index(first), trees.index(second.numbered_from(len(first.rows)))
        trial.listing.add_close_pairs(trees, *sides)
    trial.sync_threshold()
    collector.lower_limit(trial.limit)
