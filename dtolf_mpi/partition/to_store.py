"""Writing a store's blocks. The files depend on the rows alone, and not on ranks or memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.ids import rows_at_once
from dtolf_mpi.data.vectors import measure_vectors
from dtolf_mpi.kernels.rows import label_rows
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.cuts import cut_boxes
from dtolf_mpi.partition.footprint import Footprint, start_job
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.shuffle import Partition, PileRows, shuffle
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.store.blocks import write_block, write_ids
from dtolf_mpi.store.manifest import ID_ROWS, Manifest

_PARTITION_BYTES = 2**21
_ENOUGH_PARTITIONS, _LEAST_ROWS = 256, 64  # so that even a small store divides among many ranks
_BLOCK_LEVELS = 3  # a block holds 2^3 partitions
_LEAST_PILE = 2**12

# Maps (partition within the block, a batch's first row) to rows of piles, and the pile of each.
_Piled = SpillDict[tuple[int, int], tuple[Ints, Ints]]


class _Index(NamedTuple):
    """The manifest's entries for each partition. A rank fills in its own; the rest stay zero."""

    rows: Ints
    pile_rows: Ints
    start: Ints  # the position of its first row within its block
    checksums: Ints  # (partition, 2): of the points, and of the row numbers

    @staticmethod
    def blank(partitions: int) -> "_Index":
        rows, pile_rows, start = np.zeros((3, partitions), np.int64)
        return _Index(rows, pile_rows, start, np.zeros((partitions, 2), np.int64))


def store_rows(dataset: Dataset, folder: Path) -> Manifest:
    """Collective. Drains `dataset`. Returns the manifest, which is for rank 0 to write."""
    job, row_bytes = dataset.job, 8 + dataset.columns * dataset.dtype.itemsize
    start_job([dataset], Footprint(row_bytes, 1), label_rows, {})
    bounds = measure_vectors(dataset)
    wanted = min(_ENOUGH_PARTITIONS, dataset.total_rows // _LEAST_ROWS)
    depth = (max(wanted - 1, dataset.total_rows * row_bytes // _PARTITION_BYTES)).bit_length()
    block_depth = min(depth, max(depth - _BLOCK_LEVELS, 4))
    per_block = 1 << depth - block_depth

    with job.monitor.phase("partition"):
        layout, _ = cut_boxes([dataset], 1 << depth, _LEAST_PILE)
        blocks = shuffle(dataset, layout.coarsened(block_depth), max_copies_sent=0)
        homes = layout.label(layout.piles)
        copies = Mailbox(job, _copies_by_partition(blocks.pile_rows, homes, per_block))

    index, id_rows = _Index.blank(layout.partitions), min(ID_ROWS, rows_at_once(dataset.ids))

    def write(number: int) -> None:
        piled: _Piled = SpillDict(job.budget)
        own = range(number * per_block, (number + 1) * per_block)
        for first, by_partition in copies.take(number):
            for place, (rows, piles) in by_partition:
                piled[place, first] = rows, piles
                index.pile_rows[own[place]] += len(rows)
        _write_block(folder, number, own, layout, blocks.load(number), piled, index)

    with job.monitor.phase("write"):
        task_bytes = blocks.largest * (2 * row_bytes + 8 * dataset.columns + 32)
        job.fit_tasks(task_bytes, "the largest block")
        job.for_own(blocks.count, write)
        id_checksums = _write_ids(dataset, id_rows, folder)
    index = _Index._make(map(job.team.reduce, index))
    job.monitor.count("rows", int(np.diff(dataset.starts)[job.team.rank]))
    job.monitor.count("partitions", per_block * len(job.team.own(blocks.count)))
    box_columns, low, high = _boxes(layout if job.team.rank == 0 else layout.coarsened(0))
    return Manifest(
        column_names=dataset.names,
        id_names=list(dataset.ids),
        id_rows=id_rows,
        bounds=np.array(bounds) + 0.0,  # processors differ on the lesser of 0.0 and -0.0
        cut_column=layout.cuts.column,
        cut_value=layout.cuts.value,
        box_columns=box_columns,
        low=low,
        high=high,
        piles=layout.piles,
        block=np.arange(layout.partitions) // per_block,
        start=index.start,
        count=index.rows,
        pile_rows=index.pile_rows,
        checksums=index.checksums,
        id_checksums=id_checksums,
        dropped=dataset.numbering.dropped,
        periods=np.array(dataset.periods),
        has_tiny=np.array([dataset.has_tiny], np.int64),
    )


def _write_block(
    folder: Path,
    number: int,
    partitions: range,
    layout: Layout,
    block: Partition,
    piled: _Piled,
    index: _Index,
) -> None:
    """Write each partition's rows in order, then its piles' copies, and complete its `index`."""
    own, places = slice(partitions.start, partitions.stop), layout.label(block.points)
    places -= partitions.start
    order, sizes = np.lexsort((block.rows, places)), np.bincount(places, minlength=len(partitions))
    counts = index.rows[own] = sizes + index.pile_rows[own]
    index.start[own] = np.cumsum(counts) - counts

    def pieces(place: int, chosen: Ints) -> Iterator[tuple[Ints, Array]]:
        yield block.rows[chosen], block.points[chosen]
        for rows, piles in (piled[key] for key in piled if key[0] == place):
            yield rows, layout.piles[piles]

    parts = map(pieces, range(len(partitions)), np.split(order, np.cumsum(sizes)[:-1]))
    index.checksums[own] = write_block(folder, number, int(counts.sum()), block.points[:0], parts)


def _copies_by_partition(
    pile_rows: PileRows, homes: Array, per_block: int
) -> Iterator[tuple[int, int, list[tuple[int, tuple[Ints, Ints]]]]]:
    """Yield pile copies as (block, sender, parcel). A first row as sender keeps them in order."""
    for rows, piles in pile_rows.scan():
        blocks, places = np.divmod(homes[piles], per_block)
        for block, own in group_by(blocks, int(blocks.max()) + 1):
            groups = group_by(places[own], per_block)
            yield block, int(rows[0]), [(p, (rows[own[g]], piles[own[g]])) for p, g in groups]


def _write_ids(dataset: Dataset, step: int, folder: Path) -> Ints:
    """Collective. Each rank writes whole files of `step` rows. Returns their checksums."""
    job, total = dataset.job, int(dataset.input_starts[-1])
    if not dataset.ids:
        return np.empty(0, np.int64)
    checksums = np.zeros(-(-total // step), np.int64)
    starts = np.minimum(
        np.arange(job.team.size + 1) * len(checksums) // job.team.size * step, total
    )
    columns = [column.moved_to(starts) for column in dataset.ids.values()]
    for first in range(starts[job.team.rank], starts[job.team.rank + 1], step):
        rows = np.arange(first, min(first + step, total))
        checksums[first // step] = write_ids(folder, first // step, [c.take(rows) for c in columns])
    return job.team.reduce(checksums)


def _boxes(layout: Layout) -> tuple[Ints, Array, Array]:
    """Return the columns that are cut, and each partition's low and high bounds in them."""
    columns = np.unique(layout.cuts.column[np.isfinite(layout.cuts.value)])
    boxes = np.array([np.array(layout.box(n))[:, columns] for n in range(layout.partitions)])
    return columns, boxes[:, 0].copy(), boxes[:, 1].copy()
