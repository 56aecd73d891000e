"""Why each outlier is one."""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Floats, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.kernels import libm
from dtolf_mpi.report.surroundings import find_surroundings, values_of, values_of_each
from dtolf_mpi.search.planner import Search

_COLUMNS_NAMED = 3


def explain(rows: Dataset, search: Search, records: Array, settings: Settings) -> dict[str, Array]:
    """Collective. More columns for a top list, under the largest k. It drains nothing."""
    (vectors,), reported = search.inputs, rows.numbering.reported
    with rows.job.aside("explain"):
        centres = values_of(vectors, records["row"])
        around = find_surroundings(search.engine, vectors, centres, settings.k, 3 * settings.k)
        neighbours = [
            own.rows[own.squares <= reach]
            for own, reach in zip(around, records["square"], strict=True)
        ]
        source = rows if settings.metric.is_spherical else vectors  # degrees tell a user more
        points = centres if source is vectors else values_of(source, records["row"])
        columns = [
            _largest(_offset(as_floats(point), others, settings), rows.names)
            for point, others in zip(points, values_of_each(source, neighbours), strict=True)
        ]
    return {
        "density": records["density"],
        # Their mean, by the definition of the score.
        "neighbour_density": records["lof_by_k"][:, -1] * records["density"],
        "neighbours": _texts([" ".join(map(str, reported(each))) for each in neighbours]),
        "set_apart_by": _texts(columns),
    }


def _offset(point: Floats, others: Floats, settings: Settings) -> Floats:
    """The point minus the mean of its neighbours, the short way round a box or the sphere."""
    periods, stretch = np.full(len(point), settings.metric.periodic or np.inf), np.ones(len(point))
    if settings.metric.is_spherical:
        longitude = int(settings.metric.order == "lat,lon")
        periods[longitude], stretch[longitude] = 360, libm.cos(np.radians(point[1 - longitude]))
    steps, wraps = point - others, np.isfinite(periods)
    steps[:, wraps] -= np.rint(steps[:, wraps] / periods[wraps]) * periods[wraps]
    return steps.sum(axis=0) * stretch / max(len(others), 1)


def _largest(offset: Floats, names: Sequence[str]) -> str:
    """Such as "mass high 81%; length low 12%": shares of the squared offset."""
    squares = np.square(offset / (np.abs(offset).max() or 1))
    shares = squares / (squares.sum() or 1)
    return "; ".join(
        f"{names[column]} {'high' if offset[column] > 0 else 'low'} {shares[column]:.0%}"
        for place, column in enumerate(np.argsort(-shares, kind="stable")[:_COLUMNS_NAMED])
        if shares[column] > (0.05 if place else 0)
    )


def _texts(texts: list[str]) -> Array:
    return np.array([text.encode() for text in texts], "S")
