"""What a report shows of the data: its density in a plane, and each result's surroundings."""

from collections.abc import Callable, Sequence

import numpy as np

from dtolf_mpi.arrays import Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset, values_of
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.kernels import libm
from dtolf_mpi.report.page import CloseUp, Picture
from dtolf_mpi.report.surroundings import find_surroundings, values_of_each
from dtolf_mpi.search.planner import Search, choose_engine, use_one_dtype
from dtolf_mpi.search.settings import Demand, SearchSettings

_BINS, _AROUND = 200, 60
_COMPONENTS = "principal component 1", "principal component 2"
_FACING = "away from the others", "their widest spread"

Plane = Callable[[Floats], Floats]


def draw(
    inputs: Sequence[Dataset],
    search: Search | None,
    ends: Sequence[Ints],
    reaches: Floats | None,
    metric: Metric,
) -> tuple[Picture, list[CloseUp]]:
    """Collective. Return the picture of all data, and a close-up of each of a few results.

    `ends` is [outlier rows], or [first rows, second rows] of pairs. Locations within `reaches` of
    an outlier are its neighbours. Signatures have no `search`, and are drawn by their rows' values.
    """
    job, is_wide = inputs[0].job, inputs[0].columns > 2
    with job.aside("report"):
        vectors = search.inputs if search else inputs
        use_one_dtype(vectors)
        demand = Demand(_AROUND, _AROUND)
        engine = search.engine if search else choose_engine(vectors, SearchSettings(), demand)
        shown = vectors if is_wide else inputs
        marks = as_floats(np.stack(list(map(values_of, (shown[0], shown[-1]), ends)), axis=1))
        centres = values_of(vectors[0], ends[0])
        around = find_surroundings(engine, vectors[-1], centres, _AROUND, _AROUND)

        sample = job.team.broadcast(as_floats(shown[-1].sample(4096, 2**18)))
        names = inputs[0].names
        axes, plane = (_COMPONENTS, _principal(sample)) if is_wide else _as_given(names, metric)
        extent, density = _density(shown, plane, plane(np.concatenate([sample, *marks])))

        close_ups = []
        for number, points in enumerate(values_of_each(shown[-1], [a.rows for a in around])):
            rows, squares = around[number]
            reach = -1 if reaches is None else reaches[number]
            titles, near = axes, plane
            if is_wide:
                titles, near = _FACING, _facing(marks[number], points)
            elif metric.is_spherical:
                titles = f"{metric.unit_name} east", f"{metric.unit_name} north"
                near = _local(marks[number, 0], plane, metric.radius)
            is_neighbour = metric.distance_of(squares) <= reach
            close_ups.append(CloseUp(titles, near(marks[number]), near(points), rows, is_neighbour))
    return Picture(axes, density, extent, plane(marks)), close_ups


def _as_given(names: Sequence[str], metric: Metric) -> tuple[tuple[str, str], Plane]:
    if len(names) == 1:
        return (names[0], ""), lambda points: points * [1, 0]
    x, y = (1, 0) if metric.order == "lat,lon" else (0, 1)
    return (names[x], names[y]), lambda points: points[..., [x, y]]


def _principal(points: Floats, towards: Floats | None = None) -> Plane:
    """Return the plane of the two widest directions, or of `towards` and the widest across it."""
    centre = points.mean(axis=0)
    spread = points - centre
    first = [] if towards is None or not towards.any() else [towards / np.hypot.reduce(towards)]
    for direction in first:
        spread = spread - np.outer(spread @ direction, direction)
    widest = np.linalg.svd(spread, full_matrices=False)[2]
    directions = np.array([*first, *widest[:2], 0 * centre][:2]).T
    return lambda values: (values - centre) @ directions


def _facing(marks: Floats, around: Floats) -> Plane:
    """Return a projection that preserves the first mark's distance from the mean of `around`."""
    others = around if len(around) else marks
    return _principal(others, marks[0] - others.mean(axis=0))


def _local(place: Floats, as_degrees: Plane, radius: float) -> Plane:
    """Return the sphere's tangent plane at `place`. It works at the poles and the date line too."""
    east, north = np.radians(as_degrees(place))

    def plane(points: Floats) -> Floats:
        longitude, latitude = np.radians(as_degrees(points)).T
        across, turn = libm.cos(latitude), longitude - east
        up = libm.cos(north) * libm.sin(latitude) - libm.sin(north) * across * libm.cos(turn)
        return radius * np.column_stack([across * libm.sin(turn), up])

    return plane


def _density(inputs: Sequence[Dataset], plane: Plane, known: Floats) -> tuple[Floats, Ints]:
    """Collective. Count all rows on a grid just around `known`. Returns (extent, counts)."""
    low, width = known.min(axis=0), np.ptp(known, axis=0)
    width = np.where(width > 0, width, np.maximum(np.abs(low), 1))
    extent = np.column_stack([low - 0.03 * width, low + 1.03 * width])
    counts = np.zeros(_BINS * _BINS, np.int64)
    with inputs[0].job.team.collective_errors():
        for _, block in (piece for rows in inputs for piece in rows.pieces()):
            cells = (plane(as_floats(block)) - extent[:, 0]) * (_BINS / (1.06 * width))
            x, y = cells[((cells >= 0) & (cells < _BINS)).all(axis=1)].astype(np.int64).T
            counts += np.bincount(y * _BINS + x, minlength=len(counts))
    return extent, inputs[0].job.team.reduce(counts).reshape(_BINS, _BINS)
