"""Cutting space into boxes of similar row counts, from samples of bounded size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.rows import Cuts
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.piles import Piles, find_piles

_SAMPLE_PER_BOX = 1024
_SAMPLE_VALUES = 2**19  # the most values (rows times columns) in one region's sample
_CUT_COLUMNS = 16  # more are never needed: each cut halves the rows
_CORRELATED = 0.1  # a column is skipped if at most this share of its variance is unexplained


class _Region(NamedTuple):
    """The cuts and piles that one rank found in the sample of one subtree."""

    cuts: list[tuple[int, int, float]]  # node, column, value
    piles: Array
    largest: int  # the number of sampled rows in its fullest box


def cut_boxes(
    datasets: Sequence[Dataset], partitions: int, least_pile: int = 0
) -> tuple[Layout, int]:
    """Collective. Return one layout for all `datasets`, and the estimated rows of its fullest box.

    One sample gives several levels of cuts. Each region below them then gets its own sample, on one
    rank, so more boxes need no larger samples. A pile has at least `least_pile` rows.
    """
    job, rows = datasets[0].job, sum(dataset.total_rows for dataset in datasets)
    depth, most = (partitions - 1).bit_length(), max(_SAMPLE_VALUES // datasets[0].columns, 64)
    levels = max(3, (most // _SAMPLE_PER_BOX).bit_length() - 1)
    boxes = np.full(2 << depth, partitions)  # the number of boxes under each node
    for level in range(depth):
        parents = boxes[1 << level : 2 << level]
        boxes[2 << level : 4 << level] = np.column_stack(
            [parents - parents // 2, parents // 2]
        ).flat
    numbers = np.cumsum(boxes[1 << depth :]) - 1
    layout = Layout(
        Cuts(np.zeros_like(numbers), np.full(1 << depth, np.inf), numbers), datasets[0].no_rows
    )

    least_sample = min(max(rows // 128, 2**13), 2**15)  # a long job gains from even boxes
    for top in range(0, max(depth, 1), levels):
        wanted = min(max(_SAMPLE_PER_BOX * partitions, least_sample), most << top)
        stride = -(-rows // wanted)
        samples, found = _sample_regions(datasets, layout.coarsened(top), stride), []
        least = max(least_pile, rows // partitions // 16) // stride
        for region in job.team.own(1 << top):
            sample, order = samples.take(region)
            # In row order, so that the cuts are the same on any rank count.
            sample = sample[np.argsort(order, kind="stable")]
            found.append(_cut_region(sample, (1 << top) + region, levels, boxes, least))
        regions = [region for own in job.team.allgather(found) for region in own]
        for node, column, value in (cut for region in regions for cut in region.cuts):
            layout.cuts.column[node], layout.cuts.value[node] = column, value
        piles = np.concatenate([layout.piles, *(region.piles for region in regions)])
        layout = Layout(layout.cuts, piles[np.lexsort(piles.T)])
    return layout, stride * max(region.largest for region in regions)


def _sample_regions(datasets: Sequence[Dataset], regions: Layout, stride: int) -> RowShuffle:
    """Collective. Send about one row in `stride` to its region, skipping copies of known piles."""

    def batches() -> Iterator[tuple[Array, Array, Ints]]:
        piles = Piles(regions.piles, max_copies_sent=0)
        for dataset in datasets:
            for rows, block in dataset.own_sample(-(-dataset.total_rows // stride)):
                rows, block, _ = piles.thin(rows, block)
                yield regions.label(block), block, rows

    empty = datasets[0].no_rows, np.empty(0, np.int64)
    return RowShuffle(datasets[0].job, regions.partitions, empty, batches())


def _cut_region(sample: Array, root: int, levels: int, boxes: Ints, least_pile: int) -> _Region:
    piles, is_kept = find_piles(sample, least_pile)  # a pile counts once, as few copies move
    points = as_floats(sample[is_kept]) + 0.0  # -0.0 is 0.0
    preferred = independent_columns(points) if len(points) else boxes[:0]
    cuts, largest, pending = [], 0, [(root, points)]
    while pending:
        node, rows = pending.pop()
        if boxes[node] <= 1 or node >= root << levels or not len(rows):
            largest = max(largest, len(rows))
            continue
        column, value = _best_cut(rows, preferred, boxes[2 * node] / boxes[node])
        cuts.append((node, column, value))
        upper = rows[:, column] >= value
        pending += [(2 * node, rows.compress(~upper, 0)), (2 * node + 1, rows.compress(upper, 0))]
    return _Region(cuts, piles, largest)


def independent_columns(sample: Floats) -> Ints:
    """Return the widest columns that no linear mix of wider ones explains.

    This only guides the cuts: no bound assumes that the other columns are correlated with these.
    """
    centred = sample - np.median(sample, axis=0)
    widths = _widths(sample)
    basis: list[Floats] = []
    chosen: list[int] = []
    for column in np.argsort(-widths, kind="stable")[: 4 * _CUT_COLUMNS]:
        if not widths[column] or len(chosen) == _CUT_COLUMNS:
            break
        # Clipped, or one far row would make any two columns look correlated.
        width = widths[column]
        values = np.clip(centred[:, column], -3 * width, 3 * width) / width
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
    """Return each column's range, ignoring its lowest and highest 5% of values."""
    tail = len(sample) // 20
    ordered = np.sort(sample, axis=0)
    return np.asarray(ordered[-1 - tail] - ordered[tail])


def _best_cut(rows: Floats, preferred: Ints, lower_share: float) -> tuple[int, float]:
    """Return (column, value): the widest preferred column, unless ties would unbalance its cut."""
    target = lower_share * len(rows)
    widths = _widths(rows[:: len(rows) // 256 + 1, preferred])
    widest_first = preferred[np.argsort(-widths, kind="stable")]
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
