"""Replacing some items with outliers and near-duplicates whose labels are known."""

import math
from fractions import Fraction

import numpy as np

from data_gen import draws
from data_gen.kinds import Points, Shape
from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.errors import InputError

_LEAST_KNOT, _KNOT_ROWS = 24, 128  # an outlier stands out for any k below its knot's rows
_CONTRAST = 1000  # about the score of a planted outlier, at the least


class Planter:
    """The items are cut into equal runs, and each run holds one planted outlier or pair.

    Many lone points in empty space would be each other's neighbours, and score about 1. So each
    outlier stands beside a tight knot of its own, on a line away from the data.
    """

    def __init__(self, points: Points, shape: Shape, outliers: int, pairs: int, dtype: str) -> None:
        self._points, self._shape, self._outliers, self._pairs = points, shape, outliers, pairs
        self._run = shape.rows // max(outliers + pairs, 1)
        if (outliers and self._run < 32) or (pairs and self._run < 2):
            raise InputError(
                f"{shape.rows} rows are too few to plant {outliers} outliers and {pairs} pairs"
            )
        sample = points(draws.shuffled(shape.seed, np.arange(min(shape.rows, 256)), shape.rows))
        self._corner = sample.max(axis=0)
        self._extent = _length(np.ptp(sample, axis=0)) or 1.0
        to_earlier = [np.linalg.norm(sample[:row] - own, axis=1) for row, own in enumerate(sample)]
        gaps = np.concatenate(to_earlier)
        # In two columns the closest distance falls in step with the rows, and no faster in more.
        shrink = (len(sample) / shape.rows) ** (2 / min(shape.columns, 2))
        rounding = np.spacing(np.abs(sample).max(axis=0).astype(dtype))
        visible = 8 * np.sqrt(np.square(rounding).sum())  # or twins would be copies
        self._jitter = max(0.01 * shrink * gaps[gaps > 0].min(initial=self._extent), float(visible))

    def block(self, items: Ints) -> dict[str, Array]:
        """`points`; `labels`, 1 for an outlier; `pair`, the number of a row's pair from 1, or 0."""
        run, place = np.divmod(items, self._run)
        pair = run - self._outliers + 1
        paired = (pair >= 1) & (pair <= self._pairs) & ((place == 0) | (place == self._run - 1))
        twin = paired & (place > 0)
        points = self._points(np.where(twin, items - place, items))
        points[twin] += self._noise(items[twin], self._jitter)
        block: dict[str, Array] = {"points": points}
        if self._outliers:
            knot = np.clip(self._run // 2, _LEAST_KNOT, _KNOT_ROWS)
            planted = (run < self._outliers) & (place <= knot)
            outlier = planted & (place == 0)
            spacing = self._extent / self._outliers
            points[planted] = self._corner + self._noise(items[planted], spacing / 4 / _CONTRAST)
            points[planted, 0] += 2 * self._extent + spacing * (run[planted] + outlier[planted] / 4)
            block["labels"] = outlier.astype(np.uint8)
        if self._pairs:
            block["pair"] = np.where(paired, pair, 0)
        return block

    def _noise(self, items: Ints, length: float) -> Array:
        columns = self._shape.columns
        return draws.normal(self._shape.seed, 3, items, columns) * length / np.sqrt(columns)


def _length(vector: Floats) -> float:
    """With one rounding for each value. `np.linalg.norm` calls BLAS, which rounds by processor."""
    total = 0.0
    for value in vector.tolist():
        total = float(Fraction(total) + Fraction(value) ** 2)
    return math.sqrt(total)
