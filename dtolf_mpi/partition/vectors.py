"""Rows as points in space: checked, and in the canonical form in which copies are equal."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.rows import normalise, widen_box
from dtolf_mpi.partition.geometry import Geometry
from dtolf_mpi.partition.layout import Box
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.scaling import Scaling, fit_scaling
from dtolf_mpi.partition.share import BLOCK_TASK_BYTES, Share, as_floats, as_singles_or_floats
from dtolf_mpi.partition.stored import Stored

_LARGEST = float(np.finfo(np.float64).max)


class Vectors(NamedTuple):
    """The points whose squares decide the metric."""

    inputs: list[Rows]
    world: Box  # of them all
    scaling: Scaling | None


def as_vectors(
    inputs: Sequence[Rows], geometry: Geometry, scaling: Scaling | None = None
) -> Vectors:
    """Collective. Any `scaling` that is not given is fitted to all the inputs together."""
    with inputs[0].team.monitor.phase("read"):
        if not geometry.keeps_values:
            shares = [rows.in_row_order() for rows in inputs]
            for share in shares:
                measure(share, _LARGEST / 4)
            if geometry.scale and not scaling:
                scaling = _fit(shares, geometry.scale, geometry.resolution)
            inputs = [_converted(share, geometry, scaling) for share in shares]
        return Vectors(list(inputs), _around([measure_vectors(rows) for rows in inputs]), scaling)


def kept_vectors(rows: Rows, geometry: Geometry) -> Rows:
    """The points that a finished job measured; for signatures, the values. The rows were kept."""
    if geometry.keeps_values or not geometry.uses_vectors:
        return rows
    assert isinstance(rows, Share) and rows.vectors
    return rows.vectors


def measure_vectors(rows: Rows) -> Box:
    """Collective. Any two rows within this limit have a finite square, with room for rounding."""
    if isinstance(rows, Stored):  # it was checked when it was written
        return rows.store.bounds
    return measure(rows, float(np.sqrt(_LARGEST / rows.columns) / 2.01))


def measure(share: Share, limit: float = _LARGEST) -> Box:
    """Collective. The box of all rows, which must have no magnitude beyond `limit`."""
    nowhere = np.full(share.columns, np.inf), np.full(share.columns, -np.inf)

    def box_of(numbered: tuple[int, Array]) -> Box:
        first, block = numbered
        values, (low, high) = as_singles_or_floats(block), map(np.copy, nowhere)
        if not widen_box(values, limit, low, high):
            row, column = np.argwhere(~(np.abs(as_floats(block)) <= limit))[0].tolist()
            fault = _fault(block[row, column], limit)
            raise InputError(f"{share.locate(first + row, column)}: {fault}")
        return low, high

    low, high = nowhere
    with share.team.collective_errors():
        for box in share.team.imap(box_of, share.numbered(), BLOCK_TASK_BYTES):
            low, high = np.minimum(low, box[0]), np.maximum(high, box[1])
    return share.team.reduce(low, "MIN"), share.team.reduce(high, "MAX")


def note_a_dominant_column(world: Box, geometry: Geometry) -> None:
    widths = world[1] - world[0]
    if geometry.scale or geometry.periodic or geometry.metric in ("cosine", "haversine"):
        return
    widest, others = int(np.argmax(widths)), float(np.hypot.reduce(np.sort(widths)[:-1], initial=0))
    if 0 < 10 * others < widths[widest]:
        name = geometry.names[widest] if geometry.names else f"column {widest}"
        logging.getLogger(__name__).info(
            f"the range of {name} is {widths[widest] / others:,.0f} times that of the rest, "
            "so it decides nearly all distances; see --scale"
        )


def _around(boxes: list[Box]) -> Box:
    return np.min([box[0] for box in boxes], axis=0), np.max([box[1] for box in boxes], axis=0)


def _fit(shares: list[Share], scale: str, step: float | None) -> Scaling:
    if step:
        shares = [s.converted(lambda _, x: _snapped(x, step), s.columns, float) for s in shares]
    return fit_scaling(shares, scale, _around([measure(share, _LARGEST / 4) for share in shares]))


def _snapped(values: Array, step: float | None) -> Floats:
    """Always a copy."""
    if not step:
        return np.array(values, np.float64, order="C")
    with np.errstate(over="ignore"):
        snapped = np.rint(as_floats(values) / step) * step
    if not np.isfinite(snapped).all():
        raise InputError(f"the resolution {step} is too small for values of this size")
    return snapped


def _converted(share: Share, geometry: Geometry, scaling: Scaling | None) -> Share:
    columns = geometry.vector_columns(share.columns)
    vectors = share.converted(partial(_placed, share, geometry, scaling), columns, float)
    if share.is_kept:
        share.vectors, vectors.is_kept = vectors, True
    return vectors


def _placed(
    share: Share, geometry: Geometry, scaling: Scaling | None, first: int, block: Array
) -> Floats:
    if geometry.metric == "haversine":
        column = int(geometry.order == "lon,lat")
        if (is_beyond := np.abs(as_floats(block[:, column])) > 90).any():
            row = int(is_beyond.argmax())
            raise InputError(
                f"{share.locate(first + row, column)}: the latitude {block[row, column]} is "
                "beyond 90 degrees; for coordinates that are not angles, give --metric euclidean"
            )
        return _on_sphere(block[:, column], block[:, 1 - column], geometry.resolution)
    points = _snapped(block, geometry.resolution)
    if scaling:
        with np.errstate(over="ignore"):
            points = np.clip((points - scaling.centre) / scaling.spread, -_LARGEST, _LARGEST)
    for column, period in enumerate(geometry.periodic or ()):
        if period < np.inf:
            points[:, column] = _on_circle(block[:, column], 0, period, geometry.resolution)
    if geometry.metric == "cosine" and (row := normalise(points)) < len(points):
        cell = share.locate(first + row, 0)
        raise InputError(f"{cell}: this row is all zeros, so it has no cosine distance")
    return points


def _on_circle(values: Array, start: float, period: float, step: float | None) -> Floats:
    """Wrapped to [start, start + period). Snapping comes after, so that all turns snap alike."""
    values, stop = _snapped(values, None), start + period
    if not start <= values.min() <= values.max() < stop:
        values = np.fmod(values, period)
        values += period * ((values < start).astype(int) - (values >= stop))
        values[values == stop] = start  # a tiny negative value rounds up to it
    if step:
        values = _snapped(values, step)
        values[np.minimum(values - start, stop - values) <= 4 * np.spacing(period)] = start
    return values


def _on_sphere(latitude: Array, longitude: Array, step: float | None) -> Floats:
    """The longitude is zero at the poles."""
    latitude, longitude = _snapped(latitude, step), _on_circle(longitude, -180, 360, step)
    rounding = 4 * np.spacing(90.0) if step else 0
    is_pole = np.abs(latitude) >= 90 - rounding
    latitude[is_pole], longitude[is_pole] = np.copysign(90, latitude[is_pole]), 0
    north, east = np.radians(latitude), np.radians(longitude)
    across = np.cos(north)
    return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])


def _fault(value: float, limit: float) -> str:
    if np.isnan(value):
        return "the value is NaN, or missing"
    if np.isinf(value):
        return "the value is infinite"
    return f"{value} is too large: squared distances overflow beyond {limit:.2g}; rescale the data"
