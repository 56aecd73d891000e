"""Choosing the engine, and the block engine's prefix, from a sample. Only speed depends on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.partition.geometry import Geometry
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.share import as_floats

_FEW_COLUMNS = 8  # boxes win or come close, and planning would show in a short run
_SAMPLE, _SAMPLE_VALUES = 8192, 2**22  # for the principal components
_QUERIES, _TARGETS = 512, 2048  # for trying them out
_PREFIXES = (8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256)


class Demand(NamedTuple):
    """What a search must find: each row's `k` neighbours, or else a `share` of all pairs."""

    k: int = 0
    share: float = 1.0
    limit: float = np.inf  # on the pairs' squares


# Nanoseconds, measured on one machine. Only their ratios matter.
def _product_cost(components: int) -> float:
    return 0.5 + 0.039 * components


def _decision_cost(columns: int) -> float:
    return 40 + 0.2 * columns


def _leaf_cost(columns: int) -> float:
    # The wider the data, the more a small error in the reach costs, so the less boxes are trusted.
    return (40 + 6 * columns) * (1 + columns / 32)


def may_use_blocks(columns: int, geometry: Geometry) -> bool:
    is_wide = columns > _FEW_COLUMNS and geometry.suits_blocks
    return geometry.engine == "blocks" or (geometry.engine == "auto" and is_wide)


def choose_engine(inputs: Sequence[Rows], geometry: Geometry, demand: Demand) -> Projection | None:
    """Collective. The block engine's projection, or None for boxes.

    Queries are rows of the first input, and targets of the last.
    """
    team, columns = inputs[0].team, inputs[0].columns

    def plan() -> Projection | None:
        values = min(_SAMPLE_VALUES, team.budget.work // 64)
        samples = [
            as_floats(rows.sample(max(16, min(_SAMPLE, values // columns)))) for rows in inputs
        ]
        best = None
        if team.rank == 0:
            trial = _Trial(samples, inputs[-1].total_rows, demand)
            cost, best = trial.best_projection()
            if geometry.engine == "auto" and trial.cost_of_boxes() < cost:
                best = None
        return team.broadcast(best)

    projection = None
    if may_use_blocks(columns, geometry):
        with team.monitor.phase("plan"):
            projection = team.checkpoint.decide("engine", plan)
    team.monitor.facts["engine"] = "boxes" if projection is None else "blocks"
    if projection is not None:
        team.monitor.facts["components"] = projection.components
    return projection


class _Trial:
    """A search among sampled rows, and what one query would cost among all `rows`."""

    def __init__(self, samples: list[Floats], rows: int, demand: Demand) -> None:
        self._rows, self._k = rows, demand.k
        self._whole = Projection.around(np.concatenate([_thinned(s, _QUERIES) for s in samples]))
        self._queries = self._whole.centred(_thinned(samples[0], _QUERIES))
        self._sample = self._whole.centred(samples[-1])
        self._targets = _thinned(self._sample, _TARGETS)
        squares = self._squares = _squares(self._queries, self._targets)
        # Copies, the query itself among them, are merged before any search.
        squares[squares <= 1e-12 * np.square(self._queries).sum(axis=1, keepdims=True)] = np.inf
        # Limits start loose, so on average they hold several times what is wanted.
        if demand.k:
            self._limits = _nth(squares, 3 * demand.k * len(self._targets) // rows)
        else:
            limit = _nth(squares.reshape(1, -1), int(16 * demand.share * squares.size)).item()
            self._limits = np.full(len(squares), min(limit, demand.limit * self._whole.scale**2))

    def best_projection(self) -> tuple[float, Projection]:
        columns = self._whole.components
        best, least = self._whole, self._cost_per_pair(columns, self._squares)
        axes = _leading_axes(self._sample)
        queries, targets = self._queries @ axes, self._targets @ axes
        for prefix in _PREFIXES:
            if prefix > min(axes.shape[1], columns - 1) or _product_cost(prefix) > least:
                break
            cost = self._cost_per_pair(prefix, _squares(queries[:, :prefix], targets[:, :prefix]))
            if cost < least:
                best, least = self._whole.onto(axes[:, :prefix]), cost
        return least * self._rows / 2, best

    def cost_of_boxes(self) -> float:
        """Extrapolated from trees over the targets and over a quarter of them."""
        fewer, more = self._leaves_in_reach(4), self._leaves_in_reach(1)
        growth = np.clip(np.log(more / fewer) / np.log(4), 0, 1)
        leaves = more * (self._rows / len(self._targets)) ** growth
        return leaves * _leaf_cost(self._whole.components)

    def _cost_per_pair(self, components: int, bounds: Floats) -> float:
        passing = np.mean((bounds <= self._limits[:, None]) & (self._squares < np.inf))
        return _product_cost(components) + passing * _decision_cost(self._whole.components)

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
    return np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T


def _leading_axes(points: Floats) -> Floats:
    """The sample's principal components, as orthonormal columns."""
    norms = np.einsum("ij,ij->i", points, points)
    points = points[norms <= 100 * np.median(norms)]  # a far row would take an axis for itself
    narrow = (points - points.mean(axis=0)).astype(np.float32)
    is_tall = narrow.shape[1] <= 1024
    narrow = narrow if is_tall else _thinned(narrow, 1024).T
    axes = np.linalg.eigh((narrow.T @ narrow).astype(np.float64))[1][:, ::-1][:, : _PREFIXES[-1]]
    return np.ascontiguousarray(axes) if is_tall else np.linalg.qr(narrow @ axes)[0]
