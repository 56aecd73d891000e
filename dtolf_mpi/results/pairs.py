"""A list of pairs."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.io.tagged import joined, spread
from dtolf_mpi.pairs.forest import Forest
from dtolf_mpi.results.columns import as_frame, beside
from dtolf_mpi.results.groups import group_columns
from dtolf_mpi.results.partners import label_column


@dataclass(frozen=True, eq=False)
class Pairs:
    """The result of `closest_pairs`, nearest first. Each array has one entry a pair.

    Attributes:
        row_a, row_b: the two rows, counted from 0. With `against`, `row_b` is of that input.
        distance: between them, in `unit` if `within` named one.
        euclidean, width: under lsh, the Euclidean distance too, and the width that was used.
        crossing: whether `against` was given.
        ids: the columns named by `id`, with names that end in _a and _b.
        index_a, index_b: the labels of those rows, if pandas held them.
        recall: the least probability with which each true pair was found, if one was given.

    Example:
        >>> from dtolf_mpi import closest_pairs
        >>> closest_pairs([0.0, 5.0, 0.5], top=2).distance.tolist()
        [0.5, 4.5]
    """

    row_a: Ints
    row_b: Ints
    distance: Floats
    euclidean: Floats | None = None
    width: float | None = None
    crossing: bool = False
    unit: str | None = None
    ids: dict[str, Array] = field(default_factory=dict)
    index_a: Any = None
    index_b: Any = None
    recall: float | None = None

    def __len__(self) -> int:
        return len(self.row_a)

    def columns(self) -> dict[str, Array]:
        """Return the columns that the command writes, by name.

        Example:
            >>> from dtolf_mpi import closest_pairs
            >>> list(closest_pairs([0.0, 5.0, 0.5]).columns())
            ['row_a', 'row_b', 'distance']
        """
        table = {"row_a": self.row_a, "row_b": self.row_b, "distance": self.distance}
        table |= {} if self.euclidean is None else {"euclidean": self.euclidean}
        return beside(table, self.ids)

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, and of any index labels that are no row numbers.

        Example:
            >>> from dtolf_mpi import closest_pairs
            >>> closest_pairs([0.0, 5.0, 0.5], top=1).to_pandas()
               row_a  row_b  distance
            0      0      2       0.5
        """
        table = self.columns()
        for side, index, rows in (("a", self.index_a, self.row_a), ("b", self.index_b, self.row_b)):
            table = beside(table, label_column(index, rows, "{}_" + side))
        return as_frame(table, None)

    def groups(self) -> dict[str, Array]:
        """Return the connected groups: each paired `row`, and as its `group` the first row there.

        These are the columns of `Groups`. For a radius, `connected_groups` needs no pairs.

        Example:
            >>> from dtolf_mpi import closest_pairs
            >>> closest_pairs([0.0, 5.0, 0.5, 1.0], within=0.5).groups()
            {'group': array([0, 0, 0]), 'row': array([0, 2, 3]), 'size': array([3, 3, 3])}
        """
        forest, first_b = Forest(), int(self.row_a.max(initial=0)) + 1 if self.crossing else 0
        forest.add(self.row_a, self.row_b + first_b)
        rows, groups = forest.groups()
        order, sizes = np.argsort(groups, kind="stable"), np.unique(groups, return_counts=True)[1]
        ends = np.concatenate([self.row_a, self.row_b + first_b])
        places = np.unique(ends, return_index=True)[1][order]  # where each row has its ids
        is_b, places = np.divmod(places, max(len(self), 1))
        sides = [{n: v for n, v in self.ids.items() if n.endswith(end)} for end in ("_a", "_b")]
        if self.crossing:
            ids = {
                name: spread(values[places[is_b == side]], is_b == side)
                for side, own in enumerate(sides)
                for name, values in own.items()
            }
        else:
            both = map(joined, zip(*(own.values() for own in sides), strict=True))
            ids = {
                n[:-2]: v[places + len(self) * is_b] for n, v in zip(sides[0], both, strict=True)
            }
        rows, inputs = rows[order] - first_b * is_b, is_b if self.crossing else None
        return group_columns(groups[order], inputs, rows, sizes.repeat(sizes), ids)
