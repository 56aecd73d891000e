"""What each engine and filter would cost, estimated by a search among sampled rows."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.kernels.bytewise import byte_instruction, has_matrix_products
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.space import EUCLIDEAN, SUM, SUM_OF_SQUARES, Space
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.search.blocks.filters import Float32Filter, Uint8Filter
from dtolf_mpi.search.blocks.filters import VectorFilter as Filter
from dtolf_mpi.search.blocks.projection import Projection
from dtolf_mpi.search.settings import Demand

_QUERIES, _TARGETS = 256, 2048  # for trying the filters out
_PREFIXES = (8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256)
_HEAVY_TAILS = 2  # the largest value is over this many times the 99th percentile


# Nanoseconds for one component of one pair, in bytes and in float32. Only the ratios matter.
# Those of Arm are measured, and those of x86-64 follow from each instruction's throughput.
_COMPONENT_COSTS = {
    "ummla": (0.0052, 0.039),
    "udot": (0.011, 0.039),
    "vpdpbusd-512": (0.004, 0.013),
    "vpdpbusd": (0.006, 0.024),
    "vpmaddwd": (0.021, 0.024),
    "plain": (0.08, 0.039),
}


def _filter_cost(filter: Filter) -> float:
    is_matrix = filter.space.norm == SUM_OF_SQUARES and has_matrix_products()
    in_bytes, in_floats = _COMPONENT_COSTS["ummla" if is_matrix else byte_instruction()]
    if isinstance(filter, Float32Filter):
        return 0.5 + in_floats * filter.projection.components
    return (0.12 if filter.space.norm == SUM_OF_SQUARES else 0.4) + in_bytes * filter.components


def _decision_cost(row_bytes: int) -> float:
    return 50 + 0.07 * row_bytes


def _list_cost(k: int) -> float:
    """What blocks spend on a query's heap and edges. For a small k, the other costs include it."""
    return 500 * max(k - 64, 0)


def _product_cost(products: float) -> float:
    """Of a matrix product in float64."""
    return 0.08 * products


def _leaf_cost(columns: int) -> float:
    return 40 + 6 * columns


class Trial:
    """A search among sampled rows, and what one query would cost among all `rows`.

    It is Euclidean in any space, which is near enough for a choice.
    """

    def __init__(
        self, samples: list[Floats], rows: int, row_bytes: int, demand: Demand, space: Space
    ) -> None:
        self._rows, self._row_bytes, self._k, self._space = rows, row_bytes, demand.k, space
        self._exact = Uint8Filter.for_whole_numbers(_thinned(samples[-1], _QUERIES), space)
        self._is_euclidean = space.norm == SUM_OF_SQUARES
        self._whole = Projection.around(np.concatenate([_thinned(s, _QUERIES) for s in samples]))
        self._queries = self._whole.centred(_thinned(samples[0], _QUERIES))[0]
        self._sample = self._whole.centred(samples[-1])[0]
        self._targets = _thinned(self._sample, _TARGETS)
        squares = self._squares = _squares(self._queries, self._targets)
        # Copies, the query itself among them, are merged before any search.
        self._are_apart = squares > 1e-12 * np.square(self._queries).sum(axis=1, keepdims=True)
        squares[~self._are_apart] = np.inf
        # Limits start loose, so on average they hold several times what is wanted.
        if demand.k:
            self._limits = _nth(squares, 3 * demand.k * len(self._targets) // rows)
        else:
            limit = _nth(squares.reshape(1, -1), int(16 * demand.fraction * squares.size)).item()
            if self._is_euclidean:
                limit = min(limit, demand.limit * self._whole.scale**2)
            self._limits = np.full(len(squares), limit)

    def best_filter(self) -> tuple[float, Filter]:
        """The cheapest filter, after its cost for one query."""
        columns = self._whole.components
        least, best = self._cheapest(self._whole, self._queries, self._targets)
        if self._exact:  # a pair that passes needs no sum of its own
            cost = _filter_cost(self._exact) + self._passing(self._squares, 0) * _decision_cost(0)
            least, best = (cost, self._exact) if cost < least else (least, best)
        # A rotation would change other distances, and in a small job costs more than it saves.
        planning = _product_cost(columns * min(columns, 1024) * (len(self._sample) + 4 * columns))
        if not self._is_euclidean or least * self._rows**2 / 2 < 4 * planning:
            return least * self._rows / 2, best
        axes = _leading_axes(self._sample)
        queries, targets = self._queries @ axes, self._targets @ axes
        for prefix in (each for each in _PREFIXES if each <= min(axes.shape[1], columns - 1)):
            projection = self._whole.onto(axes[:, :prefix])
            cost, filter = self._cheapest(projection, queries[:, :prefix], targets[:, :prefix])
            rotating = _product_cost(columns * prefix) / (self._rows / 2)
            if cost + rotating < least:
                least, best = cost + rotating, filter
            in_bytes = _filter_cost(Uint8Filter(projection, self._space, 1.0))
            if min(in_bytes, _filter_cost(Float32Filter(projection))) + rotating > 0.8 * least:
                # More components could gain little.
                break
        return least * self._rows / 2, best

    def are_boxes_cheaper(self, cost: float) -> bool:
        """The leaves that a query visits are extrapolated from two trees over some targets."""
        cost += _list_cost(self._k)
        columns = self._whole.components
        leaf_cost = _leaf_cost(columns) * (4 if self._space.norm == SUM else 1)
        if leaf_cost * self._rows / LANES < _list_cost(self._k):  # even if it visits every leaf
            return True
        # The wider the data, the more an error in the reach costs, so boxes are trusted less.
        leaf_cost *= 1 + columns / 32
        if leaf_cost >= cost:  # a query visits at least one
            return False
        fewer, more = self._leaves_in_reach(4), self._leaves_in_reach(1)
        growth = np.clip(np.log(more / fewer) / np.log(4), 0, 1)
        return more * (self._rows / len(self._targets)) ** growth * leaf_cost < cost

    def _cheapest(
        self, projection: Projection, queries: Floats, targets: Floats
    ) -> tuple[float, Filter]:
        """The cost of a pair under the best filter, given the projected points."""
        squares = self._squares if projection is self._whole else _squares(queries, targets)
        costs: list[tuple[float, Filter]] = []
        deciding = _decision_cost(self._row_bytes)
        if self._is_euclidean:
            filter: Filter = Float32Filter(projection)
            costs.append((_filter_cost(filter) + self._passing(squares, 0) * deciding, filter))
        sizes = np.abs(_thinned(targets, 256).T)
        # Fine steps clip the tails, and a clipped point seems near to many.
        fine, wide = (
            max(float(_nth(sizes, place).max()) / 127, 2.0**-20)
            for place in (sizes.shape[1] * 99 // 100, sizes.shape[1])
        )
        filters = [Uint8Filter(projection, self._space, step) for step in (fine, wide)]
        if wide > _HEAVY_TAILS * fine:
            filters.append(Uint8Filter(projection, self._space, 0.7 * fine, tails=8))
        costs += [(self._cost_in_bytes(each, squares, queries, targets), each) for each in filters]
        return min(costs, key=lambda each: each[0])

    def _cost_in_bytes(
        self, filter: Uint8Filter, squares: Floats, queries: Floats, targets: Floats
    ) -> float:
        coarse, edge = squares, 127 * filter.step
        if (clipped := (np.abs(queries) > edge).any(axis=1)).any():
            coarse, trial = coarse.copy(), filter._replace(space=EUCLIDEAN)
            ends = (trial.with_tails(x).clip(-edge, edge) for x in (queries[clipped], targets))
            coarse[clipped] = _squares(*ends)
        passing = self._passing(coarse, 0.6 * filter.step * filter.components**0.5)
        return _filter_cost(filter) + passing * _decision_cost(self._row_bytes)

    def _passing(self, coarse: Floats, slack: float) -> float:
        """The share of all pairs that a filter lets through."""
        limits = np.square(np.sqrt(np.maximum(self._limits, 0)) + slack)
        return np.count_nonzero((coarse <= limits[:, None]) & self._are_apart) / coarse.size

    def _leaves_in_reach(self, stride: int) -> float:
        tree, _ = index_points(self._targets[::stride])
        low, high = tree.low[tree.leaves], tree.high[tree.leaves]
        limits = _nth(self._squares[:, ::stride], self._k - 1) if self._k else self._limits
        counts = [
            np.sum(np.square(np.clip(query, low, high) - query).sum(axis=1) <= limit)
            for query, limit in zip(_thinned(self._queries, 32), _thinned(limits, 32), strict=True)
        ]
        return max(float(np.mean(counts)), 1.0)


def _thinned(array: Array, most: int) -> Array:
    return array[:: -(-len(array) // most)]


def _nth(squares: Floats, place: int) -> Floats:
    place = min(place, squares.shape[1] - 1)
    return np.partition(squares, place)[:, place]


def _squares(a: Floats, b: Floats) -> Floats:
    squares = -2 * a @ b.T
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return squares


def _leading_axes(points: Floats) -> Floats:
    """The sample's principal components, as orthonormal columns."""
    norms = np.einsum("ij,ij->i", points, points)
    points = points[norms <= 100 * np.median(norms)]  # a far row would take an axis for itself
    narrow = (points - points.mean(axis=0)).astype(np.float32)
    is_tall = narrow.shape[1] <= 1024
    narrow = narrow if is_tall else _thinned(narrow, 1024).T
    narrow /= max(np.abs(narrow).max(), 1e-30)
    axes = np.linalg.eigh(narrow.T @ narrow)[1][:, ::-1][:, : _PREFIXES[-1]].astype(np.float64)
    return np.ascontiguousarray(axes) if is_tall else np.linalg.qr(narrow @ axes)[0]
