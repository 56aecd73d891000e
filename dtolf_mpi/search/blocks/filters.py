"""Coarse squares, a tile at a time, which rule out most pairs.

A filter turns each point into *factors*, with some *slack*. Between points at distance d, the
coarse square is at most that of the distance d * `gain` + the slack of both. Where a filter
`can_be_exact` and neither block has any slack, the coarse squares are the exact ones.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.kernels.codes import (
    MOST_COLUMNS,
    codes_of,
    columns_of,
    in_groups,
    round_rows,
    square_codes,
)
from dtolf_mpi.kernels.space import EUCLIDEAN, SUM, Space
from dtolf_mpi.kernels.words import count_tile
from dtolf_mpi.search.blocks.projection import Projection

_UNDERFLOW = 2.0**-100
_BYTE_CLIP = 2.0**10  # or rotating one far point would round by many steps


class Float32Filter(NamedTuple):
    """One float32 matrix product, which suits points at any scale. It is Euclidean.

    Half of |y_a - y_b|^2 is the product of [y_a, h_a, 1] and [-y_b, 1, h_b], with h = |y|^2 / 2.
    Rounding y costs at most 2^-22 (|z_a|^2 + |z_b|^2) of that half, and the product over m
    components, summed in any order, at most (m + 3) 2^-24 times the same. Each h is lowered by more
    than its part of both, and by more than underflow can cost, so no slack is needed.
    """

    projection: Projection
    space: Space = EUCLIDEAN
    can_be_exact: bool = False

    @property
    def gain(self) -> float:
        return self.projection.gain * 0.5**0.5

    def factors(self, points: Array) -> tuple[Array, float]:
        components = self.projection.components
        factors = np.ones((len(points), components + 2), np.float32)
        for own, norms, y in self.projection.parts(points):
            margin = (components + 16) * 2.0**-23 * norms + _UNDERFLOW
            factors[own, :-2], factors[own, -2] = y, np.einsum("ij,ij->i", y, y) / 2 - margin
        return factors, 0.0

    def components_of(self, factors: Array) -> Array:
        return factors[:, :-2]

    def opposite(self, factors: Array) -> Array:
        return np.column_stack([-factors[:, :-2], factors[:, -1], factors[:, -2]])

    def squares(self, factors: Array, opposite: Array, room: Array) -> Array:
        tile = room[: len(factors) * len(opposite)].reshape(len(factors), -1)
        return np.matmul(factors, opposite.T, out=tile)


class Uint8Filter(NamedTuple):
    """Each component in whole steps of one byte, which is faster where points are well apart.

    Clipping to a byte's range brings no points farther apart. Rounding then moves each by a
    distance that is measured, and by the triangle inequality two of those bound a pair's error.

    A point's *excess* is what clipping takes off. In each column, two points' clipped values and
    their excesses differ in the same direction, so the two terms sum to at most the true one. The
    lengths of two excesses differ by no more than the excesses do. So `tails` more columns can
    share that length, and a point with heavy tails still looks far from the usual ones.
    """

    projection: Projection  # with no rotation, unless the space is Euclidean
    space: Space
    step: float
    can_be_exact: bool = False  # its centre is whole, and it has every column in steps of 1
    tails: int = 0  # columns that share the length of the excess

    @staticmethod
    def for_whole_numbers(sample: Floats, space: Space) -> "Uint8Filter | None":
        """A filter whose coarse squares are exact, if the sample has small whole numbers only."""
        projection = Projection(np.rint(np.median(sample[:64], axis=0)), 1.0, None)
        filter = Uint8Filter(projection, space, 1.0, can_be_exact=True)
        is_suited = sample.shape[1] <= MOST_COLUMNS and not filter.factors(sample[:64])[1]
        return filter if is_suited and not filter.factors(sample)[1] else None

    @property
    def gain(self) -> float:
        return self.projection.gain / self.step

    @property
    def components(self) -> int:
        return min(self.projection.components + self.tails, MOST_COLUMNS)

    def factors(self, points: Array) -> tuple[Array, float]:
        components, slack = self.components, 0.0
        columns = np.empty((len(points), components), np.uint8)
        for own, norms, y in self.projection.parts(points, _BYTE_CLIP):
            is_exact = self.can_be_exact and _are_small_and_whole(points[own], y, norms)
            y = np.ascontiguousarray(self.with_tails(y)[:, :components])
            round_rows(y, 1 / self.step, columns[own])
            if is_exact:
                continue
            moved = self._norms(y)
            # Each of the steps has rounded in float64 too, by far less than this.
            rounding = (points.shape[1] + 256) * 2.0**-48 * (np.sqrt(norms.max()) / self.step + 1)
            slack = max(slack, float(moved.max()) * (1 + 1e-6) + components * rounding)
        return codes_of(columns), slack

    def with_tails(self, y: Floats) -> Floats:
        """The tails start at the least byte, so that they have its whole range."""
        if not self.tails:
            return y
        low, high = -128 * self.step, 127 * self.step
        shares = self._norms(y - y.clip(low, high)) / self.tails ** (1 / self.space.power)
        return np.column_stack([y, np.repeat(low + shares[:, None], self.tails, axis=1)])

    def _norms(self, rows: Floats) -> Floats:
        if self.space.power == 2:  # then einsum is three times as fast
            return np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return np.linalg.norm(rows, self.space.power, axis=1)

    def components_of(self, factors: Array) -> Array:
        return columns_of(factors)

    def opposite(self, factors: Array) -> Array:
        return in_groups(self.space, factors)

    def squares(self, factors: Array, opposite: Array, room: Array) -> Array:
        """With up to a group of columns too many."""
        return square_codes(self.space, factors, opposite, room)


def _are_small_and_whole(points: Array, centred: Floats, norms: Floats) -> bool:
    """Then no code is rounded or clipped, and float32 holds the square of any two: below 2^24."""
    is_small = norms.max() < 2**22 and -128 <= centred.min() <= centred.max() <= 127
    return bool(is_small and (points.dtype.kind != "f" or (np.rint(points) == points).all()))


class WordFilter(NamedTuple):
    """For packed signatures, whose square is the number of positions that differ. It is exact."""

    tops: int  # a word with the top bit of each position
    space: Space = EUCLIDEAN._replace(norm=SUM)
    gain: float = 1.0
    can_be_exact: bool = True

    def factors(self, points: Array) -> tuple[Array, float]:
        return points, 0.0

    def components_of(self, factors: Array) -> Array:
        return factors[:, :1].astype(float)

    def opposite(self, factors: Array) -> Array:
        return factors.T.copy()

    def squares(self, factors: Array, opposite: Array, room: Array) -> Array:
        tile = room[: len(factors) * opposite.shape[1]].reshape(len(factors), -1)
        count_tile(factors, opposite, self.tops, np.empty(opposite.shape[1], np.int64), tile)
        return tile


VectorFilter = Float32Filter | Uint8Filter
Filter = VectorFilter | WordFilter
