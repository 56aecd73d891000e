"""The connected groups of the pairs found."""

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.kernels.found import find_groups, link_rows


class Groups:
    """`first_b` numbers the rows of a second input after those of the first; 0 if there is none."""

    def __init__(self, rows: int, first_b: int) -> None:
        self._links, self._first_b = np.zeros(rows, np.int64), first_b

    def add(self, row_a: Ints, row_b: Ints) -> None:
        link_rows(np.array(row_a), row_b + self._first_b, self._links)

    def table(self) -> dict[str, Ints]:
        """Each paired row, under the first row of its group."""
        rows = np.flatnonzero(self._links)
        groups = np.empty_like(rows)
        find_groups(rows, self._links, groups)
        order = np.argsort(groups, kind="stable")
        rows, groups = rows[order], groups[order]
        if not self._first_b:
            return {"group": groups, "row": rows}
        second = (rows >= self._first_b).astype(np.int64)
        return {"group": groups, "input": second, "row": rows - second * self._first_b}
