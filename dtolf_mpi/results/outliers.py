"""A list of outliers."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.results.columns import as_frame, beside


@dataclass(frozen=True, eq=False)
class Outliers:
    """The result of `top_outliers`, best first. Each array has one entry an outlier.

    Attributes:
        row: the first row of each location, counted from 0.
        score: what the list is ranked by, which `rank_by` names.
        lof: its Local Outlier Factor; with several k, the largest. A ranking by distance has it
            only with `explain=True`.
        k_distance: the distance to its k-th neighbour, under the largest k. It comes with `lof`,
            and with the ranking of its name; otherwise it is None.
        mean_distance, global_distance: the `score` of those rankings, and otherwise None.
        copies: how many rows lie there.
        coordinates: its values, shaped (outlier, column), under `column_names`.
        lof_by_k: the scores under each k.
        explanation: the columns of `explain=True`. Their text is UTF-8 bytes.
        ids, carried: the columns named by `id`, and the others that `carry` asks for.
        index: the labels of these rows, if pandas held them.

    Example:
        >>> from dtolf_mpi import top_outliers
        >>> top = top_outliers([0.0, 1.0, 2.0, 9.0], k=1, top=1)
        >>> top.row.tolist(), top.lof.tolist(), top.k_distance.tolist()
        ([3], [7.0], [7.0])
    """

    row: Ints
    score: Floats
    rank_by: str
    k_distance: Floats | None
    copies: Ints
    coordinates: Floats
    column_names: Sequence[str]
    lof_by_k: dict[int, Floats]
    explanation: dict[str, Array] = field(default_factory=dict)
    ids: dict[str, Array] = field(default_factory=dict)
    carried: dict[str, Array] = field(default_factory=dict)
    index: Any = None

    def __len__(self) -> int:
        return len(self.row)

    @property
    def lof(self) -> Floats | None:
        return score_columns(self.lof_by_k)["lof"] if self.lof_by_k else None

    @property
    def mean_distance(self) -> Floats | None:
        return self.score if self.rank_by == "mean-distance" else None

    @property
    def global_distance(self) -> Floats | None:
        return self.score if self.rank_by == "global-distance" else None

    def columns(self) -> dict[str, Array]:
        """Return the columns that the command writes, by name.

        Example:
            >>> from dtolf_mpi import top_outliers
            >>> list(top_outliers([0.0, 1.0, 2.0, 9.0], k=1).columns())
            ['row', 'lof', 'k_distance', 'copies', 'x0']
        """
        scores = {"mean_distance": self.mean_distance, "global_distance": self.global_distance}
        scores |= score_columns(self.lof_by_k) if self.lof_by_k else {}
        given = {"row": self.row, **scores, "k_distance": self.k_distance, "copies": self.copies}
        results = {name: own for name, own in given.items() if own is not None} | self.explanation
        coordinates = dict(zip(self.column_names, self.coordinates.T, strict=True))
        return beside(results, {**self.ids, **coordinates, **self.carried})

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the input's index labels.

        Example:
            >>> from dtolf_mpi import top_outliers
            >>> top_outliers([0.0, 1.0, 2.0, 9.0], k=1, top=1).to_pandas()["lof"].tolist()
            [7.0]
        """
        return as_frame(self.columns(), self.index)


def score_columns(by_k: Mapping[int, Floats]) -> dict[str, Array]:
    each = {f"lof_k{k}": scores for k, scores in by_k.items()}
    return {"lof": np.max(list(each.values()), axis=0), **(each if len(each) > 1 else {})}
