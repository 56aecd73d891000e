"""Closest pairs on box partitions: join each box, share the limit, then join across the faces.

A pair from two boxes has each of its points within the pair's distance of a face. The limit never
falls below a listed pair's square, so such points are kept, and one of them travels to the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.blocks.meeting import refuse_underflow
from dtolf_mpi.kernels.bounds import squares_to_faces
from dtolf_mpi.kernels.found import room_for
from dtolf_mpi.kernels.join import OVERSHOOT, join_trees
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.search import TINY
from dtolf_mpi.kernels.tree import Tree, build_tree, index_points, padded
from dtolf_mpi.pairs.collector import Collector
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import choose_layout, partitions_per_rank
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.partition.share import Share, as_floats
from dtolf_mpi.partition.shuffle import Partition, shuffle
from dtolf_mpi.partition.vectors import Box


class _Indexed(NamedTuple):
    tree: Tree
    members: Members

    @staticmethod
    def of_rows(coordinates: Floats, rows: Ints) -> "_Indexed":
        tree, runs = build_tree(coordinates, rows)
        return _Indexed(tree, Members(rows, runs).ascending())

    @staticmethod
    def of_locations(locations: Locations) -> "_Indexed":
        tree, order = index_points(locations.points)
        return _Indexed(tree, locations.members.take(order))


def join_by_boxes(shares: Sequence[Share], per_rank: int | None, collector: Collector) -> None:
    """Collective. Empties `shares`: one input, or the two whose crossing pairs are wanted."""
    team = shares[0].team
    with team.monitor.phase("partition"):
        if len(shares) == 2 and collector.top:
            _limit_from_samples(shares, collector)
        layout = choose_layout(shares, per_rank or partitions_per_rank(shares))
        inputs = [shuffle(share, layout, collector.rows_needed)[0] for share in shares]
    waiting = dict(enumerate(zip(*inputs, strict=True)))
    del inputs

    def local_pass(slot: int) -> list[Locations]:
        partitions = waiting.pop(slot)
        partitions[-1].rows += shares[0].total_rows * (len(shares) - 1)
        sides = [
            _Indexed.of_rows(partition.coordinates, partition.rows) for partition in partitions
        ]
        if len(sides) == 1:
            collector.add_copies(sides[0].members)
        _join(sides[0], sides[-1], collector)
        team.monitor.count("partitions", 1)
        team.monitor.advance()
        return [_near_faces(team, *pair, collector) for pair in zip(sides, partitions, strict=True)]

    with team.monitor.phase("local", layout.per_rank):
        remainders = team.map_sharing_early(
            local_pass, layout.per_rank, lambda: collector.share(team)
        )
        collector.share(team)
    with team.monitor.phase("exchange"):
        moving = int(shares[-1].total_rows < shares[0].total_rows)  # the smaller input
        guests = _exchange(team, remainders, moving, _reach(collector))

    def boundary_pass(sides: list[Locations], guests: Locations) -> None:
        _join(_Indexed.of_locations(guests), _Indexed.of_locations(sides[moving - 1]), collector)

    with team.monitor.phase("boundary"), team.agreeing():
        team.map(boundary_pass, remainders, guests)


def _reach(collector: Collector) -> float:
    return max(collector.limit, TINY)  # so that every distance that underflows is met


def _join(a: _Indexed, b: _Indexed, collector: Collector) -> None:
    if not len(b.members.rows):
        return
    found, place = room_for(4096, OVERSHOOT), np.zeros(2, np.int64)
    stack, scanned = np.empty(2 * b.tree.depth + 2, np.int32), np.empty(LANES)
    while place[0] < len(a.tree.leaves) or place[1]:
        size = join_trees(a.tree, b.tree, a is b, _reach(collector), stack, scanned, place, found)
        refuse_underflow(a.tree.coordinates.T, b.tree.coordinates.T, found.head(size))
        collector.add(found.head(size), a.members, b.members)


def _near_faces(
    team: Team, side: _Indexed, partition: Partition, collector: Collector
) -> Locations:
    to_faces = np.empty(len(side.members.runs) - 1)
    squares_to_faces(side.tree, partition.low, partition.high, to_faces)
    near = np.flatnonzero(to_faces <= _reach(collector))
    members = side.members.take(near, collector.rows_needed)
    rows = len(partition.rows) + partition.left_behind.sum()
    team.monitor.count("rows", rows)
    team.monitor.count("locations", len(to_faces))
    team.monitor.count("eliminated", rows - len(members.rows))
    return Locations(side.tree.coordinates.T[near], members)


def _exchange(
    team: Team, remainders: list[list[Locations]], moving: int, reach: float
) -> list[Locations]:
    """Collective. Send the `moving` side to each partition whose other side is within reach.

    Partitions publish the tight box of that side. Within one input, only later ones are visited.
    """
    slots, staying = len(remainders), [sides[moving - 1].points for sides in remainders]
    boxes = np.concatenate(team.gather_everywhere([_box_of(points) for points in staying]))
    lows, highs = boxes[:, 0], boxes[:, 1]
    travellers, hosts = [remainders[0][moving].take(np.empty(0, np.int64))], [np.empty(0, np.int64)]
    for home, sides in enumerate(remainders, team.rank * slots):
        points = sides[moving].points
        for host in _within(reach, *_box_of(points), lows, highs):
            if host > home or (host < home and len(sides) == 2):
                near = _within(reach, lows[host], highs[host], points, points)
                travellers.append(sides[moving].take(near))
                hosts.append(np.full(len(near), host))
    team.monitor.count("sent", sum(map(len, hosts)))
    return Locations.joined(travellers).send(team, np.concatenate(hosts), slots)


def _box_of(points: Floats) -> Box:
    return points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)


def _within(reach: float, low: Floats, high: Floats, lows: Floats, highs: Floats) -> Ints:
    """The boxes in reach of one. Summed in column order, no gap exceeds a square across it."""
    gaps = np.maximum(np.maximum(lows - high, low - highs), 0)
    return np.flatnonzero(np.cumsum(gaps * gaps, axis=1)[:, -1] <= reach)


def _limit_from_samples(shares: Sequence[Share], collector: Collector) -> None:
    """Collective. Two inputs may share no box, and the local pass would then give no limit."""
    team, sides = shares[0].team, []
    trial = Collector(collector.top, collector.limit, distinct=True)
    for number, share in enumerate(shares):
        sample = as_floats(share.sample(4096))
        coordinates = padded(share.columns, len(sample))
        coordinates[:, : len(sample)] = sample.T
        sides.append(_Indexed.of_rows(coordinates, np.arange(len(sample)) + number * 2**32))
    with team.agreeing():
        _join(sides[0], sides[1], trial)
    trial.share(team)
    collector.lower_limit(trial.limit)
