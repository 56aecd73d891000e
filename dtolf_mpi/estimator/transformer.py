"""scikit-learn's KNeighborsTransformer, on this package's search."""

from __future__ import annotations  # so that help() shows the short names of types

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.utils.validation import check_is_fitted

from dtolf_mpi.arguments import check_choice
from dtolf_mpi.arrays import Array
from dtolf_mpi.estimator.base import NeighboursMixin
from dtolf_mpi.results.neighbours import Neighbours


class KNeighborsTransformer(NeighboursMixin, neighbors.KNeighborsTransformer):  # type: ignore[misc]
    """Turns samples into their exact neighbour graph, for DBSCAN, UMAP, scanpy and the like.

    It has the parameters, attributes and methods of scikit-learn's class. Ties go to the earlier
    row, and with no `n_jobs` all cores are used.

    Args:
        mode: "distance" stores distances, and "connectivity" ones.
        n_neighbors: for each sample. As in scikit-learn, "distance" stores one more, since a
            fitted sample is its own first neighbour.
        metric, p, metric_params, algorithm, leaf_size, n_jobs: as for `LocalOutlierFactor`.

    Example:
        >>> from sklearn.cluster import DBSCAN
        >>> from sklearn.pipeline import make_pipeline
        >>> clusters = DBSCAN(eps=1, min_samples=2, metric="precomputed")
        >>> pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=2), clusters)
        >>> pipeline.fit_predict([[0.0], [0.5], [5.0], [5.5], [9.0]]).tolist()
        [0, 0, 1, 1, -1]
    """

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Take the (sample, feature) rows among which neighbours are found. Returns `self`.

        Example:
            >>> KNeighborsTransformer(n_neighbors=1).fit([[0.0], [5.0]]).n_samples_fit_
            2
        """
        check_choice("mode", self.mode, ("distance", "connectivity"))
        self._fit_rows(X, least_rows=1)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return the samples' graph: a CSR matrix shaped (sample, fitted row), nearest first.

        Example:
            >>> fitted = KNeighborsTransformer(n_neighbors=1).fit([[0.0], [5.0], [0.5]])
            >>> fitted.transform([[1.0]]).toarray().tolist()
            [[1.0, 0.0, 0.5]]
        """
        check_is_fitted(self)
        return self._graph(*self.kneighbors(X, self.n_neighbors + (self.mode == "distance")))

    def fit_transform(self, X: ArrayLike, y: object = None) -> Any:
        """Fit, and return the graph of the same rows. Each comes first among its own copies.

        Example:
            >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [5.0], [0.5]]).indices
            array([0, 2, 1, 2, 2, 0], dtype=int32)
        """
        if not self.fit(X)._is_ours:  # a row need not be at distance 0 from itself
            return self.transform(X)
        others = self.n_neighbors - (self.mode == "connectivity")
        table = [np.zeros((self.n_samples_fit_, 1)), np.arange(self.n_samples_fit_)[:, None]]
        if others:
            table = list(map(np.hstack, zip(table, self.kneighbors(None, others), strict=True)))
        return self._graph(*table)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return a name for each column of the graph: one for each fitted row.

        Example:
            >>> KNeighborsTransformer().fit([[0.0], [5.0]]).get_feature_names_out().tolist()
            ['kneighborstransformer0', 'kneighborstransformer1']
        """
        check_is_fitted(self)
        return np.array([f"kneighborstransformer{n}" for n in range(self.n_samples_fit_)], object)

    def _graph(self, distances: Array, rows: Array) -> Any:
        values = distances if self.mode == "distance" else np.ones_like(distances)
        return Neighbours(rows, values, self.n_samples_fit_).to_scipy()
