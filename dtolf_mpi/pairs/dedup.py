"""Near-duplicates: in row order, a row is kept unless a kept row is within the radius.

A row's fate depends only on the earlier rows of its connected group. So the groups are found first,
and their rows are put in chunks by (group, row). One thread *thins* a chunk, as the definition
reads. Where a group goes on, the chunk's kept rows then remove what they reach in the later chunks,
before those are thinned. A row thus meets the kept rows in row order, and the first removes it.

Only kept rows search, and no two of them are close, so a dense cluster costs little. A chain costs
one exchange for each chunk that it fills.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.kernels.partners import offer_partners
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.pairs.by_keys import find_by_keys
from dtolf_mpi.pairs.capacity import least_pairs, possible_pairs
from dtolf_mpi.pairs.chunks import Chunks
from dtolf_mpi.pairs.groups import groups_of
from dtolf_mpi.pairs.joining import Join, RadiusSettings, start_join
from dtolf_mpi.pairs.match import Partnered
from dtolf_mpi.pairs.partners import best_offers, find_offers, for_members, local_partners, part_of
from dtolf_mpi.pairs.pieces import Piece, Pieces, ToSpans
from dtolf_mpi.pairs.thinning import thin
from dtolf_mpi.parallel.exchange import exchange
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.schedule import one_blas_thread
from dtolf_mpi.search.collector import row_offsets
from dtolf_mpi.search.engine import LocalIndex
from dtolf_mpi.search.planner import Client
from dtolf_mpi.spill.spill_dict import SpillDict

_CLIENT = Client("dedup", offer_partners)
# The least and the most rows that a chunk should have. Within a block, all pairs are compared.
_TREE_ROWS, _BLOCK_ROWS, _BAND_ROWS = (2**16, 2**20), (2**10, 2**13), (2**10, 2**11)
_DENSE = 0.05  # of all pairs; where more are close, bands cost more than they save
_FEW_PAIRS = 2**20


def find_removed(datasets: Sequence[Dataset], settings: RadiusSettings) -> Partnered:
    """Collective, though iterating is not. The removed rows, each with its kept row.

    With a second input, a row is removed by any row of that. It may drain the inputs.
    """
    offers = find_by_keys(datasets, settings, _CLIENT.name, _offers)
    best, first_b = best_offers(offers, datasets[0].starts, by_row=True), row_offsets(datasets)[-1]
    return ((rows, kept - first_b, distances) for rows, kept, distances in best)


def _offers(datasets: Sequence[Dataset], settings: RadiusSettings) -> Pieces:
    """Collective. (rows, kept rows, distances). Where a row repeats, its least kept row holds."""
    join = start_join(datasets, settings, _CLIENT)
    if join.bands and join.inputs[0].job.checkpoint.decide("dense", lambda: _is_dense(join)):
        join = join._replace(bands=None)  # so signatures are compared as the points of blocks are
    found = find_offers(join, by_row=True) if len(datasets) == 2 else _thin_all(join)
    removed = Pieces(found.job)
    for rows, kept, squares in found.drain():
        removed.add((rows, kept, join.distance_of(squares)))
    return removed


def _thin_all(join: Join) -> Pieces:
    """Collective. (rows, kept rows, squares) of the removed rows of one input."""
    job, total = join.inputs[0].job, join.inputs[0].total_rows
    is_tree = not isinstance(join.engine, Blocks)
    least, most = _TREE_ROWS if is_tree else _BAND_ROWS if join.bands else _BLOCK_ROWS
    footprint, rows = join.engine.footprint(join.inputs[0], join.demand), join.inputs[0].copy()
    removed = Pieces(job)

    def remove_copies(rows: Ints, firsts: Ints) -> None:
        later = np.flatnonzero(rows != firsts)
        removed.add((rows[later], firsts[later], np.zeros(len(later))))

    # With no groups, all rows count as one. Blocks would compare all pairs to find them, too.
    groups = None
    if total > least and (is_tree or join.bands):
        groups = groups_of(join, lone=remove_copies)
    join.inputs[0].blocks.clear()
    with job.monitor.phase("partition"):
        count = total if groups is None else groups.total_rows()
        if not count:
            return removed
        # A chunk that is cut from a sample may have twice the rows.
        fitting = max(footprint.most_rows(job, count) // 2, 2)
        size = min(max(count // (8 * int(job.team.reduce(job.threads))), least), most, fitting)

        def cut() -> Chunks:
            if groups is not None:
                return Chunks.of(groups, total, size)
            return Chunks(np.arange(size, total, size) / (2 * total), total)

        chunks = job.checkpoint.decide("chunks", cut)
        shuffled = _into_chunks(rows.in_row_order(), groups, chunks)
        job.fit_tasks(shuffled.largest * footprint.row_bytes, "the largest chunk")
    with job.monitor.phase("thin"), one_blas_thread():
        _Sweep(join, chunks, shuffled, removed).run()
    return removed


def _is_dense(join: Join) -> bool:
    """Collective. Whether a sample shows many near copies, each pair of which bands would list."""
    if (possible := possible_pairs(join.inputs)) < _FEW_PAIRS:
        return False
    pairs = least_pairs(join.engine, join.inputs, join.demand.limit, copies_count=False)
    return pairs >= _DENSE * possible


def _into_chunks(rows: Dataset, groups: Pieces | None, chunks: Chunks) -> RowShuffle:
    """Collective. The points and numbers of the rows that have a group. It drains both."""
    job, empty = rows.job, [NO_INTS, NO_INTS]
    by_block = None if groups is None else ToSpans(job, sorted(rows.blocks), empty, groups.drain())

    def batches() -> Iterator[list[Array]]:
        for first, block in rows.drain():
            labels = np.full(len(block), -1 if by_block else 0)
            if by_block:
                numbers, own = by_block.take(first)
                labels[numbers - first] = own
            places = np.flatnonzero(labels >= 0)
            yield [chunks.label(first + places, labels[places]), block[places], first + places]

    return RowShuffle(job, chunks.chunks, [rows.no_rows, NO_INTS], batches())


class _Kept(NamedTuple):
    """Kept locations, and the later chunks that they go to."""

    locations: LocalIndex
    hosts: list[int]
    are_few: bool  # then only the next chunk gets them, and passes them on with its own


class _Sweep:
    """This rank's chunks, each with the flags of its locations that are not removed yet."""

    def __init__(self, join: Join, chunks: Chunks, shuffled: RowShuffle, removed: Pieces) -> None:
        self._job, self._search, self._limit = join.inputs[0].job, join.engine, join.demand.limit
        self._chunks, self._shuffled, self._removed = chunks, shuffled, removed
        self._indexes = SpillDict[int, LocalIndex](self._job.budget)
        self._alive = SpillDict[int, Flags](self._job.budget)
        self._kept = SpillDict[int, _Kept](self._job.budget)  # by the chunk that sends them
        self._passed_on = SpillDict[int, LocalIndex](self._job.budget)  # by the chunk that has them

    def run(self) -> None:
        """Collective. Each wave thins the chunks that wait for no other."""
        job, waves = self._job, np.zeros(self._chunks.chunks, np.int64)
        for chunk in range(len(waves) - 1):
            waves[chunk + 1] = waves[chunk] + 1 if self._chunks.followers(chunk) else 0
        own = waves[job.team.own(len(waves))]
        job.monitor.steps = int((own + 1).sum())  # a chunk is visited in each wave up to its own
        for wave in range(waves.max() + 1):
            due = np.flatnonzero(waves == wave).tolist()
            with job.team.collective_errors():
                job.run_tasks(self._thin, filter(self._is_own, due))
            self._send_kept()
            with job.team.collective_errors():
                for chunk, kept in self._kept.drain():
                    hosts = filter(self._is_own, kept.hosts)
                    job.run_tasks(partial(self._remove_near, chunk, kept), hosts)
            job.monitor.advance(int(np.count_nonzero(own > wave)))

    def _is_own(self, chunk: int) -> bool:
        return self._job.team.owner(chunk) == self._job.team.rank

    def _load(self, chunk: int) -> tuple[LocalIndex, Flags]:
        if chunk in self._indexes:
            return self._indexes[chunk], self._alive[chunk]
        points, rows = self._shuffled.take(chunk)
        index = self._search.index(Partition(points, rows, NO_INTS, NO_INTS))
        return index, np.ones(len(index.copies), np.bool_)

    def _thin(self, chunk: int) -> None:
        index, alive = self._load(chunk)

        def work() -> Piece:
            places, kept, squares = thin(self._search, index, alive, self._limit).found()
            own = alive[places]
            return for_members(index.members, places[own], kept[own], squares[own])

        rows, kept, squares = self._job.checkpoint.once(f"thin-chunk-{chunk}", work)
        is_removed = rows != kept
        self._removed.add((rows[is_removed], kept[is_removed], squares[is_removed]))
        self._hand_on(chunk, index, rows[~is_removed])
        self._indexes.pop(chunk, None)
        self._alive.pop(chunk, None)
        self._job.monitor.advance()

    def _hand_on(self, chunk: int, index: LocalIndex, rows: Ints) -> None:
        """A visit to a tree costs as much for a few kept rows as for many, so a few wait."""
        earlier, hosts = self._passed_on.pop(chunk, None), self._chunks.followers(chunk)
        if not hosts or (not len(rows) and earlier is None):
            return
        places = _places_of(index, rows)
        if isinstance(index.structure, Tree):
            parts = [index.locations.take(places), *([earlier.locations] if earlier else [])]
            points = np.concatenate([part.points for part in parts])
            rows = np.concatenate([part.members.first_rows for part in parts])
            kept = self._search.index(Partition(points, rows, NO_INTS, NO_INTS))
            are_few = 2 * len(rows) < len(index.members.rows)
        else:
            kept, are_few = part_of(self._search, index, places), False
        self._kept[chunk] = _Kept(kept, list(hosts[:1] if are_few else hosts), are_few)

    def _send_kept(self) -> None:
        """Collective."""
        team, own = self._job.team, list(self._kept)  # not those that arrive meanwhile
        packets = (
            (rank, (chunk, kept))
            for chunk, kept in zip(own, map(self._kept.__getitem__, own), strict=True)
            for rank in {*map(team.owner, kept.hosts)} - {team.rank}
        )
        exchange(self._job, packets, lambda packet: self._kept.update([packet]))

    def _remove_near(self, sender: int, kept: _Kept, chunk: int) -> None:
        if kept.are_few:
            self._passed_on[chunk] = kept.locations
        index, alive = self._load(chunk)
        if not alive.any():
            return

        def work() -> Piece:
            reaches = np.where(alive, self._limit, -1.0)
            best = local_partners(self._search, index, kept.locations, reaches, by_row=True)
            return for_members(index.members, *best.found())

        piece = self._job.checkpoint.once(f"thin-pair-{sender}-{chunk}", work)
        self._removed.add(piece)
        alive[_places_of(index, piece[0])] = False
        self._alive[chunk] = alive
        if chunk not in self._indexes:
            self._indexes[chunk] = index


def _places_of(index: LocalIndex, rows: Ints) -> Ints:
    """A checkpoint names locations by their rows, since a resumed run may order them otherwise."""
    return np.flatnonzero(np.isin(index.members.first_rows, rows))
