"""Putting the page together from its data, its scripts and plotly.js."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from dtolf_mpi.arrays import Floats
from dtolf_mpi.report.coasts import CREDIT, coasts_of
from dtolf_mpi.report.picture import Chart, CloseUp, Picture
from dtolf_mpi.report.viewers.base import Plane

_SCRIPTS = ("drawing.js", "scores.js", "results.js", "table.js", "work.js", "main.js")


def render(title: str, content: Mapping[str, Any], picture: Picture) -> str:
    """Return the page, to be saved as UTF-8. `content` is what `main.js` reads, bar the picture."""
    charts = list(map(_describe_chart, picture.charts))
    data = {
        **content,
        "title": title,
        "charts": charts,
        "closeUps": list(map(_describe_close_up, picture.close_ups)),
        "credit": CREDIT * any(chart["coasts"] for chart in charts),
    }
    library = get_plotlyjs()
    script = "\n".join(map(_read, _SCRIPTS))
    return Template(_read("page.html")).substitute(
        # A file name that is not UTF-8 arrives with surrogates, which could not be saved.
        title=html.escape(title.encode(errors="replace").decode()),
        allowed_scripts=f"{_fingerprint(library)} {_fingerprint(script)}",
        style=_read("page.css"),
        # Without a "<", no text can end the element or open a comment in it.
        data=json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c"),
        library=library,
        script=script,
    )


def _describe_chart(chart: Chart) -> dict[str, Any]:
    name, plane, extent = chart.overview
    return {
        **_describe_plane(plane),
        "name": name,
        "extent": extent.tolist(),
        "marks": _listed(chart.marks),
        "dots": None if chart.dots is None else _listed(chart.dots),
        "density": None if chart.density is None else chart.density.tolist(),
        "coasts": {} if plane.coast is None else coasts_of(extent),
    }


def _describe_close_up(close_up: CloseUp) -> dict[str, Any]:
    return {
        **_describe_plane(close_up.plane),
        "chart": close_up.chart,
        "marks": _listed(close_up.marks),
        "around": _listed(close_up.points),
        "rows": close_up.rows.tolist(),
        "isNeighbour": close_up.is_neighbour.astype(int).tolist(),
    }


def _describe_plane(plane: Plane) -> dict[str, Any]:
    return {
        "axes": plane.axes,
        "ratio": plane.ratio,
        "firstLongitude": plane.first_longitude,
        "coast": plane.coast,
    }


def _listed(values: Floats) -> list[Any]:
    """Return nested lists with None for inf and NaN, which JSON lacks. plotly skips such points."""
    listed = values.astype(object)
    listed[~np.isfinite(values)] = None
    return listed.tolist()


def _read(name: str) -> str:
    return files("dtolf_mpi.report").joinpath(name).read_text(encoding="utf-8")


def _fingerprint(script: str) -> str:
    """Return the hash by which a Content-Security-Policy allows this script to run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
