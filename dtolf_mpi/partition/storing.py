"""Writing a store's blocks. The files depend on the rows alone, and not on ranks or memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.io.manifest import Manifest
from dtolf_mpi.io.store import ID_ROWS, write_block, write_ids
from dtolf_mpi.kernels.rows import label_rows
from dtolf_mpi.parallel.route import Mailbox
from dtolf_mpi.partition.cutting import cut_boxes
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.layout import Layout
from dtolf_mpi.partition.ordering import to_row_order
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Partition, PileRows, shuffle
from dtolf_mpi.partition.starting import start_job
from dtolf_mpi.partition.vectors import measure_vectors
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.spill_dict import SpillDict

_PARTITION_BYTES = 2**21
_ENOUGH_PARTITIONS, _LEAST_ROWS = 256, 64  # small stores too divide evenly among many ranks
_BLOCK_LEVELS = 3  # a block holds 2^3 partitions
_LEAST_PILE = 2**12

_Piled = SpillDict[
    tuple[int, int], tuple[Ints, Ints]
]  # by place and first row: rows, and their piles


class _Index(NamedTuple):
    """For each partition. A rank fills in its own, and leaves zeros for the others."""

    rows: Ints
    pile_rows: Ints
    start: Ints  # within its block
    checksums: Ints  # (partition, of points + of rows)

    @staticmethod
    def blank(partitions: int) -> "_Index":
        rows, pile_rows, start = np.zeros((3, partitions), np.int64)
        return _Index(rows, pile_rows, start, np.zeros((partitions, 2), np.int64))


def store_rows(
    share: Share,
    names: list[str],
    ids: Share | None,
    id_name: str,
    folder: Path,
    dropped: Ints | None = None,
) -> Manifest:
    """Collective. Empties the shares. Returns the manifest, which is for rank 0 to write."""
    team, row_bytes = share.team, 8 + share.columns * share.dtype.itemsize
    start_job([share], Footprint(row_bytes, 1), label_rows, {})
    bounds = measure_vectors(share)
    wanted = min(_ENOUGH_PARTITIONS, share.total_rows // _LEAST_ROWS)
    depth = (max(wanted - 1, share.total_rows * row_bytes // _PARTITION_BYTES)).bit_length()
    block_depth = min(depth, max(depth - _BLOCK_LEVELS, 4))
    per_block = 1 << depth - block_depth

    with team.monitor.phase("partition"):
        layout, _ = cut_boxes([share], 1 << depth, _LEAST_PILE)
        blocks = shuffle(share, layout.coarsened(block_depth), travelling=0)
        homes = layout.label(layout.piles)
        copies = Mailbox(team, _copies_by_partition(blocks.pile_rows, homes, per_block))

    index = _Index.blank(layout.partitions)

    def write(number: int) -> None:
        piled: _Piled = SpillDict(team.budget)
        own = range(number * per_block, (number + 1) * per_block)
        for first, by_partition in copies.take(number):
            for place, (rows, piles) in by_partition:
                piled[place, first] = rows, piles
                index.pile_rows[own[place]] += len(rows)
        _write_block(folder, number, own, layout, blocks.load(number), piled, index)

    with team.monitor.phase("write"):
        task_bytes = blocks.largest * (2 * row_bytes + 8 * share.columns + 32)
        team.fit_tasks(task_bytes, "the largest block")
        team.for_own(blocks.count, write)
        id_checksums = _write_ids(ids, folder) if ids else np.empty(0, np.int64)
    index = _Index._make(map(team.reduce, index))
    team.monitor.count("rows", int(np.diff(share.starts)[team.rank]))
    team.monitor.count("partitions", per_block * len(team.own(blocks.count)))
    box_columns, low, high = _boxes(layout if team.rank == 0 else layout.coarsened(0))
    return Manifest(
        column_names=names,
        id_name=id_name,
        bounds=np.array(bounds),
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
        dropped=np.empty(0, np.int64) if dropped is None else dropped,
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
    """Each partition's rows in order and then its piles' copies. Completes their `index`."""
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
    """Parcels for the blocks. Their first rows stand as senders, so they are taken in row order."""
    for rows, piles in pile_rows.scan():
        blocks, places = np.divmod(homes[piles], per_block)
        for block, own in group_by(blocks, int(blocks.max()) + 1):
            groups = group_by(places[own], per_block)
            yield block, int(rows[0]), [(p, (rows[own[g]], piles[own[g]])) for p, g in groups]


def _write_ids(ids: Share, folder: Path) -> Ints:
    team, files = ids.team, -(-ids.total_rows // ID_ROWS)
    starts = np.minimum(np.arange(team.size + 1) * files // team.size * ID_ROWS, ids.total_rows)
    team.budget.require(8 * ID_ROWS * ids.dtype.itemsize, "an id of this length")
    checksums = np.zeros(files, np.int64)
    for first, block in to_row_order(team, starts, ID_ROWS, ids.no_rows, ids.pieces(emptying=True)):
        checksums[first // ID_ROWS] = write_ids(folder, first // ID_ROWS, block[:, 0])
    return team.reduce(checksums)


def _boxes(layout: Layout) -> tuple[Ints, Array, Array]:
    """The columns that are cut, and each partition's box in those."""
    columns = np.unique(layout.cuts.column[np.isfinite(layout.cuts.value)])
    boxes = np.array([np.array(layout.box(n))[:, columns] for n in range(layout.partitions)])
    return columns, boxes[:, 0].copy(), boxes[:, 1].copy()
