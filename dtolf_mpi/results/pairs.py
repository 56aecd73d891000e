"""A list of pairs."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import dataclass, field
from typing import Any

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.pairs.groups import Groups
from dtolf_mpi.results.columns import as_frame, beside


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
            if index is not None and index.tolist() != rows.tolist():
                table = beside(table, {f"{index.name or 'index'}_{side}": index.to_flat_index()})
        return as_frame(table, None)

    def groups(self) -> dict[str, Ints]:
        """Return the connected groups: each paired `row`, and as its `group` the first row there.

        With `against`, `input` is 1 for a row of that input, and 0 otherwise.

        Example:
            >>> from dtolf_mpi import closest_pairs
            >>> closest_pairs([0.0, 5.0, 0.5, 1.0], within=0.5).groups()
            {'group': array([0, 0, 0]), 'row': array([0, 2, 3])}
        """
        groups = Groups(first_b=int(self.row_a.max(initial=0)) + 1 if self.crossing else 0)
        groups.add(self.row_a, self.row_b)
        return groups.table()
