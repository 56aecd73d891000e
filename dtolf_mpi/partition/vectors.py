"""Rows as points in space: checked, measured, and under cosine scaled to unit length."""

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.rows import normalise, widen_box
from dtolf_mpi.partition.layout import Box
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.share import Share, as_floats
from dtolf_mpi.partition.stored import Stored

_LARGEST = float(np.finfo(np.float64).max)


def as_vectors(share: Rows, metric: str) -> tuple[Rows, Box]:
    """Collective. The points whose squared distances decide the metric, and the box of them all."""
    if isinstance(share, Stored):  # it was checked when it was written
        return share, share.store.bounds
    with share.team.monitor.phase("read"):
        if metric == "cosine":
            measure(share, _LARGEST)
            share = _unit_vectors(share)
        # Any two rows within this limit have a finite squared distance, with room for rounding.
        return share, measure(share, float(np.sqrt(_LARGEST / share.columns) / 2.01))


def measure(share: Share, limit: float = _LARGEST) -> Box:
    """Collective. The box of all rows, which must have no magnitude beyond `limit`."""
    low, high = np.full(share.columns, np.inf), np.full(share.columns, -np.inf)
    with share.team.agreeing():
        for first, block in share.numbered():
            values = as_floats(block)
            if not widen_box(values, limit, low, high):
                row, column = np.argwhere(~(np.abs(values) <= limit))[0].tolist()
                fault = _fault(block[row, column], limit)
                raise InputError(f"{share.locate(first + row, column)}: {fault}")
    return share.team.reduce(low, "MIN"), share.team.reduce(high, "MAX")


def distance_of(squares: Floats, metric: str) -> Floats:
    """In the metric's own terms: between unit vectors, 1 - cos is half the square."""
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def _unit_vectors(share: Share) -> Share:
    def convert(first: int, block: Array) -> Floats:
        points = np.array(block, np.float64, order="C")
        if (row := normalise(points)) < len(points):
            cell = share.locate(first + row, 0)
            raise InputError(f"{cell}: this row is all zeros, so it has no cosine distance")
        return points

    return share.converted(convert, share.columns, np.float64)


def _fault(value: float, limit: float) -> str:
    if np.isnan(value):
        return "the value is NaN, or missing"
    if np.isinf(value):
        return "the value is infinite"
    return f"{value} is too large: squared distances overflow beyond {limit:.2g}; rescale the data"
