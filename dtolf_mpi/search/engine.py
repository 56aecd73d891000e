"""The interface of an engine, and the values that it hands to its clients.

In `graph` and `query`, the points whose neighbours are sought are the *queries*, and the locations
among which they are sought are the *targets*.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import ListSize, NeighbourLists
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.parallel.route import Route
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.locations import Locations, Members
from dtolf_mpi.partition.shuffle import Partition, PileRows
from dtolf_mpi.search.settings import Demand
from dtolf_mpi.spill.spill_dict import SpillDict

if TYPE_CHECKING:
    from dtolf_mpi.search.collector import Collector


class Targets(NamedTuple):
    """What some locations stand for."""

    members: Members  # ascending
    copies: Ints  # with those that a pile left behind
    values: Floats  # (location, value): those attached to the dataset, if any

    def take(self, chosen: Ints, most_rows: int) -> "Targets":
        members = self.members.take(chosen, most_rows)
        return Targets(members, self.copies[chosen], self.values[chosen])


class LocalIndex(NamedTuple):
    """The locations of one partition, ready to be searched."""

    structure: Any  # a Tree or a Block; either has the (location, column) `points`
    members: Members
    copies: Ints
    values: Floats

    @staticmethod
    def of(structure: Any, members: Members, partition: Partition) -> "LocalIndex":
        copies, values = partition.copies(members), np.empty((len(members.runs) - 1, 0))
        if partition.values is not None:
            order = np.argsort(partition.rows, kind="stable")
            values = partition.values[order[partition.rows[order].searchsorted(members.first_rows)]]
        return LocalIndex(structure, members, copies, values)

    @property
    def locations(self) -> Locations:
        return Locations(self.structure.points, self.members)

    @property
    def targets(self) -> Targets:
        return Targets(self.members, self.copies, self.values)

    def counts(self) -> Counter[str]:
        """For the job's statistics."""
        return Counter(rows=int(self.copies.sum()), locations=len(self.copies))


class Found(NamedTuple):
    """The final lists of some of a partition's queries. In a graph, no location lists itself."""

    partition: int
    queries: Locations
    copies: Ints  # (query,)
    chosen: Ints  # the queries whose lists are final; the others come again in a later call
    lists: NeighbourLists  # their entries are positions in `targets`
    squares: Floats  # (query,): the k-th, where there are k
    targets: Targets
    senders: Ints  # (target,), ascending: the partition that sent it; empty if all are local


class Searched(NamedTuple):
    """What is left of a search, for a client that needs more from the same targets."""

    indexes: SpillDict[int, LocalIndex]  # of this rank's partitions of the targets
    partitions: int  # of the targets, on all ranks
    route: Route  # from each target to the partitions whose lists have it
    pile_rows: PileRows  # of the queries


Finish = Callable[[Found], None]  # it is called on any thread, and must not communicate
Limit = Callable[[], float]  # the largest square that is still wanted


class LocalSearch(ABC):
    """Searches within one process. Threads may share one, and its indexes."""

    @abstractmethod
    def index(self, partition: Partition) -> LocalIndex:
        """Merge the copies among some rows, and index their locations."""

    @abstractmethod
    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        """The lists of any points. Their bounds in `squares` are lowered to the k-th square."""

    @abstractmethod
    def close_pairs(
        self, a: LocalIndex, b: LocalIndex, limit: Limit | Floats
    ) -> Iterator[PairBuffer]:
        """Batches with all pairs of locations within the limit, and their exact squares.

        The limit is one for all, which may fall meanwhile, or one for each location of `a`. A few
        farther pairs may come too. An index that is given twice yields each pair once. Each batch
        overwrites the last.
        """


class Engine(LocalSearch):
    """Searches across ranks. Each is collective, and drains its datasets."""

    def graph(self, rows: Dataset, demand: Demand, finish: Finish) -> Searched:
        """Call `finish` with the nearest other locations of each location."""
        return self.find_lists([rows], demand, finish)

    def query(self, queries: Dataset, targets: Dataset, demand: Demand, finish: Finish) -> Searched:
        """Call `finish` with the nearest locations of `targets` to each of `queries`."""
        return self.find_lists([queries, targets], demand, finish)

    @staticmethod
    @abstractmethod
    def footprint(rows: Dataset, demand: Demand) -> Footprint:
        """Not collective. What a partition takes in a join, or with its lists."""

    @abstractmethod
    def list_footprint(self, rows: Dataset, demand: Demand) -> Footprint:
        """Not collective. What `graph` and `query` need."""

    @abstractmethod
    def find_lists(self, inputs: Sequence[Dataset], demand: Demand, finish: Finish) -> Searched:
        """The graph of one input, or the query of the first among the second."""

    @abstractmethod
    def join(self, inputs: Sequence[Dataset], demand: Demand, collector: "Collector") -> None:
        """Give the collector the close pairs within one input, or between two."""
