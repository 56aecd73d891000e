"""The lists of the isolated locations alone: those whose k-th square is not below a rising floor.

Any k others bound a location's k-th square from above, so it leaves the search once that bound is
below the floor. A bound that equals the floor stays, since it may tie. The locations with the
highest bounds are searched first, in *rounds*, and their scores raise the floor for the rest.
"""

from functools import partial
from typing import Any

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Flags, Floats
from dtolf_mpi.kernels.lists import NO_MEMBERS
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.search.blocks.block import Block
from dtolf_mpi.search.blocks.block_pair import BlockPair
from dtolf_mpi.search.blocks.filters import Filter
from dtolf_mpi.search.blocks.knn import RETURN_TRIP, BlockKnn, OwnBlocks
from dtolf_mpi.search.blocks.schedule import for_block_pairs
from dtolf_mpi.search.edges import PendingLists, concatenated
from dtolf_mpi.search.engine import Finish, Found, LocalIndex
from dtolf_mpi.search.settings import Demand, Floor
from dtolf_mpi.spill.spill_dict import SpillDict, SpillRef

FIRST_ROUND = 256  # locations, of all ranks
_TRIED = 0.05  # of all pairs; from then on, the rounds must promise to beat the whole graph


class Isolated:
    """`bounds` has an upper bound on the k-th square of each location in this rank's blocks."""

    def __init__(
        self,
        job: Job,
        filter: Filter,
        blocks: OwnBlocks,
        bounds: SpillDict[int, Floats],
        demand: Demand,
    ) -> None:
        self._job, self._filter, self._blocks, self._demand = job, filter, blocks, demand
        self._waiting = bounds.copy()  # with -1 for the locations that have had their round
        self._compared: list[int] = []  # pairs of locations

    def search(self, floor: Floor, finish: Finish) -> bool:
        """Collective. Returns false if it gave up, since too few locations leave early."""
        team, sizes = self._job.team, self._blocks.sizes.values()
        locations = int(team.reduce(sum(sizes)))
        # A run that resumes on more ranks may have too few blocks for each to have one.
        if locations <= 4 * FIRST_ROUND or self._blocks.partitions < team.size:
            return False
        most, all_pairs = int(team.reduce(max(sizes), "MAX")), locations**2 / 2
        size, trial = min(FIRST_ROUND // team.size + 1, most), _TRIED * all_pairs
        # The whole graph saves its work to a checkpoint and the rounds do not, so they stay short.
        affordable = trial if self._job.checkpoint.folder else all_pairs
        spent, each = 0.0, 0.0  # the pairs so far, and those of one location in the last round
        while True:
            with team.collective_errors():
                least = floor.square()
                own = sum(np.count_nonzero(bounds >= least) for bounds in self._waiting.values())
            if not (waiting := int(team.reduce(own))):
                return True
            if spent > trial and waiting * each > affordable:
                return False
            with team.collective_errors():
                queries, bounds = self._next_round(size, least)
            self._search_round(queries, bounds, least, finish)
            floor.sync()
            compared, searched = team.reduce([float(sum(self._compared)), len(bounds)]).tolist()
            self._compared, spent, each = [], spent + compared, compared / searched
            # A round may cost twice the pairs so far, but must not go far beyond the trial's end.
            pairs = min(2 * spent, 1.1 * trial - spent) if spent <= trial else 2 * spent
            size = min(4 * size, most, int(pairs / each / team.size) + 1)

    def for_the_rest(self, finish: Finish) -> Finish:
        """For the whole graph, which must not finish any location a second time."""

        def finish_waiting(found: Found) -> None:
            finish(found._replace(chosen=np.flatnonzero(self._waiting[found.partition] >= 0)))

        return finish_waiting

    def _next_round(self, size: int, least: float) -> tuple[LocalIndex, Floats]:
        """The `size` waiting locations with the highest bounds, and their bounds.

        In the index, `values` holds the number of each location's own block, its home.
        """
        highest = np.empty(0)
        for bounds in self._waiting.values():
            highest = np.sort(np.append(highest, bounds[bounds >= least]))[-size:]
        cut, parts, targets, own_bounds = highest.min(initial=np.inf), list[Block](), [], []
        ties = np.count_nonzero(highest == cut)
        for number, bounds in self._waiting.items():
            equal = np.flatnonzero(bounds == cut)[:ties]
            chosen, ties = np.union1d(np.flatnonzero(bounds > cut), equal), ties - len(equal)
            if len(chosen) or not parts:
                index, homes = (
                    self._blocks.indexes[number],
                    np.full((len(chosen), 1), float(number)),
                )
                parts.append(index.structure.part(chosen))
                targets.append(index.targets.take(chosen, NO_ROW)._replace(values=homes))
                own_bounds.append(bounds[chosen])
                self._waiting[number] = np.where(
                    np.isin(np.arange(len(bounds)), chosen), -1, bounds
                )
        return LocalIndex(Block.joined(parts), *concatenated(targets)), np.concatenate(own_bounds)

    def _search_round(
        self, queries: LocalIndex, bounds: Floats, least: float, finish: Finish
    ) -> None:
        """Collective. Each location finds itself too, so its list is one longer meanwhile."""
        job, demand, rank = self._job, self._demand, self._job.team.rank
        state: dict[tuple[int, str], Any] = {}
        state[rank, "heaps"] = np.repeat(bounds[:, None], demand.k + 1, axis=1)
        knn = BlockKnn(SpillRef({rank: queries}, rank), state, demand.longest + 1)
        hosts = [BlockKnn(block, {}, knn.longest) for block in self._blocks.refs()]
        with job.team.collective_errors():  # a location's own block is the likeliest to rule it out
            job.run_tasks(partial(self._compare, least, True, visitor=knn), hosts)
        for_block_pairs(job, hosts, partial(self._compare, least, False), [knn], RETURN_TRIP)
        job.monitor.count("sent", (job.team.size - 1) * len(bounds))

        squares, edges = state[rank, "heaps"][:, 0], knn.edges()
        stays: Flags = squares >= least
        is_other = edges.other_rows != queries.members.first_rows[edges.queries]
        edges, final = (
            edges.take(np.flatnonzero(stays[edges.queries] & is_other)),
            np.flatnonzero(stays),
        )
        edges = edges._replace(queries=final.searchsorted(edges.queries))
        pending = PendingLists(job, self._blocks.indexes)
        with job.team.collective_errors():
            pending.add(
                rank, queries.locations.take(final), queries.copies[final], edges, squares[final]
            )
        pending.finish(job.team.size, demand.copies, finish)

    def _compare(self, least: float, is_home: bool, host: BlockKnn, visitor: BlockKnn) -> None:
        """Search a block for the visitors still in the running whose home it is, or is not."""
        queries, heaps = visitor.block.get(), visitor.heaps()
        assert heaps is not None
        is_due = (queries.values[:, 0] == host.number) == is_home
        if len(own := np.flatnonzero(is_due & (heaps[:, 0] >= least))):
            targets = host.block.get()
            pair = BlockPair(self._filter, targets.structure, queries.structure.part(own))
            _, edges = pair.edges((None, heaps[own]), host.longest, (targets.members, NO_MEMBERS))
            visitor.absorb(
                edges._replace(queries=own[edges.queries]).with_ids(targets, host.number)
            )
            self._compared.append(len(own) * len(targets.copies))
