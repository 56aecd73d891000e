"""What the public functions return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.io.output import as_cells
from dtolf_mpi.pairs.groups import Groups


@dataclass(frozen=True, eq=False)
class Outliers:
    """The top list, best first. Each array has one entry an outlier."""

    row: Ints
    lof: Floats  # with several k, the largest score
    k_distance: Floats  # under the largest k
    copies: Ints
    coordinates: Floats  # (outlier, column)
    column_names: Sequence[str]
    lof_by_k: dict[int, Floats]
    explanation: dict[str, Array] = field(default_factory=dict)  # text is UTF-8
    ids: dict[str, Array] = field(default_factory=dict)
    index: Any = None  # the labels of these rows, if pandas held them

    def __len__(self) -> int:
        return len(self.row)

    def columns(self) -> dict[str, Array]:
        results = {"row": self.row, **score_columns(self.lof_by_k)}
        results |= {"k_distance": self.k_distance, "copies": self.copies, **self.explanation}
        coordinates = dict(zip(self.column_names, self.coordinates.T, strict=True))
        return beside(results, {**self.ids, **coordinates})

    def to_pandas(self) -> Any:
        """A DataFrame with the columns that the command writes, under the input's index labels."""
        return _as_frame(self.columns(), self.index)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The closest pairs, nearest first. Each array has one entry a pair."""

    row_a: Ints
    row_b: Ints  # with `against`, a row of that input
    distance: Floats
    euclidean: Floats | None = None  # under lsh
    width: float | None = None  # under lsh, as given or chosen
    crossing: bool = False  # whether `against` was given
    unit: str | None = None  # of the distances, if `within` named one
    ids: dict[str, Array] = field(default_factory=dict)  # their names end in _a and _b
    index_a: Any = None  # the labels of those rows, if pandas held them
    index_b: Any = None

    def __len__(self) -> int:
        return len(self.row_a)

    def columns(self) -> dict[str, Array]:
        table = {"row_a": self.row_a, "row_b": self.row_b, "distance": self.distance}
        table |= {} if self.euclidean is None else {"euclidean": self.euclidean}
        return beside(table, self.ids)

    def to_pandas(self) -> Any:
        """A DataFrame with the columns that the command writes.

        Index labels other than the row numbers follow, as in `index_a` and `index_b`.
        """
        table = self.columns()
        for side, index, rows in (("a", self.index_a, self.row_a), ("b", self.index_b, self.row_b)):
            if index is not None and index.tolist() != rows.tolist():
                table = beside(table, {f"{index.name or 'index'}_{side}": index.to_flat_index()})
        return _as_frame(table, None)

    def groups(self) -> dict[str, Ints]:
        """The connected groups: each paired `row`, and as its `group` that group's first row.

        With `against`, `input` is 1 for a row of that input, and 0 otherwise.
        """
        groups = Groups(first_b=int(self.row_a.max(initial=0)) + 1 if self.crossing else 0)
        groups.add(self.row_a, self.row_b)
        return groups.table()


def _as_frame(table: dict[str, Array], index: Any) -> Any:
    import pandas

    texts = {name: decoded(own) for name, own in table.items() if own.dtype.kind == "S"}
    frame = pandas.DataFrame(table | texts)
    return frame if index is None else frame.set_axis(index)


def decoded(values: Array) -> Array:
    """With `str` in place of any bytes."""
    return np.array(as_cells(values), object) if values.dtype.kind in "SO" else values


def score_columns(by_k: Mapping[int, Floats]) -> dict[str, Array]:
    each = {f"lof_k{k}": scores for k, scores in by_k.items()}
    return {"lof": np.max(list(each.values()), axis=0), **(each if len(each) > 1 else {})}


def beside(results: Mapping[str, Array], carried: Mapping[str, Array]) -> dict[str, Array]:
    """An input's column that has the name of a result is renamed."""
    renamed = {f"input_{name}" if name in results else name: carried[name] for name in carried}
    return {**results, **renamed}
