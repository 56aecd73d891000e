"""The end of step 4, for both engines: k-distances and then densities follow their points."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.kernels.scores import LofState, finish_densities
from dtolf_mpi.lof.results import Results
from dtolf_mpi.lof.scoring import PerK, Scored, score
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, Route
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.spill.spill_dict import SpillDict


class Neighbourhood(NamedTuple):
    """A partition's queries with their final lists, which number its locations and its halo."""

    locations: Locations
    known: list[LofState]  # of `locations`, for each k, with every k-distance exact
    queries: Ints  # their density or score is still due
    unfinished: Ints  # their score is
    levels: list[PerK]
    places: Ints  # (location,): its number in the lists, if it has one
    senders: Ints  # (halo point,), ascending
    positions: Ints  # (halo point,): within its sender's parcel
    halo: Ints  # (halo point,): its number in the lists

    def receive(self, mailbox: Mailbox[list[Array]], host: int, name: str) -> None:
        """Fill in one of the halo points' values, for each k."""
        for sender, parcel in mailbox.take(host):
            own = slice(*np.searchsorted(self.senders, [sender, sender + 1]))
            for level, values in zip(self.levels, parcel, strict=True):
                getattr(level.values, name)[self.halo[own]] = values[self.positions[own]]


class Neighbourhoods:
    """One for each of this rank's partitions, and the route that their halos came by."""

    def __init__(self, job: Job, route: Route, partitions: int, settings: Settings) -> None:
        self._job, self._route, self._partitions = job, route, partitions
        self._settings = settings
        self._waiting: SpillDict[int, Neighbourhood] = SpillDict(job.budget)
        self._published: SpillDict[int, list[Floats]] = SpillDict(job.budget)

    def find(self, search: Callable[[int], Neighbourhood]) -> None:
        """Collective."""

        def add(number: int) -> None:
            self._waiting[number] = found = search(number)
            self._published[number] = [known.squares for known in found.known]

        self._job.for_own(self._partitions, add)

    def finish(self, results: Results) -> None:
        """Collective. Hand every unfinished score to `results`."""
        squares = self._route.carry(self._published.__getitem__)
        self._job.for_own(self._partitions, partial(self._finish_densities, squares))
        del squares
        densities = self._route.carry(self._published.__getitem__)
        self._job.for_own(self._partitions, partial(self._finish_scores, densities, results))

    def _finish_densities(self, squares: Mailbox[list[Array]], number: int) -> None:
        own = self._waiting[number]
        own.receive(squares, number, "squares")
        queries = own.places[own.queries]
        for level, known in zip(own.levels, own.known, strict=True):
            finish_densities(*level, queries, self._settings.metric.form)
            known.density[own.queries] = level.values.density[queries]
        self._waiting[number] = own
        self._published[number] = [known.density for known in own.known]

    def _finish_scores(
        self, densities: Mailbox[list[Array]], results: Results, number: int
    ) -> None:
        own = self._waiting.pop(number)
        own.receive(densities, number, "density")
        unfinished, (points, members) = own.places[own.unfinished], own.locations
        found = np.array([score(level, unfinished, self._settings) for level in own.levels])
        results.keep(results.select(Scored(found, own.unfinished, points.T, own.known, members)))
