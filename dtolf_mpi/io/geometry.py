"""Points in the geometry columns of GeoParquet and GeoArrow."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats, as_floats
from dtolf_mpi.io.arrow_arrays import as_numbers, as_texts, is_null
from dtolf_mpi.io.libraries import arrow
from dtolf_mpi.io.reader import FLOAT, NO_NUMBERS, SHAPES, BadCell, Field

# The types of a point in well-known binary: plain, with M, and with Z in two spellings.
_DIMENSIONS = {1: 2, 2001: 2, 1001: 3, 3001: 3, 0x80000001: 3}
_HEADER_BYTES = 5


def metadata_of(column: Any, table_metadata: Mapping[bytes, bytes]) -> dict[str, Any] | None:
    """Return a column's GeoParquet or GeoArrow metadata, or None if it is not geometry."""
    described = json.loads(table_metadata.get(b"geo", "{}")).get("columns", {})
    if column.name in described:
        return {"crs": "OGC:CRS84"} | described[column.name]  # GeoParquet's default
    own = column.metadata or {}
    if own.get(b"ARROW:extension:name", b"").startswith(b"geoarrow."):
        return json.loads(own.get(b"ARROW:extension:metadata") or "{}")
    return None


def describe(name: str, about: Mapping[str, Any], batches: Iterable[Any]) -> Field:
    """Describe a geometry column. Both formats put longitude first, whatever their CRS says."""
    first = next((batch for batch in batches if batch.null_count < len(batch)), None)
    width = 0 if first is None else _dimensions(getattr(first, "storage", first))
    if not width:
        return Field(name, NO_NUMBERS, kind=SHAPES, is_doubtful=True)
    if _is_angular(crs := about.get("crs")):
        return Field(name, FLOAT, ("longitude", "latitude", "z")[:width], is_position=True)
    projection = crs.get("name", "") if isinstance(crs, dict) else crs or ""
    return Field(name, FLOAT, tuple("xyz")[:width], is_position=True, projection=projection)


def _is_angular(crs: Any) -> bool:
    if not isinstance(crs, dict):
        return crs in ("OGC:CRS84", "EPSG:4326") or str(crs).startswith(("GEOGCRS", "GEOGCS"))
    inner = crs.get("source_crs") or crs.get("components", [None])[0]
    return crs.get("type") == "GeographicCRS" or _is_angular(inner)


def _dimensions(array: Any) -> int:
    if arrow().types.is_struct(array.type):
        return len({"x", "y", "z"} & {child.name for child in array.type})
    if arrow().types.is_nested(array.type):
        return 0
    cell = next(filter(None, as_texts(array).tolist()), b"\0")
    return _DIMENSIONS.get(int.from_bytes(cell[1:5], "little" if cell[0] else "big"), 0)


def points_in(array: Any, width: int) -> Floats:
    """Return a geometry column as a (row, width) array. A null or an empty point is NaN."""
    if arrow().types.is_struct(array.type):
        children = array.flatten()
        return np.column_stack([as_floats(as_numbers(children[n])) for n in range(width)])
    cells, size = as_texts(array), _HEADER_BYTES + 8 * width
    rows, points = np.flatnonzero(~is_null(array)), np.full((len(array), width), np.nan)
    if len(short := rows[cells.lengths[rows] < size]):
        raise _no_point(short[0], width)
    if not len(rows):
        return points
    records = np.lib.stride_tricks.sliding_window_view(cells.data, size)[cells.edges[rows]]
    types = [code for code, dimensions in _DIMENSIONS.items() if dimensions == width]
    for flag, order in enumerate("><"):
        is_own = (records[:, 0] > 0) == flag
        own = records[is_own].view(
            [("", "u1"), ("type", f"{order}u4"), ("at", f"{order}f8", width)]
        )
        if len(others := rows[is_own][~np.isin(own["type"][:, 0], types)]):
            raise _no_point(others[0], width)
        points[rows[is_own]] = own["at"][:, 0]
    return points


def _no_point(row: int, width: int) -> BadCell:
    return BadCell(int(row), None, f"this shape is no point of {width} coordinates")
