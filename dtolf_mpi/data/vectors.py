"""Rows as points in space: checked, and in the canonical form in which copies are equal."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Box, Floats, Ints, as_floats, as_singles_or_floats
from dtolf_mpi.data.checks import check_values
from dtolf_mpi.data.dataset import Dataset, name_cell
from dtolf_mpi.data.metric import NORTH, Metric
from dtolf_mpi.data.scaling import Scaling, fit_groups, fit_scaling
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels import libm
from dtolf_mpi.kernels.rows import TINY, normalise, widen_box, wrap

_LARGEST = float(np.finfo(np.float64).max)

Locate = Callable[[int, int], str]  # names the cell at a row and column


class Vectors(NamedTuple):
    """The points whose squares decide the metric."""

    inputs: list[Dataset]
    world: Box  # of them all
    scaling: Scaling | None


def as_vectors(inputs: Sequence[Dataset], metric: Metric, like: Vectors | None = None) -> Vectors:
    """Collective. The inputs themselves, if the metric keeps their values and none is tiny.

    Any scaling is fitted to all the inputs together, unless they must be scaled `like` others.
    """
    scaling = like.scaling if like else None
    with inputs[0].job.monitor.phase("read"):
        if inputs[0].placed:
            inputs = [rows.placed for rows in inputs if rows.placed]
        elif not metric.keeps_values:
            inputs, scaling = transformed(inputs, metric, scaling)
        world = _around([measure_vectors(rows) for rows in inputs])
        if not like and 0 < np.abs(world).max() < TINY:
            raise InputError(
                f"all values are below {TINY:.2g}, where squared distances underflow; "
                "rescale the data"
            )
        inputs = [_without_tiny(rows) if rows.has_tiny else rows for rows in inputs]
    return Vectors(inputs, (_flushed(world[0]), _flushed(world[1])), scaling)


def transformed(
    inputs: Sequence[Dataset], metric: Metric, scaling: Scaling | None = None
) -> tuple[list[Dataset], Scaling | None]:
    """Collective. The first step of `as_vectors`. The points may still be huge or tiny."""
    ordered = [rows.in_row_order() for rows in inputs]
    for rows in ordered:
        measure_for_scaling(rows)
    if metric.scale and not scaling:
        scaling = _fit(ordered, metric.scale, metric.resolution)
    return [_converted(rows, metric, scaling) for rows in ordered], scaling


def to_points(values: Array, metric: Metric, scaling: Scaling | None, name: str) -> Array:
    """Not collective. What `as_vectors` makes of an array that has no missing value."""

    def check(array: Array, limit: float) -> bool:
        """Refuse a magnitude beyond the limit, and return whether any is tiny."""
        box = np.zeros((2, array.shape[1]))
        is_within, found = widen_box(as_singles_or_floats(array), limit, box[0], box[1])
        if not is_within:
            _refuse_beyond(limit, np.arange(len(array)), array, locate)
        return found

    locate, points = partial(name_cell, name), values
    if not metric.keeps_values:
        check(values, _LARGEST / 4)  # a transform would turn infinity into NaN
        points = _placed(locate, metric, scaling, 0, values)
    return _flushed(points) if check(points, _limit_for(points.shape[1])) else points


def points_at(rows: Dataset, metric: Metric, numbers: Ints, values: Array) -> Array:
    """Not collective. As `to_points`, for checked rows of a dataset and a metric with no scale."""

    def locate(row: int, column: int) -> str:
        return rows.locate(numbers[row], column)

    points = values if metric.keeps_values else _placed(locate, metric, None, 0, values)
    may_be_tiny = rows.has_tiny or (points is not values and values.itemsize >= 8)
    return _flushed(points) if may_be_tiny else points


def place_groups(
    sides: Sequence[tuple[Array, Ints]],
    groups: int,
    metric: Metric,
    locates: Sequence[Locate],
    scales_by_last: bool,
) -> list[Floats]:
    """Not collective. What `as_vectors` makes of each group, from (values, labels) a side."""
    scaling, placed = None, []
    for (values, _), locate in zip(sides, locates, strict=True):
        _refuse_beyond(_LARGEST / 4, np.arange(len(values)), values, locate)
    if metric.scale:
        values, labels = map(
            np.concatenate, zip(*sides[-1 if scales_by_last else 0 :], strict=True)
        )
        scaling = fit_groups(_snapped(values, metric.resolution), labels, groups, metric.scale)
    for (values, labels), locate in zip(sides, locates, strict=True):
        own = scaling and Scaling(scaling.centre[labels], scaling.spread[labels])
        empty = np.empty((0, metric.vector_columns(values.shape[1])))
        placed.append(_flushed(_placed(locate, metric, own, 0, values)) if len(values) else empty)
    return placed


def separation_for(points: Sequence[Floats], groups: int) -> float:
    """A power of two beyond any distance among the points; or 0, if its squares would overflow."""
    columns, largest = points[0].shape[1], max(np.abs(own).max(initial=TINY) for own in points)
    fits = largest < _limit_for(columns + 1) / (8 * columns * groups)
    return math.ldexp(1, math.frexp(4 * columns * largest)[1]) if fits else 0.0


def measure_vectors(rows: Dataset) -> Box:
    """Collective. The box of rows whose squares must be finite."""
    return measure(rows, _limit_for(rows.columns))


def measure_for_scaling(rows: Dataset) -> Box:
    """Collective. The box of rows whose differences must be finite."""
    return measure(rows, _LARGEST / 4)


def _limit_for(columns: int) -> float:
    """Any two points within this magnitude have a finite square, with room for rounding."""
    return math.sqrt(_LARGEST / columns) / 2.01


def _flushed(points: Array) -> Floats:
    return np.where(np.abs(as_floats(points)) < TINY, 0.0, points)


def _without_tiny(rows: Dataset) -> Dataset:
    return rows.in_row_order().converted(lambda _, block: _flushed(block), rows.columns, float)


def measure(rows: Dataset, limit: float = _LARGEST) -> Box:
    """Collective. The box of all rows, which must have no magnitude beyond `limit`."""
    box = check_values(rows)
    if np.abs(box).max() > limit:
        with rows.job.team.collective_errors():
            for numbers, block in rows.pieces():
                _refuse_beyond(limit, numbers, block, rows.locate)
    return box


def _refuse_beyond(limit: float, rows: Ints, block: Array, locate: Locate) -> None:
    for row, column in np.argwhere(np.abs(as_floats(block)) > limit)[:1].tolist():
        raise InputError(f"{locate(rows[row], column)}: {_fault(block[row, column], limit)}")


def note_a_dominant_column(world: Box, metric: Metric, names: Sequence[str]) -> None:
    widths = world[1] - world[0]
    if metric.scale or metric.periodic or metric.is_spherical or metric.name == "cosine":
        return
    widest, others = int(np.argmax(widths)), float(np.hypot.reduce(np.sort(widths)[:-1], initial=0))
    if 0 < 10 * others < widths[widest]:
        logging.getLogger(__name__).info(
            f"the range of {names[widest]} is {widths[widest] / others:,.0f} times that of the "
            "rest, so it decides nearly all distances; see --scale"
        )


def _around(boxes: list[Box]) -> Box:
    return np.min([box[0] for box in boxes], axis=0), np.max([box[1] for box in boxes], axis=0)


def _fit(inputs: list[Dataset], scale: str, step: float | None) -> Scaling:
    if step:
        inputs = [r.converted(lambda _, x: _snapped(x, step), r.columns, float) for r in inputs]
    return fit_scaling(inputs, scale, _around([measure_for_scaling(rows) for rows in inputs]))


def _snapped(values: Array, step: float | None) -> Floats:
    """A new array of floats, rounded to multiples of any `step`."""
    if not step:
        return np.array(values, np.float64, order="C")
    with np.errstate(over="ignore"):
        snapped = np.rint(as_floats(values) / step) * step
    if not np.isfinite(snapped).all():
        raise InputError(f"the resolution {step} is too small for values of this size")
    return snapped


def _converted(rows: Dataset, metric: Metric, scaling: Scaling | None) -> Dataset:
    convert = partial(_placed, rows.locate, metric, scaling)
    return rows.converted(convert, metric.vector_columns(rows.columns), float)


def _placed(
    locate: Locate, metric: Metric, scaling: Scaling | None, first: int, block: Array
) -> Floats:
    """The points of a block whose first row has the number `first`."""
    if metric.is_spherical:
        column = int(metric.order == "lon,lat")
        if (is_beyond := np.abs(as_floats(block[:, column])) > 90).any():
            row = int(is_beyond.argmax())
            fault = f"the {NORTH[metric.name]} {block[row, column]} is beyond 90 degrees"
            fault += "; the metric euclidean takes the columns as plain numbers"
            raise InputError(f"{locate(first + row, column)}: {fault}")
        return _on_sphere(block[:, column], block[:, 1 - column], metric.resolution)
    points = _snapped(block, metric.resolution)
    if scaling:
        with np.errstate(over="ignore"):
            points = np.clip((points - scaling.centre) / scaling.spread, -_LARGEST, _LARGEST)
    for column, period in enumerate(metric.periodic or ()):
        if period < np.inf:
            points[:, column] = _on_circle(block[:, column], 0, period, metric.resolution)
    if metric.name == "cosine" and (row := normalise(points)) < len(points):
        cell = locate(first + row, 0)
        raise InputError(f"{cell}: this row is all zeros, so it has no cosine distance")
    return points


def _on_circle(values: Array, start: float, period: float, step: float | None) -> Floats:
    """Wrapped to [start, start + period). Snapping comes after, so that all turns snap alike."""
    values, stop = _snapped(values, None), start + period
    wrap(values, start, period)
    if step:
        values = _snapped(values, step)
        values[np.minimum(values - start, stop - values) <= 4 * np.spacing(period)] = start
    return values


def _on_sphere(latitude: Array, longitude: Array, step: float | None) -> Floats:
    """Unit vectors. At a pole the longitude counts as zero, so all rows there are copies."""
    latitude, longitude = _snapped(latitude, step), _on_circle(longitude, -180, 360, step)
    rounding = 4 * np.spacing(90.0) if step else 0
    is_pole = np.abs(latitude) >= 90 - rounding
    latitude[is_pole], longitude[is_pole] = np.copysign(90, latitude[is_pole]), 0
    vectors = np.empty((len(latitude), 3))
    libm.to_unit_vectors(latitude, longitude, vectors)
    return vectors


def _fault(value: float, limit: float) -> str:
    if np.isinf(value):
        return "the value is infinite"
    return f"{value} is too large: squared distances overflow beyond {limit:.2g}; rescale the data"
