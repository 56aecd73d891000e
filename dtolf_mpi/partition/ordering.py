"""Putting values back in row order."""

from collections.abc import Iterable, Iterator

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.parallel.route import Delivery
from dtolf_mpi.parallel.team import Team


def to_row_order(
    team: Team, starts: Ints, step: int, empty: Array, pieces: Iterable[tuple[Ints, Array]]
) -> Iterator[tuple[int, Array]]:
    """Collective, though iterating is not. This rank's values, `step` at a time, after their row.

    Rank r gets the rows from `starts[r]` on. All ranks' (rows, values) must name every row.
    """

    def batches() -> Iterator[tuple[Ints, Array, Array]]:
        for rows, values in pieces:
            for start in range(0, len(rows), step):
                own = rows[start : start + step]
                homes = np.searchsorted(starts[1:-1], own, side="right")
                blocks = (own - starts.take(homes)) // step
                yield blocks * team.size + homes, own, values[start : start + step]

    count = -(-int(np.diff(starts).max()) // step) * team.size
    delivery = Delivery(team, count, [np.empty(0, np.int64), empty], batches())

    def blocks() -> Iterator[tuple[int, Array]]:
        start, stop = starts[team.rank : team.rank + 2].tolist()
        for number, first in zip(team.own(count), range(start, stop, step), strict=False):
            rows, values = delivery.take(number)
            block = np.empty_like(values, shape=(min(step, stop - first), *values.shape[1:]))
            block[rows - first] = values
            yield first, block

    return blocks()
