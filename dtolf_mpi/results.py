"""What the public functions return."""

from __future__ import annotations  # so that help() shows the short names of types

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.io.output import as_cells
from dtolf_mpi.pairs.groups import Groups


@dataclass(frozen=True, eq=False)
class Outliers:
    """The result of `top_outliers`, best first. Each array has one entry an outlier.

    Attributes:
        row: the first row of each location, counted from 0.
        lof: its Local Outlier Factor; with several k, the largest.
        k_distance: the distance to its k-th neighbour, under the largest k.
        copies: how many rows lie there.
        coordinates: its values, shaped (outlier, column), under `column_names`.
        lof_by_k: the scores under each k.
        explanation: the columns of `explain=True`. Their text is UTF-8 bytes.
        ids: the columns named by `id`.
        index: the labels of these rows, if pandas held them.

    Example:
        >>> from dtolf_mpi import top_outliers
        >>> top = top_outliers([0.0, 1.0, 2.0, 9.0], k=1, top=1)
        >>> top.row.tolist(), top.lof.tolist(), top.k_distance.tolist()
        ([3], [7.0], [7.0])
    """

    row: Ints
    lof: Floats
    k_distance: Floats
    copies: Ints
    coordinates: Floats
    column_names: Sequence[str]
    lof_by_k: dict[int, Floats]
    explanation: dict[str, Array] = field(default_factory=dict)
    ids: dict[str, Array] = field(default_factory=dict)
    index: Any = None

    def __len__(self) -> int:
        return len(self.row)

    def columns(self) -> dict[str, Array]:
        """Return the columns that the command writes, by name.

        Example:
            >>> from dtolf_mpi import top_outliers
            >>> list(top_outliers([0.0, 1.0, 2.0, 9.0], k=1).columns())
            ['row', 'lof', 'k_distance', 'copies', 'x0']
        """
        results = {"row": self.row, **score_columns(self.lof_by_k)}
        results |= {"k_distance": self.k_distance, "copies": self.copies, **self.explanation}
        coordinates = dict(zip(self.column_names, self.coordinates.T, strict=True))
        return beside(results, {**self.ids, **coordinates})

    def to_pandas(self) -> Any:
        """Return a DataFrame of the `columns`, under the input's index labels.

        Example:
            >>> from dtolf_mpi import top_outliers
            >>> top_outliers([0.0, 1.0, 2.0, 9.0], k=1, top=1).to_pandas()["lof"].tolist()
            [7.0]
        """
        return _as_frame(self.columns(), self.index)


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
        return _as_frame(table, None)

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
        return _as_frame(table, own)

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
    """From the ids of the listed neighbours to (row, k) tables, padded with empty text or 0."""
    tables = {}
    for name, ids in listed.items():
        table = np.full(neighbours.shape, b"" if ids.dtype.kind in "SO" else 0, ids.dtype)
        table[neighbours >= 0], tables[f"neighbour_{name}"] = ids, table
    return tables


def _as_frame(table: dict[str, Array], index: Any) -> Any:
    import pandas

    texts = {name: decoded(own) for name, own in table.items() if own.dtype.kind == "S"}
    frame = pandas.DataFrame(table | texts)
    return frame if index is None else frame.set_axis(index)


def decoded(values: Array) -> Array:
    """The values with `str` in place of any bytes."""
    if values.dtype.kind not in "SO":
        return values
    return np.array(as_cells(values.ravel()), object).reshape(values.shape)


def score_columns(by_k: Mapping[int, Floats]) -> dict[str, Array]:
    each = {f"lof_k{k}": scores for k, scores in by_k.items()}
    return {"lof": np.max(list(each.values()), axis=0), **(each if len(each) > 1 else {})}


def beside(results: Mapping[str, Array], carried: Mapping[str, Array]) -> dict[str, Array]:
    """The results and then the input's columns, of which any with a result's name is renamed."""
    renamed = {f"input_{name}" if name in results else name: carried[name] for name in carried}
    return {**results, **renamed}
