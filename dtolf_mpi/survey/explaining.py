"""Why each outlier is one."""

from collections.abc import Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.vectors import as_vectors
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.survey.surroundings import find_surroundings, values_of, values_of_each

_COLUMNS_NAMED = 3


def explain(rows: Dataset, records: Array, settings: Settings) -> dict[str, Array]:
    """Collective. More columns for a top list, under the largest k."""
    (vectors,), reported = as_vectors([rows], settings.metric).inputs, rows.numbering.reported
    with rows.job.monitor.phase("explain"):
        centres = values_of(vectors, records["row"])
        around = find_surroundings(vectors, centres, 3 * settings.k, settings.metric.space)
        neighbours = [
            own.rows[own.squares <= reach]
            for own, reach in zip(around, records["square"], strict=True)
        ]
        source = rows if settings.metric.is_spherical else vectors  # degrees tell more
        own = centres if source is vectors else values_of(source, records["row"])
        parts = values_of_each(source, neighbours)
    offsets = (_offset(point, others, settings) for point, others in zip(own, parts, strict=True))
    return {
        "density": records["density"],
        # Their mean, by the definition of the score.
        "neighbour_density": records["by_k"][:, -1] * records["density"],
        "neighbours": _texts([" ".join(map(str, reported(each))) for each in neighbours]),
        "set_apart_by": _texts([_largest(offset, rows.names) for offset in offsets]),
    }


def _offset(point: Floats, others: Floats, settings: Settings) -> Floats:
    """From the mean of the neighbours, the short way round."""
    periods, stretch = (
        np.array(settings.metric.periodic or [np.inf] * len(point)),
        np.ones(len(point)),
    )
    if settings.metric.is_spherical:
        longitude = int(settings.metric.order == "lat,lon")
        periods[longitude], stretch[longitude] = 360, np.cos(np.radians(point[1 - longitude]))
    steps, wraps = point - others, np.isfinite(periods)
    steps[:, wraps] -= np.rint(steps[:, wraps] / periods[wraps]) * periods[wraps]
    return steps.sum(axis=0) * stretch / max(len(others), 1)


def _largest(offset: Floats, names: Sequence[str]) -> str:
    """Such as "mass high 81%; length low 12%": shares of the squared offset."""
    squares = np.square(offset / (np.abs(offset).max() or 1))
    datasets = squares / (squares.sum() or 1)
    return "; ".join(
        f"{names[column]} {'high' if offset[column] > 0 else 'low'} {datasets[column]:.0%}"
        for place, column in enumerate(np.argsort(-datasets, kind="stable")[:_COLUMNS_NAMED])
        if datasets[column] > (0.05 if place else 0)
    )


def _texts(texts: list[str]) -> Array:
    return np.array([text.encode() for text in texts], "S")
