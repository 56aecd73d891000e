"""What the viewers share. Nothing here is collective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.report.around import Around

_WILD = 5  # widths of the bulk; to show a value that is farther would shrink the rest to a dot


@dataclass
class Plane:
    """The two axes of a chart."""

    axes: tuple[str, str]
    project: Callable[[Floats], Floats]  # from (..., column) to (..., 2)
    ratio: float | None = None  # the length of a unit of y in units of x, if they are comparable
    first_longitude: int | None = None  # where x is a longitude: its labels wrap from here on
    coast: int | None = None  # the number of the overview whose coastlines it shows


class Overview(NamedTuple):
    """A chart of all rows."""

    name: str
    plane: Plane
    extent: Floats  # [[x low, x high], [y low, y high]]


class Scene(NamedTuple):
    """One result among the locations around it."""

    marks: Array  # (1 or 2, column): an outlier, or the ends of a pair, in the input's own type
    points: Floats  # (location, column)
    around: Around


class Viewer(Protocol):
    overviews: list[Overview]

    def overview_for(self, scene: Scene) -> int:
        """Return the number of the overview that shows this result best."""

    def close_up(self, scene: Scene) -> Plane: ...

    def reason(self, scene: Scene) -> str:
        """Say what sets an outlier apart, or how the rows of a pair differ."""


def extent_of(points: Floats) -> Floats:
    """Return a box with a margin around some points of a plane."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.04 * (high - low), np.maximum(1e-6 * np.abs(low), 0.5))
    return np.column_stack([low - margin, high + margin])


def tame_extent(sample: Floats, marks: Floats) -> Floats:
    """Return a box around the sample and the marks, but for any wild values."""
    low, high = np.quantile(sample, [0.02, 0.98], axis=0)
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    points = np.concatenate([sample, marks.reshape(-1, 2)])
    return extent_of(np.where((low - reach <= points) & (points <= high + reach), points, low))


def unwrapped(points: Floats, centre: Floats, periods: Sequence[float]) -> Floats:
    """Move the points by whole periods to lie nearest to `centre`. An open column has inf."""
    sides = np.array(periods)
    return points - np.rint((points - centre) / sides) * np.where(np.isfinite(sides), sides, 0)
