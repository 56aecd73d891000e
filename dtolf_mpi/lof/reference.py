"""Scoring new points against reference locations, whose own values do not change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.lists import Neighbours, cut_lists
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.scores import UNFINISHED, Values
from dtolf_mpi.kernels.tree import Tree, build_tree
from dtolf_mpi.lof.by_boxes import box_footprint
from dtolf_mpi.lof.results import AllScores
from dtolf_mpi.lof.scoring import Level, score
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.route import Delivery, Post
from dtolf_mpi.partition.boxes import choose_boxes
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import shuffle
from dtolf_mpi.spill.shelf import Shelf


class Reference(NamedTuple):
    tree: Tree
    members: Members
    known: Floats  # (location, value), as `AllValues` lays them out

    @staticmethod
    def of(points: Array, known: Floats, settings: Settings) -> "Reference":
        rows = np.arange(len(points))
        tree, runs = build_tree(points, rows, settings.space)
        return Reference(tree, Members(rows, runs).ascending(), known[rows[runs[:-1]]])

    def nearest(
        self, points: Array, k: int, bounds: Floats | None = None
    ) -> tuple[Neighbours, Floats]:
        """One more than k, since a location that coincides with a point does not count."""
        return find_nearest(self.tree, points, k + 1, bounds)

    def listed(self, lists: Neighbours) -> tuple[Floats, Floats]:
        """The points and values of the locations in any list."""
        chosen = np.flatnonzero(np.bincount(lists.others))
        return self.tree.coordinates.T[chosen], self.known[chosen]

    def scores(self, lists: Neighbours, settings: Settings) -> Floats:
        """(k, point), given all that is `nearest` to each point. Changes the lists."""
        count, levels, scores = len(lists.offsets) - 1, len(settings.each_k), []
        coincide = np.minimum.reduceat(lists.squares, lists.offsets[:-1]) == 0
        lists.others[:] += count  # the points come first among the values
        copies = np.concatenate([np.ones(count, np.int64), self.known[:, -1].astype(np.int64)])
        for level, k in reversed(list(enumerate(settings.each_k))):
            squares, density = (
                np.concatenate([np.full(count, UNFINISHED), self.known[:, part * levels + level]])
                for part in (1, 2)
            )
            if settings.counts_rows:
                cut_lists(lists, np.full(count, k), copies, squares)
            else:
                cut_lists(lists, k + coincide, copies[:0], squares)
            values = Values(copies, squares, np.ones(len(copies), np.bool_), density)
            scores.append(score(Level(lists, values), np.arange(count), settings))
        return np.array(scores[::-1])


def score_against(
    new: Share, old: Share, known: Iterator[tuple[int, Floats]], settings: Settings
) -> Iterator[tuple[int, Floats]]:
    """Collective, though iterating is not. As `score_rows`; `known` has the old rows' values.

    A new point's neighbours lie within its bound from its own partition. It visits each partition
    in reach of that, and is scored among what they all list for it.
    """
    team, k, width = new.team, settings.k, 3 * len(settings.each_k) + 1
    results = AllScores(team, len(settings.each_k))
    references: Shelf[int, Reference] = Shelf(team.budget)
    unsettled: Shelf[int, tuple[Array, Ints, Floats]] = Shelf(team.budget)

    def old_rows() -> Iterator[tuple[Array, Array, Floats]]:
        piles = Piles(layout.piles, travelling=1)
        for first, values in known:
            for part in np.array_split(
                np.arange(len(values)), len(values) * old.columns // 2**19 + 1
            ):
                rows, points, _ = piles.thin(part, old.take(first + part))
                yield layout.label(points), points, values[rows]

    with team.monitor.phase("partition"):
        layout, _ = choose_boxes(
            [old, new], box_footprint(new, settings), settings.partitions_per_rank
        )
        delivery = Delivery(
            team, layout.partitions, [old.no_rows, np.empty((0, width))], old_rows()
        )
        partitions = shuffle(new, layout, travelling=1)

    def local_pass(number: int) -> None:
        old_points, values = delivery.take(number)
        references[number] = reference = Reference.of(old_points, values, settings)
        points, rows, _, _ = partitions.load(number)
        points = points.astype(np.float64)
        lists, bounds = reference.nearest(points, k)
        reaches = np.zeros(len(rows), np.bool_)
        for host, chosen in layout.within_reach(points, points, bounds, settings.space):
            reaches[chosen] |= host != number
        unsettled[number] = points[reaches], rows[reaches], bounds[reaches]
        results.keep((rows[~reaches], reference.scores(lists.of(~reaches), settings).T))

    def visits() -> Iterator[tuple[int, int, tuple[Array, Floats]]]:
        for number, (points, _, bounds) in unsettled.items():
            for host, chosen in layout.within_reach(points, points, bounds, settings.space):
                yield host, number, (points[chosen], bounds[chosen])

    def answers() -> Iterator[tuple[int, int, tuple[Floats, Floats]]]:
        for number, reference in references.drain():
            for home, (points, bounds) in visitors.take(number):
                yield home, number, reference.listed(reference.nearest(points, k, bounds)[0])

    def boundary_pass(number: int) -> None:
        points, rows, _ = unsettled.pop(number)
        if len(rows):
            parcels = (parcel for _, parcel in guests.take(number))
            near, values = map(np.concatenate, zip(*parcels, strict=True))
            reference = Reference.of(near, values, settings)
            results.keep((rows, reference.scores(reference.nearest(points, k)[0], settings).T))

    with team.monitor.phase("new rows"):
        team.for_own(layout.partitions, local_pass)
        visitors = Post(team, visits())
        guests = Post(team, answers())
        team.for_own(layout.partitions, boundary_pass)
    with team.monitor.phase("reduce"):
        return results.in_row_order(new.starts, partitions.pile_rows)
