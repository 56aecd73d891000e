"""Choosing the engine, and the block engine's prefix, from a sample. Only speed depends on it."""

from collections.abc import Callable, Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.kernels.tree import index_points
from dtolf_mpi.partition.share import Share, as_floats

# From (query, target) squares in the sample, to the square that each query must search within.
Reach = Callable[[Floats, Projection], Floats]

_FEW_COLUMNS = 8  # boxes win or come close, and planning would show in a short run
_SAMPLE, _SAMPLE_VALUES = 8192, 2**22  # for the principal components
_QUERIES, _TARGETS = 512, 2048  # for trying them out
_PREFIXES = (8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256)


# Nanoseconds, measured on one machine. Only their ratios matter.
def _product_cost(components: int) -> float:
    return 0.5 + 0.039 * components


def _decision_cost(columns: int) -> float:
    return 40 + 0.2 * columns


def _leaf_cost(columns: int) -> float:
    return 50 + 10 * columns  # with the walk to it, and the second search near faces


def choose_engine(shares: Sequence[Share], engine: str, reach: Reach) -> Projection | None:
    """Collective. The block engine's projection, or None for boxes.

    Queries are rows of the first share, and targets of the last.
    """
    team, columns = shares[0].team, shares[0].columns
    projection = None
    if engine == "blocks" or (engine == "auto" and columns > _FEW_COLUMNS):
        with team.monitor.phase("plan"):
            wanted = max(16, min(_SAMPLE, _SAMPLE_VALUES // columns))
            samples = [as_floats(share.sample(wanted)) for share in shares]
            if team.rank == 0:
                projection = _plan(samples, shares[-1].total_rows, reach, engine == "auto")
            projection = team.broadcast(projection)
    team.monitor.facts["engine"] = "boxes" if projection is None else "blocks"
    if projection is not None:
        team.monitor.facts["components"] = (
            columns if projection.rotation is None else projection.rotation.shape[1]
        )
    return projection


def _plan(samples: list[Floats], rows: int, reach: Reach, may_use_boxes: bool) -> Projection | None:
    projection = Projection.around(
        np.concatenate([_thinned(sample, _QUERIES) for sample in samples])
    )
    queries = projection.centred(_thinned(samples[0], _QUERIES))
    population = projection.centred(samples[-1])
    targets, columns = _thinned(population, _TARGETS), population.shape[1]
    squares = _squares(queries, targets)
    # Copies, the query itself among them, are merged before any search.
    squares[squares <= 1e-12 * np.square(queries).sum(axis=1, keepdims=True)] = np.inf
    limits = reach(squares, projection)[:, None]

    def cost(components: int, bounds: Floats) -> float:
        passing = np.count_nonzero((bounds <= limits) & (squares < np.inf)) / bounds.size
        return _product_cost(components) + passing * _decision_cost(columns)

    best, per_pair = projection, cost(columns, squares)
    axes = _leading_axes(population)
    rotated = queries @ axes, targets @ axes
    for components in _PREFIXES:
        if components > min(axes.shape[1], columns - 1) or _product_cost(components) > per_pair:
            break
        if (
            trial := cost(components, _squares(*(side[:, :components] for side in rotated)))
        ) < per_pair:
            best, per_pair = projection.onto(axes[:, :components]), trial
    if (
        may_use_boxes
        and _leaves_scanned(queries, targets, squares, limits, rows) * _leaf_cost(columns)
        < per_pair * rows / 2
    ):
        return None
    return best


def _squares(a: Floats, b: Floats) -> Floats:
    return np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T


def _thinned(array: Array, most: int) -> Array:
    return array[:: -(-len(array) // most)]


def _leading_axes(points: Floats) -> Floats:
    """The sample's principal components, as orthonormal columns."""
    norms = np.einsum("ij,ij->i", points, points)
    points = points[norms <= 100 * np.median(norms)]  # a far row would take an axis for itself
    narrow = (points - points.mean(axis=0)).astype(np.float32)
    is_tall = narrow.shape[1] <= 1024
    narrow = narrow if is_tall else _thinned(narrow, 1024).T
    axes = np.linalg.eigh((narrow.T @ narrow).astype(np.float64))[1][:, ::-1][:, : _PREFIXES[-1]]
    return np.ascontiguousarray(axes) if is_tall else np.linalg.qr(narrow @ axes)[0]


def _leaves_scanned(
    queries: Floats, targets: Floats, squares: Floats, limits: Floats, rows: int
) -> float:
    """By one query in a tree of all rows, extrapolated from the sample and from a quarter of it."""
    queries, squares, limits = (_thinned(array, 32) for array in (queries, squares, limits))
    scanned = []
    for stride in (4, 1):
        tree, _ = index_points(targets[::stride])
        low, high = tree.low[tree.leaves], tree.high[tree.leaves]
        # Where a search reaches the nearest point or beyond, its reach shrinks as points are added.
        nearest = squares[:, ::stride].min(axis=1), squares.min(axis=1)
        reaches = np.where(
            limits[:, 0] >= nearest[1], np.maximum(nearest[0], limits[:, 0]), limits[:, 0]
        )
        gaps = (np.maximum(np.maximum(low - query, query - high), 0) for query in queries)
        counts = [
            (np.square(gap).sum(axis=1) <= reach).sum()
            for gap, reach in zip(gaps, reaches, strict=True)
        ]
        scanned.append(max(float(np.mean(counts)), 1.0))
    growth = np.clip(np.log(scanned[1] / scanned[0]) / np.log(4), 0, 1)
    return float(scanned[1] * (rows / len(targets)) ** growth)
