"""Scoring new points against reference locations, whose own values do not change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.edges import Edges, joined, nearest_in
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.blocks.meeting import Block, refuse_underflow
from dtolf_mpi.blocks.schedule import one_blas_thread
from dtolf_mpi.io.source import block_rows
from dtolf_mpi.kernels.found import Found
from dtolf_mpi.kernels.lists import Neighbours, cut_lists
from dtolf_mpi.kernels.nearest import find_nearest
from dtolf_mpi.kernels.scores import UNFINISHED, Values
from dtolf_mpi.kernels.search import TINY, UNBOUNDED
from dtolf_mpi.kernels.tiles import offer_squares
from dtolf_mpi.kernels.tree import Tree, build_tree, index_points
from dtolf_mpi.lof.results import AllScores
from dtolf_mpi.lof.scoring import Level, score
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.route import Delivery, Post
from dtolf_mpi.partition.boxes import LEAST_ROWS, choose_boxes
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.share import Share, as_floats
from dtolf_mpi.partition.shuffle import Footprint, shuffle
from dtolf_mpi.spill.shelf import Shelf


class Reference(NamedTuple):
    tree: Tree
    members: Members
    known: Floats  # (location, value), as `AllValues` lays them out
    wide: tuple[Filter, Block] | None  # searched instead of the tree, where boxes do not separate

    @staticmethod
    def of(points: Array, known: Floats, filter: Filter | None, settings: Settings) -> "Reference":
        rows = np.arange(len(points))
        tree, runs = build_tree(points, rows, settings.space)
        firsts = rows[runs[:-1]]
        wide = (filter, Block.of(filter, as_floats(points[firsts]))) if filter else None
        return Reference(tree, Members(rows, runs).ascending(), known[firsts], wide)

    def nearest(
        self, points: Array, count: int, bounds: Floats | None = None
    ) -> tuple[Neighbours, Floats]:
        """As `find_nearest`."""
        bounds = np.full(len(points), UNBOUNDED) if bounds is None else bounds
        points = as_floats(points)
        if self.wide:
            return nearest_in(*self.wide, points, min(count, len(self.known) + 1), bounds)
        lists, bounds = find_nearest(self.tree, points, count, bounds)
        close = np.flatnonzero(lists.squares < TINY)
        owners = np.searchsorted(lists.offsets, close, side="right") - 1
        found = Found(owners, lists.others[close].astype(np.int64), lists.squares[close], 0)
        refuse_underflow(points, self.tree.coordinates.T, found)
        return lists, bounds


class _Listed(NamedTuple):
    """Edges from new points, and the values of the locations that they lead to."""

    edges: Edges
    known: Floats

    @staticmethod
    def of(edges: Edges, known: Floats) -> "_Listed":
        is_used = np.zeros(len(known), np.bool_)
        is_used[edges.others] = True
        numbers = np.cumsum(is_used, dtype=np.int32) - 1
        return _Listed(edges._replace(others=numbers[edges.others]), known[is_used])

    def beside(self, more: "_Listed", nearest: Floats) -> "_Listed":
        edges = self.edges, more.edges._replace(others=more.edges.others + len(self.known))
        return _Listed.of(joined(edges, nearest), np.concatenate([self.known, more.known]))


def reference_footprint(rows: Rows, settings: Settings) -> Footprint:
    """A row in a tree and in a block, or with its lists and edges."""
    row_bytes = 60 * rows.columns + 200 + 120 * settings.k + 100 * len(settings.each_k)
    return Footprint(row_bytes, max(LEAST_ROWS, 4 * settings.k))


def score_new(lists: Neighbours, known: Floats, settings: Settings) -> Floats:
    """(k, point), given each point's k + 1 nearest, as one may coincide. Changes the lists."""
    count, levels, scores = len(lists.offsets) - 1, len(settings.each_k), []
    coincide = np.minimum.reduceat(lists.squares, lists.offsets[:-1]) == 0
    lists.others[:] += count  # the points come first among the values
    copies = np.concatenate([np.ones(count, np.int64), known[:, -1].astype(np.int64)])
    for level, k in reversed(list(enumerate(settings.each_k))):
        squares, density = (
            np.concatenate([np.full(count, UNFINISHED), known[:, part * levels + level]])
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
    new: Share,
    old: Share,
    known: Iterator[tuple[int, Floats]],
    filter: Filter | None,
    settings: Settings,
) -> Iterator[tuple[int, Floats]]:
    """Collective, though iterating is not. As `score_rows`; `known` has the old rows' values.

    A new point's neighbours lie within its bound from its own partition. It visits each other
    partition in reach of that, and is scored among what they all list for it.
    """
    team, count, width = new.team, settings.k + 1, 3 * len(settings.each_k) + 1
    results = AllScores(team, len(settings.each_k))
    references: Shelf[int, Reference] = Shelf(team.budget)
    unsettled: Shelf[int, tuple[Array, Ints, Floats, _Listed]] = Shelf(team.budget)
    answers: Shelf[tuple[int, int], _Listed] = Shelf(team.budget)

    def old_rows() -> Iterator[tuple[Array, Array, Floats]]:
        piles = Piles(layout.piles, travelling=1)
        for first, values in known:
            parts = len(values) // block_rows(old.columns) + 1
            for part in np.array_split(np.arange(len(values)), parts):
                rows, points, _ = piles.thin(part, old.take(first + part))
                yield layout.label(points), points, values[rows]

    with team.monitor.phase("partition"):
        footprint, empty = reference_footprint(new, settings), [old.no_rows, np.empty((0, width))]
        layout, _ = choose_boxes([old, new], footprint, settings.partitions_per_rank)
        delivery = Delivery(team, layout.partitions, empty, old_rows())
        partitions = shuffle(new, layout, travelling=1)

    def local_pass(number: int) -> None:
        old_points, values = delivery.take(number)
        references[number] = reference = Reference.of(old_points, values, filter, settings)
        points, rows, _, _ = partitions.load(number)
        order = index_points(points[:, :8])[1]  # near points together share the cache
        points, rows = as_floats(points[order]), rows[order]
        lists, bounds = reference.nearest(points, count)
        reaches = np.zeros(len(rows), np.bool_)
        for host, chosen in layout.within_reach(points, points, bounds, settings.space):
            reaches[chosen] |= host != number
        listed = _Listed.of(Edges.of(lists.of(reaches)), reference.known)
        unsettled[number] = points[reaches], rows[reaches], bounds[reaches], listed
        results.keep((rows[~reaches], score_new(lists.of(~reaches), reference.known, settings).T))

    def visits() -> Iterator[tuple[int, int, tuple[Ints, Array, Floats]]]:
        for number, (points, _, bounds, _) in unsettled.items():
            for host, chosen in layout.within_reach(points, points, bounds, settings.space):
                if host != number:
                    yield host, number, (chosen, points[chosen], bounds[chosen])

    def answer(number: int) -> None:
        reference = references.pop(number)
        for home, (chosen, points, bounds) in visitors.take(number):
            edges = Edges.of(reference.nearest(points, count, bounds)[0])
            edges = edges._replace(points=chosen[edges.points])
            answers[home, number] = _Listed.of(edges, reference.known)

    def boundary_pass(number: int) -> None:
        _, rows, _, listed = unsettled.pop(number)
        nearest = np.full((len(rows), count), UNBOUNDED)
        offer_squares(nearest, listed.edges.points, listed.edges.squares)
        for _, more in replies.take(number):
            offer_squares(nearest, more.edges.points, more.edges.squares)
            listed = listed.beside(more, nearest)
        results.keep((rows, score_new(listed.edges.as_lists(len(rows)), listed.known, settings).T))

    with team.monitor.phase("new rows"), one_blas_thread():
        team.for_own(layout.partitions, local_pass)
        visitors = Post(team, visits())
        team.for_own(layout.partitions, answer)
        replies = Post(team, ((*route, listed) for route, listed in answers.drain()))
        team.for_own(layout.partitions, boundary_pass)
    with team.monitor.phase("reduce"):
        return results.in_row_order(new.starts, partitions.pile_rows)
