"""From rows to their closest pairs: the client of `join`, and of the join on signatures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arguments import check_whole
from dtolf_mpi.arrays import Array
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.signatures import pair_squares
from dtolf_mpi.kernels.pairs import list_row_pairs
from dtolf_mpi.pairs.by_keys import divide, for_each_key
from dtolf_mpi.pairs.capacity import Capacity, least_pairs, possible_pairs
from dtolf_mpi.pairs.joining import start_join
from dtolf_mpi.pairs.pieces import Piece, Pieces
from dtolf_mpi.pairs.recall.candidates import Grouped, TopList
from dtolf_mpi.search.collector import (
    BYTES_A_PAIR,
    PAIR,
    PairCollector,
    pairs_held,
    row_offsets,
    rows_needed,
)
from dtolf_mpi.search.grouping import Plan
from dtolf_mpi.search.neighbours import DistanceOf
from dtolf_mpi.search.planner import Client, Search
from dtolf_mpi.search.settings import Demand, DistanceSettings

_CLIENT = Client("pairs", list_row_pairs)


@dataclass
class PairSettings(DistanceSettings):
    top: int | None = None  # None means 100, or no limit if `within` is given
    distinct: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top is not None or self.within is None:
            self.top = check_whole("top", 100 if self.top is None else self.top)


class FoundPairs(NamedTuple):
    total: int
    blocks: Iterator[dict[str, Array]]  # the pairs as named columns; iterating is collective
    search: Search | None  # None unless `keeps_search` was set and the metric uses vectors
    is_cut_in_tie: bool  # whether the first pair left out is as close as the last one listed


def find_pairs(
    datasets: Sequence[Dataset],
    settings: PairSettings,
    keeps_search: bool = False,
    holds_all: bool = False,
) -> FoundPairs:
    """Collective. Find the closest pairs. Every rank gets all of them, in order.

    `datasets` is one input, or the two whose crossing pairs are wanted. They may be drained.
    Say whether the caller `holds_all` pairs at once, for the check that they fit.
    """
    job, originals = datasets[0].job, [rows.copy() for rows in datasets if settings.hashes]
    collector, distance_of, kept = _collect(datasets, settings, keeps_search, holds_all)

    def as_columns(pairs: Array) -> dict[str, Array]:
        row_a, row_b = pairs["row_a"].copy(), pairs["row_b"] - row_offsets(datasets)[-1]
        table = {"row_a": row_a, "row_b": row_b, "distance": distance_of(pairs["square"])}
        if settings.hashes:
            ordered = [rows.in_row_order() for rows in originals]
            table["euclidean"] = np.sqrt(pair_squares(ordered, row_a, row_b))
        return table

    with job.monitor.phase("reduce"):
        total, blocks = collector.finish()
    if holds_all and not settings.top:
        Capacity(job, holds_all, are_stored=True).require(total)
    is_cut_in_tie = False
    if settings.top and total > settings.top:
        best = next(blocks)
        total, blocks = settings.top, iter([best[:-1]])
        is_cut_in_tie = best["square"][-1] == best["square"][-2]
    return FoundPairs(total, map(as_columns, blocks), kept, is_cut_in_tie)


def _collect(
    datasets: Sequence[Dataset], settings: PairSettings, keeps_search: bool, holds_all: bool
) -> tuple[PairCollector, DistanceOf, Search | None]:
    """Collective."""
    job, possible, top = datasets[0].job, possible_pairs(datasets), _top_held(datasets, settings)
    wanted = TopList(settings.top, settings.distinct) if settings.top else None
    if groups := divide(datasets, settings, wanted):
        return *_collect_by_keys(groups, top), None
    demand = Demand(
        fraction=(top or possible) / possible, copies=rows_needed(top, settings.distinct)
    )
    join = start_join(datasets, settings, _CLIENT, demand)
    # A sample cannot tell how many distinct locations there are.
    if not top and not settings.distinct and possible > (fit := Capacity(job, holds_all)).pairs:
        fit.require(least_pairs(join.engine, join.inputs, join.demand.limit), "at least about ")
    kept = join.search.copy() if keeps_search and join.search else None
    collector = PairCollector(job, top, join.demand.limit, settings.distinct, settings.top)
    join.run(collector)
    return collector, join.distance_of, kept


def _collect_by_keys(
    groups: Grouped[PairSettings], top: int | None
) -> tuple[PairCollector, DistanceOf]:
    """Collective. One list, from the lists of the groups."""
    datasets, settings, _ = groups
    uses_vectors = settings.metric.uses_vectors
    whole = PairCollector(datasets[0].job, top, np.inf, settings.distinct)
    # Each thread holds any top list for itself, so fewer threads fit.
    plan = Plan(_CLIENT.name, held_bytes=(top or 0) * BYTES_A_PAIR)

    def find(inputs: Sequence[Dataset], own: PairSettings) -> Pieces:
        collector, distance_of, _ = _collect(inputs, own, keeps_search=False, holds_all=False)
        found, team = Pieces(inputs[0].job), inputs[0].job.team
        for block in collector.finish()[1]:
            pairs = block[team.rank :: team.size]
            # Only a group's own signatures say what distance a count of positions stands for.
            keys = pairs["square"] if uses_vectors else distance_of(pairs["square"])
            found.add((pairs["row_a"], pairs["row_b"], keys))
        return found

    def keep(piece: Piece) -> None:
        pairs = np.empty(len(piece[0]), PAIR)
        pairs["row_a"], pairs["row_b"], pairs["square"] = piece
        whole.keep(pairs)

    for_each_key(groups, plan, find, keep)
    return whole, settings.metric.distance_of if uses_vectors else np.copy


def _top_held(datasets: Sequence[Dataset], settings: PairSettings) -> int | None:
    """Set memory aside for the list. One pair more shows whether it is cut inside a tie."""
    job, possible = datasets[0].job, possible_pairs(datasets)
    top = settings.top and min(settings.top + 1, possible, 2**62)
    job.budget.set_aside(pairs_held(job, top) * BYTES_A_PAIR)
    return top
