"""Why each outlier is one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset, values_of
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.detectors.by_group import Scene, revisit
from dtolf_mpi.detectors.global_distance import global_distances
from dtolf_mpi.detectors.rankings import start_ranking
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels import libm
from dtolf_mpi.report.around import Around
from dtolf_mpi.report.surroundings import find_surroundings, values_of_each
from dtolf_mpi.search.planner import Search

_COLUMNS_NAMED, _AROUND = 3, 60
_OBJECT_BYTES = 2000  # of one explanation, beyond its rows


class Explanation(NamedTuple):
    neighbours: Ints  # the first rows of their locations, in the last input
    set_apart_by: str
    around: Around


def explain(
    inputs: Sequence[Dataset],
    settings: Settings,
    search: Search | None,
    records: Array,
    looks_around: bool,
) -> list[Explanation]:
    """Collective. Explain a top list under the largest k. It drains nothing.

    With `looks_around`, locations beyond the neighbours are found too, for a report.
    """
    job, found = inputs[0].job, dict[int, Explanation]()

    k = settings.k or _AROUND
    held = len(records) * (_OBJECT_BYTES + 80 * k)  # in arrays, in messages and as text
    job.budget.set_aside(held)
    job.budget.require(0, f"explaining {len(records):,} results")

    def visit(scene: Scene) -> None:
        # Each turn searches all rows again, so it takes as many results as the budget allows.
        own_job, around = scene.inputs[0].job, _AROUND * looks_around
        result_bytes = 64 * max(3 * k, around) + 8 * inputs[0].columns + 500
        step = max(1, own_job.budget.work // (2 * result_bytes))
        for start in range(0, len(scene.rows), step):
            places, rows = scene.places[start : start + step], scene.rows[start : start + step]
            own = _explain_scene(scene._replace(rows=rows), records["square"][places], around)
            if not own_job.team.rank:
                found.update(zip(places.tolist(), own, strict=True))

    with job.aside("explain"):
        if len(records):
            revisit(inputs, settings, search, records["row"], visit)
        found = {place: each for own in job.team.allgather(found) for place, each in own.items()}
    return [found[place] for place in range(len(records))]


def as_columns(
    explanations: list[Explanation], records: Array, targets: Dataset
) -> dict[str, Array]:
    """The columns of --explain."""
    lists = (targets.numbering.reported(each.neighbours) for each in explanations)
    return {
        "density": records["density"],
        # Their mean, by the definition of the score.
        "neighbour_density": records["lof_by_k"][:, -1] * records["density"],
        "neighbours": _texts([" ".join(map(str, rows)) for rows in lists]),
        "set_apart_by": _texts([each.set_apart_by for each in explanations]),
    }


def _explain_scene(scene: Scene, reaches: Floats, around: int) -> list[Explanation]:
    inputs, settings, search = scene.inputs, scene.settings, scene.search
    metric, k, drawn = settings.metric, settings.k, None
    if settings.rank_by == "global-distance":
        search, drawn, rank, _ = global_distances(inputs)
        k = rank + 1
    search = search or start_ranking(inputs, settings, "")
    centres, most = values_of(search.inputs[0], scene.rows), max(3 * k, around)
    targets, is_own = search.inputs[-1], len(inputs) == 1
    found = find_surroundings(search.engine, targets, centres, max(k, around), most, is_own)
    lists = [own.rows[np.isfinite(metric.distance_of(own.squares))] for own in found]
    counts = [min((own.squares <= r).sum(), 3 * k) for own, r in zip(found, reaches, strict=True)]
    if metric.is_spherical:  # degrees tell a user more
        centres, targets = values_of(inputs[0], scene.rows), inputs[-1]
    others = values_of_each(
        targets, [own[:count] for own, count in zip(lists, counts, strict=True)]
    )
    columns, names = slice(inputs[0].columns), inputs[0].names
    offsets = [
        _offset(point[columns], own[:, columns], metric)
        for point, own in zip(as_floats(centres), others, strict=True)
    ]
    rows = np.concatenate(lists)
    rows = scene.rows_of(-1, rows if drawn is None else drawn[rows])
    explanations = []
    by_outlier = np.split(rows, np.cumsum(list(map(len, lists)))[:-1])
    for own, count, offset in zip(by_outlier, counts, offsets, strict=True):
        shares, near = _largest_shares(offset), own[:around]
        text = "; ".join(
            f"{names[column]} {'high' if offset[column] > 0 else 'low'} {share:.0%}"
            for column, share in shares.items()
        )
        is_neighbour = np.arange(len(near)) < count
        explanations.append(Explanation(own[:count], text, Around(near, is_neighbour, [*shares])))
    return explanations


def _offset(point: Floats, others: Floats, metric: Metric) -> Floats:
    """The point minus the mean of its neighbours, the short way round a box or the sphere."""
    periods, stretch = np.full(len(point), metric.periodic or np.inf), np.ones(len(point))
    if metric.is_spherical:
        longitude = int(metric.order == "lat,lon")
        periods[longitude], stretch[longitude] = 360, libm.cos(np.radians(point[1 - longitude]))
    steps, wraps = point - others, np.isfinite(periods)
    steps[:, wraps] -= np.rint(steps[:, wraps] / periods[wraps]) * periods[wraps]
    return steps.sum(axis=0) * stretch / max(len(others), 1)


def _largest_shares(offset: Floats) -> dict[int, float]:
    """The columns with the largest shares of the squared offset, largest first."""
    squares = np.square(offset / (np.abs(offset).max() or 1))
    shares = squares / (squares.sum() or 1)
    columns = np.argsort(-shares, kind="stable")[:_COLUMNS_NAMED].tolist()
    return {n: shares[n] for place, n in enumerate(columns) if shares[n] > (0.05 if place else 0)}


def _texts(texts: list[str]) -> Array:
    return np.array([text.encode() for text in texts], "S")
