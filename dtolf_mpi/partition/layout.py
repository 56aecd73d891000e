"""Cutting space into boxes of similar row counts, from a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.hashing import scramble
from dtolf_mpi.kernels.rows import Cuts
from dtolf_mpi.partition.share import Share, as_floats

_SAMPLE_PER_PARTITION = 1024
_SAMPLE_VALUES = 2**23
_CUT_COLUMNS = 16  # more are never needed: each cut halves the rows
_CORRELATED = 0.1  # the share of a column's variance that the chosen columns leave unexplained


@dataclass(frozen=True)
class Layout:
    """Rank r owns the `per_rank` partitions from r * per_rank on."""

    cuts: Cuts
    per_rank: int
    piles: Floats  # (pile, column): locations that would crowd a partition

    @property
    def partitions(self) -> int:
        return int(self.cuts.partition.max()) + 1

    def box(self, partition: int) -> tuple[Floats, Floats]:
        """The partition holds low <= x < high. Outer faces lie at infinity."""
        low, high = (np.full(self.piles.shape[1], side) for side in (-np.inf, np.inf))
        node = len(self.cuts.partition) + int(np.argmax(self.cuts.partition == partition))
        while node > 1:
            node, is_upper = divmod(node, 2)
            column, value = self.cuts.column[node], self.cuts.value[node]
            if is_upper:
                low[column] = max(low[column], value)
            else:
                high[column] = min(high[column], value)
        return low, high

    def within_reach(self, low: Floats, high: Floats, squares: Floats) -> tuple[Ints, Ints]:
        """(box, partition) pairs: all partitions within a box's squared reach, and a few more."""
        found = [(np.empty(0, np.int64), np.empty(0, np.int64))]
        pending, leaves = [(1, np.arange(len(squares)))], len(self.cuts.partition)
        while pending:
            node, boxes = pending.pop()
            if node >= leaves:
                found.append((boxes, np.full(len(boxes), self.cuts.partition[node - leaves])))
            elif len(boxes):
                column, value = self.cuts.column[node], self.cuts.value[node]
                to_lower = np.maximum(low[boxes, column] - value, 0)
                to_upper = np.maximum(value - high[boxes, column], 0)
                pending.append((2 * node, boxes[to_lower * to_lower <= squares[boxes]]))
                pending.append((2 * node + 1, boxes[to_upper * to_upper <= squares[boxes]]))
        boxes, partitions = map(np.concatenate, zip(*found, strict=True))
        return boxes, partitions


def partitions_per_rank(shares: Sequence[Share]) -> int:
    """Collective. As few as balance and memory allow, since every face costs."""
    team = shares[0].team
    threads = int(team.reduce(team.threads, "MAX"))
    rows = sum(share.total_rows for share in shares) // team.size
    # The share of points near a face grows with the columns, so wider data gets larger boxes.
    size = 400_000 if shares[0].columns <= 2 else 1_500_000
    wanted = threads * max(1, -(-rows // (threads * size)))
    return max(min(wanted, rows // 2048), min(team.size, 2))


def choose_layout(shares: Sequence[Share], per_rank: int) -> Layout:
    """Collective. Boxes for the rows of all `shares` together."""
    team, rows = shares[0].team, sum(share.total_rows for share in shares)
    partitions = per_rank * team.size
    wanted = min(_SAMPLE_PER_PARTITION * max(partitions, 8), _SAMPLE_VALUES // shares[0].columns)
    samples = [share.sample(wanted * share.total_rows // rows + 1) for share in shares]
    layout = None
    if team.rank == 0:
        sample = np.concatenate([as_floats(sample) for sample in samples]) + 0.0  # -0.0 is 0.0
        sample, piles = _take_out_piles(sample, partitions)
        layout = Layout(_cut(sample, team.size, per_rank), per_rank, piles)
    return team.broadcast(layout)  # type: ignore[return-value]


def _take_out_piles(sample: Floats, partitions: int) -> tuple[Floats, Floats]:
    """Find the piles, and leave one row of each in the sample, as about that many will travel."""
    salts = scramble(np.arange(sample.shape[1]))
    keys = scramble(sample.view(np.uint64) ^ salts).sum(axis=1)
    _, first, group, counts = np.unique(keys, True, True, True)
    is_pile = counts >= max(8, len(sample) // partitions // 16)
    piles = sample[first[is_pile]]
    return np.concatenate([sample[~is_pile[group]], piles]), piles


def independent_columns(sample: Floats) -> Ints:
    """The widest columns that no linear mix of wider ones explains.

    This only guides the cuts: no bound assumes that the other columns follow.
    """
    centred = sample - np.median(sample, axis=0)
    widths = _widths(sample)
    basis: list[Floats] = []
    chosen: list[int] = []
    for column in np.argsort(-widths, kind="stable")[: 4 * _CUT_COLUMNS]:
        if not widths[column] or len(chosen) == _CUT_COLUMNS:
            break
        # Clipped, or one far row would make any two columns look correlated.
        values = (
            np.clip(centred[:, column], -3 * widths[column], 3 * widths[column]) / widths[column]
        )
        values -= values.mean()
        variance = (values * values).sum()
        for direction in basis:
            values -= (values * direction).sum() * direction
        unexplained = (values * values).sum()
        if unexplained > _CORRELATED * variance:
            basis.append(values / np.sqrt(unexplained))
            chosen.append(column)
    return np.array(chosen, np.int64)


def _widths(sample: Floats) -> Floats:
    """Each column's range without its tails."""
    tail = len(sample) // 20
    ordered = np.sort(sample, axis=0)
    return np.asarray(ordered[-1 - tail] - ordered[tail])


def _cut(sample: Floats, ranks: int, per_rank: int) -> Cuts:
    leaves = 1 << (ranks * per_rank - 1).bit_length()
    cuts = Cuts(np.zeros(leaves, np.int64), np.full(leaves, np.inf), np.full(leaves, -1))
    preferred = independent_columns(sample)
    # Boxes are dealt out in turn, so that a slow region falls to several ranks.
    dealt = np.arange(ranks * per_rank).reshape(ranks, per_rank).T.ravel()
    pending = [(1, dealt, sample)]
    while pending:
        node, partitions, rows = pending.pop()
        if len(partitions) == 1:
            while node < leaves:
                node *= 2
            cuts.partition[node - leaves] = partitions[0]
            continue
        half = len(partitions) // 2
        if len(rows):
            cuts.column[node], cuts.value[node] = _best_cut(rows, preferred, half / len(partitions))
        upper = rows[:, cuts.column[node]] >= cuts.value[node]
        pending.append((2 * node, partitions[:half], rows[~upper]))
        pending.append((2 * node + 1, partitions[half:], rows[upper]))
    return cuts


def _best_cut(rows: Floats, preferred: Ints, lower_share: float) -> tuple[int, float]:
    """Cut the widest preferred column, or another where equal values would unbalance that one."""
    target = lower_share * len(rows)
    widest_first = preferred[np.argsort(-_widths(rows[:: len(rows) // 256 + 1, preferred]))]
    best = (np.inf, 0, np.inf)
    for column in dict.fromkeys([*widest_first.tolist(), *range(rows.shape[1])]):
        values = np.sort(rows[:, column])
        for side in ("left", "right"):
            below = int(np.searchsorted(values, values[int(target)], side))
            if 0 < below < len(values):
                value = max(
                    0.5 * (values[below - 1] + values[below]),
                    np.nextafter(values[below - 1], np.inf),
                )
                best = min(best, (abs(below - target), column, value))
        if best[0] <= 1 + 0.02 * len(rows):
            break
    return best[1], best[2]
