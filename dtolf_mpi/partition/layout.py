"""Boxes that tile space."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Box, Floats, Indices, Ints, as_singles_or_floats
from dtolf_mpi.kernels.rows import Cuts, label_rows
from dtolf_mpi.kernels.space import EUCLIDEAN, Space


class Layout(NamedTuple):
    """A tree of cuts whose leaves are the partitions in order. Unreachable ones repeat a number."""

    cuts: Cuts
    piles: Array  # (pile, column): locations with enough copies to overfill a partition

    @property
    def partitions(self) -> int:
        return int(self.cuts.partition[-1]) + 1

    def coarsened(self, depth: int) -> "Layout":
        """Return the layout in which each node at this depth is one partition."""
        column, value = self.cuts.column[: 1 << depth], self.cuts.value[: 1 << depth]
        return Layout(Cuts(column, value, np.arange(1 << depth)), self.piles)

    def label(self, block: Array) -> Indices:
        labels = np.empty(len(block), np.int32)
        label_rows(as_singles_or_floats(block), self.cuts, labels)
        return labels

    def box(self, partition: int, space: Space = EUCLIDEAN) -> Box:
        """Return (low, high): the partition holds low <= x < high. Outer faces lie at infinity.

        In a periodic column that is cut, 0 and the period are inner faces too. All faces of that
        column move inward by more than rounding can shorten a distance that wraps around.
        """
        low, high = (np.full(self.piles.shape[1], side) for side in (-np.inf, np.inf))
        node = len(self.cuts.partition) + int(np.searchsorted(self.cuts.partition, partition))
        while node > 1:
            node, is_upper = divmod(node, 2)
            column, value = self.cuts.column[node], self.cuts.value[node]
            if is_upper:
                low[column] = max(low[column], value)
            else:
                high[column] = min(high[column], value)
        for column in np.flatnonzero(np.isfinite(space.periods)):
            if np.isfinite(low[column]) or np.isfinite(high[column]):
                period, margin = space.periods[column], _wrap_margin(space, column)
                low[column] = max(low[column], 0) + margin
                high[column] = min(high[column], period) - margin
        return low, high

    def within_reach(
        self, low: Floats, high: Floats, squares: Floats, space: Space
    ) -> Iterator[tuple[int, Ints]]:
        """Yield each partition that may lie within `squares` of some boxes, and their indices."""
        pending, leaves = [(1, np.arange(len(squares)))], len(self.cuts.partition)
        while pending:
            node, boxes = pending.pop()
            if not len(boxes):
                continue
            if node >= leaves:
                yield int(self.cuts.partition[node - leaves]), boxes
                continue
            column, value = self.cuts.column[node], self.cuts.value[node]
            lows, highs, reach = low[boxes, column], high[boxes, column], squares[boxes]
            to_lower, to_upper = lows - value, value - highs
            if len(space.periods) and np.isfinite(space.periods[column]) and np.isfinite(value):
                margin = _wrap_margin(space, column)
                to_lower = np.minimum(to_lower, space.periods[column] - highs) - margin
                to_upper = np.minimum(to_upper, lows) - margin
            pending.append((2 * node, boxes[space.term(np.maximum(to_lower, 0)) <= reach]))
            pending.append((2 * node + 1, boxes[space.term(np.maximum(to_upper, 0)) <= reach]))


def _wrap_margin(space: Space, column: Any) -> float:
    return 4 * float(np.spacing(space.periods[column]))
