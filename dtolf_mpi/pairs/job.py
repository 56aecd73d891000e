"""From rows to their closest pairs, by any metric and engine."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import asdict

import numpy as np

from dtolf_mpi.arrays import Array, Floats, common_dtype
from dtolf_mpi.blocks.block_pair import block_pair_footprint
from dtolf_mpi.blocks.planning import Demand, choose_engine, may_use_blocks
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.vectors import as_vectors, note_a_dominant_column
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.found import list_row_pairs
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.pairs.by_blocks import join_by_blocks
from dtolf_mpi.pairs.by_boxes import box_footprint, join_by_boxes
from dtolf_mpi.pairs.by_signatures import join_signatures, signature_footprint
from dtolf_mpi.pairs.collector import BYTES_A_PAIR, Collector, first_rows, pairs_held
from dtolf_mpi.pairs.settings import PairSettings
from dtolf_mpi.pairs.signatures import euclidean_distances, sign
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.partition.starting import start_job

Distance = Callable[[Floats], Array]  # from what decides the order, to what is reported


def find_pairs(
    datasets: Sequence[Dataset], settings: PairSettings
) -> tuple[int, Iterator[dict[str, Array]]]:
    """Collective, as is iterating. How many pairs there are, and their columns in blocks.

    `datasets` is one input, or the two whose crossing pairs are wanted. They may be drained.
    Every rank gets every block.
    """
    if datasets[0].columns != datasets[-1].columns:
        raise InputError(
            f"the first input has {datasets[0].columns} columns, "
            f"but the one it is matched against has {datasets[-1].columns}"
        )
    job, settings = datasets[0].job, copy(settings)
    settings.top = settings.top and min(settings.top, _possible_pairs(datasets), 2**62)
    job.monitor.counts.update(eliminated=0, sent=0)
    job.budget.set_aside(pairs_held(job, settings.top) * BYTES_A_PAIR)
    identity = {"command": "pairs"} | asdict(settings)
    start_job(datasets, _footprint(datasets[0], settings), list_row_pairs, identity)
    search = _search_vectors if settings.metric.uses_vectors else _search_signatures
    collector, distance = search(datasets, settings)
    with job.monitor.phase("reduce"):
        count, blocks = collector.finish()
    return count, (_as_columns(pairs, datasets, settings, distance) for pairs in blocks)


def _possible_pairs(datasets: Sequence[Dataset]) -> int:
    """At least 1, so that it can stand as a top."""
    first, last = datasets[0].total_rows, datasets[-1].total_rows
    return max(first * last if len(datasets) == 2 else first * (first - 1) // 2, 1)


def _as_columns(
    pairs: Array, datasets: Sequence[Dataset], settings: PairSettings, distance: Distance
) -> dict[str, Array]:
    """Collective."""
    row_a, row_b = pairs["row_a"].copy(), pairs["row_b"] - first_rows(datasets)[-1]
    table = {"row_a": row_a, "row_b": row_b, "distance": distance(pairs["square"])}
    if settings.metric.name == "lsh":
        table["euclidean"] = euclidean_distances(_in_row_order(datasets), row_a, row_b)
    return table


def _in_row_order(inputs: Sequence[Dataset]) -> list[Dataset]:
    return [rows.in_row_order() for rows in inputs]


def _footprint(rows: Dataset, settings: PairSettings) -> Footprint:
    if not settings.metric.uses_vectors:
        return signature_footprint(settings.hashes or rows.columns)
    is_wide = may_use_blocks(rows, settings)
    return block_pair_footprint(rows) if is_wide else box_footprint(rows)


def _search_vectors(
    datasets: Sequence[Dataset], settings: PairSettings
) -> tuple[Collector, Distance]:
    distance = settings.metric.distance_of
    collector = _collector(datasets[0].job, settings, distance)
    vectors, world, _ = as_vectors(datasets, settings.metric)
    note_a_dominant_column(world, settings.metric, datasets[0].names)
    dtype = common_dtype(dataset.dtype for dataset in vectors)
    for dataset, checked in zip(datasets, vectors, strict=True):
        checked.dtype = dtype
        if dataset is not checked:
            dataset.blocks.clear()

    wanted = settings.top / _possible_pairs(datasets) if settings.top else 1.0
    filter = choose_engine(vectors, settings, Demand(fraction=wanted, limit=collector.limit))
    if filter is None:
        join_by_boxes(vectors, settings, collector)
    else:
        join_by_blocks(_in_row_order(vectors), filter, settings.partitions_per_rank, collector)
    return collector, distance


def _search_signatures(
    datasets: Sequence[Dataset], settings: PairSettings
) -> tuple[Collector, Distance]:
    ordered = _in_row_order(datasets)
    signatures, fields = sign(ordered, settings)
    if settings.metric.name != "lsh":  # whose pairs get their Euclidean distances too
        for dataset in ordered:
            dataset.blocks.clear()

    def distance(counts: Floats) -> Floats:
        return counts / (1 if settings.metric.name == "bits" else fields.positions)

    collector = _collector(datasets[0].job, settings, distance)
    join_signatures(signatures, fields, settings, collector)
    return collector, distance


def _collector(job: Job, settings: PairSettings, distance: Distance) -> Collector:
    """Its limit is the last square that is reported as within the radius: none is squared back."""
    limit = UNBOUNDED
    if settings.within is not None:
        floats = range(int(np.array(UNBOUNDED).view(np.int64)) + 1)  # their bits ascend with them
        beyond = bisect.bisect(floats, settings.within, key=lambda n: float(distance(_float_of(n))))
        limit = float(_float_of(beyond - 1))
    return Collector(job, settings.top, limit, settings.distinct)


def _float_of(bits: int) -> Floats:
    return np.array(bits, np.int64).view(np.float64)
