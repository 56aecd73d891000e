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
from dtolf_mpi.partition.share import Share, as_floats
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
    points = list(inputs)
    with inputs[0].team.monitor.phase("read"):
        if not geometry.keeps_values:
            shares = [rows.in_row_order() for rows in inputs]
            for share in shares:
                measure(share, _LARGEST / 4)
            if step := geometry.resolution:
                shares = [s.converted(partial(_snapped, step), s.columns, float) for s in shares]
            if geometry.scale and not scaling:
                box = _around([measure(share, _LARGEST / 4) for share in shares])
                scaling = fit_scaling(shares, geometry.scale, box)
            columns = 3 if geometry.metric == "haversine" else shares[0].columns
            points = [
                s.converted(partial(_placed, s, geometry, scaling), columns, float) for s in shares
            ]
        return Vectors(points, _around([measure_vectors(rows) for rows in points]), scaling)


def measure_vectors(rows: Rows) -> Box:
    """Collective. Any two rows within this limit have a finite square, with room for rounding."""
    if isinstance(rows, Stored):  # it was checked when it was written
        return rows.store.bounds
    return measure(rows, float(np.sqrt(_LARGEST / rows.columns) / 2.01))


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


def _snapped(step: float, _: int, block: Array) -> Floats:
    with np.errstate(over="ignore"):
        points = np.rint(as_floats(block) / step) * step
    if not np.isfinite(points).all():
        raise InputError(f"the resolution {step} is too small for values of this size")
    return points


def _placed(
    share: Share, geometry: Geometry, scaling: Scaling | None, first: int, block: Array
) -> Floats:
    points = np.array(block, np.float64, order="C")
    if scaling:
        with np.errstate(over="ignore"):
            points = np.clip((points - scaling.centre) / scaling.spread, -_LARGEST, _LARGEST)
    for values, period in zip(points.T, geometry.periodic or (), strict=False):
        if period < np.inf and not 0 <= values.min() <= values.max() < period:
            np.mod(values, period, out=values)
            values[values == period] = 0  # a tiny negative value rounds up to it
    if geometry.metric == "cosine" and (row := normalise(points)) < len(points):
        cell = share.locate(first + row, 0)
        raise InputError(f"{cell}: this row is all zeros, so it has no cosine distance")
    if geometry.metric == "haversine":
        column = int(geometry.order == "lon,lat")
        for row in np.flatnonzero(np.abs(points[:, column]) > 90)[:1].tolist():
            raise InputError(
                f"{share.locate(first + row, column)}: the latitude {points[row, column]} is "
                "beyond 90 degrees; for coordinates that are not angles, give --metric euclidean"
            )
        return _on_sphere(points[:, column], points[:, 1 - column])
    return points


def _on_sphere(latitude: Floats, longitude: Floats) -> Floats:
    """The longitude is wrapped to [-180, 180) without rounding, and is zero at the poles."""
    if not -180 <= longitude.min() <= longitude.max() < 180:
        longitude = np.fmod(longitude, 360)
        longitude += 360 * ((longitude < -180).astype(int) - (longitude >= 180))
    north, east = np.radians(latitude), np.radians(np.where(np.abs(latitude) == 90, 0, longitude))
    across = np.cos(north)
    return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])


def _fault(value: float, limit: float) -> str:
    if np.isnan(value):
        return "the value is NaN, or missing"
    if np.isinf(value):
        return "the value is infinite"
    return f"{value} is too large: squared distances overflow beyond {limit:.2g}; rescale the data"
