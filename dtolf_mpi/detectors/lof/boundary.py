"""Step 4: finishing the scores near faces, by exchanging unsafe points.

A foreign neighbour of p is unsafe, and lies within p's local k-distance, so within the cover that
p's partition publishes. It therefore arrives as a *halo point*, and the search over the remainder
and its halo is exact. A halo point's own k-distance and density are finished by the partition that
owns it, and are then sent after it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.detectors.lof.elimination import Remainder
from dtolf_mpi.detectors.lof.finishing import Neighbourhood
from dtolf_mpi.detectors.lof.scoring import PerK, search, with_smaller_k
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import SKIP, mark_neighbours
from dtolf_mpi.kernels.regions import mark_near_covers, marked, no_marks
from dtolf_mpi.kernels.scores import LofState
from dtolf_mpi.kernels.space import Space
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, Route
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.locations import Locations


class _Halo(NamedTuple):
    """Foreign points, each with its sender and its position in that sender's parcel."""

    points: Floats
    copies: Ints
    senders: Ints
    positions: Ints


def route_unsafe(
    job: Job, layout: Layout, remainders: Mapping[int, Remainder], settings: Settings
) -> Route:
    """Collective. A route from each unsafe location to the partitions whose covers hold it."""
    route, covers = Route(job), Mailbox(job, _covers(layout, remainders, settings.metric.space))

    def answer(number: int) -> None:
        for host, sent in _under_covers(remainders[number], covers.take(number), settings):
            route.add(number, host, sent)
            job.monitor.count("sent", len(sent))

    job.for_own(layout.partitions, answer)
    return route


def _covers(
    layout: Layout, remainders: Mapping[int, Remainder], space: Space
) -> Iterator[tuple[int, int, Floats]]:
    """For each foreign partition that a cover reaches, the boxes that do."""
    for number in remainders:
        cover = remainders[number].cover
        for partition, boxes in layout.within_reach(*_unpack(cover), space):
            if partition != number:
                yield partition, number, cover[boxes]


def _under_covers(
    remainder: Remainder, covers: Iterable[tuple[int, Floats]], settings: Settings
) -> Iterator[tuple[int, Ints]]:
    """Each partition that sent a cover, and the unsafe locations under it."""
    tree, order = index_points(remainder.points[remainder.unsafe], settings.metric.space)
    for host, boxes in covers:
        if len(order):
            marks = no_marks(tree, settings.k)
            mark_near_covers(tree, *_unpack(boxes), marks)
            yield host, remainder.unsafe[order[marked(tree, marks)]]


def _unpack(boxes: Floats) -> tuple[Floats, Floats, Floats]:
    """A cover's low corners, high corners and squared reaches."""
    columns = boxes.shape[1] // 2
    return boxes[:, :columns].copy(), boxes[:, columns:-1].copy(), boxes[:, -1].copy()


class HaloSearch(NamedTuple):
    """Searches a remainder among its halo, about `batch` new points at a time."""

    settings: Settings
    batch: int

    def search(
        self, remainder: Remainder, parcels: Iterable[tuple[int, list[Array]]]
    ) -> Neighbourhood:
        """Lists only lose members as the halo grows, so a halo point that is in none is dropped."""
        none = remainder.unsafe[:0]
        waiting, fresh = [_Halo(remainder.points[:0], none, none, none)], 0
        for sender, (points, copies) in parcels:
            count = len(points)
            if fresh and fresh + count > self.batch:
                waiting, fresh = [self._listed(remainder, _joined(waiting))], 0
            waiting.append(_Halo(points, copies, np.full(count, sender), np.arange(count)))
            fresh += count
        return _search(remainder, _joined(waiting), self.settings)

    def _listed(self, remainder: Remainder, halo: _Halo) -> _Halo:
        """The halo points that are in the list of some query."""
        found = _search(remainder, halo, self.settings)
        marks = np.zeros(len(found.levels[-1].state.copies), np.bool_)
        mark_neighbours(found.levels[-1].lists, found.places[found.queries], marks)
        return _Halo._make(array[marks[found.halo]] for array in halo)


def _joined(parts: list[_Halo]) -> _Halo:
    """Drains `parts`."""
    halo = _Halo._make(map(np.concatenate, zip(*parts, strict=True)))
    parts.clear()
    return halo


def _search(remainder: Remainder, halo: _Halo, settings: Settings) -> Neighbourhood:
    """Search for the queries among their local neighbours and the halo, and lower their squares."""
    present, states = remainder.present, remainder.states
    tree, order = index_points(
        np.concatenate([remainder.points[present], halo.points]), settings.metric.space
    )
    numbers, places = np.empty_like(order), np.full(len(remainder.points), -1)
    numbers[order] = np.arange(len(order))
    places[present], of_halo = np.split(numbers, [len(present)])
    queries = places[remainder.queries]

    def joined(own: Array, foreign: Array | float) -> Array:
        array = np.empty(len(order), own.dtype)
        array[numbers[: len(present)]], array[of_halo] = own[present], foreign
        return array

    settled = np.ones(len(order), np.bool_)  # as all will be, once the halo's values are in
    copies = joined(remainder.state.copies, halo.copies)
    *smaller, state = (
        LofState(copies, joined(v.squares, 0), settled, joined(v.density, 0)) for v in states
    )
    bounds = np.full(len(order), SKIP)
    bounds[queries] = state.squares[queries]
    lists, _ = search(tree, copies, bounds, settings)
    state.squares[queries] = bounds[queries]
    levels = with_smaller_k(PerK(lists.without_room(), state), smaller, settings)
    for level, own in zip(levels, states, strict=True):
        own.squares[remainder.queries] = level.state.squares[queries]
    return Neighbourhood(
        Locations(remainder.points, remainder.members),
        states,
        remainder.queries,
        remainder.unfinished,
        levels,
        places,
        halo.senders,
        halo.positions,
        of_halo,
    )
