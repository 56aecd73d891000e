"""What a report shows of the data: charts of all rows, and each result's surroundings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset, values_of
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.data.vectors import as_vectors
from dtolf_mpi.report.around import Around
from dtolf_mpi.report.surroundings import find_surroundings, values_of_each
from dtolf_mpi.report.viewers.base import Overview, Plane, Scene, Viewer
from dtolf_mpi.report.viewers.sphere import SphereViewer
from dtolf_mpi.report.viewers.table import TableViewer
from dtolf_mpi.report.viewers.vectors import VectorViewer, is_one_vector
from dtolf_mpi.search.blocks.schedule import one_blas_thread
from dtolf_mpi.search.planner import Search, choose_engine, use_one_dtype
from dtolf_mpi.search.settings import Demand, SearchSettings

_BINS, _MOST_DOTS, _AROUND = 200, 5000, 60


class Chart(NamedTuple):
    """All rows in a plane, and where the results lie in it."""

    overview: Overview
    marks: Floats  # (result, 1 or 2, 2): an outlier's position, or a pair's two ends
    dots: Floats | None  # (row, 2), where the rows are few
    density: Ints | None  # otherwise their counts in (y bin, x bin) over the extent


class CloseUp(NamedTuple):
    """One result among the locations around it."""

    plane: Plane
    marks: Floats  # (1 or 2, 2)
    points: Floats  # (point, 2): the nearest other locations, nearest first
    rows: Ints  # (point,): their numbers in the input
    is_neighbour: Flags  # (point,); all False for pairs
    chart: int  # the one that shows it best
    reason: str


class Picture(NamedTuple):
    charts: list[Chart]
    close_ups: list[CloseUp]
    around: list[Around]
    is_of_vectors: bool  # whether single columns mean nothing to a reader


def draw(
    inputs: Sequence[Dataset],
    search: Search | None,
    ends: Sequence[Ints],
    around: list[Around] | None,
    metric: Metric,
    is_by_column: bool,
) -> Picture:
    """Collective. Return the charts of all rows, and a close-up of each of a few results.

    `ends` is [outlier rows], or [first rows, second rows] of pairs. `is_by_column` says that each
    column was put on a scale of its own.
    """
    job, names = inputs[0].job, inputs[0].names
    is_of_vectors = is_one_vector(names) and not (is_by_column or metric.periodic)
    job.budget.require(4 * 8 * len(names) * sum(map(len, ends)), "a report of so many results")
    shown = inputs
    if is_of_vectors or around is None:
        vectors = search.inputs if search else inputs
        if not search and metric.uses_vectors:
            vectors = as_vectors(inputs, metric).inputs
        shown = vectors if is_of_vectors else inputs
        around = _search_around(vectors, search, ends) if around is None else around
    marks = _marks(shown, ends)
    places, sample = as_floats(marks), job.team.broadcast(as_floats(shown[-1].sample(2**16, 2**18)))

    viewer: Viewer
    if is_of_vectors:
        viewer = VectorViewer(metric, sample, places)
    elif metric.is_spherical:
        viewer = SphereViewer(names, metric, sample, places)
    else:
        viewer = TableViewer(names, metric, not is_by_column, sample, places, around)
    surroundings = values_of_each(shown[-1], [each.rows for each in around])
    with one_blas_thread():  # for matrices this small, more threads only wait for one another
        close_ups = [
            _close_up(viewer, Scene(*each), inputs[-1])
            for each in zip(marks, surroundings, around, strict=True)
        ]
    return Picture(_charts(shown, viewer.overviews, places), close_ups, around, is_of_vectors)


def _marks(inputs: Sequence[Dataset], ends: Sequence[Ints]) -> Array:
    """Collective. Return the values of the results as (result, end, column)."""
    return np.stack(list(map(values_of, (inputs[0], inputs[-1]), ends)), axis=1)


def _search_around(
    vectors: Sequence[Dataset], search: Search | None, ends: Sequence[Ints]
) -> list[Around]:
    """Collective. Find what lies around each pair, and the columns in which its rows differ."""
    use_one_dtype(vectors)
    demand = Demand(_AROUND, _AROUND)
    engine = search.engine if search else choose_engine(vectors, SearchSettings(), demand)
    marks, columns = _marks(vectors, ends), len(vectors[0].names)  # a sphere has one more
    found = find_surroundings(engine, vectors[-1], marks[:, 0], _AROUND, _AROUND)
    return [
        Around(rows, np.zeros(len(rows), np.bool_), _most_unequal(as_floats(pair[:, :columns])))
        for (rows, _), pair in zip(found, marks, strict=True)
    ]


def _most_unequal(pair: Floats) -> list[int]:
    steps = np.abs(pair[0] - pair[-1])
    return [column for column in np.argsort(-steps, kind="stable")[:3].tolist() if steps[column]]


def _close_up(viewer: Viewer, scene: Scene, rows: Dataset) -> CloseUp:
    plane = viewer.close_up(scene)
    return CloseUp(
        plane,
        plane.project(as_floats(scene.marks)),
        plane.project(scene.points),
        rows.numbering.reported(scene.around.rows),
        scene.around.is_neighbour,
        viewer.overview_for(scene),
        viewer.reason(scene),
    )


def _charts(inputs: Sequence[Dataset], overviews: list[Overview], marks: Floats) -> list[Chart]:
    """Collective. Place all rows on each overview, in one pass over them."""
    team, are_few = inputs[0].job.team, sum(rows.total_rows for rows in inputs) <= _MOST_DOTS
    dots = [[np.empty((0, 2))] for _ in overviews]
    counts = np.zeros((len(overviews), _BINS, _BINS), np.int64)
    with team.collective_errors():
        for _, block in (piece for rows in inputs for piece in rows.pieces()):
            values = as_floats(block)
            for number, (_, plane, extent) in enumerate(overviews):
                if are_few:
                    dots[number].append(plane.project(values))
                else:
                    counts[number] += _binned(plane.project(values), extent)
    charts = []
    for overview, own_dots, own_counts in zip(overviews, dots, counts, strict=True):
        places = overview.plane.project(marks)
        if are_few:
            every = np.concatenate(team.allgather(np.concatenate(own_dots)))
            charts.append(Chart(overview, places, np.unique(every, axis=0), None))
        else:
            charts.append(Chart(overview, places, None, team.reduce(own_counts)))
    return charts


def _binned(points: Floats, extent: Floats) -> Ints:
    with np.errstate(over="ignore"):  # a wild value lies outside in any case
        x, y = ((points - extent[:, 0]) / np.ptp(extent, axis=1) * _BINS).T
    inside = (x >= 0) & (x < _BINS) & (y >= 0) & (y < _BINS)
    cells = y[inside].astype(np.int64) * _BINS + x[inside].astype(np.int64)
    return np.bincount(cells, minlength=_BINS**2).reshape(_BINS, _BINS)
