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
from dtolf_mpi.kernels.lists import ListSize, NeighbourLists
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.rows import TINY
from dtolf_mpi.kernels.tiles import exact_squares, sparse_squares
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.edges import NO_EDGES, Edges, joined
from dtolf_mpi.search.engine import Limit, LocalIndex, LocalSearch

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
                found[rows[queries] == others] = 0
            yield Edges(queries, others.astype(np.int64), found)


@dataclass(frozen=True)
class GivenDistances(CandidateSearch):
    """The queries are distances to the fitted rows: all of them, or those that a graph stores."""

    location_of: Ints  # (fitted row,)
    first_rows: Ints  # (location,)

    def candidates(self, rows: Ints, k: int, squares: Floats) -> Iterator[Edges]:
        width = self.queries.nnz // self.queries.shape[0] if issparse(self.queries) else None
        for part in _parts(np.arange(len(rows)), width or len(self.location_of)):
            given = self.queries[rows[part]]
            if issparse(given):
                given, count = given.tocoo(), len(self.first_rows)
                keys = given.row.astype(np.int64) * count + self.location_of[given.col]
                keys, firsts = np.unique(keys, return_index=True)
                yield Edges(part[keys // count], keys % count, _ordinary(given.data[firsts]))
            else:
                given = _ordinary(given[:, self.first_rows])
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
        count = count if k else everyone // 16 + 64  # a sweep has many neighbours
        while len(waiting):
            count, still_open = min(count, everyone), []
            for part in _parts(waiting, count):
                queries = self.queries[rows[part]]
                rough, others = self.finder.kneighbors(queries, count)
                found, beyond = self._squares(queries, _ordinary(rough), others)
                bounds = _bounds(found, k, squares[part])
                is_whole = (beyond > bounds) | (count == everyone)
                places, kept = np.nonzero((found <= bounds[:, None]) & is_whole[:, None])
                yield Edges(part[places], others[places, kept], found[places, kept])
                still_open.append(part[~is_whole])
            waiting, count = np.concatenate(still_open), 16 * count

    def _squares(self, queries: Any, rough: Floats, others: Ints) -> tuple[Floats, Floats]:
        """The candidates' squares, and for each query the least that any other location has."""
        if self.metric is None:
            return rough, rough[:, -1]
        ends = np.arange(len(others)).repeat(others.shape[1]), others.ravel()
        measure = sparse_squares if issparse(queries) else exact_squares
        found = measure(self.metric.space, queries, self.locations, *ends).reshape(others.shape)
        own, theirs = row_norms(queries, squared=True), row_norms(self.locations, squared=True)
        # scikit-learn subtracts sums of products, each of whose terms may round by 2^-53.
        error = (queries.shape[1] + 8) * 2.0**-50
        if self.metric.name == "manhattan":
            return found, rough[:, -1] * (1 - error)
        if self.metric.name == "euclidean":
            return found, np.square(rough[:, -1]) - error * (own + theirs.max())
        found[(own == 0)[:, None] | (theirs[others] == 0)] = 2  # a zero row is at distance 1
        return found, 2 * rough[:, -1] - 2 * error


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
    distances[distances < TINY] = 0
    return distances
