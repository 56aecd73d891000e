"""Choosing the shape of the hashing, or exact search, from the distances among sampled rows.

The choice decides the result. So the costs are fixed, whatever the processor, and each sum has a
set order. They affect the speed only: `chances.py` holds for any shape.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from dtolf_mpi.arrays import Floats
from dtolf_mpi.hashing import scramble
from dtolf_mpi.kernels.collisions import PIECE_BITS
from dtolf_mpi.kernels.space import EUCLIDEAN
from dtolf_mpi.kernels.tiles import exact_squares
from dtolf_mpi.pairs.recall.chances import (
    Effort,
    Shape,
    chance_to_differ,
    chance_to_round,
    chance_within,
)

_PAIRS, _PAIR_VALUES = 2**15, 2**24
_BANDS = np.arange(1, 97)
_BITS = PIECE_BITS, 2 * PIECE_BITS, 4 * PIECE_BITS
_LEAST_SPREAD = 2.0**-300  # far above the values that count as 0
_LONGEST = 2.0**20  # so that a projection fits 32 bits
_GUESS = 0.25  # a top list's radius, as a share of the distance between near sampled rows

# Nanoseconds.
_PRODUCT = {"float32": 0.03, "float64": 0.08}
_ENTRY, _ENTRY_BIT, _COLLISION = 35.0, 0.03, 2.0
_EXACT_PAIR, _EXACT_COLUMN = 0.25, 0.005


class Costs:
    """What hashing and exact search would take for each row, judging by a sample of points."""

    def __init__(self, sample: Floats, sizes: Sequence[int], recall: float) -> None:
        """`sizes` has the rows of one input, or of two."""
        self._rows, self._columns, self._recall = sum(sizes), sample.shape[1], recall
        self._pairs = sizes[0] * sizes[-1] / (2 if len(sizes) == 1 else 1) / self._rows
        middle, rows = len(sample) // 2, np.arange(len(sample))
        self.centre = np.sort(sample[::8], axis=0)[middle // 8] + 0.0
        to_centre = exact_squares(EUCLIDEAN, sample, self.centre[None], rows, 0 * rows)
        self._reach = 2 * math.sqrt(np.sort(to_centre)[len(sample) * 99 // 100])
        count = max(min(_PAIRS, _PAIR_VALUES // self._columns, self._rows), 256)
        a, b = (scramble(np.arange(2 * count)) % len(sample)).astype(np.int64).reshape(2, -1)
        squares = np.sort(exact_squares(EUCLIDEAN, sample, sample, a, b))
        distances = np.sqrt(squares[squares > 0])  # copies are linked at once
        # The near pairs matter most, so their bins are the narrowest.
        edges = [0]
        while edges[-1] < len(distances):
            edges.append(min(edges[-1] + min(edges[-1] // 3, count // 8) + 1, len(distances)))
        self._distances = distances[(np.add(edges[:-1], edges[1:]) // 2).astype(int)].tolist()
        self._shares = np.diff(edges) / count
        self._spread = float(distances[len(distances) // 2]) if len(distances) else 0.0
        self._near = float(distances[len(distances) // 1000]) if len(distances) else 0.0

    def best_shape(self, radius: float, has_top: bool) -> Shape | None:
        """The cheapest, unless exact search is cheaper."""
        if self._spread < _LEAST_SPREAD:
            return None
        radius = min(radius, _GUESS * self._near) if has_top else radius
        widths = [math.ldexp(self._spread * k, -n) for n, k in product(range(20), (1.75, 1.25))]
        if not (widths := [width for width in widths if width > 2 * radius]):
            return None
        _, shape, effort = min(self._with_best_band(radius, width, _BITS[0]) for width in widths)
        # With a link a row, groups would chain into one. Longer signatures link fewer far rows.
        lengths = _BITS[-1:] if self._links(shape, effort.most) > 0.5 else _BITS
        _, shape, effort = min(self._with_best_band(radius, shape.width, bits) for bits in lengths)
        return shape if self.pays(radius, shape, effort, is_signed=False) else None

    def pays(self, radius: float, shape: Shape, effort: Effort, is_signed: bool = True) -> bool:
        """Whether hashing is well below exact search, which the groups will need some of too."""
        cost = effort.tables * self._table_costs(shape, effort.most)[shape.band - 1]
        cost += 0 if is_signed else self._signing_cost(shape)
        looseness = min(2 * radius / self._spread, 1)  # a filter then needs more of the columns
        exact = _EXACT_PAIR + _EXACT_COLUMN * self._columns * looseness * looseness
        return bool(2 * cost < self._pairs * exact)

    def _with_best_band(
        self, radius: float, width: float, bits: int
    ) -> tuple[float, Shape, Effort]:
        """The cost, by a rough count of the tables."""
        longest = min(max(self._reach, self._spread) / width, _LONGEST)
        bearable = max(chance_to_differ(radius / width) / 16, 0.002)
        is_fine = chance_to_round(longest, self._columns, "float32") < bearable
        shape = Shape(width, longest, "float32" if is_fine else "float64", bits, 0)
        chance = min(chance_within(radius, shape, self._columns), 0.5)
        surprise = math.log(2 / (1 - self._recall))
        most = int(bits * chance + math.sqrt(1.3 * surprise * bits * chance * (1 - chance)))
        # The pairs that need the most tables differ in more bits than the mean.
        agrees = 1 - (chance + most / bits) / 2
        collides = np.cumprod(np.full(len(_BANDS), agrees))
        tables = np.ceil(surprise * (1 - collides) / collides) + 1
        costs = tables * self._table_costs(shape, most)
        best = int(costs.argmin())
        in_groups = self._links(shape, most) * _EXACT_COLUMN * self._columns
        cost = float(costs[best]) + self._signing_cost(shape) + in_groups
        effort = Effort(int(tables[best]), most)
        return cost, shape._replace(band=int(_BANDS[best])), effort

    def _signing_cost(self, shape: Shape) -> float:
        return shape.bits * self._columns * _PRODUCT[shape.precision]

    def _table_costs(self, shape: Shape, most: int) -> Floats:
        """For each band. Rows that are linked cost little, since they leave their bucket."""
        chances, linked = self._chances(shape, most)
        collides = np.cumprod(np.repeat(1 - chances[:, None], len(_BANDS), axis=1), axis=1)
        shares = np.cumsum(collides * (self._shares * (linked < 0.02))[:, None], axis=0)[-1]
        return _ENTRY + _ENTRY_BIT * shape.bits + shares * self._rows / 2 * _COLLISION

    def _links(self, shape: Shape, most: int) -> float:
        """Of one row."""
        return self._rows / 2 * math.fsum(self._shares * self._chances(shape, most)[1])

    def _chances(self, shape: Shape, most: int) -> tuple[Floats, Floats]:
        """For each bin: that a bit differs, and roughly that at most `most` do."""
        chances = np.array([chance_to_differ(each / shape.width) for each in self._distances])
        deviations = np.sqrt(shape.bits * chances * (1 - chances)) + 1e-9
        excess = (shape.bits * chances - most - 0.5) / deviations
        return chances, np.array([math.erfc(each) / 2 for each in excess / math.sqrt(2)])
