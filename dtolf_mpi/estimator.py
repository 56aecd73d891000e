"""scikit-learn's LocalOutlierFactor, on this package's search."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn import neighbors
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from dtolf_mpi.arguments import DUPLICATE_RULES, check_whole
from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.blocks.edges import Edges
from dtolf_mpi.blocks.schedule import one_blas_thread
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.metric import EARTH_RADIUS, Metric
from dtolf_mpi.data.opening import load_array
from dtolf_mpi.data.vectors import as_vectors
from dtolf_mpi.errors import InputError, TooFewLocationsError
from dtolf_mpi.kernels.lists import Fits, Neighbours
from dtolf_mpi.kernels.tree import near_together
from dtolf_mpi.lof.job import learn_reference
from dtolf_mpi.lof.reference import Reference, score_new
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team

_METRICS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_METRICS |= {name: name for name in ("euclidean", "manhattan", "chebyshev", "cosine", "haversine")}
_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_BATCH = 2**19  # neighbours


class LocalOutlierFactor(neighbors.LocalOutlierFactor):  # type: ignore[misc]
    """As scikit-learn's, but exact where rows tie or repeat; see docs/definition.md.

    `metric` may be euclidean, manhattan, chebyshev, cosine or haversine, which as there takes
    (latitude, longitude) in radians. `algorithm` and `leaf_size` change nothing. With no `n_jobs`,
    all cores are used. `duplicates` is "distinct" or "count".
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **neighbors.LocalOutlierFactor._parameter_constraints,
        "duplicates": [StrOptions(set(DUPLICATE_RULES))],
    }

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        duplicates: str = "distinct",
    ) -> None:
        self.n_neighbors, self.algorithm, self.leaf_size = n_neighbors, algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.contamination, self.novelty, self.n_jobs = contamination, novelty, n_jobs
        self.duplicates, self.radius = duplicates, None

    def fit(self, X: ArrayLike, y: object = None) -> "LocalOutlierFactor":
        self._validate_params()
        self.effective_metric_ = self._metric()
        self.effective_metric_params_: dict[str, Any] = {}
        points = self._validated(X, reset=True, ensure_min_samples=2)
        self.n_samples_fit_ = len(points)
        k = min(self.n_neighbors, len(points) - 1)
        try:
            self._learn(points, k)
        except TooFewLocationsError as error:
            # Where all rows are equal, only the textbook rule has an answer: that all score 1.
            self._learn(points, max(error.count - 1, 1), "count" if error.count < 2 else None)
        if self.n_neighbors_ < k or self.n_neighbors > len(points):
            message = f"n_neighbors ({self.n_neighbors}) is too many for the distinct samples"
            warnings.warn(f"{message}; it will be set to {self.n_neighbors_}", stacklevel=2)
        self.negative_outlier_factor_ = -self._known[:, 0].astype(points.dtype)
        self.offset_ = -1.5
        if self.contamination != "auto":
            # The textbook rule gives infinite scores, between which nothing can be interpolated.
            finite = np.maximum(self.negative_outlier_factor_, np.finfo(points.dtype).min / 2)
            self.offset_ = np.percentile(finite, 100 * float(self.contamination))
        return self

    @available_if(neighbors.LocalOutlierFactor._check_novelty_score_samples)  # type: ignore[untyped-decorator]
    def score_samples(self, X: ArrayLike) -> Floats:
        """The opposite of each new sample's Local Outlier Factor."""
        check_is_fitted(self)
        points, reference = self._validated(X, reset=False), self._reference()

        def scores(batch: Floats, fits: Fits) -> Floats:
            lists, _ = reference.nearest(batch, self.n_neighbors_, fits)
            return score_new(lists, reference.known, self._settings)[0]

        found = self._in_batches(self._placed(points), scores, self.n_neighbors_)
        return -found.astype(points.dtype)

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Exactly so many rows, by (distance, row). With no `X`, for each fitted row but itself."""
        check_is_fitted(self)
        count = check_whole(
            "n_neighbors", self.n_neighbors_ if n_neighbors is None else n_neighbors
        )
        wanted, reference = count + (X is None), self._reference()
        if wanted > self.n_samples_fit_:
            raise InputError(f"n_neighbors = {count}, but n_samples_fit = {self.n_samples_fit_}")

        def nearest(batch: Floats, fits: Fits) -> Floats:
            return _first_rows(reference, reference.nearest(batch, wanted, fits)[0], wanted)

        points = self._points if X is None else self._placed(self._validated(X, reset=False))
        found = self._in_batches(points, nearest, wanted, (wanted, 2))
        if X is None:
            is_own = found[:, :, 1] == np.arange(len(found))[:, None]
            is_own[:, -1] |= ~is_own.any(axis=1)  # its earlier copies crowded it out
            found = found[~is_own].reshape(-1, count, 2)
        distances = self._settings.metric.distance_of(found[:, :, 0])
        distances /= EARTH_RADIUS if self.effective_metric_ == "haversine" else 1
        rows = found[:, :, 1].astype(np.int64)
        return (distances, rows) if return_distance else rows

    def _metric(self) -> str:
        parameters = dict(self.metric_params or {})
        power = parameters.pop("p", self.p)
        has_power = self.metric in ("minkowski", "p")
        name = _POWERS.get(power) if has_power else _METRICS.get(self.metric)
        if not name or any(value is not None for value in parameters.values()):
            raise InputError(
                f"metric must be minkowski with p 1, 2 or inf, or one of {', '.join(_METRICS)}, "
                "with no other metric_params"
            )
        return name

    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    def _validated(self, X: ArrayLike, **checks: Any) -> Array:
        points = validate_data(
            self, X, accept_sparse="csr", dtype=[np.float64, np.float32], **checks
        )
        return points.toarray() if issparse(points) else points

    def _loaded(self, points: Array) -> Dataset:
        job = Job(Team(None))
        job.threads = self._threads() or job.threads
        if self.effective_metric_ == "haversine":
            is_pole = np.abs(points) == points.dtype.type(np.pi / 2)  # in float32, just beyond it
            points = np.where(is_pole, np.copysign(90.0, points), np.degrees(points, dtype=float))
            if points.shape[1] != 2:
                raise InputError(f"haversine needs two columns, and not {points.shape[1]}")
        return load_array(job, points, "X")

    def _placed(self, points: Array) -> Floats:
        return _gathered(as_vectors([self._loaded(points)], self._settings.metric).inputs[0])

    def _learn(self, points: Array, k: int, duplicates: str | None = None) -> None:
        name = self.effective_metric_
        metric = Metric(name, order="lat,lon" if name == "haversine" else None)
        self._settings = Settings(k, duplicates or self.duplicates, metric=metric)
        vectors, self._filter, known = learn_reference(self._loaded(points), self._settings)
        self.n_neighbors_, self._known = k, np.concatenate([block for _, block in known])
        self._points = _gathered(vectors.inputs[0])
        self._index: Reference | None = None
        if self.novelty:
            self._index = self._reference()

    def _reference(self) -> Reference:
        return self._index or Reference.of(self._points, self._known, self._filter, self._settings)

    def _in_batches(
        self,
        points: Array,
        answer: Callable[[Floats, Fits], Floats],
        count: int,
        shape: tuple[int, ...] = (),
    ) -> Floats:
        """`answer` on threads, for near points together. It lists `count` for each."""
        job = Job(Team(None))
        job.threads = self._threads() or job.threads
        answers, order = np.empty((len(points), *shape)), near_together(points)

        def batch(own: Ints) -> None:
            answers[own] = answer(points[own], job.fits)

        turns = len(points) * count // (job.threads * _BATCH) + 1
        batches = min(job.threads * turns, len(points))
        with one_blas_thread() if self._filter else nullcontext():
            job.run_tasks(batch, np.array_split(order, batches))
        return answers


def _gathered(rows: Dataset) -> Floats:
    return np.concatenate([as_floats(block) for _, block in rows.numbered()])


def _first_rows(reference: Reference, lists: Neighbours, count: int) -> Floats:
    """(point, place, square + row): the first rows of the listed locations."""
    members = reference.members.take(lists.others.astype(np.int64), count)
    owners = np.repeat(Edges.of(lists).points, members.sizes)
    squares = np.repeat(lists.squares, members.sizes)
    order = np.lexsort((members.rows, squares, owners))
    chosen = order[members.runs[lists.offsets[:-1], None] + np.arange(count)]
    return np.stack([squares[chosen], members.rows[chosen]], axis=2)
