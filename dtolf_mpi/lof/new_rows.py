"""Scoring new rows among a reference, when both are spread over partitions.

A new point's neighbours lie within its bound from its own partition. It visits each other partition
in reach of that, and is scored among what they all list for it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats, block_rows
from dtolf_mpi.blocks.edges import Edges
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.blocks.schedule import one_blas_thread
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.kernels.tree import near_together
from dtolf_mpi.lof.reference import Reference, score_new
from dtolf_mpi.lof.results import AllScores, AllValues, Blocks
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, RowShuffle
from dtolf_mpi.partition.boxes import LEAST_ROWS, choose_boxes
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.piles import Piles
from dtolf_mpi.partition.shuffle import Partitions, shuffle
from dtolf_mpi.spill.spill_dict import SpillDict


def reference_footprint(rows: Dataset, settings: Settings) -> Footprint:
    """A row in a tree and in a block, or with its lists and edges."""
    row_bytes = 60 * rows.columns + 200 + 120 * settings.k + 100 * len(settings.each_k)
    return Footprint(row_bytes, max(LEAST_ROWS, 4 * settings.k))


def score_against(
    new: Dataset, old: Dataset, known: Blocks, filter: Filter | None, settings: Settings
) -> Blocks:
    """Collective, though iterating is not. As `score_rows`; `known` has the old rows' values."""
    job, footprint = new.job, reference_footprint(new, settings)
    with job.monitor.phase("partition"):
        layout, _ = choose_boxes([old, new], footprint, settings.partitions_per_rank)
        empty = old.no_rows, np.empty((0, AllValues.width(settings)))
        olds = RowShuffle(job, layout.partitions, empty, _labelled(old, known, layout))
        news = shuffle(new, layout, max_copies_sent=1)
    passes = _Passes(job, layout, filter, settings)
    with job.monitor.phase("new rows"), one_blas_thread():
        job.for_own(layout.partitions, partial(passes.local, olds, news))
        job.for_own(layout.partitions, partial(passes.answer, Mailbox(job, passes.visits())))
        job.for_own(layout.partitions, partial(passes.boundary, Mailbox(job, passes.replies())))
    with job.monitor.phase("reduce"):
        return passes.results.in_row_order(new.starts, news.pile_rows)


def _labelled(old: Dataset, known: Blocks, layout: Layout) -> Iterator[tuple[Array, Array, Floats]]:
    piles = Piles(layout.piles, max_copies_sent=1)
    for first, values in known:
        parts = len(values) // block_rows(old.columns) + 1
        for part in np.array_split(np.arange(len(values)), parts):
            rows, points, _ = piles.thin(part, old.take(first + part))
            yield layout.label(points), points, values[rows]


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
        renumbered = more.edges._replace(others=more.edges.others + len(self.known))
        edges = renumbered.offered_to(nearest, self.edges)
        return _Listed.of(edges, np.concatenate([self.known, more.known]))


class _RemoteQueries(NamedTuple):
    points: Floats
    # Row numbers on the owning partition; elsewhere, positions in the owner's array.
    numbers: Ints
    bounds: Floats


class _Passes:
    """What this rank's partitions hold between the exchanges."""

    def __init__(self, job: Job, layout: Layout, filter: Filter | None, settings: Settings) -> None:
        self.results = AllScores(job, len(settings.each_k))
        self._layout, self._filter, self._settings = layout, filter, settings
        self._count, self._fits = settings.k, job.fits
        self._references: SpillDict[int, Reference] = SpillDict(job.budget)
        self._unsettled: SpillDict[int, _RemoteQueries] = SpillDict(job.budget)
        self._at_home: SpillDict[int, _Listed] = SpillDict(job.budget)
        self._answers: SpillDict[tuple[int, int], _Listed] = SpillDict(job.budget)

    def local(self, olds: RowShuffle, news: Partitions, number: int) -> None:
        """Score the points whose bounds reach no other partition."""
        old_points, values = olds.take(number)
        reference = Reference.of(old_points, values, self._filter, self._settings)
        points, rows, _, _ = news.load(number)
        order = near_together(points)  # they then share the cache
        points, rows = as_floats(points[order]), rows[order]
        lists, bounds = reference.nearest(points, self._count, self._fits)
        reaches = np.zeros(len(rows), np.bool_)
        for _, chosen in self._hosts(number, points, bounds):
            reaches[chosen] = True
        remote = _RemoteQueries(points[reaches], rows[reaches], bounds[reaches])
        edges = Edges.of(lists.of(reaches))
        edges.require_memory(self._fits, remote.points)
        self._references[number] = reference
        self._unsettled[number] = remote
        del remote  # they were copied when they were stored
        self._at_home[number] = _Listed.of(edges, reference.known)
        scores = score_new(lists.of(~reaches), reference.known, self._settings)
        self.results.keep((rows[~reaches], scores.T))

    def visits(self) -> Iterator[tuple[int, int, _RemoteQueries]]:
        for home, (points, _, bounds) in self._unsettled.items():
            for host, chosen in self._hosts(home, points, bounds):
                yield host, home, _RemoteQueries(points[chosen], chosen, bounds[chosen])

    def answer(self, remote: Mailbox[_RemoteQueries], number: int) -> None:
        reference = self._references.pop(number)
        for home, (points, places, bounds) in remote.take(number):
            edges = Edges.of(reference.nearest(points, self._count, self._fits, bounds)[0])
            edges.require_memory(self._fits, points)
            edges = edges._replace(points=places[edges.points])
            self._answers[home, number] = _Listed.of(edges, reference.known)

    def replies(self) -> Iterator[tuple[int, int, _Listed]]:
        return ((home, host, listed) for (home, host), listed in self._answers.drain())

    def boundary(self, replies: Mailbox[_Listed], number: int) -> None:
        (points, rows, _), own = self._unsettled.pop(number), self._at_home.pop(number)
        nearest = np.full((len(rows), self._count), UNBOUNDED)
        listed = own._replace(edges=own.edges.offered_to(nearest))
        del own
        for _, more in replies.take(number):
            listed = listed.beside(more, nearest)
            listed.edges.require_memory(self._fits, points)
        scores = score_new(listed.edges.as_lists(len(rows)), listed.known, self._settings)
        self.results.keep((rows, scores.T))

    def _hosts(self, home: int, points: Floats, bounds: Floats) -> Iterator[tuple[int, Ints]]:
        """Each other partition that some of the points reach, and those points."""
        reached = self._layout.within_reach(points, points, bounds, self._settings.metric.space)
        return ((host, chosen) for host, chosen in reached if host != home)
