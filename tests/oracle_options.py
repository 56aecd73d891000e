"""Every metric and option from a full table of distances. Shares no code with the product."""

import math
from fractions import Fraction

import numpy as np
from oracle import as_vectors

RADIUS = 6371008.8


def snapped(points, resolution=None, **_):
    points = np.asarray(points, np.float64)
    return np.round(points / resolution) * resolution if resolution else points


def scaling(points, scale):
    """(centre, spread), with exact sums."""
    if scale == "standard":
        columns = [list(map(Fraction, column)) for column in points.T.tolist()]
        centre = np.array([float(sum(column) / len(points)) for column in columns])
        spread = np.sqrt([math.fsum(column) / len(points) for column in (points - centre).T ** 2])
    elif scale == "robust":
        first, centre, third = np.percentile(points, [25, 50, 75], axis=0)
        spread = third - first
    else:
        centre, spread = points.min(axis=0), np.ptp(points, axis=0)
    return centre, np.where(spread > 0, spread, 1)


def placed(points, fitted_on, metric, scale=None, periodic=None, order=None, resolution=None):
    points = snapped(points, resolution)
    if scale:
        centre, spread = scaling(snapped(fitted_on, resolution), scale)
        points = (points - centre) / spread
    for column, period in enumerate(periodic or ()):
        if period < np.inf:
            points = points.copy()
            points[:, column] = points[:, column] % period % period
    if metric == "haversine":
        latitude, longitude = (points if order == "lat,lon" else points[:, ::-1]).T
        longitude = np.array([math.remainder(value, 360) for value in longitude])
        longitude = np.where(longitude == 180, -180, longitude) * (np.abs(latitude) < 90)
        a, b = np.radians(latitude), np.radians(longitude)
        points = np.column_stack([np.cos(a) * np.cos(b), np.cos(a) * np.sin(b), np.sin(a)])
    return as_vectors(points, metric)


def table(a, b, fitted_on, **options):
    """What decides ties, and the distances, from each row of a to each of b."""
    a, b = (placed(points, fitted_on, **options) for points in (a, b))
    metric, keys = options["metric"], np.zeros((len(a), len(b)))
    for column, period in enumerate(options.get("periodic") or [np.inf] * a.shape[1]):
        steps = np.abs(a[:, column, None] - b[:, column])
        steps = np.minimum(steps, period - steps)
        if metric == "chebyshev":
            keys = np.maximum(keys, steps)
        else:
            keys = keys + (steps if metric == "manhattan" else steps * steps)
    if metric == "haversine":
        return keys, 2 * RADIUS * np.arcsin(np.minimum(np.sqrt(keys) / 2, 1))
    return keys, {"euclidean": np.sqrt(keys), "cosine": keys / 2}.get(metric, keys)


class Truth:
    """The values of `old` rows, and the scores of new ones among them."""

    def __init__(self, old, k, duplicates, **options):
        self.old, self.k, self.duplicates, self.options = old, k, duplicates, options
        self.keys, self.distances = table(old, old, old, **options)
        self.is_first = (self.keys == 0).argmax(axis=1) == np.arange(len(old))
        others = ~np.eye(len(old), dtype=bool)
        self.near, self.k_distance = self._neighbours(self.keys, self.distances, others)
        self.density = self._densities(self.near, self.distances)
        self.lof = self._scores(self.near, self.density)

    def of_new(self, new):
        keys, distances = table(new, self.old, self.old, **self.options)
        near, _ = self._neighbours(keys, distances, np.ones(keys.shape, bool))
        return self._scores(near, self._densities(near, distances))

    def _neighbours(self, keys, distances, others):
        """A new row may have any row as its neighbour, and so counts one at its own place."""
        counted = (
            others if self.duplicates == "count" else self.is_first & (others.all() | (keys > 0))
        )
        last = np.argsort(np.where(counted, keys, np.inf), axis=1)[:, self.k - 1]
        rows = np.arange(len(keys))
        return others & (keys <= keys[rows, last, None]), distances[rows, last]

    def _densities(self, near, distances):
        with np.errstate(divide="ignore"):
            return 1 / np.maximum(distances, self.k_distance).mean(axis=1, where=near)

    def _scores(self, near, density):
        theirs = np.broadcast_to(self.density, near.shape).mean(axis=1, where=near)
        return np.divide(theirs, density, out=np.ones(len(near)), where=density < np.inf)
