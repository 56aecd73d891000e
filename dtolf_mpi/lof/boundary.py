"""Step 4: finishing the scores near faces, by exchanging unsafe points.

A foreign neighbour of p is unsafe, and lies within p's local k-distance, so within the cover that
p's partition publishes. It therefore arrives as a *guest*, and the search over the remainder and
its guests is exact. A guest's own k-distance and density are finished at home, and follow it.
"""

from functools import partial

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.regions import mark_near_covers, marked, no_marks
from dtolf_mpi.kernels.scores import Values, finish_densities
from dtolf_mpi.kernels.search import SKIP, TINY
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.lof.elimination import Remainder
from dtolf_mpi.lof.results import Results
from dtolf_mpi.lof.scoring import Scored, score, search
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.route import Route
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.layout import Layout


class _Meeting:
    """A remainder's queries, searched again among their local neighbours and the guests.

    What it finishes goes straight into the remainder's values.
    """

    def __init__(
        self, remainder: Remainder, guests: Floats, copies: Ints, settings: Settings
    ) -> None:
        self._remainder, self._settings = remainder, settings
        present, known = remainder.present, remainder.values
        tree, order = index_points(np.concatenate([remainder.points[present], guests]))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        self._own, self._guests = np.split(places, [len(present)])
        self._queries = self._places_of(remainder.queries)

        def joined(own: Array, of_guests: Array | float) -> Array:
            array = np.empty(len(order), own.dtype)
            array[self._own], array[self._guests] = own[present], of_guests
            return array

        settled = np.ones(len(order), np.bool_)  # as all will be, once the guests' values are in
        self._values = Values(
            joined(known.copies, copies),
            joined(known.squares, 0),
            settled,
            joined(known.density, 0),
        )
        bounds = np.full(len(order), SKIP)
        bounds[self._queries] = np.maximum(known.squares[remainder.queries], TINY)
        self._lists, _ = search(tree, self._values, bounds, settings)
        self._values.squares[self._queries] = known.squares[remainder.queries] = bounds[
            self._queries
        ]

    def finish_densities(self, guests_squares: Floats) -> None:
        self._values.squares[self._guests] = guests_squares
        finish_densities(self._lists, self._values, self._queries, self._settings.rooted)
        self._remainder.values.density[self._remainder.queries] = self._values.density[
            self._queries
        ]

    def finish_scores(self, guests_densities: Floats) -> Scored:
        self._values.density[self._guests] = guests_densities
        remainder = self._remainder
        scores = score(
            self._lists, self._values, self._places_of(remainder.unfinished), self._settings
        )
        return Scored(
            scores, remainder.unfinished, remainder.points.T, remainder.values, remainder.members
        )

    def _places_of(self, points: Ints) -> Ints:
        return self._own[np.searchsorted(self._remainder.present, points)]


def finish_boundary(
    team: Team, layout: Layout, remainders: list[Remainder], settings: Settings, results: Results
) -> None:
    """Collective. Hand every unfinished score to `results`."""
    with team.monitor.phase("exchange"):
        covers = _publish_covers(team, layout, remainders)
        travellers, hosts = zip(
            *team.map(partial(_answer_covers, k=settings.k), remainders, covers), strict=True
        )
        route = Route(team, np.concatenate(hosts), layout.per_rank)
        team.monitor.count("sent", sum(map(len, travellers)))

        def carry(arrays: list[Array]) -> list[Array]:
            chosen = zip(arrays, travellers, strict=True)
            return route.deliver(np.concatenate([array[points] for array, points in chosen]))

        guests = carry([remainder.points for remainder in remainders])
        copies = carry([remainder.values.copies for remainder in remainders])

    def meet(remainder: Remainder, guests: Floats, copies: Ints) -> _Meeting:
        meeting = _Meeting(remainder, guests, copies, settings)
        team.monitor.advance()
        return meeting

    with team.monitor.phase("boundary", len(remainders)):
        with team.agreeing():
            meetings = team.map(meet, remainders, guests, copies)
        squares = carry([remainder.values.squares for remainder in remainders])
        team.map(_Meeting.finish_densities, meetings, squares)
        densities = carry([remainder.values.density for remainder in remainders])
        team.map(results.add, team.map(_Meeting.finish_scores, meetings, densities))


def _publish_covers(
    team: Team, layout: Layout, remainders: list[Remainder]
) -> list[tuple[Floats, Ints]]:
    """Collective. For each partition, the foreign cover boxes that reach it, and whose they are."""
    boxes = np.concatenate([remainder.cover for remainder in remainders])
    owners = np.concatenate([np.full(len(each.cover), each.number) for each in remainders])
    box, partition = layout.within_reach(*_unpack(boxes))
    foreign = partition != owners[box]
    route = Route(team, partition[foreign], layout.per_rank)
    return list(
        zip(route.deliver(boxes[box[foreign]]), route.deliver(owners[box[foreign]]), strict=True)
    )


def _answer_covers(remainder: Remainder, covers: tuple[Floats, Ints], k: int) -> tuple[Ints, Ints]:
    """The unsafe locations under each partition's cover, and that partition beside each."""
    boxes, owners = covers
    travellers, hosts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    if len(remainder.unsafe) and len(boxes):
        tree, order = index_points(remainder.points[remainder.unsafe])
        for host in np.unique(owners):
            marks = no_marks(tree, k)
            mark_near_covers(tree, *_unpack(boxes[owners == host]), marks)
            travellers.append(remainder.unsafe[order[marked(tree, marks)]])
            hosts.append(np.full(len(travellers[-1]), host))
    return np.concatenate(travellers), np.concatenate(hosts)


def _unpack(boxes: Floats) -> tuple[Floats, Floats, Floats]:
    columns = boxes.shape[1] // 2
    return boxes[:, :columns].copy(), boxes[:, columns:-1].copy(), boxes[:, -1].copy()
