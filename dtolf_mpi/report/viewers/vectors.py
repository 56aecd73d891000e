"""Embeddings and other long vectors, whose single columns mean nothing to a reader."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dtolf_mpi.arrays import Array, Floats, as_floats
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.report.viewers.base import Overview, Plane, Scene, tame_extent
from dtolf_mpi.report.wording import number

NEAREST = "{nearest}"  # stands in a reason for the text or id of the nearest row
_LEAST_LENGTH = 32
_COMPONENTS = "principal component 1", "principal component 2"
_FACING = "away from the others", "their widest spread"


def is_one_vector(names: Sequence[str]) -> bool:
    """Whether many columns differ only by a number, as x0, x1 or pixel_1, pixel_2 do."""
    ((_, count),) = Counter(re.sub(r"\d+", "", name) for name in names).most_common(1)
    return count >= max(_LEAST_LENGTH, 0.9 * len(names))


class VectorViewer:
    """It is given the points that were searched: under cosine, the unit vectors."""

    def __init__(self, metric: Metric, sample: Floats, marks: Floats) -> None:
        self.metric, plane = metric, _principal(_COMPONENTS, sample)
        extent = tame_extent(plane.project(sample), plane.project(marks))
        self.overviews = [Overview("principal components", plane, extent)]

    def overview_for(self, scene: Scene) -> int:
        return 0

    def close_up(self, scene: Scene) -> Plane:
        """Return a plane that keeps the first mark's distance from the mean of the others."""
        marks = as_floats(scene.marks)
        others = scene.points if len(scene.points) else marks
        return _principal(_FACING, others, marks[0] - others.mean(axis=0))

    def reason(self, scene: Scene) -> str:
        if len(scene.marks) == 2 or not len(scene.points):
            return ""
        (gap,) = self._distances(scene.marks[0], scene.points[:1])
        reason = f"its nearest, {NEAREST}, is {number(gap)} away"
        if len(scene.points) == 1:
            return reason
        # Their nearest may lie outside the scene, and so these gaps are upper bounds.
        gaps = [np.sort(self._distances(each, scene.points))[1] for each in scene.points[:5]]
        return f"{reason}; its neighbours are within about {number(np.median(gaps), 2)} of theirs"

    def _distances(self, point: Array, others: Floats) -> Floats:
        order = {"manhattan": 1, "chebyshev": np.inf}.get(self.metric.name, 2)
        lengths = np.linalg.norm(others - point, order, axis=1)
        return self.metric.distance_of(lengths**2 if order == 2 else lengths)


def _principal(axes: tuple[str, str], points: Floats, towards: Floats | None = None) -> Plane:
    """Return the plane of the two widest directions, or of `towards` and the widest across it."""
    centre = points.mean(axis=0)
    spread = points - centre
    first = [] if towards is None or not towards.any() else [towards / np.hypot.reduce(towards)]
    for direction in first:
        spread = spread - np.outer(spread @ direction, direction)
    directions = np.array([*first, *_widest(spread), 0 * centre][:2]).T
    return Plane(axes, lambda values: (values - centre) @ directions, ratio=1.0)


def _widest(spread: Floats) -> Floats:
    """Return the two widest directions. The smaller Gram matrix is far quicker than an SVD."""
    spread = spread / (np.abs(spread).max() or 1)  # so that no square overflows
    if len(spread) > spread.shape[1]:
        return np.linalg.eigh(spread.T @ spread)[1].T[:-3:-1]
    widest = np.linalg.eigh(spread @ spread.T)[1].T[:-3:-1] @ spread
    lengths = np.linalg.norm(widest, axis=1, keepdims=True)
    return widest / np.where(lengths > 1e-9, lengths, np.inf)
