"""From rows to their closest pairs, by any metric and engine."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import asdict

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.blocks.meeting import meeting_footprint
from dtolf_mpi.blocks.planning import Demand, choose_engine, may_use_blocks
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.source import common_dtype
from dtolf_mpi.kernels.found import list_row_pairs
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.pairs.by_blocks import join_by_blocks
from dtolf_mpi.pairs.by_boxes import box_footprint, join_by_boxes
from dtolf_mpi.pairs.by_signatures import join_signatures, signature_footprint
from dtolf_mpi.pairs.collector import BYTES_A_PAIR, Collector, pairs_held
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.pairs.signatures import euclidean_distances, sign
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.shuffle import Footprint
from dtolf_mpi.partition.starting import start_job
from dtolf_mpi.partition.vectors import as_vectors, note_a_dominant_column

Distance = Callable[[Floats], Array]  # from what decides the order, to what is reported


def find_pairs(
    shares: Sequence[Rows], settings: PairSettings
) -> tuple[int, Iterator[dict[str, Array]]]:
    """Collective, as is iterating. How many pairs there are, and their columns in blocks.

    `shares` is one input, or the two whose crossing pairs are wanted. Every rank gets every block.
    """
    team, rows = shares[0].team, [share.total_rows for share in shares]
    if shares[0].columns != shares[-1].columns:
        raise InputError(
            f"the first input has {shares[0].columns} columns, "
            f"but the one it is matched against has {shares[-1].columns}"
        )
    team.monitor.counts.update(eliminated=0, sent=0)
    possible = rows[0] * rows[1] if len(rows) == 2 else rows[0] * (rows[0] - 1) // 2
    settings = copy(settings)
    settings.top = settings.top and min(settings.top, max(possible, 1), 2**62)
    team.budget.set_aside(pairs_held(team, settings.top) * BYTES_A_PAIR)
    job = {"command": "pairs"} | asdict(settings)
    start_job(shares, _footprint(shares[0], settings), list_row_pairs, job)
    search = _search_vectors if settings.uses_vectors else _search_signatures
    collector, distance = search(shares, settings, possible)
    with team.monitor.phase("reduce"):
        count, blocks = collector.finish()

    def columns(pairs: Array) -> dict[str, Array]:
        row_a, row_b = pairs["row_a"].copy(), pairs["row_b"] - sum(rows[:-1])
        table = {"row_a": row_a, "row_b": row_b, "distance": distance(pairs["square"])}
        if settings.metric == "lsh":
            table["euclidean"] = euclidean_distances(
                [share.in_row_order() for share in shares], row_a, row_b
            )
        return table

    return count, map(columns, blocks)


def _footprint(rows: Rows, settings: PairSettings) -> Footprint:
    if not settings.uses_vectors:
        return signature_footprint(settings.hashes or rows.columns)
    is_wide = may_use_blocks(rows.columns, settings)
    return meeting_footprint(rows) if is_wide else box_footprint(rows)


def _search_vectors(
    shares: Sequence[Rows], settings: PairSettings, possible: int
) -> tuple[Collector, Distance]:
    distance = settings.distance_of
    collector = _collector(shares[0].team, settings, distance)
    vectors, world, _ = as_vectors(shares, settings)
    note_a_dominant_column(world, settings)
    dtype = common_dtype(share.dtype for share in vectors)
    for share, checked in zip(shares, vectors, strict=True):
        checked.dtype = dtype
        if share is not checked:
            share.in_row_order().release()

    demand = Demand(
        share=settings.top / max(possible, 1) if settings.top else 1.0, limit=collector.limit
    )
    projection = choose_engine(vectors, settings, demand)
    if projection is None:
        join_by_boxes(vectors, settings, collector)
    else:
        join_by_blocks(
            [each.in_row_order() for each in vectors],
            projection,
            settings.partitions_per_rank,
            collector,
        )
    return collector, distance


def _search_signatures(
    shares: Sequence[Rows], settings: PairSettings, _: int
) -> tuple[Collector, Distance]:
    ordered = [share.in_row_order() for share in shares]
    signatures, fields = sign(ordered, settings)
    for share in ordered if settings.metric != "lsh" else ():
        share.release()

    def distance(counts: Floats) -> Floats:
        return counts / (1 if settings.metric == "bits" else fields.positions)

    collector = _collector(shares[0].team, settings, distance)
    join_signatures(signatures, fields, settings, collector)
    return collector, distance


def _collector(team: Team, settings: PairSettings, distance: Distance) -> Collector:
    """Its limit is the last square that is reported as within the radius: none is squared back."""
    limit = UNBOUNDED
    if settings.within is not None:
        floats = range(int(np.array(UNBOUNDED).view(np.int64)) + 1)  # their bits ascend with them
        beyond = bisect.bisect_right(
            floats, settings.within, key=lambda bits: float(distance(_float_of(bits)))
        )
        limit = float(_float_of(beyond - 1))
    return Collector(team, settings.top, limit, settings.distinct)


def _float_of(bits: int) -> Floats:
    return np.array(bits, np.int64).view(np.float64)
