"""Results that give a row one partner: its match, or the kept row that stands for it."""

from __future__ import annotations  # so that help() shows the short names of types

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Floats, Ints
from dtolf_mpi.results.columns import as_frame, beside


@dataclass(frozen=True, eq=False)
class Matches:
    """The result of `match`. Each array has one entry for each row of the first input, in order.

    Attributes:
        row_a: that row, counted from 0.
        row_b: its match, or -1.
        distance: between them, in `unit` if `within` named one; or NaN.
        ids: the carried columns, with names that end in _a and _b. The latter are masked where
            there is no match.
        index_a, index_b: the labels of all rows, and of the matches that there are, if pandas held
            them.
        recall: the least probability with which each true pair was found, if one was given.

    Example:
        >>> from dtolf_mpi import match
        >>> match([0.0, 5.0], against=[0.5], within=1).distance.tolist()
        [0.5, nan]
    """

    row_a: Ints
    row_b: Ints
    distance: Floats
    unit: str | None = None
    ids: dict[str, Array] = field(default_factory=dict)
    index_a: Any = None
    index_b: Any = None
    recall: float | None = None

    def __len__(self) -> int:
        return len(self.row_a)

    @property
    def matched(self) -> Flags:
        """A mask of the rows that have a match.

        Example:
            >>> from dtolf_mpi import match
            >>> match([0.0, 5.0], against=[0.5], within=1).matched.tolist()
            [True, False]
        """
        return self.row_b >= 0

    def columns(self) -> dict[str, Array]:
        """Return the columns that the command writes, by name. Its empty cells are masked.

        Example:
            >>> from dtolf_mpi import match
            >>> match([0.0, 5.0], against=[0.5], within=1).columns()["row_b"].tolist()
            [0, None]
        """
        found = {"row_b": self.row_b, "distance": self.distance}
        table = {name: np.ma.array(values, mask=~self.matched) for name, values in found.items()}
        return beside({"row_a": self.row_a, **table}, self.ids)

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the index labels of the first input.

        Labels of the matches that are no row numbers follow, as `index_b`.

        Example:
            >>> from dtolf_mpi import match
            >>> match([0.0, 5.0], against=[0.5], within=1, carry="none").to_pandas()
               row_a  row_b  distance
            0      0      0       0.5
            1      1   <NA>       NaN
        """
        import pandas

        places = np.where(self.matched, np.cumsum(self.matched) - 1, -1)
        labels = {
            name: pandas.array(own.to_numpy()).take(places, allow_fill=True)
            for name, own in label_column(self.index_b, self.row_b[self.matched], "{}_b").items()
        }
        return as_frame(beside(self.columns(), labels), self.index_a)


@dataclass(frozen=True, eq=False)
class Deduplicated:
    """The result of `deduplicate`. Its length is the number of removed rows.

    Attributes:
        kept: a mask of the input's rows, so that `table[found.kept]` is the cleaned table.
        row: each removed row, in order and counted from 0.
        kept_row: the first kept row within the radius. With `against`, it is of that input.
        distance: between the two, in `unit` if `within` named one.
        ids: the columns named by `id` or `carry`; and those of the kept rows, with names that start
            with kept_.
        index, kept_index: the labels of those rows, if pandas held them.
        recall: the least probability with which each true pair was found, if one was given.

    Example:
        >>> from dtolf_mpi import deduplicate
        >>> deduplicate([0.0, 5.0, 0.5], within=1).kept.tolist()
        [True, True, False]
    """

    kept: Flags
    row: Ints
    kept_row: Ints
    distance: Floats
    unit: str | None = None
    ids: dict[str, Array] = field(default_factory=dict)
    index: Any = None
    kept_index: Any = None
    recall: float | None = None

    def __len__(self) -> int:
        return len(self.row)

    def columns(self) -> dict[str, Array]:
        """Return the columns that `--removed` writes, by name.

        Example:
            >>> from dtolf_mpi import deduplicate
            >>> deduplicate([0.0, 5.0, 0.5], within=1).columns()
            {'row': array([2]), 'kept_row': array([0]), 'distance': array([0.5])}
        """
        table = {"row": self.row, "kept_row": self.kept_row, "distance": self.distance}
        return beside(table, self.ids)

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the index labels of the removed rows.

        Labels of the kept rows that are no row numbers follow, as `kept_index`.

        Example:
            >>> from dtolf_mpi import deduplicate
            >>> deduplicate([0.0, 5.0, 0.5], within=1).to_pandas()
               row  kept_row  distance
            0    2         0       0.5
        """
        labels = label_column(self.kept_index, self.kept_row, "kept_{}")
        return as_frame(beside(self.columns(), labels), self.index)


def label_column(index: Any, rows: Ints, pattern: str) -> dict[str, Any]:
    """A column of the rows' index labels, unless those are their numbers."""
    if index is None or index.tolist() == rows.tolist():
        return {}
    return {pattern.format(index.name or "index"): index.to_flat_index()}
