"""How distances are measured and space is cut. Both jobs' settings build on it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dtolf_mpi.arguments import ENGINES, ORDERS, SCALES, VECTOR_METRICS, check_choice, check_length
from dtolf_mpi.arrays import Floats
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import angle_in, plain_names
from dtolf_mpi.kernels import space
from dtolf_mpi.kernels.scores import ARC, PLAIN, PLAIN_UNIT, ROOT

EARTH_RADIUS = 6_371_008.8  # metres

_NORMS = {"manhattan": space.SUM, "chebyshev": space.LARGEST}
_FLAT_METRICS = ("euclidean", *_NORMS)
_OPTION_METRICS = {
    "resolution": VECTOR_METRICS,
    "scale": (*_FLAT_METRICS, "cosine"),
    "periodic": _FLAT_METRICS,
    "order": ("haversine",),
}


@dataclass(kw_only=True)
class Geometry:
    """Values are snapped, then scaled, and then wrapped or put on a sphere."""

    METRICS: ClassVar[Sequence[str]] = VECTOR_METRICS

    metric: str = "euclidean"  # or "auto", which `adopt` settles
    resolution: float | None = None
    scale: str | None = None
    periodic: Any = None  # one period, or one for each column
    order: str | None = None  # of latitude and longitude
    engine: str = "auto"
    partitions_per_rank: int | None = None  # None: chosen from the input's size

    def __post_init__(self) -> None:
        self.names: Sequence[str] = ()  # of the columns
        check_choice("metric", self.metric, ("auto", *self.METRICS))
        check_choice("engine", self.engine, ENGINES)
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
        self._check_options_suit_metric()

    def adopt(self, names: Sequence[str], *others: Sequence[str]) -> None:
        """Settle all that depends on the input's columns, which any other input must match."""
        self.names = names
        titles, angles = _shared_names([names, *others])
        if self.metric == "auto":
            is_flat = self.scale or self.periodic or not (self.order or angles)
            self.metric = "euclidean" if is_flat else "haversine"
            self._check_options_suit_metric()
        if self.metric == "haversine":
            self._settle_order(titles, angles)
        if self.periodic is not None:
            if (count := len(self.periodic)) not in (1, len(names)):
                raise InputError(f"periodic has {count} periods for {len(names)} columns")
            self.periodic *= len(names) // count
        if self.engine == "blocks" and self.periodic:
            raise InputError("the engine blocks knows no periodic distance")

    def _check_options_suit_metric(self) -> None:
        for name, metrics in _OPTION_METRICS.items():
            if getattr(self, name) is not None and self.metric not in ("auto", *metrics):
                suited = ", ".join(metrics)
                raise InputError(f"{name} goes with {suited}, and not with {self.metric}")

    def _settle_order(self, titles: Sequence[str], angles: str) -> None:
        if {len(self.names), len(titles)} != {2}:
            raise InputError("haversine needs two columns, in each input; see --columns")
        self.order, both = self.order or angles, " and ".join(self.names)
        if not self.order:
            raise InputError(
                f"haversine cannot tell which of {both} is the latitude; "
                "give --order lat,lon or --order lon,lat"
            )
        if angles and angles != self.order:
            raise InputError(f"the order {self.order} contradicts the names {both}")
        latitude = titles[self.order.split(",").index("lat")]
        logging.getLogger(__name__).info(f"haversine, in metres, with {latitude} as the latitude")

    @property
    def uses_vectors(self) -> bool:
        """Whether rows are points in space, and not signatures."""
        return self.metric in ("auto", *VECTOR_METRICS)

    @property
    def keeps_values(self) -> bool:
        """Whether distances are between the input's own values."""
        return self.metric in _FLAT_METRICS and not (self.resolution or self.scale or self.periodic)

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

    def vector_columns(self, columns: int) -> int:
        return 3 if self.metric == "haversine" else columns

    def distance_of(self, squares: Floats) -> Floats:
        """In the metric's own terms: between unit vectors, 1 - cos is half the square."""
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS * np.arcsin(np.minimum(np.sqrt(squares) / 2, 1))
        if self.metric == "euclidean":
            return np.sqrt(squares)
        return squares / (2 if self.metric == "cosine" else 1)


def _shared_names(inputs: list[Sequence[str]]) -> tuple[Sequence[str], str]:
    """The first input's names that are not made up, and the order of angles that any names give."""
    named = [names for names in inputs if list(names) != plain_names(len(names))] or inputs[:1]
    orders = {",".join(map(angle_in, names)) for names in named} & set(ORDERS)
    places = {(name, place) for names in named for place, name in enumerate(names)}
    if len(orders) > 1 or len(dict(places)) < len(places):
        listed = " and ".join(f"({', '.join(names)})" for names in named)
        raise InputError(f"the inputs have their columns in different orders: {listed}")
    return named[0], min(orders, default="")
