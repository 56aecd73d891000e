"""The rows that an estimator was fitted to, and the search that suits them and their metric."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.data.dataset import dataset_of
from dtolf_mpi.data.metric import EARTH_RADIUS, Metric
from dtolf_mpi.data.vectors import Vectors, measure_vectors, to_points
from dtolf_mpi.errors import InputError
from dtolf_mpi.estimator.candidates import (
    APART,
    FAR,
    CandidateSearch,
    GivenDistances,
    Numbered,
    ScikitCandidates,
)
from dtolf_mpi.io.names import angle_pairs
from dtolf_mpi.kernels.lists import UNBOUNDED, ListSize, NeighbourLists
from dtolf_mpi.kernels.rows import normalise_sparse
from dtolf_mpi.kernels.search import tree_graph
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.locations import group_rows
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.edges import Edges
from dtolf_mpi.search.engine import Engine, LocalIndex, LocalSearch
from dtolf_mpi.search.in_memory import InMemoryIndex, build_index
from dtolf_mpi.search.neighbours import list_rows
from dtolf_mpi.search.planner import Search, choose_engine
from dtolf_mpi.search.settings import Demand, SearchSettings

_SPARSE_METRICS = "euclidean", "manhattan", "cosine"
_SMALL_DENSE = 2**20  # values; so few are searched faster as an array, however many are zeros
# Up to this work, one thread is done before a job has started: rows, and pairs times columns.
_FEW_ROWS, _FEW_PRODUCTS = 2**13, 2**26


def fit_rows(X: Any, name: str | None, names: Sequence[str], options: dict[str, Any]) -> "Fitted":
    """`name` is the metric's among ours, if any. `options` are those of NearestNeighbors."""
    if not name:
        return ScikitRows(X, None, options)
    pairs = angle_pairs(names) if name == "haversine" and len(names) == 2 else []
    order = pairs[0].order if pairs else "lat,lon" if name == "haversine" else None
    if issparse(X):
        is_wasteful = X.shape[0] * X.shape[1] > max(_SMALL_DENSE, 8 * X.nnz)
        if is_wasteful and name in _SPARSE_METRICS:
            return ScikitRows(X, Metric(name), options)
        X = X.toarray()
    if name == "cosine" and not X.any(axis=1).all():
        return ScikitRows(X, Metric(name), options)
    return EngineRows(X, Metric(name, order=order))


class EngineRows:
    """Dense rows under one of our metrics."""

    def __init__(self, X: Array, metric: Metric) -> None:
        self.metric, self._points = metric, _as_points(X, metric)
        if self._points is X:  # the caller may change it
            self._points = X.copy()
        rows, columns = self._points.shape
        self.is_small = rows * rows * columns <= _FEW_PRODUCTS or (
            columns <= 3 and rows <= _FEW_ROWS
        )
        self._engine: Engine | None = Boxes(metric.space) if self.is_small else None

    @cached_property
    def _built(self) -> tuple[LocalSearch, LocalIndex]:
        engine = self._engine or self.start_job(Demand(20, 20), None).engine
        return build_index(engine, self._points)

    @property
    def local(self) -> LocalIndex:
        return self._built[1]

    def start_job(self, demand: Demand, threads: int | None) -> Search:
        job = Job(Team(None))
        job.threads = threads or job.threads
        rows, settings = dataset_of(job, self._points, "X"), SearchSettings(metric=self.metric)
        self._engine = self._engine or choose_engine([rows], settings, demand)
        return Search(Vectors([rows], measure_vectors(rows), None), self._engine)

    def own_lists(self, size: ListSize) -> tuple[NeighbourLists, Floats]:
        """The graph of the locations, and their k-th squares. Only if it `is_small`."""
        squares = np.full(len(self.local.copies), UNBOUNDED)
        return tree_graph(self.local.structure, size, squares)[0].without_room(), squares

    def own_search(self) -> LocalSearch:
        return self._built[0]

    def own_neighbours(self, k: int, threads: int | None) -> list[Array]:
        if self.is_small:
            index = InMemoryIndex(*self._built, threads)
            return _without_own(index.neighbours(self._points, k + 1, self.distance_of))
        demand, shape = Demand(k, longest=k, copies=k + 1), (len(self._points), k)
        search, table = (
            self.start_job(demand, threads),
            [np.empty(shape, np.int64), np.empty(shape)],
        )
        list_rows(search.engine, search.inputs, demand, k, self.distance_of, out=table)
        return table

    def for_queries(self, X: Any, threads: int | None) -> tuple[InMemoryIndex, Array]:
        """An index of these rows, and the points with which to query it."""
        X = X.toarray() if issparse(X) else X
        if self.metric.name != "cosine" or X.any(axis=1).all():
            return InMemoryIndex(*self._built, threads), _as_points(X, self.metric)
        # A zero row has no place among unit vectors, but scikit-learn gives it a distance.
        locations = np.ascontiguousarray(self.local.structure.points[:, : X.shape[1]], float)
        finder = NearestNeighbors(metric="cosine").fit(locations)
        search = ScikitCandidates(
            _exact_form(X, self.metric), False, finder, locations, self.metric
        )
        return InMemoryIndex(search, self.local, 1), Numbered.of(np.arange(len(X))).points

    def distance_of(self, squares: Floats) -> Floats:
        distances = self.metric.distance_of(squares)
        return distances / EARTH_RADIUS if self.metric.is_spherical else distances


class ScikitRows:
    """Rows whose candidates come from scikit-learn's search, or from given distances.

    Equal rows are copies; in a sparse graph, so are those with a stored distance of 0.
    """

    is_small = True  # no job can search them

    def __init__(self, X: Any, metric: Metric | None, options: dict[str, Any]) -> None:
        self._exact, self._is_given = metric, options["metric"] == "precomputed"
        self.metric = metric or Metric("manhattan")  # its squares are the distances themselves
        if self._is_given:
            NearestNeighbors(**options).fit(X)  # it refuses what are no distances
        X = _exact_form(X, metric) if metric else X
        is_graph, is_cosine = self._is_given and issparse(X), options["metric"] == "cosine"
        labels = _linked_by_zeros(X) if is_graph else _equal_rows(X, is_cosine)
        _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
        first_rows, self._location_of = np.unique(firsts[inverse], return_inverse=True)
        rows, count = np.arange(len(labels)), len(first_rows)
        members, structure = group_rows(self._location_of, rows, count), Numbered.of(rows[:count])
        self.local = LocalIndex(structure, members, members.sizes, np.empty((count, 0)))
        if is_graph:
            # A pile's rows may store only one another, and then its neighbours must tell of it.
            stored, own = X.tocoo(), np.arange(count)
            a, b = self._location_of[stored.row], self._location_of[stored.col]
            is_piled = self.local.copies[b] > 1
            entries = (
                [own, a, b[is_piled]],
                [own, b, a[is_piled]],
                [0 * own, stored.data, stored.data[is_piled]],
            )
            self._locations = _graph_of(list(map(np.concatenate, entries)), (count, count))
        elif self._is_given:
            self._locations = X[np.ix_(first_rows, first_rows)] if count < len(rows) else X
        else:
            self._locations = X[first_rows]  # a copy, which the caller cannot change
            self._finder = NearestNeighbors(**options).fit(self._locations)

    def own_lists(self, size: ListSize) -> tuple[NeighbourLists, Floats]:
        """The graph of the locations, and their k-th squares."""
        points, with_own = self.local.structure.points, ListSize(size.k + 1, size.longest + 1)
        squares = np.full(len(points), UNBOUNDED)
        edges = Edges.of(self.own_search().nearest(self.local, points, with_own, squares))
        edges = edges.take(np.flatnonzero(edges.queries != edges.others))
        return edges.as_lists(len(points)), squares

    def own_search(self) -> CandidateSearch:
        return self._search(self._locations, are_own=True)

    def own_neighbours(self, k: int, threads: int | None) -> list[Array]:
        index, points = (
            InMemoryIndex(self.own_search(), self.local, 1),
            Numbered.of(self._location_of),
        )
        return _without_own(index.neighbours(points.points, k + 1, self.distance_of))

    def for_queries(self, X: Any, threads: int | None) -> tuple[InMemoryIndex, Array]:
        if self._exact:
            X = csr_matrix(X) if issparse(self._locations) else X.toarray() if issparse(X) else X
            X = _exact_form(X, self._exact)
        elif self._is_given and issparse(X):
            stored, shape = X.tocoo(), (X.shape[0], len(self.local.copies))
            X = _graph_of([stored.row, self._location_of[stored.col], stored.data], shape)
        elif self._is_given and self.local.members.has_copies:
            X = X[:, self.local.members.first_rows]
        index = InMemoryIndex(self._search(X, are_own=False), self.local, 1)
        return index, Numbered.of(np.arange(X.shape[0])).points

    def distance_of(self, squares: Floats) -> Floats:
        if self._exact:
            return self._exact.distance_of(squares)
        return np.where(squares < FAR, squares * (squares > APART), np.inf)

    def _search(self, queries: Any, are_own: bool) -> CandidateSearch:
        if self._is_given:
            return GivenDistances(queries, are_own)
        return ScikitCandidates(queries, are_own, self._finder, self._locations, self._exact)


Fitted = EngineRows | ScikitRows


def _as_points(X: Array, metric: Metric) -> Array:
    if metric.is_spherical:
        if X.shape[1] != 2:
            raise InputError(f"haversine needs two columns, and not {X.shape[1]}")
        pole = np.result_type(X, np.float32).type(np.pi / 2)  # in float32, just beyond it
        X = np.where(np.abs(X) == pole, np.copysign(90.0, X), np.degrees(X, dtype=float))
        latitude, longitude = X.T if metric.order == "lat,lon" else X.T[::-1]
        if (is_beyond := np.abs(latitude) > 90).any():  # scikit-learn goes on over the pole
            turned = (latitude[is_beyond] + 90) % 360
            longitude[is_beyond] += 180 * (turned > 180)
            latitude[is_beyond] = 90 - np.abs(180 - turned)
    return to_points(X, metric, None, "X")


def _exact_form(X: Any, metric: Metric) -> Any:
    """A new matrix with the points that an engine would search. A zero row stays zero."""
    if not issparse(X):
        points, has_length = np.zeros(X.shape), X.any(axis=1)
        points[has_length] = to_points(X[has_length], metric, None, "X")
        return points
    points = csr_matrix(X, dtype=np.float64, copy=True)
    points.sum_duplicates()
    if metric.name == "cosine":
        normalise_sparse(points.data, points.indptr)
    flat = replace(metric, name="euclidean")
    points.data = to_points(points.data[:, None], flat, None, "X's stored values")[:, 0]
    points.eliminate_zeros()
    return points


def _linked_by_zeros(graph: Any) -> Ints:
    """A label for each row, which it shares with those at a stored distance of 0."""
    links = csr_matrix((graph.data == 0, graph.indices, graph.indptr), graph.shape, copy=True)
    links.eliminate_zeros()
    return connected_components(links, directed=False)[1]


def _graph_of(entries: list[Array], shape: tuple[int, int]) -> Any:
    """A CSR matrix with the first of these distances in each place, where SciPy would add them."""
    rows, columns, distances = entries
    _, firsts = np.unique(rows.astype(np.int64) * shape[1] + columns, return_index=True)
    return csr_matrix((distances[firsts], (rows[firsts], columns[firsts])), shape)


def _equal_rows(X: Any, keeps_zeros_apart: bool) -> Ints:
    """For each row, the first that equals it. Under cosine, zero rows are at distance 1."""
    if issparse(X):
        spans = list(map(slice, X.indptr[:-1], X.indptr[1:]))
        keys = (X.indices[own].tobytes() + X.data[own].tobytes() for own in spans)
    else:
        keys = ((row + 0.0).tobytes() for row in X)
    firsts: dict[bytes, int] = {}
    labels = np.array(
        [firsts.setdefault(sha256(key).digest(), row) for row, key in enumerate(keys)]
    )
    if keeps_zeros_apart:
        zeros = np.flatnonzero(np.ravel(abs(X).sum(axis=1)) == 0)
        labels[zeros] = zeros
    return labels


def _without_own(table: list[Array]) -> list[Array]:
    """From the first k + 1 rows for each fitted row to its first k others."""
    is_own = table[0] == np.arange(len(table[0]))[:, None]
    is_own[:, -1] |= ~is_own.any(axis=1)  # its earlier copies crowded it out
    return [array[~is_own].reshape(len(array), -1) for array in table]
