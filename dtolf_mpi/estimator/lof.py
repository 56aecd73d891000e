"""scikit-learn's LocalOutlierFactor, on this package's search."""

from __future__ import annotations  # so that help() shows the short names of types

import math
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dtolf_mpi.arguments import DUPLICATE_RULES, check_choice, check_whole
from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.detectors.lof.in_memory import score_locations, score_new_points
from dtolf_mpi.detectors.lof.pipeline import run_lof
from dtolf_mpi.detectors.results import AllScores
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.errors import InputError, TooFewLocationsError
from dtolf_mpi.estimator.base import NeighboursMixin
from dtolf_mpi.estimator.fitted import EngineRows


def _scores_new_samples(estimator: LocalOutlierFactor) -> bool:
    if not estimator.novelty:
        raise AttributeError(
            "score_samples is not available when novelty=False; the fitted samples' scores are in "
            "negative_outlier_factor_"
        )
    return True


class LocalOutlierFactor(NeighboursMixin, neighbors.LocalOutlierFactor):  # type: ignore[misc]
    """scikit-learn's class of this name, but exact where rows tie or repeat.

    It has the same parameters, attributes and methods. docs/definition.md defines the scores.

    Args:
        n_neighbors: the neighbours that define a density.
        metric, p, metric_params: any that scikit-learn takes. For those that this package lacks,
            its search finds the candidates. "haversine" takes radians, latitude first, unless a
            frame's names say otherwise.
        algorithm, leaf_size: they matter only to scikit-learn's search.
        contamination: the share of samples to call outliers; "auto" calls those above 1.5 so.
        novelty: whether to score new samples, in place of `fit_predict`.
        n_jobs: threads. By default, all cores.
        duplicates: "distinct" counts locations towards `n_neighbors`; "count" counts rows.

    Example:
        >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[0.0], [1.0], [2.0], [9.0]]).tolist()
        [1, 1, 1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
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

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Score the (sample, feature) rows, dense or sparse. Returns `self`.

        Example:
            >>> LocalOutlierFactor(1).fit([[0.0], [1.0], [3.0]]).negative_outlier_factor_.tolist()
            [-1.0, -1.0, -2.0]
        """
        self._check_own_parameters()
        rows = self._fit_rows(X, least_rows=2)
        k = min(self.n_neighbors, self.n_samples_fit_ - 1)
        if self.metric == "precomputed" and issparse(rows) and np.diff(rows.indptr).min() <= k:
            raise InputError(f"the graph must store {k + 1} neighbours for each sample")
        try:
            self._score(k, self.duplicates)
        except TooFewLocationsError as error:
            # Where all rows are equal, only the textbook rule has an answer: that all score 1.
            self._score(max(error.count - 1, 1), "count" if error.count < 2 else self.duplicates)
        if self.n_neighbors_ < k or self.n_neighbors > self.n_samples_fit_:
            message = f"n_neighbors ({self.n_neighbors}) is too many for the distinct samples"
            warnings.warn(f"{message}; it will be set to {self.n_neighbors_}", stacklevel=2)
        self.negative_outlier_factor_ = _negated(self._values[:, 0], rows)
        self.offset_ = -1.5 if self.contamination == "auto" else self._cut()
        self._states = self._states_of_locations() if self.novelty else None
        return self

    @available_if(_scores_new_samples)  # type: ignore[untyped-decorator]
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return minus the Local Outlier Factor of each new sample. It needs `novelty=True`.

        Example:
            >>> fitted = LocalOutlierFactor(1, novelty=True).fit([[0.0], [1.0]])
            >>> fitted.score_samples([[4.0]]).tolist()
            [-3.0]
        """
        check_is_fitted(self)
        index, points = self._fitted.for_queries(rows := self._validated(X), self._threads())
        states = self._states_of_locations() if self._states is None else self._states
        index = index._replace(local=index.local._replace(values=states))
        return _negated(score_new_points(index, points, self._settings)[0], rows)

    def _check_own_parameters(self) -> None:
        check_whole("n_neighbors", self.n_neighbors)
        check_choice("duplicates", self.duplicates, DUPLICATE_RULES)
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise InputError(f"contamination must be 'auto' or in (0, 0.5], not {share!r}")
        if not isinstance(self.novelty, bool | np.bool_):
            raise InputError(f"novelty must be True or False, not {self.novelty!r}")

    def _score(self, k: int, duplicates: str) -> None:
        """Find each row's score, squared k-distance and density."""
        fitted = self._fitted
        self.n_neighbors_ = k
        settings = self._settings = Settings(k, duplicates, metric=fitted.metric)
        if isinstance(fitted, EngineRows) and not fitted.is_small:
            search = fitted.start_job(settings.demand, self._threads())
            results = AllScores(search.inputs[0], settings, with_states=True)
            blocks = run_lof(search, settings, results)
            self._values: Floats = np.concatenate([block for _, (block,) in blocks])
            return
        lists, squares = fitted.own_lists(settings.demand.size)
        values = score_locations(fitted.own_search(), fitted.local, lists, squares, settings)
        self._values, members = np.empty((self.n_samples_fit_, 3)), fitted.local.members
        self._values[members.rows] = values.repeat(members.sizes, axis=0)

    def _states_of_locations(self) -> Floats:
        return self._values[self._fitted.local.members.first_rows, 1:]

    def _cut(self) -> float:
        """The score below which lies the `contamination` share of the samples."""
        scores, share = self.negative_outlier_factor_, float(self.contamination)
        # The textbook rule gives infinite scores, between which nothing can be interpolated.
        finite = np.maximum(scores, np.finfo(scores.dtype).min / 2)
        cut = np.percentile(finite, 100 * share)
        below, tied = np.count_nonzero(scores < cut), np.count_nonzero(finite == cut)
        if tied > 1 and below != (wanted := math.ceil(share * (len(scores) - 1) - 1e-9)):
            message = f"{tied} samples tie at the contamination cut, so {below} are outliers"
            warnings.warn(f"{message}, and not {wanted}", stacklevel=3)
        return cut


def _negated(scores: Floats, rows: Any) -> Array:
    """In the precision of the input, as in scikit-learn."""
    with np.errstate(over="ignore"):
        return (-scores).astype(np.float32 if rows.dtype == np.float32 else np.float64)
