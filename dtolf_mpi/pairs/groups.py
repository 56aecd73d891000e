"""The connected groups of the pairs found."""

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.kernels.pairs import find_groups, link_rows

BYTES_A_ROW = 160  # for each row that is in a pair


class Groups:
    """Connected components of pairs. `first_b` offsets a second input's rows; 0 with one input."""

    def __init__(self, first_b: int) -> None:
        self._first_b, self._waiting = first_b, 0
        self._pairs = [(np.empty(0, np.int64), np.empty(0, np.int64))]  # [0] is (rows, groups)

    def add(self, row_a: Ints, row_b: Ints) -> None:
        self._pairs.append((row_a, row_b + self._first_b))
        self._waiting += len(row_a)
        if self._waiting > len(self._pairs[0][0]) // 2:
            self._settle()

    def table(self) -> dict[str, Ints]:
        """Return each paired row and its group, which is named by the group's first row."""
        rows, groups = self._settle()
        order = np.argsort(groups, kind="stable")
        rows, groups = rows[order], groups[order]
        if not self._first_b:
            return {"group": groups, "row": rows}
        second = (rows >= self._first_b).astype(np.int64)
        return {"group": groups, "input": second, "row": rows - second * self._first_b}

    def _settle(self) -> tuple[Ints, Ints]:
        """Replace the pairs by one (row, group) pair per row, so memory grows with rows only."""
        ends = np.concatenate([pair[side] for side in (0, 1) for pair in self._pairs])
        rows, places = np.unique(ends, return_inverse=True)
        links, groups = np.zeros_like(rows), np.empty_like(rows)
        link_rows(places[: len(ends) // 2], places[len(ends) // 2 :], links)
        find_groups(links, groups)
        self._pairs, self._waiting = [(rows, rows[groups])], 0
        return self._pairs[0]
