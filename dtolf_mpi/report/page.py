"""Putting the page together from its data, its scripts and plotly.js."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from dtolf_mpi.arrays import Flags, Floats, Ints
from dtolf_mpi.report.columns import as_text, describe_column
from dtolf_mpi.report.work import describe_work

_SCRIPTS = ("drawing.js", "results.js", "table.js", "work.js", "main.js")


@dataclass
class Picture:
    """All the data in two dimensions, and where the results lie in it."""

    axes: tuple[str, str]  # titles: column names, or e.g. "principal component 1"
    density: Ints  # (y bin, x bin) row counts of all data, about 200 x 200
    extent: Floats  # [[x low, x high], [y low, y high]] of those bins; marks may lie outside it
    marks: Floats  # (result, 1 or 2, 2): an outlier's position, or a pair's two ends


@dataclass
class CloseUp:
    """One result among the locations around it."""

    axes: tuple[str, str]  # for wide data each close-up has a projection of its own
    marks: Floats  # (1 or 2, 2)
    around: Floats  # (point, 2): the nearest other locations, nearest first
    rows: Ints  # (point,): their row numbers
    is_neighbour: Flags  # (point,): within the outlier's k-distance; all False for pairs


def render(
    title: str,
    facts: Mapping[str, object],
    table: Mapping[str, list[Any]],
    total: int,
    picture: Picture,
    close_ups: Sequence[CloseUp],
    stats: Mapping[str, Any],
) -> str:
    """The page, to be saved as UTF-8. `table` holds the best of `total` results, best first."""
    data = {
        "title": title,
        "facts": [[name, as_text(value)] for name, value in facts.items()],
        "pairs": picture.marks.shape[1:2] == (2,),
        "total": int(total),
        "columns": [describe_column(name, values) for name, values in table.items()],
        "picture": {
            "axes": picture.axes,
            "density": picture.density.tolist(),
            "extent": _listed(picture.extent),
            "marks": _listed(picture.marks),
        },
        "closeUps": [_describe_close_up(close_up) for close_up in close_ups],
        "work": describe_work(stats),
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


def _describe_close_up(close_up: CloseUp) -> dict[str, Any]:
    return {
        "axes": close_up.axes,
        "marks": _listed(close_up.marks),
        "around": _listed(close_up.around),
        "rows": close_up.rows.tolist(),
        "isNeighbour": close_up.is_neighbour.astype(int).tolist(),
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
