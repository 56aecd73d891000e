"""Searches for what no engine takes: sparse rows, given distances, and metrics that we lack.

Their "points" are row numbers in a matrix of queries, shaped (point, 1). So the code that lists
and scores neighbours serves them as it does the engines.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.extmath import row_norms

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.lists import ListSize, NeighbourLists
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.rows import TINY
from dtolf_mpi.kernels.tiles import exact_squares, sparse_squares
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.edges import NO_EDGES, Edges, joined
from dtolf_mpi.search.engine import Limit, LocalIndex, LocalSearch

APART = TINY / 2  # stands for a distance of 0 between rows that are no copies
FAR = 2.0**600  # stands for a distance that is NaN or infinite
_PAIRS_AT_ONCE = 2**19


class Numbered(NamedTuple):
    points: Floats

    @staticmethod
    def of(numbers: Ints) -> "Numbered":
        return Numbered(as_floats(numbers[:, None]))


@dataclass(frozen=True)
class CandidateSearch(LocalSearch):
    queries: Any  # a dense or sparse matrix
    are_own: bool  # whether query i is location i, and so at distance 0 from it in any metric

    @abstractmethod
    def candidates(self, rows: Ints, k: int, squares: Floats) -> Iterator[Edges]:
        """Edges from positions in `rows`, with all that are within both `squares` and any k-th.

        All the edges of one row come in the same batch.
        """

    def index(self, partition: Partition) -> LocalIndex:
        members = Members(partition.rows, np.arange(len(partition.rows) + 1))
        return LocalIndex.of(Numbered(partition.points), members, partition)

    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        heaps = np.repeat(squares[:, None], size.k, axis=1)
        batches = self._edges(points, size.k, squares)
        parts = [each.merged(NO_EDGES, heaps, size.longest, index.members) for each in batches]
        edges = joined([NO_EDGES, *parts], heaps)
        squares[:] = 0  # a stored graph may have fewer than k, and then the farthest counts
        np.maximum.at(squares, edges.queries, edges.squares)
        return edges.as_lists(len(points))

    def close_pairs(
        self, a: LocalIndex, b: LocalIndex, limit: Limit | Floats
    ) -> Iterator[PairBuffer]:
        assert not callable(limit)
        return (PairBuffer(*edges, 0) for edges in self._edges(a.structure.points, 0, limit))

    def _edges(self, points: Array, k: int, squares: Floats) -> Iterator[Edges]:
        rows = points[:, 0].astype(np.int64)
        for queries, others, found in self.candidates(rows, k, squares):
            if self.are_own:
                # Under some metrics, unlike rows are at distance 0, but only copies may have it.
                found[found == 0] = APART
                found[rows[queries] == others] = 0
            yield Edges(queries, others.astype(np.int64), found)


@dataclass(frozen=True)
class GivenDistances(CandidateSearch):
    """The queries are distances to the locations: all of them, or those that a graph stores."""

    def candidates(self, rows: Ints, k: int, squares: Floats) -> Iterator[Edges]:
        count, width = self.queries.shape
        width = self.queries.nnz // count if issparse(self.queries) else width
        for part in _parts(np.arange(len(rows)), width):
            given = self.queries[rows[part]]
            if issparse(given):
                given = given.tocoo()
                yield Edges(part[given.row], given.col, _ordinary(given.data))
            else:
                given = _ordinary(given)
                places, others = np.nonzero(given <= _bounds(given, k, squares[part])[:, None])
                yield Edges(part[places], others, given[places, others])


@dataclass(frozen=True)
class ScikitCandidates(CandidateSearch):
    """scikit-learn's search, asked for ever more neighbours until no tie can be missing."""

    finder: Any  # a NearestNeighbors that was fitted to `locations`
    locations: Any
    metric: Metric | None  # if it is one of ours, whose exact squares then replace the rough ones

    def candidates(self, rows: Ints, k: int, squares: Floats) -> Iterator[Edges]:
        waiting, count, everyone = np.arange(len(rows)), k + 8, self.locations.shape[0]
        count = count if k else 512  # a sweep has many neighbours
        while len(waiting):
            count, still_open = everyone if 4 * count > everyone else count, []
            for part in _parts(waiting, count):
                others, found, beyond = self._nearest(self.queries[rows[part]], count)
                bounds = _bounds(found, k, squares[part])
                is_whole = (beyond > bounds) | (count == everyone)
                kept = np.flatnonzero(found <= np.where(is_whole, bounds, -1)[:, None])
                yield Edges(part[kept // count], others.take(kept), found.take(kept))
                still_open.append(part[~is_whole])
            waiting, count = np.concatenate(still_open), 16 * count

    def _nearest(self, queries: Any, count: int) -> tuple[Ints, Floats, Floats]:
        """(query, count) candidates, their squares, and the least square of any other."""
        rows, metric = queries.shape[0], self.metric
        if metric and count == self.locations.shape[0]:  # there is nothing to search for
            last, others = np.zeros(rows), np.tile(np.arange(count), (rows, 1))
        else:
            rough, others = self.finder.kneighbors(queries, count)
            rough = _ordinary(rough)
            if not metric:
                return others, rough, rough[:, -1]
            last = rough[:, -1]
        ends = np.arange(rows).repeat(count), others.ravel()
        measure = sparse_squares if issparse(queries) else exact_squares
        found = measure(metric.space, queries, self.locations, *ends).reshape(others.shape)
        # scikit-learn subtracts sums of products, each of whose terms may round by 2^-53.
        own, error = row_norms(queries, squared=True), (queries.shape[1] + 8) * 2.0**-50
        if metric.name == "manhattan":
            return others, found, last * (1 - error)
        if metric.name == "euclidean":  # a location at square s has a norm of at most 2 own + 2 s
            return others, found, (np.square(last) - 3 * error * own) / (1 + 2 * error)
        found[own == 0] = 2  # a zero row is at distance 1 from all
        if (are_zero := row_norms(self.locations) == 0).any():
            found[are_zero[others]] = 2
        return others, found, 2 * last - 2 * error


def _parts(positions: Ints, width: int) -> list[Ints]:
    return np.array_split(
        positions, min(len(positions) * width // _PAIRS_AT_ONCE + 1, len(positions))
    )


def _bounds(found: Floats, k: int, squares: Floats) -> Floats:
    """The lesser of each row's bound and, unless k is 0, its k-th square."""
    if not 0 < k <= found.shape[1]:
        return squares
    return np.minimum(squares, np.partition(found, k - 1, axis=1)[:, k - 1])


def _ordinary(distances: Array) -> Floats:
    """Within the range in which densities are finite."""
    distances = np.fmin(as_floats(distances), FAR)
    if distances.min(initial=0) < -1e-6:  # rounding may leave one just below 0
        raise InputError(f"the metric gave the negative distance {distances.min()}")
    distances[distances < TINY] = 0
    return distances
