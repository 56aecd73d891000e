"""Places on the Earth or in the sky."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtolf_mpi.arrays import Floats, as_floats
from dtolf_mpi.data.metric import EARTH_RADIUS, Metric
from dtolf_mpi.kernels import libm
from dtolf_mpi.report.coasts import coast_box, coast_step
from dtolf_mpi.report.viewers.base import Overview, Plane, Scene, extent_of, tame_extent, unwrapped
from dtolf_mpi.report.wording import number

_COMPASS = "north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"
# Each unit, from the largest down, and how many of it make a radian.
_UNITS = {
    "haversine": {"km": EARTH_RADIUS / 1000, "m": EARTH_RADIUS},
    "sky": {"deg": math.degrees(1), "arcmin": math.degrees(60), "arcsec": math.degrees(3600)},
}


class SphereViewer:
    def __init__(self, names: Sequence[str], metric: Metric, sample: Floats, marks: Floats) -> None:
        self.units, self.is_earth = _UNITS[metric.name], metric.name == "haversine"
        self.columns = x, y = [1, 0] if metric.order == "lat,lon" else [0, 1]
        self.axes, self.first_longitude = (names[x], names[y]), -180 if self.is_earth else 0
        sample, marks = sample[:, self.columns], marks[..., self.columns].reshape(-1, 2)
        centre = self._middle_longitude(np.concatenate([sample, marks])[:, 0])
        sample, marks = _around_longitude(sample, centre), _around_longitude(marks, centre)
        whole, bulk = extent_of(np.concatenate([sample, marks])), tame_extent(sample, marks)
        # A few places on another continent must not reduce the rest to a dot.
        extents = {"everywhere": whole, "where most rows are": bulk}
        if np.ptp(bulk, axis=1).max() > np.ptp(whole, axis=1).max() / 4:
            extents.popitem()
        self.overviews = [
            Overview(name, self._map(centre, extent, place), extent)
            for place, (name, extent) in enumerate(extents.items())
        ]

    def overview_for(self, scene: Scene) -> int:
        _, plane, extent = self.overviews[-1]
        return (len(self.overviews) - 1) * _holds(extent, plane.project(as_floats(scene.marks)))

    def close_up(self, scene: Scene) -> Plane:
        """Return a map where there are coastlines fine enough, and else a plane of distances."""
        points = np.concatenate([scene.marks, scene.points])
        for _, plane, extent in self.overviews[::-1] if self.is_earth else ():
            places = plane.project(points)
            width, north = np.ptp(places, axis=0).max(), places[0, 1]
            is_fine = 40 * coast_step(extent) < width < 180
            if is_fine and abs(north) < 80 and _holds(coast_box(extent), places):
                return replace(plane, ratio=_stretch(north))
        centre = points[0]
        unit = self._unit_for(np.abs(self._offsets(centre, points)).max())
        axes = f"{unit} east", f"{unit} north"
        return Plane(axes, lambda values: self.units[unit] * self._offsets(centre, values), 1.0)

    def reason(self, scene: Scene) -> str:
        centre, *other_end = as_floats(scene.marks)
        if other_end:
            (step,) = self._offsets(centre, np.array(other_end))
            where = f"{self._length(np.hypot(*step))} to the {_direction(step)}"
            return f"the second is {where}" if step.any() else "the same place"
        steps = self._offsets(centre, scene.points[scene.around.is_neighbour])
        if not len(steps):
            return "its neighbours are at the same place"
        lengths = np.hypot(*steps.T)
        # The mean of the unit steps is long if the neighbours lie to one side.
        side = (steps / np.where(lengths > 0, lengths, 1)[:, None]).mean(axis=0)
        where = f"to the {_direction(side)}" if np.hypot(*side) > 0.5 else "away, on several sides"
        usual, least = self._length(np.median(lengths), 2), self._length(lengths.min(), 2)
        return f"its neighbours are about {usual} {where}; the nearest is {least} away"

    def _middle_longitude(self, longitudes: Floats) -> float:
        """Return the longitude opposite the widest gap, so that a map of Fiji is in one piece."""
        ordered = np.sort(longitudes % 360)
        gaps = np.diff(ordered, append=ordered[0] + 360)
        middle = ordered[gaps.argmax()] + gaps.max() / 2 + 180
        first = self.first_longitude
        return (middle - first) % 360 + first if gaps.max() > 60 else first + 180

    def _map(self, centre: float, extent: Floats, overview: int) -> Plane:
        def project(points: Floats) -> Floats:
            return _around_longitude(points[..., self.columns], centre)

        coast = overview if self.is_earth else None
        # True shapes would leave a whole world, or a ring round a pole, as a strip.
        ratio = _stretch(extent[1].mean()) if np.ptp(extent[0]) < 300 else None
        return Plane(self.axes, project, ratio, self.first_longitude, coast)

    def _offsets(self, centre: Floats, points: Floats) -> Floats:
        """Return radians east and north, with the true distance and direction from `centre`."""
        east, north = np.radians(centre[self.columns])
        longitude, latitude = np.radians(points[:, self.columns]).T
        across, turn = libm.cos(latitude), longitude - east
        up, out = libm.sin(latitude), across * libm.cos(turn)
        x, y = across * libm.sin(turn), libm.cos(north) * up - libm.sin(north) * out
        sine = np.hypot(x, y)
        angle = libm.arctan2(sine, libm.sin(north) * up + libm.cos(north) * out)
        return np.column_stack([x, y]) * (angle / np.where(sine > 0, sine, 1))[:, None]

    def _unit_for(self, radians: float) -> str:
        return next(
            (unit for unit, size in self.units.items() if radians * size >= 1), [*self.units][-1]
        )

    def _length(self, radians: float, digits: int = 3) -> str:
        unit = self._unit_for(radians)
        return f"{number(float(f'{radians * self.units[unit]:.{digits}g}'), digits)} {unit}"


def _around_longitude(places: Floats, centre: float) -> Floats:
    return unwrapped(places, np.array([centre, 0]), [360, np.inf])


def _holds(extent: Floats, places: Floats) -> bool:
    return bool(((extent[:, 0] <= places) & (places <= extent[:, 1])).all())


def _stretch(latitude: float) -> float:
    """Return how much longer a degree of latitude is than one of longitude, within reason."""
    return 1 / max(math.cos(math.radians(latitude)), 0.2)


def _direction(step: Floats) -> str:
    return _COMPASS[round(math.degrees(math.atan2(*step)) / 45) % 8]
