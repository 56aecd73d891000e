"""Neighbour lists from the block engine, handed to the same scorer."""

import threading
from collections.abc import Iterator, MutableMapping
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.block_pair import Block, Bucket, block_pair_footprint, make_blocks
from dtolf_mpi.blocks.edges import NO_EDGES, Edges, edges_between
from dtolf_mpi.blocks.filters import Filter
from dtolf_mpi.blocks.schedule import ReturnTrip, for_block_pairs
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import Fits
from dtolf_mpi.kernels.scores import UNFINISHED, LofState
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.lof.finishing import Neighbourhood, Neighbourhoods
from dtolf_mpi.lof.results import Results
from dtolf_mpi.lof.scoring import PerK, cut_to, unfinished_like, with_smaller_k
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, Route
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict, SpillRef

_BLOCK = 2**32  # a location is numbered block * _BLOCK + its place there


class _BlockKnn:
    """A block and the best neighbours found so far. A remote copy has the squares, but no edges."""

    def __init__(
        self, bucket: SpillRef[Bucket], state: MutableMapping[tuple[int, str], Any]
    ) -> None:
        self.bucket, self.number, self._state = bucket, bucket.key, state
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockKnn, (self.bucket, {(self.number, "nearest"): self.nearest()})

    def nearest(self) -> Floats:
        """A copy of the heaps, so that a block can be compared with several at once."""
        with self._lock:
            return self._state[self.number, "nearest"].copy()

    def edges(self) -> Edges:
        return self._state.get((self.number, "edges"), NO_EDGES)

    def absorb(self, more: Edges) -> Edges:
        with self._lock:
            nearest = self._state[self.number, "nearest"]
            edges = more.offered_to(nearest, self.edges())
            self._state[self.number, "nearest"], self._state[self.number, "edges"] = nearest, edges
            return edges


def block_footprint(rows: Dataset, settings: Settings) -> Footprint:
    """Each of a row's k neighbours is in several heaps and lists of edges at once."""
    footprint = block_pair_footprint(rows)
    return footprint._replace(
        row_bytes=footprint.row_bytes + 300 * settings.k + 50 * sum(settings.smaller_k)
    )


def score_by_blocks(
    dataset: Dataset, filter: Filter, settings: Settings, results: Results, max_copies_sent: int
) -> PileRows:
    """Collective. Drains `dataset`, and hands every score to `results`."""
    job, per_rank = dataset.job, settings.partitions_per_rank
    footprint = block_footprint(dataset, settings)
    buckets, own_locations, count, pile_rows = make_blocks(
        dataset, filter, footprint, max_copies_sent, per_rank
    )
    locations = int(job.team.reduce(own_locations))
    settings.require_locations(locations)
    with job.monitor.phase("meetings"):
        state: SpillDict[tuple[int, str], Any] = SpillDict(job.budget)
        for number, bucket in buckets.items():
            heaps = len(bucket.copies), min(settings.k, locations)
            state[number, "nearest"] = np.full(heaps, UNBOUNDED)
        knns = {
            number: _BlockKnn(SpillRef(buckets, number), state) for number in job.team.own(count)
        }
        return_trip = ReturnTrip(_BlockKnn.edges, _BlockKnn.absorb)
        for_block_pairs(
            job, list(knns.values()), partial(_compare, job, filter), return_trip=return_trip
        )
        job.monitor.count("sent", own_locations * (job.team.size // 2))

    def list_neighbours(number: int) -> Neighbourhood:
        foreign = [parcel for _, (parcel,) in copies.take(number)]
        found = _neighbourhood(knns[number], foreign, dataset.columns, settings)
        del buckets[number], state[number, "nearest"]
        state.pop((number, "edges"), None)
        return found

    with job.monitor.phase("boundary"):
        route = _route_neighbours(job, knns, count)
        copies = route.carry(lambda number: [buckets[number].copies])
        neighbourhoods = Neighbourhoods(job, route, count, settings)
        neighbourhoods.find(list_neighbours)
        neighbourhoods.finish(results)
    return pile_rows


def _compare(job: Job, filter: Filter, *pair: _BlockKnn) -> None:
    a, b = sorted(pair, key=lambda knn: knn.number)
    first = a.bucket.get()
    second = first if a is b else b.bucket.get()
    task = f"meeting-{a.number}-{first.stamp()}-{b.number}-{second.stamp()}"
    work = partial(_edges_between, filter, a, first.block, b, second.block, job.fits)
    of_a, of_b = job.checkpoint.once(task, work)
    a.absorb(of_a).require_memory(job.fits, first.block.points)
    b.absorb(of_b).require_memory(job.fits, second.block.points)


def _route_neighbours(job: Job, knns: dict[int, _BlockKnn], count: int) -> Route:
    """Collective. For each location, to the other blocks that have it as a neighbour."""

    def requests() -> Iterator[tuple[int, int, Ints]]:
        for number, knn in knns.items():
            others = np.unique(knn.edges().others, return_counts=True)[0]
            for home, own in group_by(others // _BLOCK, count):
                if home != number:
                    yield home, number, others[own] % _BLOCK

    route, asked = Route(job), Mailbox(job, requests())
    for home in knns:
        for host, places in asked.take(home):
            route.add(home, host, places)
    return route


def _edges_between(
    filter: Filter, a: _BlockKnn, first: Block, b: _BlockKnn, second: Block, fits: Fits
) -> list[Edges]:
    side = first.side(a.nearest())
    sides = side, side if a is b else second.side(b.nearest())
    edges = edges_between(filter, first, second, sides, fits)
    return [
        own._replace(others=own.others + other.number * _BLOCK)
        for own, other in zip(edges, (b, a), strict=True)
    ]


def _neighbourhood(
    knn: _BlockKnn, foreign_copies: list[Array], columns: int, settings: Settings
) -> Neighbourhood:
    """Its lists number the block's own locations first, and then the foreign ones."""
    bucket, edges = knn.bucket.get(), knn.edges()
    own, (homes, others) = np.arange(len(bucket.copies)), np.divmod(edges.others, _BLOCK)
    is_foreign = homes != knn.number
    foreign, places = np.unique(edges.others[is_foreign], return_inverse=True)
    others[is_foreign] = len(own) + places
    lists = edges._replace(others=others).as_lists(len(own))

    copies = np.concatenate([bucket.copies, *foreign_copies])
    squares = np.concatenate([knn.nearest()[:, 0], np.zeros(len(foreign))])
    settled, density = np.ones(len(copies), np.bool_), np.full(len(copies), UNFINISHED)
    values = LofState(copies, squares, settled, density)
    if settings.counts_rows:
        cut_to(settings.k, PerK(lists, values), settings)
    levels = with_smaller_k(PerK(lists, values), unfinished_like(values, settings), settings)
    senders, halo = foreign // _BLOCK, np.arange(len(foreign))
    return Neighbourhood(
        Locations(np.ascontiguousarray(bucket.block.points[:, :columns]), bucket.members),
        [LofState._make(array[: len(own)].copy() for array in level.values) for level in levels],
        own,
        own,
        levels,
        own,
        senders,
        halo - np.searchsorted(senders, senders),
        halo + len(own),
    )
