"""Each row's neighbours."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, is_masked
from dtolf_mpi.io.tagged import spread
from dtolf_mpi.results.columns import as_frame, beside


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The result of `nearest_neighbours` and `Index.query`: each row's neighbours, nearest first.

    Attributes:
        neighbour: row numbers, shaped (row, k), and padded with -1 where there are fewer.
        distance: the same shape, padded with infinity; in `unit` if `within` named one.
        target_rows: how many rows the neighbours are numbered among.
        first_row: with `comm`, the number of this rank's first row.
        ids: the columns named by `id`; and, shaped (row, k), those of the neighbours, with names
            that start with neighbour_.
        index, target_index: the labels of the rows and of the targets, if pandas held them.

    Example:
        >>> from dtolf_mpi import nearest_neighbours
        >>> nearest_neighbours([0.0, 5.0, 0.5], k=1).neighbour.tolist()
        [[2], [2], [0]]
    """

    neighbour: Ints
    distance: Floats
    target_rows: int
    first_row: int = 0
    unit: str | None = None
    ids: dict[str, Array] = field(default_factory=dict)
    index: Any = None
    target_index: Any = None

    def __len__(self) -> int:
        return len(self.neighbour)

    def columns(self) -> dict[str, Array]:
        """Return the columns that the command writes as CSV, with a line for each neighbour.

        Example:
            >>> from dtolf_mpi import nearest_neighbours
            >>> nearest_neighbours([0.0, 5.0, 0.5], k=2, within=1).columns()
            {'row': array([0, 2]), 'neighbour': array([2, 0]), 'distance': array([0.5, 0.5])}
        """
        table = {"neighbour": self.neighbour, "distance": self.distance, **self.ids}
        return as_lines(self.first_row + np.arange(len(self)), table)

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the index labels of the rows.

        Labels of the neighbours that are no row numbers follow, as `neighbour_index`.

        Example:
            >>> from dtolf_mpi import nearest_neighbours
            >>> nearest_neighbours([0.0, 5.0, 0.5], k=2, within=1).to_pandas()
               row  neighbour  distance
            0    0          2       0.5
            1    2          0       0.5
        """
        table, labels = self.columns(), self.target_index
        if labels is not None and labels.tolist() != list(range(len(labels))):
            name = f"neighbour_{labels.name or 'index'}"
            table = beside(table, {name: labels.take(table["neighbour"]).to_flat_index()})
        own = None if self.index is None else self.index.take(table["row"] - self.first_row)
        return as_frame(table, own)

    def to_scipy(self) -> Any:
        """Return the distances as a sparse CSR matrix, shaped (row, target row).

        Each row's entries are nearest first, and a copy is a stored zero, as scikit-learn expects
        of a precomputed graph.

        Example:
            >>> from dtolf_mpi import nearest_neighbours
            >>> nearest_neighbours([0.0, 5.0, 0.5], k=1).to_scipy().toarray().tolist()
            [[0.0, 0.0, 0.5], [0.0, 0.0, 4.5], [0.5, 0.0, 0.0]]
        """
        from scipy.sparse import csr_matrix

        is_listed = self.neighbour >= 0
        offsets = np.concatenate([[0], np.cumsum(is_listed.sum(axis=1))])
        entries = self.distance[is_listed], self.neighbour[is_listed], offsets
        return csr_matrix(entries, shape=(len(self), self.target_rows))


def as_lines(rows: Ints, table: Mapping[str, Array]) -> dict[str, Array]:
    """From neighbours shaped (row, k) to a line for each. A column of the rows is repeated."""
    is_listed = table["neighbour"] >= 0
    return {
        name: values[is_listed] if values.ndim == 2 else values.repeat(is_listed.sum(axis=1))
        for name, values in {"row": rows, **table}.items()
    }


def ids_of_neighbours(neighbours: Ints, listed: Mapping[str, Array]) -> dict[str, Array]:
    """From the listed neighbours' ids to (row, k) tables, padded with empty text, NaN or 0."""
    tables = {}
    for name, ids in listed.items():
        table = spread(ids, neighbours >= 0)
        tables[f"neighbour_{name}"] = table if is_masked(ids) else np.asarray(table)
    return tables
