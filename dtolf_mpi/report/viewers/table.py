"""Tables, which are shown and explained by the columns that set each result apart."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dtolf_mpi.arrays import Floats, as_floats
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.report.around import Around
from dtolf_mpi.report.viewers.base import Overview, Plane, Scene, tame_extent, unwrapped
from dtolf_mpi.report.wording import and_list, contrast, number

_MOST_OVERVIEWS = 8


class TableViewer:
    def __init__(
        self,
        names: Sequence[str],
        metric: Metric,
        has_one_unit: bool,
        sample: Floats,
        marks: Floats,
        around: Sequence[Around],
    ) -> None:
        self.names, self.metric = names, metric
        self.periods = metric.periodic or [np.inf] * len(names)
        self.widths, self.has_one_unit = np.ptp(sample, axis=0), has_one_unit
        self.by_use = columns_by_use(around, len(names))
        votes = defaultdict[tuple[int, ...], float](float)
        for place, each in enumerate(around):
            votes[self._axes(each.columns)] += _weight(place)
        self.pairs = sorted(votes, key=lambda pair: -votes[pair])[:_MOST_OVERVIEWS] or [
            self._axes([])
        ]
        self.overviews = [
            Overview(
                and_list([names[column] for column in pair]),
                plane := self._plane(pair),
                tame_extent(plane.project(sample), plane.project(marks)),
            )
            for pair in self.pairs
        ]

    def overview_for(self, scene: Scene) -> int:
        weights = dict(zip(scene.around.columns, (4, 2, 1), strict=False))
        return int(np.argmax([sum(weights.get(each, 0) for each in pair) for pair in self.pairs]))

    def close_up(self, scene: Scene) -> Plane:
        plane, centre = self._plane(self._axes(scene.around.columns)), as_floats(scene.marks[0])

        def project(points: Floats) -> Floats:
            return plane.project(unwrapped(points, centre, self.periods))

        return Plane(plane.axes, project, plane.ratio)

    def reason(self, scene: Scene) -> str:
        return self._difference(scene) if len(scene.marks) == 2 else self._oddity(scene)

    def _oddity(self, scene: Scene) -> str:
        """Such as "dep_delay 1,301; its neighbours have about 95"."""
        (mark,), point = scene.marks, as_floats(scene.marks[0])
        others = unwrapped(scene.points[scene.around.is_neighbour], point, self.periods)
        clauses: list[str] = []
        for column in scene.around.columns if len(others) else ():
            values, period = others[:, column], self.periods[column]
            median = np.median(values)
            typical = median if median != point[column] else values.mean()
            typical = typical % period if period < np.inf else typical
            if typical != point[column]:
                own, usual = contrast(mark[column], typical)
                link = " against" if clauses else "; its neighbours have about"
                clauses.append(f"{self.names[column]} {own}{link} {usual}")
        if not clauses:
            return "no column sets it apart from its neighbours"
        return ". Also ".join(clauses[:2])

    def _difference(self, scene: Scene) -> str:
        """Such as "they differ in x by 1 and y by 0.5"."""
        if not (unequal := np.flatnonzero(scene.marks[0] != scene.marks[1]).tolist()):
            return "the same values"
        if self.metric.name in ("hamming", "bits"):  # to these, any difference is like any other
            return f"they differ in {and_list([self.names[column] for column in unequal], 4)}"
        a, b = as_floats(scene.marks)
        steps = np.abs(unwrapped(b, a, self.periods) - a)
        columns = sorted(unequal, key=[*scene.around.columns, *range(len(a))].index)
        named = [f"{self.names[column]} by {number(steps[column])}" for column in columns]
        return f"they differ in {and_list(named, 4)}"

    def _axes(self, columns: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted(list(dict.fromkeys([*columns, *self.by_use[:2]]))[:2]))

    def _plane(self, columns: tuple[int, ...]) -> Plane:
        if len(columns) == 1:
            return Plane((self.names[0], ""), lambda points: points * [1, 0])
        x, y = columns
        narrow, wide = np.sort(self.widths[[x, y]])
        ratio = 1.0 if self.has_one_unit and wide < 3 * narrow else None
        return Plane((self.names[x], self.names[y]), lambda points: points[..., [x, y]], ratio)


def columns_by_use(around: Sequence[Around], columns: int) -> list[int]:
    """Return all columns, and first those that set the most results apart."""
    uses = np.zeros(columns)
    for place, each in enumerate(around):
        uses[each.columns] += _weight(place) / np.arange(1, len(each.columns) + 1) ** 2
    return np.argsort(-uses, kind="stable").tolist()


def _weight(place: int) -> float:
    """The best results count most, since a reader starts with them."""
    return 1 / (1 + place)
