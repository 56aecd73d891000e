"""The end of step 4, for both engines: k-distances and then densities follow their points."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.detectors.lof.crowded import CrowdedPoints, Part
from dtolf_mpi.detectors.lof.scoring import PerK, as_scored, score, start_levels
from dtolf_mpi.detectors.results import Results
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.scores import DENSITIES, LofState, finish_densities
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Mailbox, Route
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.engine import Found, LocalIndex, LocalSearch
from dtolf_mpi.spill.spill_dict import SpillDict


class Neighbourhood(NamedTuple):
    """A partition's queries with their final lists, which number its locations and its halo."""

    locations: Locations
    states: list[LofState]  # of `locations`, for each k, with every k-distance exact
    queries: Ints  # their density or score is still due
    unfinished: Ints  # ascending: those of them whose score is due
    levels: list[PerK]
    places: Ints  # (location,): its number in the lists, if it has one
    senders: Ints  # (halo point,), ascending
    positions: Ints  # (halo point,): within its sender's parcel
    halo: Ints  # (halo point,): its number in the lists

    @staticmethod
    def of_graph(found: Found, settings: Settings) -> "Neighbourhood":
        """For a whole partition of a graph. Its own locations come first, and then the targets."""
        own, halo = found.chosen, np.arange(len(found.senders))
        lists = found.lists._replace(others=found.lists.others + np.int32(len(own)))
        copies = np.concatenate([found.copies, found.targets.copies])
        levels = start_levels(lists, copies, np.pad(found.squares, (0, len(halo))), settings)
        states = [LofState._make(array[own] for array in level.state) for level in levels]
        positions = halo - np.searchsorted(found.senders, found.senders)
        return Neighbourhood(
            found.queries, states, own, own, levels, own, found.senders, positions, halo + len(own)
        )

    def crowded(self, settings: Settings) -> Ints:
        """Their positions in `unfinished`. No other query is crowded, since it was settled."""
        return np.flatnonzero(
            settings.are_crowded(self.levels[-1].lists)[self.places[self.unfinished]]
        )

    def receive(self, mailbox: Mailbox[list[Array]], host: int, name: str) -> None:
        """Fill in the halo points' "squares" or their "density", for each k."""
        for sender, parcel in mailbox.take(host):
            own = slice(*np.searchsorted(self.senders, [sender, sender + 1]))
            for level, values in zip(self.levels, parcel, strict=True):
                getattr(level.state, name)[self.halo[own]] = values[self.positions[own]]


class Neighbourhoods:
    """One for each of this rank's partitions."""

    def __init__(self, job: Job, search: LocalSearch, settings: Settings) -> None:
        self._job, self._search, self._settings = job, search, settings
        self._crowded = CrowdedPoints(job, search, are_own=True)
        self._waiting: SpillDict[int, Neighbourhood] = SpillDict(job.budget)
        # What other partitions need next: first the squares, and then the densities.
        self._published: SpillDict[int, list[Floats]] = SpillDict(job.budget)
        self._indexes: SpillDict[int, LocalIndex] = SpillDict(job.budget)

    def add(self, number: int, own: Neighbourhood) -> None:
        """Any thread may call it."""
        self._waiting[number] = own
        self._published[number] = [state.squares for state in own.states]
        crowded = own.unfinished[own.crowded(self._settings)]
        squares = np.array([state.squares[crowded] for state in own.states])
        self._crowded.add(number, own.locations.points[crowded], squares)

    def finish(self, route: Route, partitions: int, results: Results) -> None:
        """Collective. Hand every unfinished score to `results`. The halos came by `route`."""
        self._crowded.sweep(self._settings.metric.form, partitions, self._part)
        squares = route.carry(self._published.__getitem__)
        self._job.for_own(partitions, partial(self._finish_densities, squares))
        del squares
        self._crowded.sweep(DENSITIES, partitions, self._part)
        densities = route.carry(self._published.__getitem__)
        self._job.for_own(partitions, partial(self._finish_scores, densities, results))

    def _part(self, number: int) -> Part:
        """A partition's locations for a sweep. They include all neighbours of a crowded point."""
        if number not in self._indexes:
            own = self._waiting[number]
            index = self._search.index(Partition.of_points(own.locations.points))
            self._indexes[number] = index._replace(copies=own.states[-1].copies[index.members.rows])
        index = self._indexes[number]
        return index, np.array([values[index.members.rows] for values in self._published[number]])

    def _finish_densities(self, squares: Mailbox[list[Array]], number: int) -> None:
        own = self._waiting[number]
        own.receive(squares, number, "squares")
        if len(crowded := own.places[own.unfinished[own.crowded(self._settings)]]):
            for level, density in zip(own.levels, self._crowded.results(number), strict=True):
                level.state.density[crowded] = density
        queries = own.places[own.queries]
        for level, state in zip(own.levels, own.states, strict=True):
            finish_densities(*level, queries, self._settings.metric.form)
            state.density[own.queries] = level.state.density[queries]
        self._waiting[number] = own
        self._published[number] = [state.density for state in own.states]

    def _finish_scores(
        self, densities: Mailbox[list[Array]], results: Results, number: int
    ) -> None:
        own = self._waiting.pop(number)
        own.receive(densities, number, "density")
        unfinished = own.places[own.unfinished]
        scores = np.array([score(level, unfinished, self._settings) for level in own.levels])
        if len(crowded := own.crowded(self._settings)):
            scores[:, crowded] = self._crowded.results(number)
        results.add(as_scored(scores, own.unfinished, own.locations, own.states), results.keep)
