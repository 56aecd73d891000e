"""Closest pairs on box partitions: join each box, share the limit, then join across the faces.

A pair from two boxes has each of its points within the pair's distance of a face. The limit never
falls below a listed pair's square, so such points are kept, and one of them travels to the other.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.meeting import refuse_underflow
from dtolf_mpi.kernels.bounds import squares_to_faces, squares_to_one_box
from dtolf_mpi.kernels.found import room_for
from dtolf_mpi.kernels.join import OVERSHOOT, join_trees
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import Tree, build_tree, index_points
from dtolf_mpi.pairs.collector import Collector, Listing
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.parallel.route import Post
from dtolf_mpi.partition.boxes import LEAST_ROWS, into_boxes, local_task
from dtolf_mpi.partition.layout import Box, Layout
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.shuffle import Footprint
from dtolf_mpi.spill.shelf import Shelf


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


def box_footprint(rows: Rows) -> Footprint:
    """A row in a tree and near a face, and a guest beside it."""
    return Footprint(60 * rows.columns + 200, LEAST_ROWS)


def join_by_boxes(inputs: Sequence[Rows], settings: PairSettings, collector: Collector) -> None:
    """Collective. Empties `inputs`: one, or the two whose crossing pairs are wanted."""
    team, space, per_rank = inputs[0].team, settings.space, settings.partitions_per_rank
    remainders: Shelf[int, list[Locations]] = Shelf(team.budget)
    moving = int(inputs[-1].total_rows < inputs[0].total_rows)  # the smaller input
    tight_boxes = {}
    with team.monitor.phase("partition"):
        if len(inputs) == 2 and collector.top:
            _limit_from_samples(inputs, space, collector)
        layout, sides = into_boxes(
            inputs, box_footprint(inputs[0]), collector.rows_needed, per_rank
        )

    def local_pass(number: int, listing: Listing) -> tuple[list[Locations], Counter[str]]:
        indexed, counts = [], Counter(partitions=1)
        for side, first_row in zip(sides, (0, inputs[0].total_rows), strict=False):
            points, rows, _, left_behind = side.load(number)
            indexed.append(_Indexed.of_rows(points, rows + first_row, space))
            counts.update(
                rows=len(rows) + left_behind.sum(), locations=len(indexed[-1].members.runs) - 1
            )
        if len(sides) == 1:
            listing.add_copies(indexed[0].members)
        _join(indexed[0], indexed[-1], listing)
        near = [_near_faces(side, layout.box(number, space), collector) for side in indexed]
        counts.update(eliminated=counts["rows"] - sum(len(side.members.rows) for side in near))
        return near, counts

    def local_or_resumed(number: int) -> None:
        near, counts = collector.run(local_task(number), partial(local_pass, number))
        remainders[number], tight_boxes[number] = near, _box_of(near[moving - 1].points)
        team.monitor.count_all(counts)

    def boundary_pass(number: int) -> None:
        staying = _Indexed.of_locations(remainders.pop(number)[moving - 1], space)
        for _, parcel in guests.take(number):
            team.monitor.count("sent", len(parcel.points))
            _join(_Indexed.of_locations(parcel, space), staying, Listing(collector, collector.keep))

    with team.monitor.phase("local"):
        team.for_own(layout.partitions, local_or_resumed, share=collector.share)
        collector.share()
    with team.monitor.phase("exchange"):
        boxes = {n: box for own in team.gather_everywhere(tight_boxes) for n, box in own.items()}
        guests = Post(
            team, _travellers(layout, remainders, boxes, moving, space, _reach(collector))
        )
    with team.monitor.phase("boundary"):
        team.for_own(layout.partitions, boundary_pass)


def _reach(collector: Collector) -> float:
    return max(collector.limit, TINY)  # so that every distance that underflows is met


def _join(a: _Indexed, b: _Indexed, listing: Listing) -> None:
    if not len(b.members.rows):
        return
    found, place = room_for(4096, OVERSHOOT), np.zeros(2, np.int64)
    stack, scanned = np.empty(2 * b.tree.depth + 2, np.int32), np.empty(LANES)
    while place[0] < len(a.tree.leaves) or place[1]:
        size = join_trees(
            a.tree, b.tree, a is b, _reach(listing.collector), stack, scanned, place, found
        )
        refuse_underflow(a.tree.coordinates.T, b.tree.coordinates.T, found.head(size))
        listing.add(found.head(size), a.members, b.members)


def _near_faces(side: _Indexed, box: Box, collector: Collector) -> Locations:
    to_faces = np.empty(len(side.members.runs) - 1)
    squares_to_faces(side.tree, *box, to_faces)
    near = np.flatnonzero(to_faces <= _reach(collector))
    return Locations(side.tree.coordinates.T[near], side.members.take(near, collector.rows_needed))


def _travellers(
    layout: Layout,
    remainders: Mapping[int, list[Locations]],
    boxes: Mapping[int, Box],
    moving: int,
    space: Space,
    reach: float,
) -> Iterator[tuple[int, int, Locations]]:
    """The `moving` side, for each partition whose other side has its tight box within reach.

    Within one input, only later partitions are visited.
    """
    for home in remainders:
        sides = remainders[home]
        points = sides[moving].points
        low, high = _box_of(points)
        for host, _ in layout.within_reach(
            low[None], high[None], np.full(min(len(points), 1), reach), space
        ):
            is_due = host > home or (host < home and len(sides) == 2)
            if (
                is_due
                and boxes[host][0][0] < np.inf
                and len(near := _within(space, reach, boxes[host], points))
            ):
                yield host, home, sides[moving].take(near)


def _box_of(points: Floats) -> Box:
    return points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)


def _within(space: Space, reach: float, box: Box, points: Floats) -> Ints:
    squares = np.empty(len(points))
    squares_to_one_box(space, np.ascontiguousarray(points), *box, squares)
    return np.flatnonzero(squares <= reach)


def _limit_from_samples(inputs: Sequence[Rows], space: Space, collector: Collector) -> None:
    """Collective. Two inputs may share no box, and the local pass would then give no limit."""
    team, sides = inputs[0].team, []
    trial = Collector(team, collector.top, collector.limit, distinct=True)
    for number, rows in enumerate(inputs):
        sample = rows.sample(max(16, min(4096, 2**19 // rows.columns)))
        sides.append(_Indexed.of_rows(sample, np.arange(len(sample)) + number * 2**32, space))
    with team.agreeing():
        _join(sides[0], sides[1], Listing(trial, trial.keep))
    trial.share()
    collector.lower_limit(trial.limit)
