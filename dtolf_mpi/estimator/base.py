"""What both estimators share: scikit-learn's parameters for a search, and `kneighbors`."""

from __future__ import annotations  # so that help() shows the short names of types

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from dtolf_mpi.arguments import check_choice, check_whole
from dtolf_mpi.errors import InputError
from dtolf_mpi.estimator.fitted import Fitted, fit_rows

_METRICS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_METRICS |= {name: name for name in ("euclidean", "manhattan", "chebyshev", "cosine", "haversine")}
_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_SEARCH_OPTIONS = "n_neighbors", "algorithm", "leaf_size", "metric", "p", "metric_params", "n_jobs"


class NeighboursMixin:
    n_neighbors: int
    algorithm: str
    leaf_size: int
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the first fitted rows by (distance, row) for each sample.

        Args:
            X: the samples. By default the fitted rows, each of which then leaves itself out.
            n_neighbors: how many for each. By default, the parameter's present value.
            return_distance: whether to return the distances too.

        Returns:
            The distances and the row numbers, each shaped (sample, neighbour); or the latter alone.

        Example:
            >>> from dtolf_mpi import LocalOutlierFactor
            >>> LocalOutlierFactor(1).fit([[0.0], [5.0], [0.5]]).kneighbors([[4.0]])
            (array([[1.]]), array([[1]]))
        """
        check_is_fitted(self)
        most = self.n_samples_fit_ - (X is None)
        if n_neighbors is None:  # too few samples gave a warning in `fit`, and are no error here
            n_neighbors = self.n_neighbors
            if n_neighbors and n_neighbors == self._asked_neighbours:
                n_neighbors = min(n_neighbors, most)
        if (k := check_whole("n_neighbors", n_neighbors)) > most:
            raise InputError(f"n_neighbors = {k}, but n_samples_fit = {self.n_samples_fit_}")
        if X is None:
            rows, distances = self._fitted.own_neighbours(k, self._threads())
        else:
            index, points = self._fitted.for_queries(self._validated(X), self._threads())
            rows, distances = index.neighbours(points, k, self._fitted.distance_of)
        if rows[:, -1].min() < 0:
            raise InputError(f"the graph must store {k} neighbours for each sample")
        return (distances, rows) if return_distance else rows

    def _fit_rows(self, X: ArrayLike, least_rows: int) -> Any:
        """Check the parameters, and set the attributes of a fit. Returns the validated rows."""
        self._check_parameters()
        extras = {
            key: value for key, value in (self.metric_params or {}).items() if value is not None
        }
        self.effective_metric_, self.effective_metric_params_ = self.metric, dict(extras)
        name = _METRICS.get(self.metric) if isinstance(self.metric, str) else None
        if self.metric in ("minkowski", "p"):
            power = extras.pop("p", self.p)
            name = None if extras else _POWERS.get(power)
            self.effective_metric_ = name or self.metric
            self.effective_metric_params_ = {} if name else {"w": None, **extras, "p": power}
        self._is_ours = bool(name) and not extras
        rows = self._validated(X, reset=True, ensure_min_samples=least_rows)
        options = {option: getattr(self, option) for option in _SEARCH_OPTIONS}
        if self._is_ours:  # scikit-learn then proposes at most some candidates
            options = {"metric": name, "algorithm": "brute", "n_jobs": self.n_jobs}
        names = list(getattr(self, "feature_names_in_", ()))
        self._fitted: Fitted = fit_rows(rows, name if self._is_ours else None, names, options)
        self.n_samples_fit_: int = rows.shape[0]
        self._asked_neighbours = self.n_neighbors
        return rows

    def _check_parameters(self) -> None:
        check_whole("n_neighbors", 1 if self.n_neighbors is None else self.n_neighbors)
        check_whole("leaf_size", self.leaf_size)
        check_choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        if not (self.p is None or (isinstance(self.p, Real) and self.p > 0)):
            raise InputError(f"p must be a number above 0, not {self.p!r}")
        if not isinstance(self.n_jobs, Integral | None):
            raise InputError(f"n_jobs must be a whole number or None, not {self.n_jobs!r}")
        if not isinstance(self.metric_params, dict | None):
            raise InputError(f"metric_params must be a dict or None, not {self.metric_params!r}")

    def _validated(self, X: ArrayLike, reset: bool = False, **checks: Any) -> Any:
        # A sparse matrix may store one cell twice, and a sum of bytes would wrap.
        kept = [np.float64, np.float32] if issparse(X) else [np.float64, np.float32, np.uint8]
        checks["dtype"] = kept if self._is_ours else "numeric"
        checks["ensure_all_finite"] = "allow-nan" if self.metric == "nan_euclidean" else True
        rows = validate_data(self, X, reset=reset, accept_sparse="csr", **checks)
        if self.metric == "precomputed":
            check_non_negative(rows, "a precomputed distance matrix")
        return rows

    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
