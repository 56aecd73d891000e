"""Running a client on each group of --by, as if the group were the whole input.

A large group is a job for all ranks. The others are dealt to buckets, each of which is a task for
one thread. There, small groups are searched in *bundles*: their points get one more column, which
is equal within a group and sets the groups far apart. It adds exactly 0 to a square within a group,
so no bit of a result changes, and one tree serves thousands of groups.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dtolf_mpi.arrays import Array, Flags, Ints, block_rows
from dtolf_mpi.data.blocks import RowBlocks
from dtolf_mpi.data.dataset import Dataset, dataset_of
from dtolf_mpi.data.keys import Labels, label_groups
from dtolf_mpi.data.vectors import as_vectors, place_groups, separation_for
from dtolf_mpi.data.words import in_words, number_distinct
from dtolf_mpi.kernels.collisions import link_collisions
from dtolf_mpi.kernels.words import group_equal
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.route import RowShuffle
from dtolf_mpi.partition.footprint import start_job
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.settings import Demand, DistanceSettings, SearchSettings
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.budget import MIB
from dtolf_mpi.spill.spill_dict import SpillDict

S = TypeVar("S", bound=SearchSettings)

_MOST_BUCKET_ROWS, _LEAST_LARGE_ROWS = 2**17, 2**12
_TASK_BYTES = 128 * MIB
# A wide group of more rows squared times columns is searched alone, where it may use blocks.
_FEW_COLUMNS, _MOST_BUNDLED_WORK = 8, 2**27


class Plan(NamedTuple):
    """What a client wants of the groups."""

    name: str  # as that of a `Client`; empty for a second pass over the same job
    demand: Demand = Demand()  # with a k, each bundle says how many neighbours its groups allow
    scales_by_last: bool = False  # whether any scaling is fitted to the last input alone
    may_bundle: bool = True
    held_bytes: int = 0  # the most that the work on one bundle sets aside


class Labelled(NamedTuple):
    """The group of each row."""

    labels: list[Labels]  # for each input
    groups: int
    skipped: int | None = None  # a group that is not searched


class Bundle(NamedTuple, Generic[S]):
    """One group or several, as the input of a job of its own: `datasets[0].job`.

    That job has all ranks if the bundle `is_large`, and otherwise one thread of this rank.
    """

    datasets: list[Dataset]  # their rows keep the order that they have in the whole input
    settings: S
    numbers: list[RowBlocks]  # for each input, the whole job's number of each row
    groups: int
    k: int  # min(k, (locations - 1) // 2) in the last input, but at least 0
    is_large: bool

    def rows_of(self, side: int, rows: Ints) -> Ints:
        """Collective on the bundle's job. The whole job's numbers of some rows of an input."""
        return self.numbers[side].fetch(rows)


def for_bundles(
    inputs: Sequence[Dataset],
    settings: S,
    plan: Plan,
    work: Callable[[Bundle[S]], None],
    labelled: Labelled | None = None,
) -> None:
    """Collective. Drain the inputs, and call `work` on bundles that hold each group once.

    For small bundles, threads call it at once, and it must not use the whole job's team. A group
    that lacks rows in one input is left out, unless the plan has a k and only the last lacks it.
    The groups are those of the inputs' keys, unless they are `labelled` already.
    """
    job, footprint = inputs[0].job, Boxes.footprint(inputs[0], plan.demand)
    if plan.name:
        job.monitor.counts.update(eliminated=0, sent=0)
        kernel = link_collisions if labelled else group_equal  # the one that finds the groups
        start_job(inputs, footprint, kernel, {"command": plan.name} | asdict(settings))
    with job.monitor.phase("partition"):
        labels, count, skipped = labelled or Labelled(*label_groups(inputs))
        sizes = job.team.reduce([_sizes(own, count) for own in labels])
        job.monitor.facts["groups"] = count - (skipped is not None)
        is_wanted = sizes[0] > 0 if plan.demand.k else (sizes > 0).all(axis=0)
        is_wanted &= np.arange(count) != skipped
        task_bytes = max(_TASK_BYTES, 2 * footprint.least_bytes(_MOST_BUCKET_ROWS))
        task_bytes += plan.held_bytes
        is_large, buckets, bucket_bytes = _deal(inputs, sizes.sum(axis=0) * is_wanted, task_bytes)
        sides = [_Side(*each, is_large, buckets) for each in zip(inputs, labels, strict=True)]
    with job.monitor.phase("groups", int(is_large.sum())):
        for label in np.flatnonzero(is_large).tolist():
            with job.part(is_alone=False) as part:
                work(_large_bundle([side.large(part, label) for side in sides], settings, plan))
            job.monitor.advance()
        job.threads = max(1, min(job.threads, job.budget.work // task_bytes))

        def task(bucket: int) -> None:
            rows = [side.shuffled.take(bucket) for side in sides]
            for make in _small_bundles(inputs, rows, settings, plan):
                with job.part(is_alone=True) as part:
                    part.budget.set_aside(bucket_bytes)
                    work(make(part))

        job.for_own(int(buckets.max()) + 1, task)


def is_wide_group(sizes: Ints, columns: int) -> Flags:
    """Whether groups of so many rows are too much work for the tree of a bundle."""
    return (columns > _FEW_COLUMNS) & (np.square(sizes, dtype=float) * columns > _MOST_BUNDLED_WORK)


def _sizes(labels: Labels, count: int) -> Ints:
    sizes = np.zeros(count, np.int64)
    for block in labels.values():
        np.add.at(sizes, block, 1)
    return sizes


def _deal(inputs: Sequence[Dataset], sizes: Ints, task_bytes: int) -> tuple[Flags, Ints, int]:
    """Collective. Which groups are large; the others' buckets, or -1; and the size of a bucket."""
    job, row_bytes = inputs[0].job, 48 * (inputs[0].columns + 4)
    workers = int(job.team.reduce(job.threads))
    threads = min(int(job.team.reduce(job.threads, "MAX")), job.budget.work // task_bytes)
    fitting = job.budget.work // max(threads, 1) // (8 * row_bytes)
    most = max(
        1, min(_MOST_BUCKET_ROWS, fitting, max(sizes.sum() // (4 * workers), _LEAST_LARGE_ROWS))
    )
    is_large = sizes > most
    is_small = (sizes > 0) & ~is_large
    # A bucket ends with the group that fills it, so it has fewer than twice `most` rows.
    buckets = (np.cumsum(sizes * is_small) - sizes) // most
    buckets[is_small] = np.unique(buckets[is_small], return_inverse=True)[1]
    return is_large, np.where(is_small, buckets, -1), 2 * int(most) * row_bytes


class _Side:
    """One input's rows: those of small groups in their buckets, the others where they were."""

    def __init__(self, rows: Dataset, labels: Labels, is_large: Flags, buckets: Ints) -> None:
        job, no_numbers = rows.job, np.empty(0, np.int64)
        waiting = SpillDict[tuple[int, int], tuple[Array, Ints]](job.budget)
        self._rows, self._waiting, self._firsts = rows, waiting, dict[int, list[int]]()

        def batches() -> Iterator[list[Array]]:
            for first, block in rows.drain():
                own, numbers = labels.pop(first), np.arange(first, first + len(block))
                large = np.flatnonzero(is_large[own])
                for label, places in group_by(own[large], len(is_large)) if len(large) else ():
                    waiting[label, first] = block[large[places]], numbers[large[places]]
                    self._firsts.setdefault(label, []).append(first)
                batch = [buckets[own], block, numbers, own]
                is_small = batch[0] >= 0
                yield batch if is_small.all() else [array[is_small] for array in batch]

        empty = [rows.no_rows, no_numbers, no_numbers]
        self.shuffled = RowShuffle(job, max(int(buckets.max()) + 1, 1), empty, batches())

    def large(self, job: Job, label: int) -> tuple[Dataset, RowBlocks]:
        """Collective. A large group's rows, and their numbers in the whole job."""
        rows, count = self._rows, 0
        blocks, numbers = SpillDict[int, Array](job.budget), SpillDict[int, Array](job.budget)
        for block, own in self._in_full_blocks(label):
            blocks[count], numbers[count] = block, own
            count += len(block)
        starts = np.cumsum([0, *job.team.allgather(count)])
        for each in (blocks, numbers):
            each.rename(lambda first: int(starts[job.team.rank]) + first)
        whole = RowBlocks(job, numbers, starts, np.dtype(np.int64))

        def locate(row: int, column: int) -> str:  # a fault is met on the rank that has the row
            return rows.locate(int(whole.take(np.array([row]))[0]), column)

        return Dataset(job, blocks, starts, rows.dtype, rows.columns, rows.names, locate), whole

    def _in_full_blocks(self, label: int) -> Iterator[tuple[Array, ...]]:
        """A group that is spread over the input has only a few rows in each of its blocks."""
        firsts, pieces, count = self._firsts.pop(label, []), [], 0
        for first in firsts:
            pieces.append(self._waiting.pop((label, first)))
            count += len(pieces[-1][1])
            if 2 * count >= block_rows(self._rows.columns) or first == firsts[-1]:
                values, numbers = zip(*pieces, strict=True)
                yield np.concatenate(values, dtype=self._rows.dtype), np.concatenate(numbers)
                pieces, count = [], 0


def _large_bundle(sides: list[tuple[Dataset, RowBlocks]], settings: S, plan: Plan) -> Bundle[S]:
    """Collective."""
    datasets, numbers, k = [rows for rows, _ in sides], [whole for _, whole in sides], 0
    if datasets[-1].total_rows and plan.demand.k:
        (points,) = as_vectors(datasets[-1:], settings.metric).inputs
        k = int(_allowed_k(_some_locations(points, 2 * plan.demand.k + 1), plan))
    return Bundle(datasets, copy(settings), numbers, 1, k, is_large=True)


def _some_locations(points: Dataset, most: int) -> Ints:
    """Collective. The number of locations, if there are at most so many."""

    def distinct(*parts: Array) -> Array:
        words = np.concatenate(parts)
        return words[number_distinct(words)[1][:most]]

    found = in_words(points.no_rows, points.dtype)
    for _, block in points.numbered():
        if len(found := distinct(found, in_words(block, points.dtype))) == most:
            break
    return np.array(len(distinct(*points.job.team.allgather(found))))


def _allowed_k(locations: Ints, plan: Plan) -> Ints:
    return np.clip((locations - 1) // 2, 0, plan.demand.k)


class _Rows(NamedTuple):
    """One input's rows in a bucket, in row order."""

    values: Array
    numbers: Ints
    labels: Ints  # counted from the bucket's first group
    points: Array | None = None

    def take(self, chosen: Ints) -> "_Rows":
        return _Rows(*(None if array is None else array.take(chosen, axis=0) for array in self))  # type: ignore[arg-type]


def _small_bundles(
    inputs: Sequence[Dataset], bucket: list[list[Array]], settings: S, plan: Plan
) -> Iterator[Callable[[Job], Bundle[S]]]:
    """Not collective. For each bundle of a bucket, the function that makes it for a job."""
    metric, first = settings.metric, bucket[0][2].min()
    sides = [
        _Rows(values, numbers, labels - first).take(np.argsort(numbers, kind="stable"))
        for values, numbers, labels in bucket
    ]
    count = int(sides[0].labels.max()) + 1
    sizes = np.sum([np.bincount(side.labels, minlength=count) for side in sides], axis=0)
    each_k, separation, columns = np.zeros(count, np.int64), 0.0, inputs[0].columns
    if metric.uses_vectors:
        locates = [_locate(rows, side.numbers) for rows, side in zip(inputs, sides, strict=True)]
        grouped = [(side.values, side.labels) for side in sides]
        points = place_groups(grouped, count, metric, locates, plan.scales_by_last)
        sides = [side._replace(points=own) for side, own in zip(sides, points, strict=True)]
        separation = separation_for(points, count) if plan.may_bundle else 0.0
        if plan.demand.k:
            words = in_words(np.column_stack([points[-1], sides[-1].labels]), np.dtype(float))
            firsts = number_distinct(words)[1]
            each_k = _allowed_k(np.bincount(sides[-1].labels[firsts], minlength=count), plan)
    is_wide = is_wide_group(sizes, columns)
    is_alone = (is_wide | (not separation)) & ((each_k > 0) | (not plan.demand.k))
    # Groups that allow the same k share a bundle, and each lone group follows those.
    kinds = np.where(is_alone, plan.demand.k + 1 + np.arange(count), each_k)
    places = [dict(group_by(kinds[side.labels], plan.demand.k + 1 + count)) for side in sides]
    for kind, own in places[0].items():
        chosen = [
            side.take(each.get(kind, own[:0])) for side, each in zip(sides, places, strict=True)
        ]
        if kind > plan.demand.k:
            yield partial(_bundle, inputs, chosen, settings, 1, int(each_k[chosen[0].labels[0]]), 0)
        else:
            groups = int(np.count_nonzero(sizes[kinds == kind]))
            yield partial(_bundle, inputs, chosen, settings, groups, kind, separation)


def _bundle(
    inputs: Sequence[Dataset],
    sides: list[_Rows],
    settings: S,
    groups: int,
    k: int,
    separation: float,
    job: Job,
) -> Bundle[S]:
    settings, datasets, numbers = copy(settings), [], []
    if separation:
        settings.metric, settings.engine = replace(settings.metric, separation=separation), "boxes"
        if isinstance(settings, DistanceSettings) and settings.within is None:
            settings.within = float(np.finfo(float).max)  # rows of two groups are farther
    for whole, (values, own, labels, points) in zip(inputs, sides, strict=True):
        locate = _locate(whole, own)
        rows = replace(dataset_of(job, values, ""), names=whole.names, locate=locate)
        if separation and points is not None:
            rows.placed = dataset_of(job, np.column_stack([points, labels * separation]), "")
        datasets.append(rows)
        blocks = SpillDict[int, Array](job.budget)
        blocks.defer(0, partial(np.asarray, own))
        numbers.append(RowBlocks(job, blocks, rows.starts, own.dtype))
    return Bundle(datasets, settings, numbers, groups, k, is_large=False)


def _locate(whole: Dataset, numbers: Ints) -> Callable[[int, int], str]:
    return lambda row, column: whole.locate(int(numbers[row]), column)
