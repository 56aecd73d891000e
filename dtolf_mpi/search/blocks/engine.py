"""The block engine: each block of queries is compared with each block of targets.

A block carries its points' k least squares wherever it goes, so every comparison starts from the
tightest limits known.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.words import in_words
from dtolf_mpi.kernels.lists import NO_MEMBERS, ListSize, NeighbourLists
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import Route
from dtolf_mpi.partition.buckets import LEAST_ROWS, fit_buckets, into_buckets, merge_copies
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.block import Block
from dtolf_mpi.search.blocks.block_pair import BlockPair
from dtolf_mpi.search.blocks.dealing import near_rows
from dtolf_mpi.search.blocks.filters import Filter, WordFilter
from dtolf_mpi.search.blocks.isolated import Isolated
from dtolf_mpi.search.blocks.knn import RETURN_TRIP, BlockKnn, OwnBlocks
from dtolf_mpi.search.blocks.schedule import for_block_pairs, one_blas_thread
from dtolf_mpi.search.collector import Collector, Listing, row_offsets, side_numbers
from dtolf_mpi.search.edges import EDGE_BYTES, NO_EDGES, Edges, PendingLists, joined
from dtolf_mpi.search.engine import Engine, Finish, Limit, LocalIndex, Searched
from dtolf_mpi.search.settings import Demand
from dtolf_mpi.spill.budget import return_free_pages
from dtolf_mpi.spill.spill_dict import SpillDict

_BLOCK_BYTES = 2**24
_FEW_QUERIES = 128
_QUERIES = 4096  # at a time, since the edges that are beaten later take memory


@dataclass(frozen=True)
class Blocks(Engine):
    filter: Filter

    @staticmethod
    def footprint(rows: Dataset, demand: Demand) -> Footprint:
        """Two blocks and their factors, remote blocks in transit, and several heaps and lists."""
        in_blocks = rows.columns * (6 * max(rows.dtype.itemsize, 2) + 32) + 250
        in_lists = 150 * demand.k + EDGE_BYTES * demand.longest
        return Footprint(in_blocks + in_lists + demand.row_bytes, LEAST_ROWS, demand.copies)

    def index(self, partition: Partition) -> LocalIndex:
        points, members = merge_copies(partition, isinstance(self.filter, WordFilter))
        partition = partition._replace(points=points[:0])  # frees the rows
        return_free_pages()
        block, order = Block.of(self.filter, points)
        return LocalIndex.of(block, members.take(order), partition)

    def nearest(
        self, index: LocalIndex, points: Array, size: ListSize, squares: Floats
    ) -> NeighbourLists:
        targets, parts = index.structure, [NO_EDGES]
        can_match = np.can_cast(points.dtype, targets.points.dtype)
        points = in_words(points, targets.points.dtype if can_match else np.dtype(np.float64))
        queries, order = Block.of(self.filter, points)
        heaps = np.repeat(squares[:, None], min(size.k, len(index.copies) + 1), axis=1)
        for start in range(0, len(points), _QUERIES):
            batch, own = queries.part(slice(start, start + _QUERIES)), order[start:][:_QUERIES]
            if len(own) < _FEW_QUERIES:  # the second block is rearranged, so it is the small one
                pair = BlockPair(self.filter, targets, batch)
                _, edges = pair.edges((None, heaps[own]), size.longest, (index.members, NO_MEMBERS))
            else:
                pair = BlockPair(self.filter, batch, targets)
                edges, _ = pair.edges((heaps[own], None), size.longest, (NO_MEMBERS, index.members))
            edges = edges._replace(queries=own[edges.queries])
            parts.append(edges.merged(NO_EDGES, heaps, size.longest, index.members))
        squares[:] = heaps[:, 0]
        return joined(parts, heaps).as_lists(len(points))

    def close_pairs(
        self, a: LocalIndex, b: LocalIndex, limit: Limit | Floats
    ) -> Iterator[PairBuffer]:
        return BlockPair(self.filter, a.structure, b.structure).close_pairs(limit)

    def list_footprint(self, rows: Dataset, demand: Demand) -> Footprint:
        return self.footprint(rows, demand)

    def find_lists(self, inputs: Sequence[Dataset], demand: Demand, finish: Finish) -> Searched:
        job, is_graph = inputs[0].job, len(inputs) == 1
        queries = targets = self._blocks(inputs[0], demand, 0, are_near=is_graph)
        if not is_graph:  # a query decides k pairs in each block of targets, so those are few
            visitors = queries.partitions if job.team.size == 1 else 1
            targets = self._blocks(inputs[1], demand, 0, are_near=False, visitors=visitors)
        bounds = SpillDict[int, Floats](job.budget)

        def seed(number: int) -> None:
            own = np.full(queries.sizes[number], demand.limit)
            if is_graph:
                own = np.minimum(
                    own, queries.indexes[number].structure.bounds(self.filter, demand.k)
                )
            bounds[number] = own

        with job.monitor.phase("block pairs"), one_blas_thread():
            job.for_own(queries.partitions, seed)
            if is_graph and demand.floor:
                isolated = Isolated(job, self.filter, queries, bounds, demand)
                if isolated.search(demand.floor, finish):
                    return Searched(
                        targets.indexes, targets.partitions, Route(job), queries.pile_rows
                    )
                finish = isolated.for_the_rest(finish)
            state: SpillDict[tuple[int, str], Any] = SpillDict(job.budget)
            for number, own in bounds.drain():
                state[number, "heaps"] = np.repeat(own[:, None], demand.k, axis=1)
            knns = [BlockKnn(block, state, demand.longest) for block in queries.refs()]
            # Targets that are no queries have no heaps, and stay on their ranks.
            fixed = [BlockKnn(block, {}, demand.longest) for block in targets.refs()]
            hosts, moving = (knns, None) if is_graph else (fixed, knns)
            for_block_pairs(job, hosts, partial(self._compare, job), moving, RETURN_TRIP)
            _count_sent(job, queries, len(inputs))

        def add_edges(number: int) -> None:
            index, squares = queries.indexes[number], state.pop((number, "heaps"))[:, 0].copy()
            edges = state.pop((number, "edges"), NO_EDGES)
            pending.add(number, index.locations, index.copies, edges, squares)

        with job.monitor.phase("boundary"):
            pending = PendingLists(job, targets.indexes)
            job.for_own(queries.partitions, add_edges)
            route = pending.finish(queries.partitions, demand.copies, finish)
        return Searched(targets.indexes, targets.partitions, route, queries.pile_rows)

    def join(self, inputs: Sequence[Dataset], demand: Demand, collector: Collector) -> None:
        job, sides = inputs[0].job, list[OwnBlocks]()
        for rows, first_row in zip(inputs, row_offsets(inputs), strict=True):
            sides.append(self._blocks(rows, demand, first_row))
            collector.add_piles(sides[-1].pile_rows, first_row)
        _count_sent(job, sides[-1], len(inputs))

        def join(a: LocalIndex, b: LocalIndex, listing: Listing) -> None:
            listing.add_close_pairs(self, a, b)

        with job.monitor.phase("block pairs"):
            with job.team.collective_errors():
                for own, side in zip(sides, side_numbers(sides), strict=True):
                    for block in own.refs():
                        collector.listing.add_copies(block.get().members, side)
            collector.sync_threshold()
            collector.run_block_pairs("block-pair", [side.refs() for side in sides], join)

    def _blocks(
        self,
        rows: Dataset,
        demand: Demand,
        first_row: int,
        are_near: bool = True,
        visitors: int = 0,
    ) -> OwnBlocks:
        """Collective. Drains `rows`, which are numbered from `first_row`.

        Unless they `are_near`, each block is a random sample, on which unseeded limits fall faster.
        """
        job, rows, footprint = rows.job, rows.in_row_order(), self.footprint(rows, demand)

        def prepare(number: int) -> None:
            index = own.indexes[number] = self.index(buckets.load(number).numbered_from(first_row))
            own.sizes[number] = len(index.copies)
            job.monitor.count_all({**index.counts(), "partitions": 1})

        with job.monitor.phase("partition"):
            spread = near_rows if are_near and not rows.is_packed else None
            buckets = into_buckets(rows, _BLOCK_BYTES, footprint, spread, visitors)
            own = OwnBlocks(SpillDict(job.budget), {}, buckets.count, buckets.pile_rows)
            job.for_own(buckets.count, prepare)
            fit_buckets(job, own.sizes.values(), footprint)
        return own

    def _compare(self, job: Job, *pair: BlockKnn) -> None:
        # The order must not depend on which block travelled, or a checkpoint would not match.
        a, b = sorted(pair, key=lambda knn: (not knn.is_query, knn.number))
        first = a.block.get()
        second = first if a is b else b.block.get()

        def work() -> list[Edges]:
            blocks = BlockPair(self.filter, first.structure, second.structure)
            members = first.members, second.members
            forth, back = blocks.edges((a.heaps(), b.heaps()), a.longest, members)
            return [forth.with_ids(second, b.number), back.with_ids(first, a.number)]

        task = f"block-pair-{a.number}-{_stamp(first)}-{b.number}-{_stamp(second)}"
        for knn, edges in zip((a, b), job.checkpoint.once(task, work), strict=True):
            if knn.is_query:
                knn.absorb(edges)


def _stamp(index: LocalIndex) -> str:
    """Tells apart orders of a block's locations, which BLAS may change on another machine."""
    return f"{zlib.crc32(index.members.first_rows.data):08x}"


def _count_sent(job: Job, moving: OwnBlocks, inputs: int) -> None:
    """A block of a lone input visits half of the ranks, and otherwise all but its own."""
    ranks = job.team.size // 2 if inputs == 1 else job.team.size - 1
    job.monitor.count("sent", ranks * sum(moving.sizes.values()))
