"""What the user asked about distances. Both jobs' settings build on it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtolf_mpi.arguments import ORDERS, SCALES, VECTOR_METRICS, check_choice, check_length
from dtolf_mpi.arrays import Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import angle_in, plain_names
from dtolf_mpi.kernels import space
from dtolf_mpi.kernels.scores import ARC, PLAIN, PLAIN_UNIT, ROOT

EARTH_RADIUS = 6_371_008.8  # metres

_NORMS = {"manhattan": space.SUM, "chebyshev": space.LARGEST}
_FLAT_METRICS = ("euclidean", *_NORMS)


class _Searching:
    metric: str
    engine: str
    names: Sequence[str] = ()  # of the columns


@dataclass(kw_only=True)
class Geometry(_Searching):
    """Values are snapped, then scaled, and then wrapped or put on a sphere."""

    resolution: float | None = None
    scale: str | None = None
    periodic: Any = None  # one period, or one for each column
    order: str | None = None  # of latitude and longitude

    def check_geometry(self) -> None:
        if self.resolution is not None:
            self.resolution = check_length("resolution", self.resolution, may_be_zero=False)
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES)
        if self.order is not None:
            check_choice("order", self.order, ORDERS)
        if self.periodic is not None:
            self.periodic = tuple(
                period if period == np.inf else check_length("periodic", period, may_be_zero=False)
                for period in np.ravel(np.array(self.periodic, object)).tolist()
            )
            if self.scale:
                raise InputError("scale would change the periods; give one or the other")
        for name, metrics in [
            ("resolution", VECTOR_METRICS),
            ("scale", (*_FLAT_METRICS, "cosine")),
            ("periodic", _FLAT_METRICS),
            ("order", ("haversine",)),
        ]:
            if getattr(self, name) is not None and self.metric not in ("auto", *metrics):
                raise InputError(
                    f"{name} goes with {', '.join(metrics)}, and not with {self.metric}"
                )

    def adopt(self, names: Sequence[str], *others: Sequence[str]) -> None:
        """Settle all that depends on the input's columns, which any other input must match."""
        named = [each for each in (names, *others) if list(each) != plain_names(len(each))] or [
            names
        ]
        orders = {",".join(map(angle_in, each)) for each in named} & set(ORDERS)
        places = {(name, place) for each in named for place, name in enumerate(each)}
        if len(orders) > 1 or len(dict(places)) < len(places):
            listed = " and ".join(f"({', '.join(each)})" for each in named)
            raise InputError(f"the inputs have their columns in different orders: {listed}")
        self.names, angles = names, min(orders, default="")
        if self.metric == "auto":
            is_flat = self.scale or self.periodic or not (self.order or angles in ORDERS)
            self.metric = "euclidean" if is_flat else "haversine"
            self.check_geometry()
        if self.metric == "haversine":
            if {len(names), len(named[0])} != {2}:
                raise InputError("haversine needs two columns, in each input; see --columns")
            if not self.order and angles not in ORDERS:
                raise InputError(
                    f"haversine cannot tell which of {' and '.join(names)} is the latitude; "
                    "give --order lat,lon or --order lon,lat"
                )
            if self.order and angles in ORDERS and angles != self.order:
                raise InputError(
                    f"the order {self.order} contradicts the names {' and '.join(names)}"
                )
            self.order = self.order or angles
            latitude = named[0][self.order.split(",").index("lat")]
            logging.getLogger(__name__).info(
                f"haversine, in metres, with {latitude} as the latitude"
            )
        if self.periodic is not None:
            if len(self.periodic) not in (1, len(names)):
                raise InputError(
                    f"periodic has {len(self.periodic)} periods for {len(names)} columns"
                )
            self.periodic *= len(names) // len(self.periodic)
        if self.engine == "blocks" and not self.suits_blocks:
            raise InputError("the engine blocks knows no manhattan, chebyshev or periodic distance")

    @property
    def keeps_values(self) -> bool:
        """Whether distances are between the input's own values."""
        return self.metric in _FLAT_METRICS and not (self.resolution or self.scale or self.periodic)

    @property
    def suits_blocks(self) -> bool:
        return self.metric not in _NORMS and not self.periodic

    @property
    def space(self) -> space.Space:
        edges = space.WRAPPED if self.periodic else space.OPEN
        norm = _NORMS.get(self.metric, space.SUM_OF_SQUARES)
        return space.Space(norm, edges, np.array(self.periodic or (), np.float64))

    @property
    def form(self) -> int:
        """How the scorer turns a square into a length."""
        return {"euclidean": ROOT, "haversine": ARC}.get(self.metric, PLAIN)

    @property
    def length_unit(self) -> float:
        """One of the scorer's lengths, in the metric's own terms."""
        units = {"euclidean": 1.0, "haversine": 2 * EARTH_RADIUS, "cosine": 0.5 / PLAIN_UNIT}
        return units.get(self.metric, 1 / PLAIN_UNIT)

    def distance_of(self, squares: Floats) -> Floats:
        """In the metric's own terms: between unit vectors, 1 - cos is half the square."""
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS * np.arcsin(np.minimum(np.sqrt(squares) / 2, 1))
        if self.metric == "euclidean":
            return np.sqrt(squares)
        return squares / (2 if self.metric == "cosine" else 1)
