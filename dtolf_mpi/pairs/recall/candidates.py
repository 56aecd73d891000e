"""From rows to groups of candidates, such that each true pair shares one with probability P.

Rows whose signatures collide in a table, and are near, are linked. The connected groups of those
links are then searched exactly, as the groups of `--by` are, and a row with no link is left out.
So the wide rows of most inputs never move, and every client of the join works unchanged.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.keys import Labels
from dtolf_mpi.data.metric import Metric, square_within
from dtolf_mpi.data.vectors import as_vectors, measure_for_scaling, transformed
from dtolf_mpi.kernels.collisions import link_collisions
from dtolf_mpi.kernels.jit import is_cached
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.kernels.rows import widen_box
from dtolf_mpi.pairs.recall.chances import effort_for
from dtolf_mpi.pairs.recall.costs import Costs
from dtolf_mpi.pairs.recall.points import sample_points, sign_points, squares_of
from dtolf_mpi.pairs.recall.tables import HELD_BYTES, TABLE_BYTES, Tables
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.partition.footprint import COMPILING_ALL
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.collector import BYTES_A_PAIR, row_offsets
from dtolf_mpi.search.grouping import Labelled, is_wide_group
from dtolf_mpi.search.planner import check_columns, free_originals
from dtolf_mpi.search.settings import Demand, DistanceSettings
from dtolf_mpi.spill.budget import MIB

D = TypeVar("D", bound=DistanceSettings)

_LARGEST_GROUP = 0.9  # of the rows; beyond it, groups save too little
_GROUP_BYTES = 96  # on every rank; a group has no key, unlike one of --by
_BUNDLE_BYTES = 88 * MIB  # a bucket of small groups, and the least job that searches it
_ADVICE = (
    "--recall 0.99, or recall=0.99 in Python, may be much faster, "
    "and finds each pair with that probability"
)


class Grouped(NamedTuple, Generic[D]):
    """Inputs, and the settings with which to search each of their groups."""

    inputs: Sequence[Dataset]
    settings: D
    labelled: Labelled | None = None  # None for the groups of --by


class TopList(NamedTuple):
    length: int
    distinct: bool

    @property
    def trials(self) -> int:
        """How many likely pairs are measured, to find a radius for the list."""
        return 2 * self.length + 256


def group_candidates(
    datasets: Sequence[Dataset], settings: D, top: TopList | None
) -> Grouped[D] | None:
    """Collective. Returns None, and leaves the datasets whole, if the search should be exact."""
    job, own = datasets[0].job, copy(settings)
    if not _may_hash(datasets, settings) or settings.recall == 1:
        return None
    if not settings.recall:
        job.monitor.advice = _ADVICE
        return None
    check_columns(datasets)
    own.metric, own.recall = Metric(settings.metric.name), 1.0
    work = job.budget.work
    _require(job, 0, widen_box, "this job")
    job.budget.set_aside(job.budget.work - work)  # the next check counts the compiler again
    inputs = _scaled(datasets, settings.metric)
    roots = _link_rows(inputs, own, settings.recall, top)
    if roots is None or (sizes := np.bincount(roots)).max() > _LARGEST_GROUP * len(roots):
        job.budget.set_aside(job.budget.work - work)  # exact search makes its own checks
        return None
    job.monitor.facts["candidates"] = int(sizes[sizes > 1].sum())
    free_originals(datasets, inputs)
    return Grouped(inputs, own, _labelled(inputs, roots, sizes))


def _may_hash(datasets: Sequence[Dataset], settings: DistanceSettings) -> bool:
    """Few or narrow rows are never hashed.

    Under --by they may be searched in a bundle. The budget decides that, so it may change nothing.
    """
    rows, is_bundle = sum(each.total_rows for each in datasets), settings.metric.separation
    is_wide = is_wide_group(np.array(rows), datasets[0].columns)
    return bool(settings.allows_recall and is_wide and not is_bundle)


def _require(job: Job, size: int, kernel: Callable[..., Any], purpose: str) -> None:
    """Collective. Refuse work that cannot fit. Until `kernel` is cached, the compiler must too."""
    if not job.whole and job.team.reduce(int(not is_cached(kernel))):
        job.budget.set_aside(COMPILING_ALL)
        purpose += ", with its first compiling,"
    job.budget.require(size, purpose)


def _scaled(datasets: Sequence[Dataset], metric: Metric) -> list[Dataset]:
    """Collective. The checked rows in order, and scaled, which no group could do for itself.

    They are not put on the sphere of cosine, since that would store them all again in float64.
    """
    inputs = [rows.in_row_order() for rows in datasets]
    if metric.name != "cosine":
        return as_vectors(inputs, metric).inputs
    with inputs[0].job.monitor.phase("read"):
        if metric.scale or metric.resolution:
            inputs, _ = transformed(inputs, replace(metric, name="euclidean"))
        for rows in inputs:
            measure_for_scaling(rows)
    return inputs


def _link_rows(
    inputs: Sequence[Dataset], settings: DistanceSettings, recall: float, top: TopList | None
) -> Ints | None:
    """Collective. The first row of each row's group. A top list lowers the radius in `settings`."""
    job, metric, seed = inputs[0].job, settings.metric, settings.seed or 0
    sizes = [rows.total_rows for rows in inputs]
    limit = square_within(settings.within, metric.distance_of)
    if top and top.length > sum(sizes):  # a few tables would not fill it
        top = None
    with job.monitor.phase("plan"):
        costs = Costs(sample_points(inputs, metric), sizes, recall)
        shape = job.team.broadcast(costs.best_shape(math.sqrt(limit), bool(top)))
    if not shape:
        return None
    held = sum(sizes) * (shape.bits // 8 + HELD_BYTES) + 16 * shape.bits * inputs[0].columns
    hashing = TABLE_BYTES * sum(sizes) + (4 * top.trials * BYTES_A_PAIR if top else 0)
    needed = max(held + hashing, _searching_bytes(inputs))
    _require(job, needed, link_collisions, "a search with --recall")
    job.budget.set_aside(held)
    tables = Tables(job, sign_points(inputs, metric, costs.centre, shape, seed), shape, seed)
    known, roots = (NO_INTS, NO_INTS), None
    if top:
        limit, known = _fill_top(inputs, metric, tables, top, limit)
        settings.within = float(metric.distance_of(np.array(limit)))
    effort = effort_for(recall, math.sqrt(limit), shape, inputs[0].columns)
    if effort and job.team.broadcast(costs.pays(math.sqrt(limit), shape, effort)):
        job.monitor.facts.update(bits=shape.bits, band=shape.band, tables=effort.tables)
        roots = tables.link(effort, known)
    job.budget.set_aside(-held)
    return roots


def _searching_bytes(inputs: Sequence[Dataset]) -> int:
    """The most that the groups will need, so that any refusal comes before the hashing."""
    if inputs[0].job.whole:  # which has checked that groups fit
        return 0
    rows, footprint = sum(each.total_rows for each in inputs), Boxes.footprint(inputs[0], Demand())
    return rows // 2 * _GROUP_BYTES + max(footprint.least_bytes(rows), _BUNDLE_BYTES)


def _fill_top(
    inputs: Sequence[Dataset], metric: Metric, tables: Tables, top: TopList, limit: float
) -> tuple[float, tuple[Ints, Ints]]:
    """Collective. A square that the true list cannot exceed, and the pairs that show it."""
    row_a, row_b = tables.likely_pairs(top.trials, row_offsets(inputs)[-1], top.distinct)
    with inputs[0].job.monitor.phase("plan"):
        squares = squares_of(inputs, metric, row_a, row_b)
    # Pairs of copies share their squares, so unequal squares are of different locations.
    ordered = np.unique(squares[squares > 0]) if top.distinct else np.sort(squares)
    limit = min([limit, *ordered[top.length - 1 :][:1].tolist()])
    return limit, (row_a[squares <= limit], row_b[squares <= limit])


def _labelled(inputs: Sequence[Dataset], roots: Ints, sizes: Ints) -> Labelled:
    """Number the groups of several rows. The lone rows share one more number."""
    job, count = inputs[0].job, int(np.count_nonzero(sizes > 1))
    job.budget.set_aside(count * _GROUP_BYTES)
    numbers = np.where(sizes > 1, np.cumsum(sizes > 1) - 1, count)
    labels = [Labels(job.budget) for _ in inputs]
    for rows, offset, own in zip(inputs, row_offsets(inputs), labels, strict=True):
        for first, length in rows.spans():
            own[first] = numbers[roots[offset + first :][:length]]
    return Labelled(labels, count + 1, skipped=count)
