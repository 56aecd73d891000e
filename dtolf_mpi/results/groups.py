"""Connected groups of close rows."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.results.columns import as_frame, beside


@dataclass(frozen=True, eq=False)
class Groups:
    """The result of `connected_groups`. Each array has one entry for each row that is in a pair.

    Attributes:
        group: the first row of the row's group.
        row: counted from 0.
        size: the number of rows in its group.
        input: with `against`, 1 for a row of that input, and 0 for one of the first.
        ids: the columns named by `id` or `carry`. With `against`, their names end in _a and _b,
            and each is masked in the other input's rows.
        index: the labels of the rows, if pandas held them.
        recall: the least probability with which each true pair was found, if one was given.

    Example:
        >>> from dtolf_mpi import connected_groups
        >>> connected_groups([0.0, 5.0, 0.5], within=1).row.tolist()
        [0, 2]
    """

    group: Ints
    row: Ints
    size: Ints
    input: Ints | None = None
    ids: dict[str, Array] = field(default_factory=dict)
    index: Any = None
    recall: float | None = None

    def __len__(self) -> int:
        return len(self.row)

    def columns(self) -> dict[str, Array]:
        """Return the columns that `--groups` writes, by name.

        Example:
            >>> from dtolf_mpi import connected_groups
            >>> list(connected_groups([0.0, 5.0, 0.5], within=1).columns())
            ['group', 'row', 'size']
        """
        return group_columns(self.group, self.input, self.row, self.size, self.ids)

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the index labels of the rows.

        Example:
            >>> from dtolf_mpi import connected_groups
            >>> connected_groups([0.0, 5.0, 0.5], within=1).to_pandas()
               group  row  size
            0      0    0     2
            1      0    2     2
        """
        return as_frame(self.columns(), self.index)


def group_columns(
    groups: Ints, inputs: Ints | None, rows: Ints, sizes: Ints, ids: Mapping[str, Array]
) -> dict[str, Array]:
    table = {"group": groups} | ({} if inputs is None else {"input": inputs})
    return beside(table | {"row": rows, "size": sizes}, ids)
