"""What the public functions return."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.pairs.groups import Groups


class _Table(ABC):
    @abstractmethod
    def columns(self) -> dict[str, Array]: ...

    def to_pandas(self) -> Any:
        """A DataFrame with the columns that the command writes."""
        import pandas

        table = self.columns()
        texts = [name for name in table if table[name].dtype.kind == "S"]
        return pandas.DataFrame(table | {name: np.strings.decode(table[name]) for name in texts})


@dataclass(frozen=True, eq=False)
class Outliers(_Table):
    """The top list, best first. Each array has one entry an outlier."""

    row: Ints
    lof: Floats  # with several k, the largest score
    k_distance: Floats  # under the largest k
    copies: Ints
    coordinates: Floats  # (outlier, column)
    column_names: Sequence[str]
    lof_by_k: dict[int, Floats]
    explanation: dict[str, Array] = field(default_factory=dict)  # text is UTF-8

    def __len__(self) -> int:
        return len(self.row)

    def columns(self, ids: Mapping[str, Array] | None = None) -> dict[str, Array]:
        results = {"row": self.row, **score_columns(self.lof_by_k)}
        results |= {"k_distance": self.k_distance, "copies": self.copies, **self.explanation}
        coordinates = dict(zip(self.column_names, self.coordinates.T, strict=True))
        return beside(results, {**(ids or {}), **coordinates})


@dataclass(frozen=True, eq=False)
class Pairs(_Table):
    """The closest pairs, nearest first. Each array has one entry a pair."""

    row_a: Ints
    row_b: Ints  # with `against`, a row of that input
    distance: Floats
    euclidean: Floats | None = None  # under lsh
    width: float | None = None  # under lsh, as given or chosen
    crossing: bool = False  # whether `against` was given

    def __len__(self) -> int:
        return len(self.row_a)

    def columns(self) -> dict[str, Array]:
        table = {"row_a": self.row_a, "row_b": self.row_b, "distance": self.distance}
        return table if self.euclidean is None else table | {"euclidean": self.euclidean}

    def groups(self) -> dict[str, Ints]:
        """The connected groups: each paired `row`, and as its `group` that group's first row.

        With `against`, `input` is 1 for a row of that input, and 0 otherwise.
        """
        groups = Groups(first_b=int(self.row_a.max(initial=0)) + 1 if self.crossing else 0)
        groups.add(self.row_a, self.row_b)
        return groups.table()


def score_columns(by_k: Mapping[int, Floats]) -> dict[str, Array]:
    each = {f"lof_k{k}": scores for k, scores in by_k.items()}
    return {"lof": np.max(list(each.values()), axis=0), **(each if len(each) > 1 else {})}


def beside(results: Mapping[str, Array], carried: Mapping[str, Array]) -> dict[str, Array]:
    """An input's column that has the name of a result is renamed."""
    renamed = {f"input_{name}" if name in results else name: carried[name] for name in carried}
    return {**results, **renamed}
