"""How rows become points, and how distances between those are measured and reported."""

import bisect
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dtolf_mpi.arguments import (
    ORDERS,
    PAIR_METRICS,
    SCALES,
    VECTOR_METRICS,
    check_choice,
    check_length,
)
from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.data.columns import Purpose
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.io.names import ALONG, angle_pairs
from dtolf_mpi.kernels import libm, space
from dtolf_mpi.kernels.lists import UNBOUNDED
from dtolf_mpi.kernels.scores import ARC, PLAIN, PLAIN_UNIT, ROOT

EARTH_RADIUS = 6_371_008.8  # metres
NORTH = {"haversine": "latitude", "sky": "declination"}

# The radius of each sphere in the units that it takes. The first is the default.
_RADII = {
    "haversine": {"m": EARTH_RADIUS, "km": EARTH_RADIUS / 1000},
    "sky": {
        unit: per_degree * 180 / math.pi
        for unit, per_degree in {"deg": 1, "arcmin": 60, "arcsec": 3600, "mas": 3_600_000}.items()
    },
}
_NORMS = {"manhattan": space.SUM, "chebyshev": space.LARGEST}
_FLAT_METRICS = ("euclidean", *_NORMS)
_OPTION_METRICS = {
    "resolution": VECTOR_METRICS,
    "scale": (*_FLAT_METRICS, "cosine"),
    "periodic": _FLAT_METRICS,
    "order": tuple(_RADII),
}


@dataclass(frozen=True)
class Metric:
    """A distance. Values are rounded to `resolution`, scaled, then wrapped or put on a sphere."""

    name: str = "euclidean"
    resolution: float | None = None
    scale: str | None = None
    periodic: tuple[float, ...] | None = None  # one period for each column
    order: str | None = None  # on a sphere: "lat,lon" or "lon,lat"
    unit: str | None = None  # the unit of distances on a sphere, if the user named one
    separation: float = 0.0  # the step between groups in one more column; see `search.grouping`

    def __post_init__(self) -> None:
        check_choice("metric", self.name, PAIR_METRICS)
        _check_options(self.name, vars(self))
        if self.is_spherical:
            check_choice("order", self.order, ORDERS[:2])

    @property
    def is_spherical(self) -> bool:
        return self.name in _RADII

    @property
    def uses_vectors(self) -> bool:
        """Whether rows are points in space, and not signatures."""
        return self.name in VECTOR_METRICS

    @property
    def keeps_values(self) -> bool:
        """Whether distances are between the input's own values."""
        changes = self.resolution, self.scale, self.periodic, self.separation
        return self.name in _FLAT_METRICS and not any(changes)

    @property
    def radius(self) -> float:
        """The sphere's radius, in the unit of the distances."""
        radii = _RADII[self.name]
        return radii[self.unit or next(iter(radii))]

    @property
    def unit_name(self) -> str:
        return self.unit or ("degrees" if self.name == "sky" else "metres")

    @property
    def space(self) -> space.Space:
        edges = space.WRAPPED if self.periodic else space.OPEN
        norm = _NORMS.get(self.name, space.SUM_OF_SQUARES)
        periods = (*self.periodic, *[np.inf] * bool(self.separation)) if self.periodic else ()
        return space.Space(norm, edges, np.array(periods, np.float64))

    @property
    def form(self) -> int:
        """How `kernels.scores` turns a square into a length: ARC, ROOT or PLAIN."""
        return ARC if self.is_spherical else ROOT if self.name == "euclidean" else PLAIN

    @property
    def length_unit(self) -> float:
        """The factor from a length in `kernels.scores` to a reported distance."""
        if self.is_spherical:
            return 2 * self.radius
        return {"euclidean": 1.0, "cosine": 0.5 / PLAIN_UNIT}.get(self.name, 1 / PLAIN_UNIT)

    def vector_columns(self, columns: int) -> int:
        return (3 if self.is_spherical else columns) + bool(self.separation)

    def distance_of(self, squares: Floats) -> Floats:
        """Turn squares into reported distances. For unit vectors, 1 - cos is half the square."""
        if self.separation:
            within = replace(self, separation=0.0).distance_of(squares)
            return np.where(squares < self.space.term(np.array(self.separation)), within, np.inf)
        if self.is_spherical:
            return 2 * self.radius * libm.arcsin(np.minimum(np.sqrt(squares) / 2, 1))
        if self.name == "euclidean":
            return np.sqrt(squares)
        return squares / (2 if self.name == "cosine" else 1)


def square_within(radius: float | None, distance_of: Callable[[Floats], Array]) -> float:
    """Return the largest square whose distance is at most `radius`. Squaring it would round."""
    if radius is None:
        return UNBOUNDED

    def square(bits: int) -> Floats:  # the bits of positive floats ascend with them
        return np.array(bits, np.int64).view(np.float64)

    every = range(int(np.array(UNBOUNDED).view(np.int64)) + 1)
    beyond = bisect.bisect(every, radius, key=lambda bits: float(distance_of(square(bits))))
    return float(square(beyond - 1))


@dataclass
class MetricOptions:
    """What the user asked for. The inputs' columns decide the rest; see `settle`."""

    metric: str = "auto"
    resolution: float | None = None
    scale: str | None = None
    periodic: Any = None  # one period, or one for each column; () or "none" for an open space
    order: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("auto", *PAIR_METRICS))
        if self.resolution is not None:
            self.resolution = check_length("resolution", self.resolution, may_be_zero=False)
        if self.order is not None:
            check_choice("order", self.order, ORDERS)
        if self.periodic is not None:
            periods = np.ravel(np.array(self.periodic, object)).tolist()
            self.periodic = tuple(
                period if period == np.inf else check_length("periodic", period, may_be_zero=False)
                for period in (periods if periods != ["none"] else ())
            )
        _check_options(self.metric, vars(self))

    @property
    def purpose(self) -> Purpose:
        is_flat = self.metric not in ("auto", *_RADII) or bool(self.scale or self.periodic)
        by_unit = [name for name, units in _RADII.items() if self.unit in units]
        spheres = (
            [self.metric] if self.metric != "auto" else by_unit or ["either"] * bool(self.order)
        )
        return Purpose(self.metric, is_flat, "" if is_flat or not spheres else spheres[0])

    def settle(self, names: Sequence[Sequence[str]], boxes: set[tuple[float, ...]]) -> Metric:
        """Choose the metric, given each input's column names and the files' periodic boxes."""
        pairs = [(pair, own) for own in names if len(own) == 2 for pair in angle_pairs(own)]
        name, order, titles = self.metric, None, pairs[0][1] if pairs else names[0]
        if name == "auto":
            is_spherical = not self.purpose.is_flat and (pairs or self.purpose.sphere)
            name = self._sphere([pair.is_sky for pair, _ in pairs]) if is_spherical else "euclidean"
            _check_options(name, vars(self))
        if name in _RADII:
            if listed := next((listing(own) for own in names if len(own) != 2), ""):
                raise InputError(f"{name} needs two columns in each input, and not {listed}")
            order = self._order(name, pairs[0][0].order if pairs else "", titles)
        periods = self._periods(name, len(names[0]), boxes)
        metric = Metric(name, self.resolution, self.scale, periods, order, self.unit)
        if order:
            north = f"{titles[order.split(',').index('lat')]} as the {NORTH[name]}"
            logging.getLogger(__name__).info(f"{name}, in {metric.unit_name}, with {north}")
        return metric

    def _sphere(self, are_sky: list[bool]) -> str:
        if len(set(are_sky)) > 1:
            raise Question(
                "one input has places on the Earth, by its names, and the other places in the sky",
                Answer({"metric": "sky"}, "for degrees"),
                Answer({"metric": "haversine"}, "for metres"),
            )
        by_unit = not are_sky and self.unit in _RADII["sky"]
        return "sky" if any(are_sky) or "ra" in (self.order or "") or by_unit else "haversine"

    def _order(self, name: str, named: str, names: Sequence[str]) -> str:
        given = ",".join(ALONG[angle] for angle in self.order.split(",")) if self.order else ""
        both = " and ".join(names)
        if not (order := given or named):
            orders = ORDERS[:1:-1] if name == "sky" else ORDERS[:2]
            answers = (Answer({"order": each}) for each in orders)
            raise Question(f"{name} cannot tell which of {both} is the {NORTH[name]}", *answers)
        if named and named != order:
            raise InputError(f"the order {self.order} contradicts the names {both}")
        return order

    def _periods(
        self, name: str, columns: int, boxes: set[tuple[float, ...]]
    ) -> tuple[float, ...] | None:
        if self.periodic is not None:
            if (count := len(self.periodic)) not in (0, 1, columns):
                raise InputError(f"periodic has {count} periods for {columns} columns")
            return self.periodic * (columns // count) if count else None
        if not boxes or name not in _FLAT_METRICS or self.scale:
            return None
        if len(boxes) > 1:
            answers = [Answer({"periodic": list(box)}) for box in sorted(boxes)]
            answers.append(Answer({"periodic": "none"}, "for an open space"))
            raise Question("the files have periodic boxes of different sizes", *answers)
        (box,) = boxes
        logging.getLogger(__name__).info(f"periodic, in a box of {' x '.join(map(str, box))}")
        return box


def _check_options(metric: str, options: dict[str, Any]) -> None:
    if options["scale"] is not None:
        check_choice("scale", options["scale"], SCALES)
        if options["periodic"]:
            raise InputError("scale would change the periods; give one or the other")
    suited = dict(_OPTION_METRICS)
    if unit := options["unit"]:
        check_choice("the unit of within", unit, [each for own in _RADII.values() for each in own])
        suited["unit"] = tuple(name for name in _RADII if unit in _RADII[name])
    for name, metrics in suited.items():
        if options[name] and metric not in ("auto", *metrics):
            option = f"the unit {unit}" if name == "unit" else name
            raise InputError(f"{option} goes with {', '.join(metrics)}, and not with {metric}")
