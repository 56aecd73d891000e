"""Lines of a result as the features of GeoJSON (RFC 7946)."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from dtolf_mpi.arrays import Floats

GEOJSON_SUFFIX = ".geojson"
# The key of a block's places: a longitude and a latitude, or for a line those of both ends.
# No column has an empty name.
PLACES = ""


def is_geojson(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == GEOJSON_SUFFIX


def features(places: Floats, properties: Mapping[str, Iterable[Any]]) -> list[bytes]:
    """Return a feature for each row. orjson writes NaN and infinity as null."""
    places = places.copy()
    longitudes = places[:, ::2]
    longitudes -= 360 * np.where(np.abs(longitudes) > 180, np.round(longitudes / 360), 0)
    rows = (
        dict(zip(properties, row, strict=True)) for row in zip(*properties.values(), strict=True)
    )
    return [
        orjson.dumps({"type": "Feature", "geometry": _geometry(*place), "properties": row}, str)
        for place, row in zip(places.tolist(), rows, strict=True)
    ]


def _geometry(x: float, y: float, *end: float) -> dict[str, Any] | None:
    if math.isnan(x):
        return None
    if not end:
        return {"type": "Point", "coordinates": [x, y]}
    if abs(end[0] - x) <= 180:
        return {"type": "LineString", "coordinates": [[x, y], end]}
    # The short way crosses the antimeridian. Uncut, the line would be drawn around the world.
    edge = math.copysign(180, x)
    crossing = y + (end[1] - y) * (edge - x) / (end[0] + 2 * edge - x or 1)
    halves = [[x, y], [edge, crossing]], [[-edge, crossing], end]
    return {"type": "MultiLineString", "coordinates": halves}
