"""From rows to their closest pairs: the client of `join`, and of the join on signatures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtolf_mpi.arguments import check_whole
from dtolf_mpi.arrays import Array
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.metric import square_within
from dtolf_mpi.data.signatures import euclidean_distances
from dtolf_mpi.kernels.pairs import list_row_pairs
from dtolf_mpi.pairs.signatures.join import join_signatures, signature_footprint
from dtolf_mpi.search.collector import BYTES_A_PAIR, Collector, pairs_held, row_offsets, rows_needed
from dtolf_mpi.search.planner import Client, Search, free_originals, start_search, start_signatures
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


def find_pairs(
    datasets: Sequence[Dataset], settings: PairSettings, keeps_search: bool = False
) -> FoundPairs:
    """Collective. Find the closest pairs. Every rank gets all of them, in order.

    `datasets` is one input, or the two whose crossing pairs are wanted. They may be drained.
    """
    job, possible, kept = datasets[0].job, _possible_pairs(datasets), None
    top = settings.top and min(settings.top, possible, 2**62)
    job.budget.set_aside(pairs_held(job, top) * BYTES_A_PAIR)
    if settings.metric.uses_vectors:
        distance_of = settings.metric.distance_of
        limit, copies = (
            square_within(settings.within, distance_of),
            rows_needed(top, settings.distinct),
        )
        demand = Demand(limit=limit, fraction=(top or possible) / possible, copies=copies)
        search = start_search(datasets, settings, demand, _CLIENT)
        free_originals(datasets, search.inputs)
        kept = search.copy() if keeps_search else None
        collector = Collector(job, top, limit, settings.distinct)
        search.engine.join(search.inputs, demand, collector)
    else:
        footprint = signature_footprint(settings.hashes or datasets[0].columns)
        words = start_signatures(datasets, settings, footprint, _CLIENT)
        if not settings.hashes:  # under lsh, pairs get their Euclidean distances too
            free_originals(datasets, words.inputs)
        distance_of = words.distance_of
        collector = Collector(
            job, top, square_within(settings.within, distance_of), settings.distinct
        )
        join_signatures(words.inputs, words.fields, settings.engine, collector)

    def as_columns(pairs: Array) -> dict[str, Array]:
        row_a, row_b = pairs["row_a"].copy(), pairs["row_b"] - row_offsets(datasets)[-1]
        table = {"row_a": row_a, "row_b": row_b, "distance": distance_of(pairs["square"])}
        if settings.hashes:
            ordered = [rows.in_row_order() for rows in datasets]
            table["euclidean"] = euclidean_distances(ordered, row_a, row_b)
        return table

    with job.monitor.phase("reduce"):
        total, blocks = collector.finish()
    return FoundPairs(total, map(as_columns, blocks), kept)


def _possible_pairs(datasets: Sequence[Dataset]) -> int:
    """Return the number of pairs of rows, but at least 1, so that it is a valid `top`."""
    first, last = datasets[0].total_rows, datasets[-1].total_rows
    return max(first * last if len(datasets) == 2 else first * (first - 1) // 2, 1)
